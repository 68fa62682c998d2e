"""Reads a chunk of a log: as the canonical table, or as it is stored."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.data.columns import Columns
from pipeline.data.convert.canonical import canonical, conversions
from pipeline.data.convert.fields import Fields
from pipeline.data.io.chunks import Chunk, Span
from pipeline.data.io.listing import LogFile
from pipeline.data.io.parquet import concurrently, opened
from pipeline.errors import UserError
from pipeline.storage import with_retries

BATCH_ROWS = 65_536
# From this many rows on, it pays to keep repeated strings in the file's own dictionary.
DICTIONARY_ROWS = 10_000


def read(chunk: Chunk, columns: Columns) -> pa.Table:
    """The chunk's canonical table, contiguous. A feature that a file lacks is null there."""
    names = tuple(conversion.source for conversion in conversions(columns))
    tables = _fetch_all(chunk, names)
    alike = all(table.schema.equals(tables[0].schema) for table in tables)
    if len(tables) > 1 and alike and tables[0].num_columns:  # without columns, rows would be lost
        try:  # one conversion for many small files
            return canonical(pa.concat_tables(tables), columns, fill=True)
        except UserError, pa.ArrowException:
            pass  # the file at fault is found below
    parts = [
        canonical(table, columns, str(span.file), fill=True)
        for span, table in zip(chunk.spans, tables, strict=True)
    ]
    return parts[0] if len(parts) == 1 else pa.concat_tables(parts).combine_chunks()


def read_raw(chunk: Chunk) -> Iterator[tuple[LogFile, pa.Table]]:
    """For each span, every column as it is stored, and the Hive partition columns as strings."""
    yield from zip((span.file for span in chunk.spans), _fetch_all(chunk, None), strict=True)


def _fetch_all(chunk: Chunk, names: tuple[str, ...] | None) -> list[pa.Table]:
    remote = not chunk.spans[0].file.location.is_local
    return concurrently(lambda span: fetch(span, names), chunk.spans, remote)


def fetch(span: Span, names: tuple[str, ...] | None = None) -> pa.Table:
    """The stored columns that `names` refer to, or all of them, with the partition columns."""

    def attempt() -> pa.Table:
        with opened(span.file, streamed=not span.whole) as reader:
            parquet = reader()
            schema = parquet.schema_arrow
            wanted = None if names is None else _stored_paths(schema, names, span.file)
            if wanted and span.rows >= DICTIONARY_ROWS:
                parquet = reader(
                    metadata=parquet.metadata,
                    read_dictionary=_repetitive_strings(parquet.metadata, span, wanted),
                    binary_type=pa.large_binary(),
                )
            if span.whole:
                table = parquet.read_row_groups(span.groups, wanted, use_threads=False)
            else:
                table = _row_range(parquet, span, wanted)
        if len(table) != span.rows:
            raise UserError(f"{span.file}: the file is damaged (rows are missing). Write it again.")
        for key, value in partition_columns(span.file, schema).items():
            table = table.append_column(key, pa.repeat(pa.scalar(value, pa.string()), span.rows))
        return table

    return with_retries(span.file, attempt)


def partition_columns(file: LogFile, stored: pa.Schema) -> dict[str, str | None]:
    """The file's partition values. A column stored in the file wins over a folder of its name."""
    if not (partitions := file.partitions):
        return {}
    taken = {name.casefold() for name in stored.names}
    return {key: value for key, value in partitions.items() if key.casefold() not in taken}


def _stored_paths(schema: pa.Schema, names: tuple[str, ...], file: LogFile) -> list[str]:
    fields = None
    paths = []
    for name in names:
        if schema.get_field_index(name) >= 0:
            paths.append(name)
        elif field := (fields := fields or Fields(schema)).find(name, file):
            # Writers differ in what they call the levels of a list, so one is fetched whole.
            paths.append(field.path[0] if pa.types.is_nested(field.type) else field.name)
    return list(dict.fromkeys(paths))


def _repetitive_strings(metadata: pq.FileMetaData, span: Span, wanted: list[str]) -> list[str]:
    """The wanted string columns whose values take little more room than an index each."""
    group, names = metadata.row_group(span.groups[0]), set(wanted)
    return [
        chunk.path_in_schema
        for chunk in map(group.column, range(group.num_columns))
        if chunk.physical_type == "BYTE_ARRAY"
        and chunk.path_in_schema in names
        and "." not in chunk.path_in_schema  # Arrow cannot join dictionaries inside structs
        and chunk.total_uncompressed_size < 6 * chunk.num_values
    ]


def _row_range(parquet: pq.ParquetFile, span: Span, wanted: list[str] | None) -> pa.Table:
    batches = []
    position, end = 0, span.skip + span.rows
    size = min(BATCH_ROWS, end)
    for batch in parquet.iter_batches(size, list(span.groups), wanted, use_threads=False):
        first = max(span.skip - position, 0)
        if first < len(batch):
            batches.append(batch.slice(first, min(end - position, len(batch)) - first))
        position += len(batch)
        if position >= end:
            break
    return pa.Table.from_batches(batches) if batches else pa.table({})
