"""Locations on a local disk or in object storage, with whole-or-nothing writes and retries."""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import IO, Any, Concatenate, ParamSpec, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential

from pipeline.errors import RunError, UserError, without_password

OUTAGE_SECONDS = 90
CHUNK_BYTES = 16 << 20

P = ParamSpec("P")
T = TypeVar("T")

# Matched by name, because each store's client library is imported only when it is used.
_CREDENTIAL_ERRORS = {"PermissionError", "NoCredentialsError", "PartialCredentialsError"}
_NETWORK_ERRORS = {"ConnectionError", "TimeoutError", "HTTPClientError", "ClientPayloadError"}
_SERVER_ERRORS = {errno.EIO, errno.EBUSY, errno.ECOMM, getattr(errno, "EREMOTEIO", errno.EIO)}


class StorageError(RunError):
    """The store stayed unreachable, or the disk is full."""


def _kinds(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _is_outage(error: BaseException) -> bool:
    return bool(_kinds(error) & _NETWORK_ERRORS) or getattr(error, "errno", 0) in _SERVER_ERRORS


def patiently(place: object, action: Callable[[], T]) -> T:
    """Runs a repeatable storage action through a short outage, and explains a lasting failure."""
    retrying = Retrying(
        retry=retry_if_exception(_is_outage),
        stop=stop_after_delay(OUTAGE_SECONDS),
        wait=wait_exponential(0.25, max=5),
        reraise=True,
    )
    try:
        return retrying(action)
    except Exception as error:
        # The client's own message is left out: some stores quote the access key in it.
        if _kinds(error) & _CREDENTIAL_ERRORS or getattr(error, "errno", 0) == errno.EROFS:
            cure = "Check the credentials, and that they may read and write here."
            if "://" not in str(place):
                cure = "Check its permissions, or choose another place."
            raise UserError(f"{place}: access was refused. {cure}") from None
        if getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT):
            cure = "Free some space and give the same command again."
            raise StorageError(f"{place}: the disk is full. {cure}") from None
        if _is_outage(error):
            raise StorageError(
                f"{place}: the store has failed for {OUTAGE_SECONDS} s ({type(error).__name__}). "
                "Check its endpoint, and give the same command again when it is back."
            ) from None
        raise


def _patient(
    method: Callable[Concatenate["Location", P], T],
) -> Callable[Concatenate["Location", P], T]:
    @wraps(method)
    def call(self: "Location", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return patiently(self, lambda: method(self, *args, **kwargs))

    return call


@dataclass(frozen=True)
class Location:
    """A file or folder: an absolute local path or a URL. It never holds credentials."""

    url: str

    @classmethod
    def of(cls, place: "str | os.PathLike[str] | Location") -> "Location":
        text = without_password(str(place)).removeprefix("file://")
        if "://" in text:
            return cls(text.rstrip("/"))
        return cls(os.path.abspath(os.path.expanduser(text)))

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url}/{name}")

    def __str__(self) -> str:
        return self.url

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Location, (self.url,)  # each process makes its own client

    @cached_property
    def fs(self) -> fsspec.AbstractFileSystem:
        if self.is_local:
            return LocalFileSystem()
        try:
            # Other processes write here too, so a remembered listing would go stale.
            return fsspec.filesystem(self.url.partition("://")[0], use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise UserError(f"{self}: {error}") from None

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
    def parent(self) -> "Location":
        return Location(self.url.rpartition("/")[0])

    @_patient
    def is_file(self) -> bool:
        try:
            return self.fs.info(self.path)["type"] == "file"
        except (FileNotFoundError, NotADirectoryError):
            return False

    @_patient
    def children(self) -> list["Location"]:
        """What a folder holds, by name. A missing folder holds nothing."""
        try:
            paths = [path.rstrip("/") for path in self.fs.ls(self.path, detail=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [self / path.rpartition("/")[2] for path in sorted(paths) if path != self.path]

    @_patient
    def files(self) -> list[str]:
        """Every file below a folder, by its path from there."""
        found, below = self.fs.find(self.path, detail=True), f"{self.path}/"
        names = (path for path, info in found.items() if info["type"] == "file")
        return [path[len(below) :] for path in names if path.startswith(below) and path[-1] != "/"]

    def open(self) -> IO[bytes]:
        """Opens the file to read. Wrap the whole read in `patiently`."""
        return self.fs.open(self.path, "rb")

    def chunks(self) -> Iterator[bytes]:
        with self.open() as file:
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")

    @_patient
    def read_bytes(self) -> bytes:
        return self.fs.cat_file(self.path)

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    @_patient
    def write_chunks(self, chunks: Callable[[], Iterable[bytes | memoryview]], size: int) -> None:
        """Writes a file that appears whole or not at all. `chunks` is called anew on a retry."""
        with self._writer(os.replace, size) as file:
            for chunk in chunks():
                file.write(chunk)

    def write_bytes(self, content: bytes | memoryview) -> None:
        self.write_chunks(lambda: [content], len(content))

    def write_json(self, value: Any) -> None:
        self.write_bytes(_json(value))

    @_patient
    def create_json(self, value: Any) -> bool:
        """Writes a file only if there is none, and says whether the file now holds `value`."""
        content = _json(value)
        try:
            if self.is_local:
                with self._writer(os.link, len(content)) as file:
                    file.write(content)
            else:
                self.fs.pipe_file(self.path, content, mode="create")
        except OSError:  # stores differ in how they report a failed condition
            if not self.is_file():
                raise
            return self.read_bytes() == content  # a retry can meet its own first attempt
        return True

    @_patient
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
    def _writer(self, commit: Callable[[str, str], None], size: int) -> Iterator[IO[bytes]]:
        if not self.is_local:
            part = max(2 * CHUNK_BYTES, size // 9_000)  # S3 allows 10,000 parts
            upload = self.fs.open(self.path, "wb", block_size=part, autocommit=False)
            try:
                with upload:
                    yield upload
            except BaseException:
                with suppress(Exception):  # the store may be why
                    upload.discard()
                raise
            upload.commit()
            return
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


def require_writable(folder: Location) -> None:
    if "/runtime_resources/working_dir_files/" in folder.url:
        raise UserError(
            f"{folder}: this is in Ray's copy of the working directory, which it deletes. Write to "
            "object storage, such as s3://bucket/models, or give an absolute path."
        )
    probe = folder / f".probe-{uuid.uuid4().hex}"
    try:
        probe.write_bytes(b"")
    except OSError as error:
        cause = error.strerror or "there is no such bucket"
        raise UserError(f"{folder}: cannot write here ({cause}). Choose another place.") from None
    probe.remove()


def require_format(document: dict[str, Any], newest: int, place: Location) -> dict[str, Any]:
    if document["format"] > newest:
        raise UserError(f"{place}: a later release of mdctr wrote this. Upgrade mdctr to open it.")
    return document


def _json(value: Any) -> bytes:
    return json.dumps(value, indent=1, allow_nan=False).encode()
