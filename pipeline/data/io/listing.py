"""Lists the files of a log, and reads Hive partition columns off their paths."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cached_property
from glob import has_magic
from hashlib import file_digest
from typing import Any
from urllib.parse import unquote

from fsspec.utils import glob_translate
from xxhash import xxh3_64

from pipeline.errors import UserError
from pipeline.storage import Location, with_retries

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class LogFile:
    location: Location
    size: int
    version: str
    """The store's tag, or a local file's time. Every node sees the same, at no cost."""

    @classmethod
    def of(cls, location: Location, info: dict[str, Any]) -> LogFile:
        """From what fsspec knows about the file."""
        if location.is_local:
            status = os.stat(location.url)  # fsspec gives a link's own size, and a rounded time
            return cls(location, status.st_size, str(status.st_mtime_ns))
        stamps = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created")
        version = next((info[stamp] for stamp in stamps if info.get(stamp)), "")
        if isinstance(version, datetime):
            version = version.timestamp()
        return cls(location, info["size"], str(version).strip('"'))

    @cached_property
    def strong_version(self) -> str:
        """Changes whenever the content does. A local file is read for it, once for each listing.

        Its time can be set back, its footer can stay the same when rows change, and its ctime also
        changes with its owner or mode, as on every mount of a Kubernetes volume with `fsGroup`.
        """
        if not self.location.is_local:
            return self.version

        def checksum() -> str:
            with open(self.location.url, "rb") as file:
                return file_digest(file, xxh3_64).hexdigest()  # type: ignore[arg-type]

        try:
            return f"{self.version}-{with_retries(self, checksum)}"
        except FileNotFoundError:
            raise self.stale("gone") from None

    def stale(self, how: str) -> UserError:
        return UserError(
            f"{self}: the file has {how} since it was listed. Wait until whatever writes the logs "
            "has finished, and give the same command again."
        )

    @property
    def partitions(self) -> dict[str, str | None]:
        """The `key=value` folders on the way to the file."""
        pairs = (folder.partition("=") for folder in self.location.url.split("/")[:-1])
        return {
            unquote(key): None if value == HIVE_NULL else unquote(value)
            for key, equals, value in pairs
            if key and equals
        }

    def __str__(self) -> str:
        return str(self.location)


def date_of(url: str) -> str | None:
    """The date of the `date=` folder that a file is in."""
    found = re.findall(r"/date=(\d{4}-\d\d-\d\d)(?=/)", url)
    return found[-1] if found else None


def list_files(places: Sequence[str]) -> list[LogFile]:
    """The data files at each place (a file, a folder or a glob), in order, and each only once."""
    files: dict[str, LogFile] = {}
    for place in places:
        if not (found := find_files(place)):
            is_relative = Location.of(place).is_local and not place.startswith(("/", "~"))
            start = f" in {os.getcwd()}, where relative paths start" * is_relative
            raise UserError(
                f"{place}: no files match{start}. Give a parquet file, a folder of them or a glob."
            )
        for file in found:
            url = file.location.url
            files.setdefault(os.path.realpath(url) if file.location.is_local else url, file)
    return list(files.values())


def find_files(place: str) -> list[LogFile]:
    """The data files at one place, if there are any, in order."""
    location = Location.of(place)
    return sorted(with_retries(place, lambda: list(_files_at(location))), key=_natural_order)


def would_list(place: str, file: Location) -> bool:
    """Whether a file that is yet to be written would be among those at a place."""
    pattern, parts = Location.of(place).url, file.url.split("/")
    for depth in range(1, len(parts) + 1):
        above = "/".join(parts[:depth])
        if above == pattern or (has_magic(pattern) and re.match(glob_translate(pattern), above)):
            is_hidden = above != pattern and _matched_clutter(above, pattern.split("/"))
            return not (is_hidden or (parts[depth:] and _is_clutter(parts[depth:])))
    return False


def _files_at(place: Location) -> Iterator[LogFile]:
    # A name that exists is never a pattern: Hive values may hold `[` or `*`.
    if place.fs.exists(place.path) or not has_magic(place.path):
        matches = {place.path: _info(place)}
        pattern: list[str] = []
    else:
        matches = place.fs.glob(place.path, detail=True)
        pattern = place.path.split("/")
    for path, info in matches.items():
        if info is None or (pattern and _matched_clutter(path, pattern)):
            continue
        is_file = os.path.isfile(path) if place.is_local else info["type"] == "file"
        for name, details in {path: info}.items() if is_file else _below(place, path):
            file = LogFile.of(place.listed(name), details)
            # Hive leaves empty files for empty buckets; an empty `.parquet` is a failed write.
            if file.size or name.endswith(".parquet"):
                yield file


def _info(place: Location) -> dict[str, Any] | None:
    try:
        return place.fs.info(place.path)
    except FileNotFoundError, NotADirectoryError:
        return None


def _below(place: Location, folder: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if not place.is_local:
        for path, info in place.fs.find(folder, detail=True).items():
            parts = path.removeprefix(folder).lstrip("/").split("/")
            if parts[-1] and not _is_clutter(parts):
                yield path, info
        return
    # fsspec follows no links to folders, and passes over a folder that it may not read.
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _is_clutter([name, ""]))
        for path in (f"{parent}/{name}" for name in names if not _is_clutter([name])):
            if not os.path.exists(path):
                raise UserError(f"{path}: this link leads nowhere; mend or remove it.")
            yield path, {}


def _raise(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _is_clutter(parts: list[str]) -> bool:
    """Whether the folders and name of a path mark a writer's bookkeeping or unfinished work."""
    *folders, name = parts
    return (
        any(part.startswith(".") or (part.startswith("_") and "=" not in part) for part in folders)
        or name.startswith((".", "_"))
        or name.endswith((".crc", "_$folder$", "._COPYING_", ".inprogress", ".tmp"))
    )


def _matched_clutter(path: str, pattern: list[str]) -> bool:
    """Clutter that a wildcard matched. What the pattern spells out is wanted."""
    asked = [part for part in pattern if part.startswith((".", "_"))]
    wild = [
        part
        for part in path.split("/")[next(i for i, p in enumerate(pattern) if has_magic(p)) :]
        if not any(fnmatchcase(part, wanted) for wanted in asked)
    ]
    return bool(wild) and _is_clutter([*wild, ""] if "=" in wild[-1] else wild)


def _natural_order(file: LogFile) -> tuple[list[Any], str]:
    parts = re.split(r"([0-9]+)", file.location.url)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], file.location.url
