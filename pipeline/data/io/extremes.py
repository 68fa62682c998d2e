"""Finds bad values without reading rows, from the least, greatest and null counts in footers."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.data.columns import Columns
from pipeline.data.convert.arrays import ColumnFault, is_text
from pipeline.data.convert.canonical import Conversion, conversions
from pipeline.data.convert.fields import Field, Fields
from pipeline.data.io.listing import LogFile
from pipeline.data.io.parquet import concurrently, with_parquet
from pipeline.errors import UserError

# Writers shorten long strings in statistics, which then are not values of the column.
_EXACT_STRING_BYTES = 15


def check_extremes(files: Sequence[tuple[LogFile, Fields]], columns: Columns, place: str) -> None:
    """Converts each column's extremes as its rows would be, and refuses a label of one class."""

    def check(item: tuple[LogFile, Fields]) -> set[int]:
        file, fields = item
        suspects = [
            (conversion, field)
            for conversion in conversions(columns)
            if (field := fields.find(conversion.source, file)) and _can_be_wrong(conversion, field)
        ]
        if not suspects:
            return {0, 1}
        return with_parquet(file, lambda parquet: _check_file(file, parquet.metadata, suspects))

    remote = any(not file.location.is_local for file, _ in files)
    classes = set().union(*concurrently(check, files, remote))
    if len(classes) == 1:
        raise UserError(
            f'{place}: column "{columns.label}" holds {classes.pop()} in every row; labels of both '
            "classes are needed, so check data.label or give more of the log."
        )


def fit_floats(files: Sequence[LogFile], names: Sequence[str]) -> bool:
    """Whether the footers show that a double holds every integer in the named columns."""
    prefixes = tuple(f"{name}." for name in names)

    def fits(parquet: pq.ParquetFile) -> bool:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        chunks = (group.column(index) for group in groups for index in range(group.num_columns))
        return all(
            _fits_float(chunk.statistics)
            for chunk in chunks
            if chunk.physical_type == "INT64" and f"{chunk.path_in_schema}.".startswith(prefixes)
        )

    remote = not files[0].location.is_local
    return all(concurrently(lambda file: with_parquet(file, fits), files, remote))


def _fits_float(statistics: Any) -> bool:
    if statistics is None or not statistics.has_min_max:
        return statistics is not None and statistics.num_values == 0
    if statistics.logical_type.type not in ("INT", "NONE"):
        return True
    return max(abs(statistics.min), abs(statistics.max)) <= 2**53


def _can_be_wrong(conversion: Conversion, field: Field) -> bool:
    if not conversion.optional:
        return True
    if conversion.target.type == pa.float64():
        return is_text(field.type)
    return pa.types.is_floating(field.type)


def _check_file(
    file: LogFile, metadata: pq.FileMetaData, suspects: list[tuple[Conversion, Field]]
) -> set[int]:
    """Returns the classes that the label may have in this file."""
    leaves = {metadata.schema.column(index).path: index for index in range(metadata.num_columns)}
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    classes = {0, 1}
    for conversion, field in suspects:
        if field.name in leaves:
            chunks = [group.column(leaves[field.name]) for group in groups if group.num_rows]
            values, complete = _extremes([chunk.statistics for chunk in chunks], field.type)
        elif field.name in file.partitions:
            values, complete = pa.array([file.partitions[field.name]], pa.string()), True
        else:
            continue
        try:
            converted = conversion.convert(values)
        except ColumnFault as fault:
            fault.rows = None
            raise fault.at(file, conversion.source) from None
        if conversion.target.name == "label" and complete:
            classes = set(converted.tolist())
    return classes


def _extremes(statistics: list[Any], kind: pa.DataType) -> tuple[pa.Array, bool]:
    """Values that the column holds, and whether its least and greatest are among them."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    known = [chunk for chunk in statistics if chunk is not None]
    values: list[Any] = []
    if is_text(kind):
        kind = pa.binary()
        ends = [end for c in known if c.has_min_max for end in (c.min_raw, c.max_raw)]
        values = [end for end in ends if len(end) <= _EXACT_STRING_BYTES]
    elif numeric and not pa.types.is_float16(kind):
        values = [end for c in known if c.has_min_max for end in (c.min, c.max)]
    complete = len(values) == 2 * len(statistics)
    if any(chunk.has_null_count and chunk.null_count for chunk in known):
        values.append(None)
    return (pa.array(values, kind) if values else pa.nulls(0, kind)), complete
