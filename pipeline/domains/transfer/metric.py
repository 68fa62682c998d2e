"""The transfer metric: cut the metadata into leaves, then merge those that transfer well."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pipeline.domains.axes import Axis
from pipeline.domains.data import EncodedRows
from pipeline.domains.partition import Partition, Tree
from pipeline.domains.transfer.gradients import Directions
from pipeline.domains.transfer.splits import separation, sums_by
from pipeline.domains.transfer.tree import Branch, Points, as_tree, grow, merged, refined

MOST_COLUMNS = 8
REFINE_ROUNDS = 3


def ward_merges(sums: np.ndarray) -> list[np.ndarray]:
    """Groupings of the cells, from one group up to one each, by merging at the least loss."""
    sums = sums.copy()
    groups = np.arange(len(sums))
    costs = separation(sums[:, None], sums[None])
    np.fill_diagonal(costs, np.inf)
    groupings = [groups.copy()]
    for _ in range(len(sums) - 1):
        kept, gone = np.unravel_index(costs.argmin(), costs.shape)
        sums[kept] += sums[gone]
        groups[groups == gone] = kept
        costs[gone] = costs[:, gone] = np.inf
        fresh = np.where(np.isinf(costs[kept]), np.inf, separation(sums[kept], sums))
        costs[kept] = costs[:, kept] = fresh
        groupings.append(np.unique(groups, return_inverse=True)[1])
    return groupings[::-1]


def mean_gradients(cells: np.ndarray, count: int, moments: np.ndarray) -> np.ndarray:
    """Each cell's point in the transfer metric: [count, directions]."""
    sums = sums_by(cells, count, moments)
    return sums[:, :-1] / (sums[:, -1:] + 1)


@dataclass(frozen=True)
class TransferMetric:
    """A grown tree, and its leaves grouped into every possible number of domains."""

    points: Points
    root: Branch
    groupings: list[np.ndarray]

    @classmethod
    def fit(
        cls, axes: tuple[Axis, ...], rows: EncodedRows, directions: Directions, least_count: int = 1
    ) -> Self:
        points = Points(axes, rows.levels, rows.halves, directions.moments(rows))
        root: Branch = 0
        leaves = 1
        if directions.significant or least_count > 1:
            places = np.argsort(-directions.strengths, kind="stable")[:MOST_COLUMNS]
            root, leaves = grow(points, places.tolist(), least_count)
        sums = sums_by(as_tree(root).cells(points.levels), leaves, points.moments)
        return cls(points, root, ward_merges(sums))

    def draft(self, count: int) -> Partition:
        """Up to `count` domains, quickly, on all the axes."""
        count = min(count, len(self.groupings))
        axes, tree = tuple(self.points.axes), as_tree(self.root)
        return Partition("transfer", count, axes, tree, self.groupings[count - 1])

    def partition(self, count: int) -> Partition:
        """Up to `count` domains, refined, on only the axes and thresholds that they need."""
        draft = self.draft(count)
        if draft.count == 1:
            return Partition.single()
        levels, moments = self.points.levels, self.points.moments
        root, domains = merged(self.root, draft.domains), draft.assign_levels(levels)
        for _ in range(REFINE_ROUNDS):
            moved = refined(root, self.points, mean_gradients(domains, draft.count, moments))
            after = as_tree(moved).cells(levels)
            before_sizes, sizes = (np.bincount(d, minlength=draft.count) for d in (domains, after))
            if (sizes < before_sizes / 2).any():
                break
            root, domains = moved, after
        axes, tree = _trimmed(draft.axes, as_tree(root))
        positions = plane(mean_gradients(domains, draft.count, moments))
        return Partition("transfer", draft.count, axes, tree, np.arange(draft.count), positions)


def plane(points: np.ndarray) -> np.ndarray:
    """The points on their two principal axes: [points, 2]."""
    left, spread, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
    return np.pad(left * spread, ((0, 0), (0, 1)))[:, :2].round(6)


def _trimmed(axes: tuple[Axis, ...], tree: Tree) -> tuple[tuple[Axis, ...], Tree]:
    used = sorted(set(tree.reads))
    kept_axes, children = [], list(tree.children)
    for place in used:
        axis = axes[place]
        if axis.continuous:
            nodes = [node for node, read in enumerate(tree.reads) if read == place]
            cuts = np.flatnonzero(np.diff([children[node][:-1] for node in nodes]).any(0))
            for node in nodes:
                children[node] = children[node][[*cuts, -2, -1]]
            axis = replace(axis, points=axis.points[cuts])
        kept_axes.append(axis)
    return tuple(kept_axes), Tree(tuple(map(used.index, tree.reads)), tuple(children))
