"""Axes: each maps one metadata column to a few numbered levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pipeline.data.columns import id_of, number_of
from pipeline.data.convert.canonical import Canonical


@dataclass(frozen=True, eq=False)
class Axis:
    """A categorical column's known keys, or a continuous column's bin edges, in rising order.

    The last level holds every other key, or the null numbers. An edge belongs to the bin below it.
    """

    column: str
    continuous: bool
    points: np.ndarray

    @property
    def size(self) -> int:
        return len(self.points) + 1 + self.continuous

    def values(self, rows: Canonical) -> np.ndarray:
        return np.asarray(rows[(number_of if self.continuous else id_of)(self.column)])

    def levels(self, values: np.ndarray) -> np.ndarray:
        found = self.points.searchsorted(values)
        if self.continuous:
            found[np.isnan(values)] = self.size - 1
        elif len(self.points):
            found[self.points.take(found, mode="clip") != values] = self.size - 1
        return found

    def to_json(self) -> dict[str, Any]:
        # Keys are written as text, because many JSON readers round 64-bit integers.
        points = self.points if self.continuous else self.points.astype(str)
        return {"column": self.column, "continuous": self.continuous, "points": points.tolist()}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        kind = np.float64 if saved["continuous"] else np.int64
        return cls(saved["column"], saved["continuous"], np.array(saved["points"], kind))


def levels_of(axes: Sequence[Axis], rows: Canonical) -> np.ndarray:
    """Each row's level on each axis: [axes, rows]."""
    levels = np.empty((len(axes), len(rows)), np.int32)
    for place, axis in enumerate(axes):
        levels[place] = axis.levels(axis.values(rows))
    return levels


def frequent_axis(column: str, keys: np.ndarray, least_rows: int, most: int) -> Axis:
    """A level for each of the `most` commonest keys that fill at least `least_rows` rows."""
    distinct, counts = np.unique(keys, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:most]
    return Axis(column, False, np.sort(distinct[commonest[counts[commonest] >= least_rows]]))


def quantile_axis(
    column: str, numbers: np.ndarray, bins: int, weights: np.ndarray | None = None
) -> Axis:
    """Up to `bins` bins of about equal weight, with edges as short in decimals as they can be."""
    finite = np.isfinite(numbers)
    if not finite.any():
        return Axis(column, True, np.empty(0))
    quantiles = np.quantile(
        numbers[finite],
        np.arange(1, bins + 1) / bins,
        weights=None if weights is None else weights[finite],
        method="inverted_cdf",
    )
    distinct = np.unique(quantiles)
    lower, upper = distinct[:-1], distinct[1:]
    with np.errstate(all="ignore"):
        scale = 10.0 ** np.ceil(-np.log10((upper - lower) / 2))
        rounded = np.ceil(lower * scale) / scale
    return Axis(column, True, np.where((lower <= rounded) & (rounded < upper), rounded, lower))
