"""Terms: coarse cells of the metadata, between which the features' effects are compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse

from pipeline.domains.axes import Axis
from pipeline.domains.tokens import indicators

PAIRED_COLUMNS = 8


@dataclass(frozen=True)
class Term:
    """One axis, or a pair of them, in coarse groups. Every row is in one cell of each term."""

    places: tuple[int, ...]
    groups: tuple[np.ndarray, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(groups.max()) + 1 for groups in self.groups)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def cells(self, levels: np.ndarray) -> np.ndarray:
        coarse = [g.take(levels[place]) for place, g in zip(self.places, self.groups, strict=True)]
        return np.ravel_multi_index(coarse, self.shape)


def cell_indicators(terms: Sequence[Term], levels: np.ndarray) -> sparse.csr_array:
    """An indicator for each cell of each term: [rows, cells]."""
    return sparse.hstack([indicators(term.cells(levels), term.size) for term in terms], "csr")


def coarse_groups(axis: Axis, level_rows: np.ndarray, groups: int) -> np.ndarray:
    """A group for each level: runs of bins and the nulls, or the commonest values and the rest."""
    if axis.continuous:
        middles = (level_rows.cumsum() - level_rows / 2) / (level_rows[:-1].sum() + 1)
        return np.append(middles[:-1] * groups, groups).astype(np.int64)
    return np.minimum(np.argsort(np.argsort(-level_rows, kind="stable")), groups)


def rows_by_level(axes: Sequence[Axis], levels: np.ndarray) -> list[np.ndarray]:
    """How many rows each level of each axis holds."""
    return [np.bincount(of, minlength=axis.size) for axis, of in zip(axes, levels, strict=True)]


def main_effect_terms(axes: Sequence[Axis], level_rows: Sequence[np.ndarray]) -> list[Term]:
    """For each axis, the cells that get a click rate of their own in the pooled model."""
    return [
        Term((place,), (coarse_groups(axis, rows, 32 if axis.continuous else axis.size),))
        for place, (axis, rows) in enumerate(zip(axes, level_rows, strict=True))
    ]


def interaction_terms(axes: Sequence[Axis], level_rows: Sequence[np.ndarray]) -> list[Term]:
    """A term for each axis, and for each pair of the first few."""

    def term(places: tuple[int, ...], bins: int, values: int) -> Term:
        groups = (
            coarse_groups(axes[at], level_rows[at], bins if axes[at].continuous else values)
            for at in places
        )
        return Term(places, tuple(groups))

    count = len(axes)
    singles = [term((place,), 12, min(64, 1024 // count)) for place in range(count)]
    pairs = combinations(range(min(count, PAIRED_COLUMNS)), 2)
    return singles + [term(pair, 3, 12 if count <= 5 else 6) for pair in pairs]
