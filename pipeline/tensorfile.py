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
from typing import Any

import numpy as np

from pipeline.storage import CHUNK_BYTES, Location, patiently

_CODES = {"float32": "F32", "float64": "F64", "int32": "I32", "int64": "I64", "uint64": "U64"}
_TYPES = {code: np.dtype(name) for name, code in _CODES.items()}
_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Streamed:
    """A tensor that is made a few rows at a time."""

    shape: tuple[int, ...]
    parts: Callable[[], Iterable[np.ndarray]]
    dtype: np.dtype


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
class TensorFile:
    location: Location

    def write(self, tensors: Mapping[str, np.ndarray | Streamed]) -> None:
        size = sum(math.prod(tensor.shape) * tensor.dtype.itemsize for tensor in tensors.values())
        self.location.write_chunks(lambda: serialise(tensors), size)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(entry["shape"]) for name, entry in self._header[1].items()}

    def dtype(self, name: str) -> np.dtype:
        return _TYPES[self._header[1][name]["dtype"]]

    def read_rows(self, name: str, start: int, stop: int) -> np.ndarray:
        base, entries = self._header
        entry = entries[name]
        dtype, row_shape = self.dtype(name), entry["shape"][1:]
        first, stride = base + entry["data_offsets"][0], math.prod(row_shape) * dtype.itemsize
        content = self._bytes(first + start * stride, first + stop * stride)
        return np.frombuffer(content, dtype).reshape(stop - start, *row_shape)

    def load(self) -> dict[str, np.ndarray]:
        """Every tensor. A local file is mapped, and a remote one is read whole."""
        if self.location.is_local:
            content = np.asarray(np.memmap(self.location.path, mode="r"))
        else:
            content = np.frombuffer(self.location.read_bytes(), np.uint8)
        base, entries = self._header
        return {
            name: content[base:][slice(*entry["data_offsets"])]
            .view(self.dtype(name))
            .reshape(entry["shape"])
            for name, entry in entries.items()
        }

    @cached_property
    def _header(self) -> tuple[int, dict[str, Any]]:
        base = _LENGTH.size + _LENGTH.unpack(self._bytes(0, _LENGTH.size))[0]
        return base, json.loads(self._bytes(_LENGTH.size, base))

    def _bytes(self, start: int, stop: int) -> bytes:
        file = self.location
        return patiently(file, lambda: file.fs.cat_file(file.path, start=start, end=stop))
