"""Encoded rows as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeline.data.convert.arrays import offsets_of


@dataclass(frozen=True)
class Bag:
    """Any number of slots for each row: row i has `slots[offsets[i] : offsets[i + 1]]`."""

    slots: np.ndarray
    offsets: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def __getitem__(self, rows: slice | np.ndarray) -> "Bag":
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
    slots: np.ndarray  # int32 [rows, single ids], each within its own table
    bags: tuple[Bag, ...]
    numbers: np.ndarray  # float32 [rows, numbers]: a place among the knots, or -1 for a null
    extra: dict[str, np.ndarray] = field(default_factory=dict)  # [rows] each: domain, label, ...

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, rows: slice | np.ndarray) -> "Encoded":
        def pick(array: np.ndarray) -> np.ndarray:
            return array[rows] if isinstance(rows, slice) else array.take(rows, axis=0)

        extra = {name: pick(values) for name, values in self.extra.items()}
        bags = tuple(bag[rows] for bag in self.bags)
        return Encoded(pick(self.slots), bags, pick(self.numbers), extra)

    def adding(self, **extra: np.ndarray) -> "Encoded":
        return Encoded(self.slots, self.bags, self.numbers, self.extra | extra)

    def blank(self, rows: int) -> "Encoded":
        """Rows like these with every value zero, and so with no weight."""

        def zeros(array: np.ndarray) -> np.ndarray:
            return np.zeros((rows, *array.shape[1:]), array.dtype)

        bags = tuple(Bag(bag.slots[:0], np.zeros(rows + 1, np.int64)) for bag in self.bags)
        extra = {name: zeros(values) for name, values in self.extra.items()}
        return Encoded(zeros(self.slots), bags, zeros(self.numbers), extra)


def concatenate(parts: Sequence[Encoded]) -> Encoded:
    def joined(items: Sequence[Any], name: str) -> np.ndarray:
        return np.concatenate([getattr(item, name) for item in items])

    bags = tuple(
        Bag(joined(same, "slots"), offsets_of(joined(same, "lengths")))
        for same in zip(*(part.bags for part in parts), strict=True)
    )
    extra = {name: np.concatenate([part.extra[name] for part in parts]) for name in parts[0].extra}
    return Encoded(joined(parts, "slots"), bags, joined(parts, "numbers"), extra)
