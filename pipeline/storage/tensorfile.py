"""Safetensors files that are larger than memory.

The safetensors library builds a whole file in memory and copies what it reads into NumPy. These
functions write the same format as a stream, and read it by rows or as a memory map.
"""

import json
import math
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pipeline.storage import CHUNK_BYTES
from pipeline.storage.checksums import CheckedFile, CheckedRows, Digest, MappedFile
from pipeline.storage.documents import damaged, parsing

_CODES = {"float32": "F32", "float64": "F64", "int32": "I32", "int64": "I64", "uint64": "U64"}
_CODES |= {"float16": "F16", "int16": "I16", "int8": "I8", "uint8": "U8", "bool": "BOOL"}
_TYPES = {code: np.dtype(name) for name, code in _CODES.items()}
_LENGTH = struct.Struct("<Q")
_HEADER_BYTES = 100_000_000  # the format's limit


@dataclass(frozen=True)
class Streamed:
    """A tensor that is made a few rows at a time."""

    shape: tuple[int, ...]
    parts: Callable[[], Iterable[np.ndarray]]
    dtype: np.dtype


class _Entry(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    start: int  # in the file, as is `stop`
    stop: int


def serialise(tensors: Mapping[str, np.ndarray | Streamed]) -> Iterator[bytes | memoryview]:
    # Wide types go first, which keeps every tensor aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].dtype.itemsize)
    header, end = {}, 0
    for name, tensor in ordered:
        start, end = end, end + math.prod(tensor.shape) * tensor.dtype.itemsize
        code = _CODES[tensor.dtype.name]
        header[name] = {"dtype": code, "shape": tensor.shape, "data_offsets": (start, end)}
    text = json.dumps(header).encode()
    text += b" " * (-(len(text) + _LENGTH.size) % 64)
    yield _LENGTH.pack(len(text)) + text
    for _, tensor in ordered:
        for part in tensor.parts() if isinstance(tensor, Streamed) else [tensor]:
            content = np.ascontiguousarray(part, tensor.dtype).reshape(-1).view(np.uint8).data
            for start in range(0, len(content), CHUNK_BYTES):
                yield content[start : start + CHUNK_BYTES]


def row_ranges(start: int, stop: int, width: int) -> Iterator[tuple[int, int]]:
    """Cuts rows of `width` floats into ranges that are comfortable to hold."""
    step = max(1, CHUNK_BYTES // (4 * width))
    return ((first, min(first + step, stop)) for first in range(start, stop, step))


@dataclass(frozen=True)
class TensorFile(CheckedFile):
    def write(self, tensors: Mapping[str, np.ndarray | Streamed]) -> dict[str, Any]:
        """Returns the file's checksums."""
        size = sum(math.prod(tensor.shape) * tensor.dtype.itemsize for tensor in tensors.values())
        attempts: list[Digest] = []

        def chunks() -> Iterator[bytes | memoryview]:
            attempts.append(Digest())
            return attempts[-1].passing(serialise(tensors))

        self.location.write_chunks(chunks, size)
        return attempts[-1].to_json()

    def verify(self) -> None:
        super().verify()
        self._entries  # noqa: B018 (without checksums, the header is all that can be checked)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: entry.shape for name, entry in self._entries.items()}

    def dtype(self, name: str) -> np.dtype:
        return self._entries[name].dtype

    def read_rows(self, name: str, start: int, stop: int) -> np.ndarray:
        """Unchecked: `verify` the file first."""
        dtype, (_, *row_shape), first, _ = self._entries[name]
        stride = math.prod(row_shape) * dtype.itemsize
        content = self.read(first + start * stride, first + stop * stride)
        return np.frombuffer(content, dtype).reshape(stop - start, *row_shape)

    def map(self) -> dict[str, CheckedRows]:
        """Every tensor, at a cost that does not grow with the file."""
        file = MappedFile(self)
        file.require_bytes(0, min((entry.start for entry in self._entries.values()), default=0))
        return {
            name: CheckedRows(file.content[start:stop].view(dtype).reshape(shape), file, start)
            for name, (dtype, shape, start, stop) in self._entries.items()
        }

    def load(self) -> dict[str, np.ndarray]:
        """Every tensor, checked."""
        return {name: rows.whole() for name, rows in self.map().items()}

    @cached_property
    def _entries(self) -> dict[str, _Entry]:
        """Tensors lie end to end, in the order of the header, and fill the file."""
        size, entries = self.size(), {}
        with parsing(self.location, self.cure):
            stop = base = _LENGTH.size + _LENGTH.unpack(self.read(0, _LENGTH.size))[0]
            header = json.loads(self.read(_LENGTH.size, base) if base < _HEADER_BYTES else b"")
            for name, entry in header.items():
                dtype, shape = _TYPES[entry["dtype"]], np.broadcast_shapes(tuple(entry["shape"]))
                start, stop = stop, stop + math.prod(shape) * dtype.itemsize
                if entry["data_offsets"] != [start - base, stop - base]:
                    raise damaged(self.location, self.cure)
                entries[name] = _Entry(dtype, shape, start, stop)
        if stop != size:
            raise damaged(self.location, self.cure, f"has {size:,} bytes, and should have {stop:,}")
        return entries
