"""Checksums of a file's blocks, so that a large file can be checked as its parts are used."""

import mmap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import xxhash

from pipeline.storage import CHUNK_BYTES, Location, with_retries
from pipeline.storage.documents import damaged, parsing

BLOCK_BYTES = 1 << 20
OPENING_BLOCKS = 64  # that opening a file checks: all of a small one, and a spread of a large one
_RUN_BLOCKS = CHUNK_BYTES // BLOCK_BYTES  # neighbours that are read together
_NO_RESERVE = 0x4000  # of mman.h
_DIGITS = 16  # of one block's checksum


class Digest:
    """Checksums the bytes that pass through it."""

    def __init__(self) -> None:
        self._size, self._finished, self._block = 0, list[str](), xxhash.xxh3_64()

    def passing(self, chunks: Iterable[bytes | memoryview]) -> Iterator[bytes | memoryview]:
        for chunk in chunks:
            rest = memoryview(chunk)
            while rest:
                part = rest[: BLOCK_BYTES - self._size % BLOCK_BYTES]
                self._block.update(part)
                self._size, rest = self._size + len(part), rest[len(part) :]
                if self._size % BLOCK_BYTES == 0:
                    self._finished.append(self._block.hexdigest())
                    self._block.reset()
            yield chunk

    def to_json(self) -> dict[str, Any]:
        last = self._block.hexdigest() if self._size % BLOCK_BYTES else ""
        return {"bytes": self._size, "blocks": "".join(self._finished) + last}


def checksums_of(chunks: Iterable[bytes | memoryview]) -> dict[str, Any]:
    digest = Digest()
    for _ in digest.passing(chunks):
        pass
    return digest.to_json()


@dataclass(frozen=True)
class CheckedFile:
    location: Location
    checksums: dict[str, Any] | None = None  # of a `Digest`; the first formats have none
    cure: str = ""  # for damage

    def size(self) -> int:
        file = self.location
        with parsing(file, self.cure):
            size = with_retries(file, lambda: file.fs.size(file.path))
        if self.checksums and size != self.checksums["bytes"]:
            cause = f"has {size:,} bytes, and was written with {self.checksums['bytes']:,}"
            raise damaged(file, self.cure, cause)
        return size

    def read(self, start: int, stop: int) -> bytes:
        """Unchecked."""
        file = self.location
        with parsing(file, self.cure):
            return with_retries(file, lambda: file.fs.cat_file(file.path, start=start, end=stop))

    def read_checked(self) -> bytes:
        content = self.read(0, self.size())
        self.verify_blocks(0, content)
        return content

    def verify(self) -> None:
        """Reads all of the file, a chunk at a time."""
        size = self.size()
        for start in range(0, size, CHUNK_BYTES) if self.checksums else ():
            self.verify_blocks(start // BLOCK_BYTES, self.read(start, start + CHUNK_BYTES))

    def verify_blocks(self, first: int, content: Any) -> None:
        if not self.checksums:
            return
        found = checksums_of([content])["blocks"]
        if not self.checksums["blocks"].startswith(found, first * _DIGITS):
            raise damaged(self.location, self.cure, "is damaged (it fails its checksums)")


class MappedFile:
    """A file's bytes as an array, of which a block may be used once `require` has checked it.

    A local file is mapped into memory. Blocks of a remote one are fetched when they are required.
    """

    def __init__(self, file: CheckedFile) -> None:
        self._file, size = file, file.size()
        with parsing(file.location, file.cure):
            if file.location.is_local:
                self.content = np.asarray(np.memmap(file.location.path, mode="r"))
            else:
                private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
                self.content = np.frombuffer(mmap.mmap(-1, size, private), np.uint8)
        self._unchecked = np.ones(-(-size // BLOCK_BYTES), bool)
        self.is_checked = False
        self.require(np.linspace(0, len(self._unchecked) - 1, OPENING_BLOCKS).round().astype(int))

    def require(self, blocks: np.ndarray) -> None:
        wanted = np.unique(blocks[self._unchecked[blocks]])
        is_apart = (np.diff(wanted) > 1) | (wanted[1:] % _RUN_BLOCKS == 0)
        for run in np.split(wanted, is_apart.nonzero()[0] + 1) if len(wanted) else ():
            start, stop = int(run[0]) * BLOCK_BYTES, (int(run[-1]) + 1) * BLOCK_BYTES
            if not self._file.location.is_local:
                self.content[start:stop] = np.frombuffer(self._file.read(start, stop), np.uint8)
            self._file.verify_blocks(int(run[0]), self.content[start:stop].data)
            self._unchecked[run] = False
            self.is_checked = not self._unchecked.any()

    def require_bytes(self, start: int, stop: int) -> None:
        self.require(np.arange(start // BLOCK_BYTES, -(-stop // BLOCK_BYTES)))


@dataclass(frozen=True)
class CheckedRows:
    """An array within a mapped file, whose rows are checked when they are first taken."""

    unchecked: np.ndarray
    file: MappedFile
    start: int  # the array's first byte in the file

    def __len__(self) -> int:
        return len(self.unchecked)

    def take(self, rows: np.ndarray, axis: Literal[0] = 0) -> np.ndarray:
        self.require(rows)
        return self.unchecked.take(rows, axis)

    def require(self, rows: np.ndarray) -> None:
        if not self.file.is_checked:
            width = self.unchecked.strides[0]
            firsts = self.start + rows.ravel().astype(np.int64) * width
            self.file.require(np.concatenate([firsts, firsts + width - 1]) // BLOCK_BYTES)

    def whole(self) -> np.ndarray:
        self.file.require_bytes(self.start, self.start + self.unchecked.nbytes)
        return self.unchecked
