"""Data frames, dicts of columns and lists of dicts as Arrow tables.

Each value means what it would mean alone, whatever the other rows hold.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.data.convert.arrays import offsets_of
from pipeline.data.convert.fields import ambiguous
from pipeline.data.convert.mixed import mixed
from pipeline.errors import UserError

_PLACE = "the table"
_LISTS = (list, tuple, set, frozenset, np.ndarray)
_ABSENT = object()


def as_table(data: Any, wanted: Sequence[str] | None = None) -> pa.Table:
    """With `wanted`, only those columns are sure to keep their values. Others may be null."""
    if isinstance(data, pa.Table):
        return data
    try:
        if isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
            return _of_rows(data, wanted)
        if isinstance(data, Mapping):
            _require_one_order(data)
            return _of_columns(data.items(), wanted)
        if _is_pandas(data) and hasattr(data, "columns"):
            if any(name is not None and name not in data for name in data.index.names):
                data = data.reset_index()
            return _of_columns(data.items(), wanted)
        if hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
            return pa.table(data)
    except (pa.ArrowException, TypeError) as error:
        raise UserError(f"{_PLACE} cannot be read: {error}.") from None
    forms = "an Arrow table, a data frame, a dict of columns or a list of dicts"
    raise UserError(f"a {type(data).__name__} is no table; give {forms}.")


def _is_pandas(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "pandas"


def _of_rows(rows: list[Mapping], wanted: Sequence[str] | None) -> pa.Table:
    names = dict.fromkeys(str(name) for row in rows for name in row)
    columns = {}
    for name in names if wanted is None else wanted:
        if (values := _pick(rows, name)) is not None:
            columns[name] = _as_array(name, values)
    if wanted is not None and not columns.keys() >= set(wanted):  # for the error to list
        columns = {name: pa.nulls(len(rows)) for name in names} | columns
    return pa.table(columns)


def _of_columns(given: Iterable[tuple[Any, Any]], wanted: Sequence[str] | None) -> pa.Table:
    folded = {name.casefold() for name in wanted or ()}
    dotted = [name for name in wanted or () if "." in name]
    columns = []
    for key, values in given:
        name = str(key)
        _require_column(name, values)
        fields = [field for field in dotted if field.casefold().startswith(f"{name.casefold()}.")]
        if fields and _holds_objects(values):
            rows = [{name: value} for value in values]
            picked = ((field, _pick(rows, field)) for field in fields)
            columns += [(field, _as_array(field, it)) for field, it in picked if it is not None]
            fields = []
        is_read = wanted is None or fields or name.casefold() in folded
        columns.append((name, _as_array(name, values) if is_read else pa.nulls(len(values))))
    return pa.table([array for _, array in columns], names=[name for name, _ in columns])


def _require_column(name: str, values: Any) -> None:
    if isinstance(values, Mapping):
        problem = 'is a dict; give a list of values, as frame.to_dict("list") does'
    elif isinstance(values, set | frozenset):
        problem = "is a set, which has no order; give a list of values"
    elif isinstance(values, str | bytes | bytearray) or not hasattr(values, "__len__"):
        problem = "is a single value; put it in a list"
    elif getattr(values, "ndim", 1) != 1 or isinstance(values, pa.Table | pa.RecordBatch):
        problem = "is not one-dimensional; give a list with one item for each row"
    else:
        return
    raise UserError(f'{_PLACE}: column "{name}" {problem}.')


def _require_one_order(columns: Mapping) -> None:
    """pandas pairs the values of two series by label, and everything else by position."""
    series = {name: it for name, it in columns.items() if _is_pandas(it) and hasattr(it, "iloc")}
    first = next(iter(series), None)
    for name, values in series.items():
        ours, theirs = series[first].index, values.index
        if len(ours) == len(theirs) and not ours.equals(theirs) and ours.isin(theirs).all():
            raise UserError(
                f'{_PLACE}: the series "{first}" and "{name}" have their index in different '
                "orders. Give a data frame to pair them by index, or lists to pair them by place."
            )


def _pick(rows: Sequence[Mapping], name: str) -> list[Any] | None:
    """Each row's value under the name, or None where it has none. None if no row has one."""
    values = [row[name] if name in row else _find(row, name) for row in rows]
    if rows and all(value is _ABSENT for value in values):
        return None
    return [None if value is _ABSENT else value for value in values]


def _find(row: Mapping, name: str) -> Any:
    """As `Fields.find` finds a column: the exact spelling, or else the only one in another case."""
    near = dict(_matches(row, name))
    if name in near:
        return near[name]
    if len(near) > 1:
        raise ambiguous(_PLACE, name, near)
    return next(iter(near.values()), _ABSENT)


def _matches(row: Mapping, name: str) -> Iterator[tuple[str, Any]]:
    folded = name.casefold()
    for key, value in row.items():
        spelt = str(key)
        if spelt.casefold() == folded:
            yield spelt, value
        elif folded.startswith(f"{spelt.casefold()}."):
            rest = name.split(".", spelt.count(".") + 1)[-1]
            if isinstance(value, Mapping):
                yield from ((f"{spelt}.{inner}", it) for inner, it in _matches(value, rest))
            elif isinstance(value, _LISTS):
                items = [item for item in value if isinstance(item, Mapping)]
                if (picked := _pick(items, rest)) is not None:
                    yield f"{spelt}.{rest}", picked
            elif value is None:
                yield f"{spelt}.{rest}", None


def _holds_objects(values: Any) -> bool:
    if hasattr(values, "dtype"):
        return str(getattr(values.dtype, "categories", values).dtype) == "object"
    return not isinstance(values, pa.Array | pa.ChunkedArray)


def _as_array(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    try:
        if _holds_objects(values):
            return _of_objects(list(values))
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError, RecursionError) as error:
        raise UserError(f'{_PLACE}: column "{name}" cannot be read: {error}.') from None


def _of_objects(values: list[Any]) -> pa.Array:
    """Arrow would convert values of several types to one, so it sees one type at a time."""
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, _LISTS) for kind in kinds):
        lists = [it if isinstance(it, _LISTS) else () if it is None else (it,) for it in values]
        offsets = offsets_of(np.fromiter(map(len, lists), np.int64, len(lists)))
        items = _of_objects([item for some in lists for item in some])
        return pa.LargeListArray.from_arrays(offsets, items)
    if kinds == {int, float} and all(abs(it) < 2**53 for it in values if type(it) is int):
        return pa.array(values, pa.float64(), from_pandas=True)
    if len(kinds) > 1:
        parts = [_of_objects([it if type(it) is kind else None for it in values]) for kind in kinds]
        filled = [part for part in parts if part.null_count < len(part)] or [pa.nulls(len(values))]
        return mixed(filled) if len(filled) > 1 else filled[0]
    try:
        return pa.array(values, from_pandas=True)
    except OverflowError, pa.ArrowInvalid:
        if kinds != {int}:
            raise
    # Past 64 bits. The digits mean the same, as an id and as a number.
    return pa.array([None if it is None else str(it) for it in values], pa.large_string())
