"""Encoded rows as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.data.convert.arrays import offsets_of


@dataclass(frozen=True)
class Bag:
    """Any number of slots for each row: row i has `slots[offsets[i] : offsets[i + 1]]`."""

    slots: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def __getitem__(self, rows: slice | np.ndarray) -> Bag:
        starts, stops = self.offsets[:-1][rows], self.offsets[1:][rows]
        offsets = offsets_of(stops - starts)
        if isinstance(rows, slice):
            return Bag(
                self.slots[starts[0] : stops[-1]] if len(starts) else self.slots[:0], offsets
            )
        places = np.repeat(starts - offsets[:-1], stops - starts) + np.arange(offsets[-1])
        return Bag(self.slots[places], offsets)


@dataclass(frozen=True)
class Encoded:
    """What the feature kinds make of some rows, and more by row such as `domain` and `labels`."""

    arrays: dict[str, np.ndarray | Bag]

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, rows: slice | np.ndarray) -> Encoded:
        def pick(values: np.ndarray | Bag) -> np.ndarray | Bag:
            if isinstance(values, np.ndarray) and isinstance(rows, np.ndarray):
                return values.take(rows, axis=0)  # much faster than indexing
            return values[rows]

        return Encoded({name: pick(values) for name, values in self.arrays.items()})

    def array(self, name: str) -> np.ndarray:
        values = self.arrays[name]
        assert isinstance(values, np.ndarray)
        return values

    def flat(self) -> dict[str, np.ndarray]:
        """With each bag as `NAME.slots` and `NAME.offsets`."""
        flat = {}
        for name, values in self.arrays.items():
            if isinstance(values, Bag):
                flat[f"{name}.slots"], flat[f"{name}.offsets"] = values.slots, values.offsets
            else:
                flat[name] = values
        return flat

    def adding(self, **arrays: np.ndarray) -> Encoded:
        return Encoded(self.arrays | arrays)

    def blank(self, rows: int) -> Encoded:
        """Rows like these with every value zero, and so with no weight."""

        def zeros(values: np.ndarray | Bag) -> np.ndarray | Bag:
            if isinstance(values, Bag):
                return Bag(values.slots[:0], np.zeros(rows + 1, np.int64))
            return np.zeros((rows, *values.shape[1:]), values.dtype)

        return Encoded({name: zeros(values) for name, values in self.arrays.items()})


def concatenate(parts: Sequence[Encoded]) -> Encoded:
    def joined(same: list[Any]) -> np.ndarray | Bag:
        if isinstance(same[0], Bag):
            lengths = np.concatenate([bag.lengths for bag in same])
            return Bag(np.concatenate([bag.slots for bag in same]), offsets_of(lengths))
        return np.concatenate(same)

    return Encoded({name: joined([one.arrays[name] for one in parts]) for name in parts[0].arrays})
