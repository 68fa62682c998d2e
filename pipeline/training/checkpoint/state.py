"""Saved training state, read back by name, rows and columns, however it was cut when written.

A tensor in a file is called `NAME@ROW@COLUMN`: it is the block of NAME that starts there. NAME is
a kind (`weights`, `average`, `exp_avg`, `exp_avg_sq`, `step` or `accumulator`), a dot, and a
parameter, buffer or table.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.storage.tensorfile import Streamed, TensorFile, row_ranges


@dataclass(frozen=True)
class Block:
    file: TensorFile
    key: str
    shape: tuple[int, ...]
    row: int = 0
    column: int = 0
    skip: int = 0  # rows of the file's tensor that come before the block

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    def read(self, start: int, stop: int) -> np.ndarray:
        """Rows [start, stop) of the whole tensor, which must lie in this block, as a matrix."""
        first = self.skip + start - self.row
        return self.file.read_rows(self.key, first, first + stop - start).reshape(-1, self.width)

    def streamed(self) -> Streamed:
        def parts() -> Iterator[np.ndarray]:
            ranges = row_ranges(self.row, self.row + self.shape[0], self.width)
            return (self.read(start, stop) for start, stop in ranges)

        return Streamed(self.shape, parts, self.file.dtype(self.key))


def block_key(name: str, row: int, column: int) -> str:
    return f"{name}@{row}@{column}"


class Saved:
    def __init__(self, files: Iterable[TensorFile], rename: Callable[[str], str] = str) -> None:
        """`rename` gives today's name of a stored parameter, buffer or table."""
        self.blocks: dict[str, list[Block]] = {}
        for file in files:
            for key, shape in file.shapes.items():
                name, row, column = key.rsplit("@", 2)
                kind, _, owner = name.partition(".")
                name = f"{kind}.{rename(owner)}"
                block = Block(file, key, shape, int(row), int(column))
                self.blocks.setdefault(name, []).append(block)

    def overlaps(
        self, name: str, rows: range, columns: range
    ) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
        """What is saved of a region, in parts: where each goes in the region, and its values."""
        blocks = self.blocks.get(name, [])
        if name.startswith("accumulator.") and blocks:
            # There is one for each row of a column shard; a narrower shard inherits it.
            column = max(block.column for block in blocks if block.column <= columns.start)
            columns = range(column, column + 1)
        for block in blocks:
            left = max(columns.start, block.column)
            right = min(columns.stop, block.column + block.width)
            top, bottom = max(rows.start, block.row), min(rows.stop, block.row + block.shape[0])
            for start, stop in row_ranges(top, bottom, block.width) if left < right else ():
                values = block.read(start, stop)[:, left - block.column : right - block.column]
                down = slice(start - rows.start, stop - rows.start)
                yield (down, slice(left - columns.start, right - columns.start)), values
