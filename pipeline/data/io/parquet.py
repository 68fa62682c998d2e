"""Opens one parquet file, and explains why when it cannot be read."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.data.io.listing import LogFile
from pipeline.errors import UserError
from pipeline.storage import with_retries
from pipeline.storage.failures import is_missing, is_refusal

REQUESTS = 32
SMALL_FILE_BYTES = 1 << 20


_OTHER_FORMATS = {b"ORC": "ORC", b"Obj\x01": "Avro", b"ARROW1": "Arrow IPC", b"PARE": "encrypted"}


def with_parquet[T](file: LogFile, action: Callable[[pq.ParquetFile], T]) -> T:
    """Runs a repeatable action on the open file, through a short outage."""

    def attempt() -> T:
        with opened(file) as reader:
            return action(reader())

    return with_retries(file, attempt)


def concurrently[T, R](action: Callable[[T], R], items: Sequence[T], remote: bool) -> list[R]:
    """Maps in order. Threads hide a store's latency; on a local disk they gain little."""
    if len(items) < 2 or not remote:
        return [action(item) for item in items]
    with ThreadPoolExecutor(REQUESTS) as threads:
        return list(threads.map(action, items))


@contextmanager
def opened(file: LogFile, streamed: bool = False) -> Iterator[Callable[..., pq.ParquetFile]]:
    """Yields what makes readers of the file as it was listed, given `ParquetFile`'s options.

    `streamed` readers hold a little of each column in memory, and not all of it.
    """
    location = file.location
    try:
        if location.is_local:
            source = pa.OSFile(location.url)
        elif file.size <= SMALL_FILE_BYTES:
            source = pa.BufferReader(location.fs.cat_file(location.path))
        else:
            source = location.fs.open(location.path, "rb", cache_type="none")
        with source:
            _require_unchanged(file)
            yield partial(
                pq.ParquetFile,
                source,
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
                pre_buffer=not (location.is_local or streamed),
                buffer_size=1 << 20 if streamed else 0,
            )
    except Exception as error:
        if is_missing(error):
            raise file.stale("gone") from None
        # Arrow reports damage as a bare OSError; a failing store or disk gives a number or a kind.
        is_bare = type(error) is OSError and not is_refusal(error)
        is_damage = isinstance(error, pa.ArrowException) or is_bare
        if isinstance(error, MemoryError) or not is_damage or getattr(error, "errno", None):
            if type(error).__name__ == "FileExpired":
                _require_unchanged(file)
            raise
        _require_unchanged(file)
        raise UserError(f"{file}: {_diagnosis(file, error)}") from None


def _require_unchanged(file: LogFile) -> None:
    location = file.location
    if LogFile.of(location, {} if location.is_local else location.fs.info(location.path)) != file:
        raise file.stale("changed")


def _diagnosis(file: LogFile, error: Exception) -> str:
    fs, path = file.location.fs, file.location.path
    head = fs.cat_file(path, 0, min(file.size, 512)) if file.size else b""
    if b"PAR1".startswith(head[:4]):
        if file.size < 12 or fs.cat_file(path, file.size - 4, file.size) != b"PAR1":
            return "the file is truncated, or still being written. Write it again, or remove it."
        cause = str(error).splitlines()[0].rstrip(". ")[:120]
        return f"the file is damaged ({cause}). Write it again, or remove it."
    for magic, name in _OTHER_FORMATS.items():
        if head.startswith(magic):
            return f"this is an {name} file. Write it as plain parquet, or move it away."
    form = "JSON" if head.lstrip().startswith(b"{") else "CSV"
    if form == "JSON" or ".csv" in file.location.name.lower() or b"," in head.partition(b"\n")[0]:
        module = form.lower()
        return (
            f"this is not parquet; it looks like {form}. Convert it:\n"
            f'  python -c "import sys, pyarrow.{module} as f, pyarrow.parquet as p; '
            f'p.write_table(f.read_{module}(sys.argv[1]), sys.argv[2])" IN.{module} OUT.parquet'
        )
    return "this is not a parquet file. Move it away, or give a glob such as logs/**/*.parquet."
