"""A file or folder in any store, and what can be done with it."""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import IO, Any, Concatenate

import fsspec
from fsspec.implementations.local import LocalFileSystem

from pipeline.errors import without_password
from pipeline.storage import stores
from pipeline.storage.failures import with_retries

CHUNK_BYTES = 16 << 20


def _retried[**P, T](
    method: Callable[Concatenate[Location, P], T],
) -> Callable[Concatenate[Location, P], T]:
    @wraps(method)
    def call(self: Location, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return with_retries(self, lambda: method(self, *args, **kwargs))

    return call


@dataclass(frozen=True)
class Location:
    """A file or folder: an absolute local path or a URL. It never holds credentials."""

    url: str

    @classmethod
    def of(cls, place: str | os.PathLike[str] | Location) -> Location:
        text = without_password(str(place)).removeprefix("file://")
        if "://" in text:
            return cls(text.rstrip("/"))
        return cls(os.path.abspath(os.path.expanduser(text)))

    def __truediv__(self, name: str) -> Location:
        return Location(f"{self.url}/{name}")

    def __str__(self) -> str:
        return self.url

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Location, (self.url,)  # each process makes its own client

    @cached_property
    def fs(self) -> fsspec.AbstractFileSystem:
        return LocalFileSystem() if self.is_local else stores.client(self.url)

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def path(self) -> str:
        """The location as `fs` names it."""
        return self.url if self.is_local else self.fs._strip_protocol(self.url)

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def is_draft(self) -> bool:
        """Whether this is what a write that was killed leaves on a local disk."""
        return self.name.startswith(".") and self.name.endswith(".tmp")

    @property
    def parent(self) -> Location:
        return Location(self.url.rpartition("/")[0])

    def listed(self, path: str) -> Location:
        """The location of a path that `fs` has listed."""
        return Location(path if self.is_local else stores.url_of(path, self.url, self.path))

    @_retried
    def is_file(self) -> bool:
        try:
            return self.fs.info(self.path)["type"] == "file"
        except FileNotFoundError, NotADirectoryError:
            return False

    @_retried
    def children(self) -> list[Location]:
        """What a folder holds, by name. A missing folder holds nothing."""
        try:
            paths = [path.rstrip("/") for path in self.fs.ls(self.path, detail=False)]
        except FileNotFoundError, NotADirectoryError:
            return []
        return [self / path.rpartition("/")[2] for path in sorted(paths) if path != self.path]

    @_retried
    def files(self) -> list[str]:
        """Every file below a folder, by its path from there."""
        found, below = self.fs.find(self.path, detail=True), f"{self.path}/"
        if not isinstance(found, dict):  # adlfs, given a file
            return []
        names = (path for path, info in found.items() if info["type"] == "file")
        return [path[len(below) :] for path in names if path.startswith(below) and path[-1] != "/"]

    def open(self) -> IO[bytes]:
        """Opens the file to read. Wrap the whole read in `patiently`."""
        return self.fs.open(self.path, "rb")

    def chunks(self) -> Iterator[bytes]:
        with self.open() as file:
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")

    @_retried
    def read_bytes(self) -> bytes:
        return self.fs.cat_file(self.path)

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    @_retried
    def write_chunks(self, chunks: Callable[[], Iterable[bytes | memoryview]], size: int) -> None:
        """Writes a file that appears whole or not at all. `chunks` is called anew on a retry."""
        if not self.is_local:
            stores.upload(self.fs, self.path, chunks(), size)
            return
        with self._local_writer(os.replace) as file:
            for chunk in chunks():
                file.write(chunk)

    def write_bytes(self, content: bytes | memoryview) -> None:
        self.write_chunks(lambda: [content], len(content))

    def write_json(self, value: Any) -> None:
        self.write_bytes(_json(value))

    @_retried
    def create_json(self, value: Any) -> bool:
        """Writes a file only if there is none, and says whether the file now holds `value`."""
        content = _json(value)
        try:
            if self.is_local:
                with self._local_writer(os.link) as file:
                    file.write(content)
            else:
                self.fs.pipe_file(self.path, content, mode="create")
        except OSError:  # stores differ in how they report a failed condition
            if not self.is_file():
                raise
            return self.read_bytes() == content  # a retry can meet its own first attempt
        return True

    def copy(self, target: Location) -> None:
        """Copies a file within its object store. Wrap it in `patiently`."""
        stores.copy(self.fs, self.path, target.path)

    @_retried
    def remove(self) -> None:
        """Deletes a file, or a folder with all it holds."""
        with suppress(FileNotFoundError):
            if self.is_local and os.path.isdir(self.url):
                shutil.rmtree(self.url)
            else:
                # `rm` would read `[` or `*` in a name as a pattern.
                for path in self.fs.find(self.path):
                    self.fs.rm_file(path)

    @contextmanager
    def _local_writer(self, commit: Callable[[str, str], None]) -> Iterator[IO[bytes]]:
        os.makedirs(self.parent.url, exist_ok=True)
        draft = f"{self.parent}/.{self.name}.{uuid.uuid4().hex}.tmp"
        try:
            with open(draft, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            commit(draft, self.url)
        finally:
            with suppress(FileNotFoundError):
                os.remove(draft)


def _json(value: Any) -> bytes:
    return json.dumps(value, indent=1, allow_nan=False).encode()
