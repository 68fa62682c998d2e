"""Sums by integer key that can be merged across tasks, in bounded memory if asked."""

from dataclasses import dataclass, field

import numpy as np

_SMALLEST_BACKLOG = 1 << 18


def sum_by_key(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys in order, and the sum of the rows of `values` for each."""
    if not len(keys):
        return keys, values
    order = np.argsort(keys)
    keys = keys[order]
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
    return keys[starts], np.add.reduceat(values[order], starts)


@dataclass
class KeyedSums:
    """With a `capacity`, this is the Misra-Gries summary: a count then falls short by at most
    total / (capacity + 1), and counts are exact while no more keys than that have come."""

    capacity: int | None = None
    _parts: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    _backlog: int = 0

    def add(self, keys: np.ndarray, values: np.ndarray) -> None:
        self._parts.append((keys, values))
        self._backlog += len(keys)
        if self._backlog > max(_SMALLEST_BACKLOG, len(self._parts[0][0])):
            self.totals()

    def merge(self, other: KeyedSums) -> None:
        for part in other._parts:
            self.add(*part)

    def totals(self) -> tuple[np.ndarray, np.ndarray]:
        if not self._parts:
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        keys, values = sum_by_key(*map(np.concatenate, zip(*self._parts, strict=True)))
        self._parts, self._backlog = [self._bounded(keys, values)], 0
        return self._parts[0]

    def _bounded(self, keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.capacity is None or len(keys) <= self.capacity:
            return keys, values
        values -= np.partition(values, -self.capacity - 1)[-self.capacity - 1]
        return keys[values > 0], values[values > 0]
