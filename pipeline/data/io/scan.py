"""What the footers of a log's files say: its rows, its columns, and what is wrong with them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.data.columns import Columns
from pipeline.data.convert.arrays import ColumnFault, is_list
from pipeline.data.convert.canonical import Conversion, conversions
from pipeline.data.convert.fields import Field, Fields, no_such_column
from pipeline.data.io.chunks import Chunk, cut
from pipeline.data.io.extremes import check_extremes, fit_floats
from pipeline.data.io.listing import LogFile
from pipeline.data.io.parquet import concurrently, with_parquet
from pipeline.data.io.reading import partition_columns
from pipeline.data.io.unify import unify, widened_to_float
from pipeline.errors import UserError


@dataclass
class Layout:
    """The files that share one schema, partition columns included."""

    schema: pa.Schema
    files: list[LogFile]
    rows: int = 0

    @cached_property
    def fields(self) -> Fields:
        return Fields(self.schema)

    def find(self, name: str) -> Field | None:
        return self.fields.find(name, self.files[0])


@dataclass(frozen=True)
class Log:
    files: tuple[LogFile, ...]
    chunks: tuple[Chunk, ...]
    layouts: tuple[Layout, ...]
    """Files without rows have no say in these, unless there are no others."""

    @property
    def rows(self) -> int:
        return sum(layout.rows for layout in self.layouts)

    @property
    def names(self) -> tuple[str, ...]:
        """Every column, field of a struct and partition column of any file."""
        fields = (field for layout in self.layouts for field in layout.fields.all)
        return tuple(dict.fromkeys(field.name for field in fields))

    @property
    def place(self) -> str:
        """The only file, or the folder that holds them all."""
        urls = [file.location.url for file in self.files]
        if len(urls) == 1:
            return urls[0]
        levels = zip(*(url.split("/") for url in urls), strict=False)
        shared = takewhile(lambda names: len(set(names)) == 1, levels)
        return "/".join(names[0] for names in shared) or "the logs"

    def is_list(self, name: str) -> bool:
        return any(is_list(field.type) for _, field in self._stored(name))

    def is_float(self, name: str) -> bool:
        """Whether some file stores the column in a type that can hold fractions."""
        return any(
            pa.types.is_floating(field.type) or getattr(field.type, "scale", 0) > 0
            for _, field in self._stored(name)
        )

    def is_numeric(self, name: str) -> bool:
        """Whether some file stores the column, or the items of its lists, as numbers."""
        kinds = (getattr(field.type, "value_type", field.type) for _, field in self._stored(name))
        tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
        return any(test(kind) for kind in kinds for test in tests)

    def lacking(self, columns: Columns) -> dict[str, int]:
        """For each column that some files lack, the rows in those files."""
        rows = {
            conversion.source: self.rows
            - sum(layout.rows for layout, _ in self._stored(conversion.source))
            for conversion in conversions(columns)
        }
        return {name: count for name, count in rows.items() if count}

    def require(self, columns: Columns, to_score: bool = False) -> None:
        """Raises the first error that the footers reveal.

        `to_score` words a missing column as the model's need. Older files
        may still lack a feature, so that a model can score the log it was trained on.
        """
        for conversion in conversions(columns):
            name = conversion.source
            if not any(self._stored(name)):
                need = ", which the model needs" if to_score else " in any file"
                raise no_such_column(self.place, name, self.names, need)
            for layout in self.layouts:
                _require_convertible(layout, conversion)
        files = [(file, layout.fields) for layout in self.layouts for file in layout.files]
        check_extremes(files if self.rows else [], columns, self.place)

    def unified_schema(self) -> pa.Schema | None:
        """One schema that holds every file's values unchanged, if there is one. See `conform`."""
        schema = unify([layout.schema for layout in self.layouts])
        if schema is None:
            return None
        unified = Fields(schema)
        for layout in self.layouts:
            names = widened_to_float(layout.fields, unified)
            if names and not fit_floats(layout.files, names):
                return None
        return schema

    def _stored(self, name: str) -> Iterator[tuple[Layout, Field]]:
        return ((layout, field) for layout in self.layouts if (field := layout.find(name)))


def _require_convertible(layout: Layout, conversion: Conversion) -> None:
    name, file = conversion.source, layout.files[0]
    field = layout.find(name)
    if field is None and not conversion.optional:
        need = f", which every file needs as its {conversion.target.name}"
        raise no_such_column(file, name, (field.name for field in layout.fields.all), need)
    if field:
        # A column of type null has no values to be wrong, except where null itself is.
        rows = int(pa.types.is_null(field.type) and layout.rows > 0)
        try:
            conversion.convert(pa.nulls(rows, field.type))
        except ColumnFault as fault:
            fault.rows = None
            raise fault.at(file, name) from None


def scan(files: Sequence[LogFile]) -> Log:
    """Reads every file's footer, and none of its rows."""
    if not files:
        raise UserError("there are no files to read. Give a parquet file, a folder or a glob.")
    known: dict[bytes, Layout] = {}

    def footer(file: LogFile) -> tuple[Layout, list[int]]:
        schema, groups = with_parquet(file, _schema_and_groups)
        for key in partition_columns(file, schema):
            schema = schema.append(pa.field(key, pa.string()))
        return known.setdefault(schema.serialize().to_pybytes(), Layout(schema, [])), groups

    footers = concurrently(footer, files, remote=not files[0].location.is_local)
    any_rows = any(sum(groups) for _, groups in footers)
    layouts = []
    for file, (layout, groups) in zip(files, footers, strict=True):
        if sum(groups) or not any_rows:
            if not layout.files:
                layouts.append(layout)
            layout.files.append(file)
            layout.rows += sum(groups)
    chunks = cut((file, groups) for file, (_, groups) in zip(files, footers, strict=True))
    return Log(tuple(files), tuple(chunks), tuple(layouts))


def _schema_and_groups(parquet: pq.ParquetFile) -> tuple[pa.Schema, list[int]]:
    metadata = parquet.metadata
    groups = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
    return parquet.schema_arrow.remove_metadata(), groups
