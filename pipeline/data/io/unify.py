"""One schema for files that store a column differently, where no value has to change for it."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import pyarrow as pa

from pipeline.data.convert.arrays import is_list, is_text, offsets_of
from pipeline.data.convert.fields import Fields
from pipeline.data.convert.quantities import numbers
from pipeline.data.convert.times import PER_SECOND
from pipeline.errors import UserError

_FLOAT_DIGITS = 15
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())


class _NoCommonType(Exception):
    pass


def unify(schemas: Sequence[pa.Schema]) -> pa.Schema | None:
    """Every column of every schema, spelt as it first was; None if some types share nothing."""
    try:
        return pa.schema(reduce(_merged, schemas[1:], list(schemas[0])))
    except _NoCommonType:
        return None


def conform(table: pa.Table, schema: pa.Schema | None) -> pa.Table:
    """The table in a schema that `unify` made from its own, with nulls for what it lacks."""
    if schema is None or table.schema.equals(schema):
        return table
    columns = []
    for field in schema:
        name = _spelling(field.name, table.column_names, schema.names)
        chunks = [pa.nulls(len(table))] if name is None else table[name].chunks
        try:
            columns.append(pa.chunked_array([_cast(it, field.type) for it in chunks], field.type))
        except pa.ArrowInvalid as error:
            cure = "store it alike in all files, or give them one at a time"
            raise UserError(f'column "{name}" differs between files ({error}); {cure}.') from None
    return pa.Table.from_arrays(columns, schema=schema)


def widened_to_float(stored: Fields, unified: Fields) -> list[str]:
    """The columns with 64-bit integers that `unified` holds as floats, exact only up to 2^53."""

    def item(kind: pa.DataType) -> pa.DataType:
        return item(kind.value_type) if hasattr(kind, "value_type") else kind

    floats = {field.name.casefold() for field in unified.all if item(field.type) == pa.float64()}
    return [
        field.path[0]
        for field in stored.all
        if item(field.type) in (pa.int64(), pa.uint64()) and field.name.casefold() in floats
    ]


def _spelling(name: str, known: Sequence[str], taken: Sequence[str]) -> str | None:
    """`name` among `known`, or else a spelling of it that no name in `taken` claims."""
    if name in known:
        return name
    folded = name.casefold()
    return next((it for it in known if it.casefold() == folded and it not in taken), None)


def _merged(ours: Iterable[pa.Field], theirs: Iterable[pa.Field]) -> list[pa.Field]:
    types = {field.name: field.type for field in ours}
    others = {field.name: field.type for field in theirs}
    for name, kind in others.items():
        name = _spelling(name, list(types), list(others)) or name
        types[name] = _common(types.get(name, kind), kind)
    return [pa.field(name, kind) for name, kind in types.items()]


def _common(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if a == b or pa.types.is_null(b):
        return a
    if pa.types.is_null(a):
        return b
    a, b = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (a, b))
    if a == b:
        return a

    def both(test: Callable[[pa.DataType], bool]) -> bool:
        return test(a) and test(b)

    if both(is_list):
        return pa.large_list(_common(a.value_type, b.value_type))
    if both(pa.types.is_struct):
        return pa.struct(_merged(a, b))
    if pa.types.is_nested(a) or pa.types.is_nested(b):
        raise _NoCommonType
    if any(is_text(kind) and kind not in _STRINGS for kind in (a, b)):
        if both(is_text):
            return pa.large_binary()
        raise _NoCommonType
    if both(_is_moment):
        units = [getattr(kind, "unit", "ms") for kind in (a, b)]
        zoned = getattr(a, "tz", None) or getattr(b, "tz", None)
        return pa.timestamp(max(units, key=PER_SECOND.__getitem__), "UTC" if zoned else None)
    if both(_is_number):
        return _common_number(a, b)
    if both(lambda kind: _is_number(kind) or _is_moment(kind) or kind in _STRINGS):
        return pa.large_string()
    raise _NoCommonType


def _is_moment(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def _is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def _common_number(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if pa.types.is_floating(a) or pa.types.is_floating(b):
        if max(getattr(kind, "precision", 0) for kind in (a, b)) > _FLOAT_DIGITS:
            raise _NoCommonType
        return pa.float64()  # for 64-bit integers, see `widened_to_float`
    if pa.types.is_decimal(a) or pa.types.is_decimal(b) or pa.uint64() in (a, b):
        scale = max(getattr(kind, "scale", 0) for kind in (a, b))
        whole = max(getattr(kind, "precision", 20) - getattr(kind, "scale", 0) for kind in (a, b))
        return (pa.decimal128 if whole + scale <= 38 else pa.decimal256)(whole + scale, scale)
    return pa.int64()


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if values.type == kind:
        return values
    if pa.types.is_null(values.type):
        return pa.nulls(len(values), kind)
    if pa.types.is_dictionary(values.type):
        return _cast(values.dictionary_decode(), kind)
    if pa.types.is_struct(kind):
        stored = dict(zip(values.type.names, values.flatten(), strict=True))
        names = [_spelling(field.name, list(stored), kind.names) for field in kind]
        children = [
            _cast(stored.get(name, pa.nulls(len(values))), field.type)
            for name, field in zip(names, kind, strict=True)
        ]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=values.is_null())
    if is_list(kind):
        offsets = offsets_of(values.value_lengths().fill_null(0).to_numpy())
        items = _cast(values.flatten(), kind.value_type)
        return pa.LargeListArray.from_arrays(offsets, items, kind, mask=values.is_null())
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.int8())
    if pa.types.is_decimal(values.type) and pa.types.is_floating(kind):
        return pa.array(numbers(values), from_pandas=True)
    return values.cast(kind)
