"""Writes a log back with new columns, into a folder that never looks complete before it is.

Ray Data reads a block of rows for each part, and a second operator adds the columns and writes it.
Until the end the folder holds `INCOMPLETE`, which is no parquet and so stops any reader of the
folder. Parts wait under `_temporary/`, and the same command again keeps the finished ones,
with what was counted in them.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.artifacts.run import fingerprint
from pipeline.data.columns import Columns
from pipeline.data.convert.canonical import canonical
from pipeline.data.io.chunks import Chunk
from pipeline.data.io.reading import read_raw
from pipeline.data.io.scan import Log
from pipeline.data.io.unify import conform
from pipeline.errors import UserError
from pipeline.storage import Location, require_writable, with_retries
from pipeline.storage.documents import DamagedFile, parsing

MARKER = "INCOMPLETE"
STAGING = "_temporary"
_COUNTS = pa.schema({"name": pa.string(), "count": pa.int64()})

# From a canonical table to the new columns, and any counts to be summed over the log.
Compute = Callable[[pa.Table], tuple[Sequence[np.ndarray], Counter[str]]]


@dataclass(frozen=True)
class AddedColumns:
    """New columns, which follow from the columns that it `reads`."""

    names: dict[str, str]  # each new column, and the option that renames it
    reads: Columns
    source: object  # JSON that identifies the model


@dataclass(frozen=True)
class PredictionWriter:
    added_columns: AddedColumns
    folder: Location
    schema: pa.Schema | None

    @classmethod
    def prepare(cls, added_columns: AddedColumns, log: Log, folder: Location) -> PredictionWriter:
        """Makes every check that needs no Ray, and writes nothing that stays."""
        log.require(added_columns.reads, to_score=True)
        taken = {name.casefold(): name for name in log.names}
        for name, option in added_columns.names.items():
            if name.casefold() in taken:
                raise UserError(
                    f'{log.place}: there is already a column "{taken[name.casefold()]}". Name the '
                    f"new one something else, as in {option} predicted_{name}."
                )
        marker = folder / MARKER
        with parsing(marker, "Delete the folder, or choose another."):
            is_anothers = marker.is_file() and marker.read_json() != _task(added_columns, log)
        if is_anothers:
            raise UserError(
                f"{folder}: another command left unfinished output here. Delete the folder, or "
                "choose another."
            )
        if not marker.is_file() and (folder.is_file() or _files(folder)):
            raise UserError(f"{folder}: this already holds files. Choose a new or empty folder.")
        require_writable(folder, create_only=False)
        return cls(added_columns, folder, log.unified_schema())

    def write(self, log: Log, compute: Compute) -> Counter[str]:
        """Returns the sum of the counts, with those that an interrupted command has left."""
        from pipeline.runtime.datasets import map_blocks, read_blocks, stream
        from pipeline.runtime.passes import fetch

        folder, staging = self.folder, self.folder / STAGING
        (folder / MARKER).write_json(_task(self.added_columns, log))
        done = {file.name for file in (*folder.children(), *staging.children())}
        total: Counter[str] = Counter()
        todo = []
        for part in self._parts(log):
            if part.file not in done:
                todo.append(part)
            elif _counts_file(part.file) in done:
                with suppress(DamagedFile), parsing(file := staging / _counts_file(part.file)):
                    total.update(file.read_json())
        try:
            if todo:
                written = map_blocks(read_blocks(self._read, todo), partial(self._write, compute))
                for ref in stream(written, len(todo)):
                    total.update({row["name"]: row["count"] for row in fetch(ref).to_pylist()})
        except UserError:  # the input must change, so nothing here can be used again
            staging.remove()
            (folder / MARKER).remove()
            raise
        for name in _files(staging):
            if name.endswith(".parquet"):
                _move(staging / name, folder / name)
        staging.remove()
        (folder / "_SUCCESS").write_bytes(b"")
        (folder / MARKER).remove()
        return total

    def _parts(self, log: Log) -> Iterator[_Part]:
        """One for each chunk. A block has one schema, so files that share none are kept apart."""
        for number, chunk in enumerate(log.chunks):
            groups = [chunk.spans] if self.schema is not None else [(span,) for span in chunk.spans]
            for index, spans in enumerate(groups):
                yield _Part(f"part-{number:06d}-{index:05d}.parquet", replace(chunk, spans=spans))

    def _read(self, part: _Part) -> pa.Table:
        """The canonical columns, a struct of the `stored` ones, and the `file` that rows go to."""
        tables, reads = list(read_raw(part.chunk)), self.added_columns.reads
        rows = [canonical(table, reads, str(file), fill=True) for file, table in tables]
        stored = pa.concat_tables(conform(table, self.schema) for _, table in tables)
        field = pa.field("stored", pa.struct(stored.schema), metadata=stored.schema.metadata)
        files = pa.DictionaryArray.from_arrays(np.zeros(len(stored), np.int8), [part.file])
        block = pa.concat_tables(rows).combine_chunks().append_column("file", files)
        return block.append_column(field, stored.to_struct_array())

    def _write(self, compute: Compute, block: pa.Table) -> pa.Table:
        """Writes the stored columns with the new ones, and returns what was counted."""
        added, counts = compute(block.drop_columns(["stored", "file"]))
        table = pa.Table.from_struct_array(block["stored"])
        table = table.replace_schema_metadata(block.field("stored").metadata)
        for name, values in zip(self.added_columns.names, added, strict=True):
            table = table.append_column(name, [values])
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, use_dictionary=_text_columns(table.schema))
        staging, file = self.folder / STAGING, block["file"][0].as_py()
        if counts:  # first, as the part marks its rows as done
            (staging / _counts_file(file)).write_json(counts)
        (staging / file).write_bytes(memoryview(sink.getvalue()))
        return pa.table({"name": list(counts), "count": list(counts.values())}, _COUNTS)


@dataclass(frozen=True)
class _Part:
    file: str
    chunk: Chunk


def _text_columns(schema: pa.Schema) -> list[str]:
    """Dictionaries pay on text. On ids and scores they double the time of writing."""
    return [
        f"{field.name}.list.element" if pa.types.is_nested(field.type) else field.name
        for field in schema
        if not pa.types.is_primitive(field.type)
    ]


def _task(added_columns: AddedColumns, log: Log) -> dict[str, str]:
    return {
        "about": "mdctr has not finished this folder. The same command again completes it.",
        "task": fingerprint([added_columns.source, list(added_columns.names)], log.files),
    }


def _counts_file(part: str) -> str:
    """`counts-000007.json` for a chunk's first part, then `counts-000007-00001.json` and so on."""
    number = part.removeprefix("part-").removesuffix(".parquet").removesuffix("-00000")
    return f"counts-{number}.json"


def _files(folder: Location) -> list[str]:
    """Without the drafts that a killed writer leaves."""
    return [name for name in folder.files() if not (folder / name).is_draft]


def _move(source: Location, target: Location) -> None:
    def move() -> None:
        with suppress(FileNotFoundError):  # a retry can find its own work done
            if source.is_local:
                source.fs.mv(source.path, target.path)
            else:
                source.copy(target)

    with_retries(target, move)
