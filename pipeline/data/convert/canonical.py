"""Any table as the canonical table: where storage differences end, for training and prediction."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.data.columns import Columns, id_of, name_of, number_of
from pipeline.data.convert.arrays import ColumnFault
from pipeline.data.convert.containers import as_table
from pipeline.data.convert.fields import Fields, no_such_column, one_chunk, values_of
from pipeline.data.convert.keys import id_keys, id_names, list_keys, without_zero_fractions
from pipeline.data.convert.mixed import unmixed
from pipeline.data.convert.quantities import labels, numbers, weights
from pipeline.data.convert.times import times
from pipeline.data.convert.words import word_keys


@dataclass(frozen=True)
class Conversion:
    """How one canonical column is made from the column that the job names."""

    source: str
    target: pa.Field
    convert: Callable[[pa.Array], pa.Array | np.ndarray]
    optional: bool = True
    """Whether a file may lack the source, which then counts as null."""
    is_number: bool = False


@lru_cache(maxsize=64)
def conversions(columns: Columns) -> tuple[Conversion, ...]:
    bag = pa.large_list(pa.int64())
    inputs: list[tuple[tuple[str, ...], Callable[[str], str], pa.DataType, Callable]] = [
        (columns.ids, id_of, pa.int64(), id_keys),
        (columns.lists, id_of, bag, list_keys),
        (columns.texts, id_of, bag, word_keys),
        (columns.numbers, number_of, pa.float64(), numbers),
        (columns.names, name_of, pa.large_string(), id_names),
    ]
    roles: list[tuple[str | None, str, pa.DataType, Callable]] = [
        (columns.label, "label", pa.int8(), labels),
        (columns.weight, "weight", pa.float64(), weights),
        (columns.time, "time", pa.int64(), partial(times, unit=columns.time_unit)),
    ]
    integers = {name.casefold() for name in columns.integers}

    def of_input(source: str, target: pa.Field, convert: Callable) -> Conversion:
        if source.casefold() in integers and convert in (id_keys, list_keys, id_names):
            return Conversion(source, target, lambda ids: convert(without_zero_fractions(ids)))
        return Conversion(source, target, convert, is_number=convert is numbers)

    return tuple(
        of_input(source, pa.field(target(source), kind), convert)
        for sources, target, kind, convert in inputs
        for source in dict.fromkeys(sources)
    ) + tuple(
        Conversion(
            source, pa.field(target, kind), convert, optional=False, is_number=target != "time"
        )
        for source, target, kind, convert in roles
        if source is not None
    )


@lru_cache(maxsize=64)
def canonical_schema(columns: Columns) -> pa.Schema:
    return pa.schema(conversion.target for conversion in conversions(columns))


@dataclass(frozen=True)
class Arrays:
    """A canonical table's columns, loose. For a few rows a table costs more than its values."""

    by_name: dict[str, pa.Array | np.ndarray]
    rows: int

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, which: str | slice) -> Any:
        if isinstance(which, str):
            return self.by_name[which]
        parts = {name: values[which] for name, values in self.by_name.items()}
        return Arrays(parts, len(range(self.rows)[which]))


type Canonical = pa.Table | Arrays


def canonical(
    table: pa.Table, columns: Columns, place: str = "the table", *, fill: bool = False
) -> pa.Table:
    """The table that `pipeline.data.columns` describes. Errors name `place`.

    With `fill`, a feature that the table lacks is null, and no error.
    """
    arrays = converted(table, columns, place, fill=fill).by_name
    return pa.table(arrays, canonical_schema(columns)) if arrays else table.select([])


def converted(
    data: Any, columns: Columns, place: str = "the table", *, fill: bool = False
) -> Arrays:
    """The same, loose. `data` is an Arrow table, or any other container of inputs."""
    table = as_table(data, columns.all)
    index_of = table.schema.get_field_index
    fields = None
    arrays = {}
    for conversion in conversions(columns):
        name = conversion.source
        try:
            if (index := index_of(name)) >= 0:
                values = one_chunk(table.column(index))
            elif field := (fields := fields or Fields(table.schema)).find(name, place):
                values = values_of(table, field)
            elif fill and conversion.optional:
                values = pa.nulls(len(table))
            else:
                raise no_such_column(place, name, (field.name for field in fields.all))
            arrays[conversion.target.name] = conversion.convert(
                unmixed(values, conversion.is_number)
            )
        except ColumnFault as fault:
            raise fault.at(place, name) from None
    return Arrays(arrays, len(table))
