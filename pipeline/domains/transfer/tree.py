"""A tree over the metadata whose leaves differ in their gradients: growth, and refinement."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count as naturals

import numpy as np

from pipeline.domains.axes import Axis
from pipeline.domains.data import LEAST_INFORMATION
from pipeline.domains.partition import Tree
from pipeline.domains.terms import coarse_groups
from pipeline.domains.transfer.splits import best_split, honest_score, sums_by

SIGNIFICANT = 5.0  # standard deviations; high, because every node tries every axis
MOST_LEAVES = 256
_LOOK_AHEAD_SHARE = 0.05
_GRAFT_COST = 10.0  # in log likelihood
_GRAFTED_LEVELS = 1_000


@dataclass(frozen=True)
class Split:
    """Rows whose level on the axis at `place` is marked in `goes_second` take the second branch."""

    place: int
    goes_second: np.ndarray
    first: Branch = 0
    second: Branch = 0


Branch = Split | int  # a number is a leaf's cell


@dataclass(frozen=True)
class Points:
    """Rows in the transfer metric."""

    axes: Sequence[Axis]
    levels: np.ndarray  # [axes, rows]
    halves: np.ndarray
    moments: np.ndarray  # [rows, directions + 1]

    def where(self, chosen: np.ndarray) -> Points:
        at = chosen.nonzero()[0]
        return Points(self.axes, self.levels.take(at, 1), self.halves[at], self.moments.take(at, 0))

    def half_sums(self, place: int) -> np.ndarray:
        size = self.axes[place].size
        sums = sums_by(self.halves * size + self.levels[place], 2 * size, self.moments)
        return sums.reshape(2, size, -1)


def grow(points: Points, places: Sequence[int], least_leaves: int = 1) -> tuple[Branch, int]:
    """Splits the best leaf while that is significant or leaves are too few. Also counts them."""
    information = points.moments[:, -1].sum()
    least = min(LEAST_INFORMATION, information / (8 * least_leaves))
    queue: list[tuple[float, int, Split, Points]] = []
    splits: dict[int, Split] = {}

    def offer(node: int, rows: Points) -> None:
        score, split = _best_of(rows, places, least)
        if score < SIGNIFICANT and rows.moments[:, -1].sum() > _LOOK_AHEAD_SHARE * information:
            for hidden_score, hidden in _hidden_splits(rows, places, least):
                if hidden_score > max(score, SIGNIFICANT):
                    score, split = hidden_score, hidden
        if split is not None:
            heapq.heappush(queue, (-score, node, split, rows))

    offer(1, points)  # the children of node n are 2n and 2n + 1
    while queue and len(splits) + 1 < MOST_LEAVES:
        negated, node, split, rows = heapq.heappop(queue)
        if -negated < SIGNIFICANT and len(splits) + 1 >= least_leaves:
            break
        splits[node] = split
        second = split.goes_second[rows.levels[split.place]]
        offer(2 * node, rows.where(~second))
        offer(2 * node + 1, rows.where(second))

    cells = naturals()

    def build(node: int) -> Branch:
        if node not in splits:
            return next(cells)
        return replace(splits[node], first=build(2 * node), second=build(2 * node + 1))

    return build(1), len(splits) + 1


def _best_of(rows: Points, places: Sequence[int], least: float) -> tuple[float, Split | None]:
    scored = []
    for place in places:
        halves = rows.half_sums(place)
        scored.append((honest_score(halves, rows.axes[place].continuous, least), place, halves))
    for score, place, halves in sorted(scored, key=lambda entry: -entry[0]):
        second = best_split(halves.sum(0), rows.axes[place].continuous, least)
        if second is not None:
            return score, Split(place, second)
    return -np.inf, None


def _hidden_splits(
    rows: Points, places: Sequence[int], least: float
) -> Iterator[tuple[float, Split | None]]:
    """Splits that show only within one side of another axis, as in an exclusive or."""
    for place in places:
        axis, levels = rows.axes[place], rows.levels[place]
        side = coarse_groups(axis, np.bincount(levels, minlength=axis.size), 2)[levels] == 0
        if 0 < side.mean() < 0.9:
            yield _best_of(rows.where(side), [other for other in places if other != place], least)


def merged(branch: Branch, mapping: np.ndarray) -> Branch:
    """The tree with leaf `i` renamed `mapping[i]`, less the splits that no longer matter."""
    if isinstance(branch, int):
        return int(mapping[branch])
    first, second = merged(branch.first, mapping), merged(branch.second, mapping)
    if isinstance(first, int) and first == second:
        return first
    return replace(branch, first=first, second=second)


def refined(branch: Branch, points: Points, means: np.ndarray) -> Branch:
    """Moves each threshold and each value to the side whose cells' means fit its rows best.

    This is the assignment step of k-means in the transfer metric, kept to the tree's shape.
    """
    # Row i's gain in log likelihood under cell k is gᵢ·μₖ − wᵢ|μₖ|²/2.
    gains = np.column_stack([means, -(means**2).sum(1) / 2])

    def refine(node: Branch, rows: Points) -> Branch:
        if isinstance(node, int):
            return _grafted(node, rows, gains)
        axis, levels = rows.axes[node.place], rows.levels[node.place]
        first, second = (_cells(child, rows.levels) for child in (node.first, node.second))
        change = gains.take(second, 0) - gains.take(first, 0)
        advantage = np.bincount(levels, np.einsum("ij,ij->i", rows.moments, change), axis.size)
        goes_second = _better_sides(advantage, node, axis)

        def descend(child: Branch, side: np.ndarray) -> Branch:
            # A value sent the other way is still given its best place on this side, so that the
            # next round compares the two sides fairly.
            if isinstance(child, Split) and child.place == node.place and not axis.continuous:
                return refine(child, rows)
            return refine(child, rows.where(side[levels]))

        children = descend(node.first, ~goes_second), descend(node.second, goes_second)
        return Split(node.place, goes_second, *children)

    return refine(branch, points)


def _grafted(cell: int, rows: Points, gains: np.ndarray) -> Branch:
    """Sends values that clearly belong in another cell there.

    A small domain is cut up by the splits above it, into parts too small to be found alone.
    """
    best: Branch = cell
    best_gain = 0.0
    for place, axis in enumerate(rows.axes):
        if not axis.continuous and axis.size <= _GRAFTED_LEVELS:
            sums = sums_by(rows.levels[place], axis.size, rows.moments)
            advantage = np.maximum(sums @ (gains - gains[cell]).T - _GRAFT_COST, 0)
            other = int(advantage.sum(0).argmax())
            if (gain := advantage[:, other].sum()) > best_gain:
                best, best_gain = Split(place, advantage[:, other] > 0, cell, other), gain
    return best


def _better_sides(advantage: np.ndarray, node: Split, axis: Axis) -> np.ndarray:
    sides = np.where(advantage == 0, node.goes_second, advantage > 0)
    if axis.continuous:
        # The slight preference for the present sides settles ties, as among bins without rows.
        bins = advantage[:-1] + np.where(node.goes_second[:-1], 1e-6, -1e-6)
        sides[:-1] = np.arange(len(bins)) >= np.append(0, bins.cumsum()).argmin()
    return sides


def _cells(branch: Branch, levels: np.ndarray) -> np.ndarray:
    if isinstance(branch, int):
        return np.full(levels.shape[1], branch)
    return as_tree(branch).cells(levels)


def as_tree(root: Branch) -> Tree:
    nodes = [] if isinstance(root, int) else [root]

    def child(branch: Branch) -> int:
        if isinstance(branch, int):
            return ~branch
        nodes.append(branch)
        return len(nodes) - 1

    # `child` lengthens the list while it is walked, which visits the nodes breadth first.
    children = [np.where(node.goes_second, child(node.second), child(node.first)) for node in nodes]
    return Tree(tuple(node.place for node in nodes), tuple(children))
