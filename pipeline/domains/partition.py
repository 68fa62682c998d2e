"""A partition: the saved function from a row's metadata to its domain.

A row first falls in a cell (a tree's leaf, the nearest centroid, or a hash bucket), and a table
gives each cell its domain. So domains can be merged or renumbered without touching the cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from pipeline.data.columns import Columns
from pipeline.data.convert.canonical import Canonical
from pipeline.data.hashing import row_hash, uniform
from pipeline.domains.axes import Axis, levels_of

_CHUNK_ROWS = 16_384  # keeps the working arrays in the processor's cache


@dataclass(frozen=True, eq=False)
class Tree:
    """Node `n` reads axis `reads[n]` and sends level `l` to `children[n][l]`.

    A child that is not negative is a later node, and `~child` is otherwise a cell. With no nodes
    there is one cell.
    """

    reads: tuple[int, ...] = ()
    children: tuple[np.ndarray, ...] = ()

    @cached_property
    def _flat(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        starts = np.cumsum([0, *map(len, self.children)])
        return np.array(self.reads), starts, np.concatenate(self.children)

    def cells(self, levels: np.ndarray) -> np.ndarray:
        """The cell that each row reaches. levels: [axes, rows]."""
        if not self.reads:
            return np.zeros(levels.shape[1], np.intp)
        reads, starts, children = self._flat
        at = self.children[0].take(levels[reads[0]])
        moving = (at >= 0).nonzero()[0]
        while len(moving):
            nodes = at[moving]
            at[moving] = below = children[starts[nodes] + levels[reads[nodes], moving]]
            moving = moving[below >= 0]
        return ~at

    def to_json(self) -> dict[str, Any]:
        return {"reads": list(self.reads), "children": [c.tolist() for c in self.children]}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return cls(tuple(saved["reads"]), tuple(map(np.array, saved["children"])))


@dataclass(frozen=True, eq=False)
class Centroids:
    """A row's point is the sum of one vector for each axis, and its cell is the nearest centroid.

    Coordinates are whole numbers under 2**20. Distances are then exact in double precision, and
    no order of summation can move a row that lies between two centroids.
    """

    vectors: tuple[np.ndarray, ...]  # [levels, dimensions] for each axis
    centroids: np.ndarray  # [cells, dimensions]

    def points(self, levels: np.ndarray) -> np.ndarray:
        total = np.zeros((levels.shape[1], self.centroids.shape[1]))
        for vectors, level in zip(self.vectors, levels, strict=True):
            total += vectors.take(level, axis=0)
        return total

    def cells(self, levels: np.ndarray) -> np.ndarray:
        nearness = self.points(levels) @ self.centroids.T
        nearness -= (self.centroids**2).sum(1) / 2
        return nearness.argmax(1)

    def to_json(self) -> dict[str, Any]:
        return {"vectors": [v.tolist() for v in self.vectors], "centroids": self.centroids.tolist()}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return cls(tuple(map(np.array, saved["vectors"])), np.array(saved["centroids"]))


@dataclass(frozen=True)
class Buckets:
    """Cells by a hash of the row's inputs."""

    inputs: Columns
    seed: int

    def to_json(self) -> dict[str, Any]:
        return {"inputs": self.inputs.to_json(), "seed": self.seed}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return cls(Columns.from_json(saved["inputs"]), saved["seed"])


_RULES: dict[str, type[Tree | Centroids | Buckets]] = {"mmc": Centroids, "random": Buckets}


@dataclass(frozen=True, eq=False)
class Partition:
    """Gives every row a domain in `range(count)`, whatever its metadata and whatever its batch."""

    method: str  # none, column, mmc, transfer or random
    count: int
    axes: tuple[Axis, ...]
    rule: Tree | Centroids | Buckets
    domains: np.ndarray  # [cells]
    positions: np.ndarray | None = None  # [cells, 2], in the learned metric if there is one

    @classmethod
    def single(cls) -> Self:
        return cls("none", 1, (), Tree(), np.arange(1))

    @classmethod
    def by_value(cls, axis: Axis, rest: int) -> Self:
        """A domain for each of the axis's keys. Other keys go to `rest`, which may be one more."""
        domains = np.append(np.arange(len(axis.points)), rest)
        tree = Tree((0,), (~np.arange(axis.size),))
        return cls("column", int(domains.max()) + 1, (axis,), tree, domains)

    @classmethod
    def random(cls, count: int, inputs: Columns, seed: int) -> Self:
        read = Columns(inputs.ids, inputs.lists, inputs.texts, inputs.numbers)
        return cls("random", count, (), Buckets(read, seed), np.arange(count))

    @property
    def columns(self) -> Columns:
        """What `assign` reads."""
        if isinstance(self.rule, Buckets):
            return self.rule.inputs
        return Columns(
            ids=tuple(axis.column for axis in self.axes if not axis.continuous),
            numbers=tuple(axis.column for axis in self.axes if axis.continuous),
        )

    def cells(self, rows: Canonical) -> np.ndarray:
        if isinstance(self.rule, Buckets):
            # The salt is moved away from the small ones that split and shuffle by the same hash.
            draws = uniform(row_hash(rows, self.rule.inputs), self.rule.seed + (0xD0 << 40))
            return (draws * len(self.domains)).astype(np.intp)
        if len(rows) <= _CHUNK_ROWS:
            return self.rule.cells(levels_of(self.axes, rows))
        starts = range(0, len(rows), _CHUNK_ROWS)
        return np.concatenate([self.cells(rows[at : at + _CHUNK_ROWS]) for at in starts])

    def assign(self, rows: Canonical) -> np.ndarray:
        """The domain of each row of a canonical table, as int32."""
        return self.domains.astype(np.int32).take(self.cells(rows))

    def assign_levels(self, levels: np.ndarray) -> np.ndarray:
        """The same for rows already placed on `axes`. levels: [axes, rows]."""
        assert not isinstance(self.rule, Buckets)
        return self.domains.take(self.rule.cells(levels))

    def relabel(self, mapping: Sequence[int], count: int) -> Self:
        """Domain `i` becomes `mapping[i]`. Ids below `count` that nothing maps to stay empty."""
        domains = np.asarray(mapping)[self.domains]
        if domains.min() < 0 or domains.max() >= count:
            raise ValueError(f"the mapping names domains outside 0 to {count - 1}")
        return replace(self, count=int(count), domains=domains)

    def to_json(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "count": self.count,
            "axes": [axis.to_json() for axis in self.axes],
            "rule": self.rule.to_json(),
            "domains": self.domains.tolist(),
            "positions": None if self.positions is None else self.positions.tolist(),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return cls(
            saved["method"],
            saved["count"],
            tuple(map(Axis.from_json, saved["axes"])),
            _RULES.get(saved["method"], Tree).from_json(saved["rule"]),
            np.array(saved["domains"]),
            None if saved["positions"] is None else np.array(saved["positions"]),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Partition) and self.to_json() == other.to_json()
