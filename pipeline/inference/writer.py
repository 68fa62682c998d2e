"""Writes a log back with new columns, into a folder that never looks complete before it is.

Until the end the folder holds `INCOMPLETE`, which is no parquet and so stops any reader of the
folder. Parts wait under `_temporary/`, and the same command again keeps the finished ones,
with what was counted in them.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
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
    def prepare(cls, added_columns: AddedColumns, log: Log, folder: Location) -> "PredictionWriter":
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
        from pipeline.runtime.passes import map_tasks

        folder, staging = self.folder, self.folder / STAGING
        (folder / MARKER).write_json(_task(self.added_columns, log))
        done = {file.name for file in (*folder.children(), *staging.children())}
        todo = [task for task in enumerate(log.chunks) if _part(task[0], 0) not in done]
        total: Counter[str] = Counter()
        for number in range(len(log.chunks)):
            if {_part(number, 0), _counts(number)} <= done:
                with suppress(DamagedFile), parsing(file := staging / _counts(number)):
                    total.update(file.read_json())
        try:
            for counts in map_tasks(partial(self._write_chunk, compute), todo) if todo else ():
                total.update(counts)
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

    def _write_chunk(self, compute: Compute, task: tuple[int, Chunk]) -> Counter[str]:
        number, chunk = task
        tables, reads = list(read_raw(chunk)), self.added_columns.reads
        rows = [canonical(table, reads, str(file), fill=True) for file, table in tables]
        added, counts = compute(pa.concat_tables(rows).combine_chunks())
        if counts:
            (self.folder / STAGING / _counts(number)).write_json(counts)
        parts = [conform(table, self.schema) for _, table in tables]
        if self.schema is not None:
            parts = [pa.concat_tables(parts)]
        stop = chunk.rows
        for index, table in reversed(list(enumerate(parts))):  # part 0 marks the piece as done
            start = stop - len(table)
            for name, values in zip(self.added_columns.names, added, strict=True):
                table = table.append_column(name, [values[start:stop]])
            sink = pa.BufferOutputStream()
            pq.write_table(table, sink, use_dictionary=_text_columns(table.schema))
            (self.folder / STAGING / _part(number, index)).write_bytes(memoryview(sink.getvalue()))
            stop = start
        return counts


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


def _part(chunk: int, index: int) -> str:
    return f"part-{chunk:06d}-{index:05d}.parquet"


def _counts(chunk: int) -> str:
    return f"counts-{chunk:06d}.json"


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
