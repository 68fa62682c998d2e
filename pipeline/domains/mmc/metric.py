"""The paper's method: encode the metadata, score pairs, learn Xing's metric, and run k-means."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.cluster.vq import kmeans2

from pipeline.domains.axes import Axis
from pipeline.domains.data import FOLDS, LEAST_INFORMATION, DiscoveryData, EncodedRows
from pipeline.domains.mmc.difference import Dimension, difference_scores, group_counts
from pipeline.domains.mmc.xing import xing_metric
from pipeline.domains.partition import Centroids, Partition
from pipeline.domains.transfer.metric import plane

MOST_DIMENSIONS = 96
MOST_DIRECTIONS = 16
GROUP_ROWS = 4_000
TESTED_ROWS = 100_000
PAIRS = 20_000
PAIR_SHARE = 0.1
CLUSTERED_ROWS = 5_000
_LEAST_GROUP_ROWS = 30


def encode_metadata(data: DiscoveryData, tested_rows: int) -> list[Dimension]:
    """A dimension for each frequent value, and for each continuous column its quantile."""
    encoded = []
    most_values = min(32, max(1, MOST_DIMENSIONS // len(data.axes)))
    for place, (axis, rows) in enumerate(zip(data.axes, data.level_rows, strict=True)):
        if axis.continuous:
            quantiles = (rows.cumsum() - rows / 2)[:-1] / max(rows[:-1].sum(), 1)
            columns = [np.append(quantiles, 0.5), np.arange(axis.size) == axis.size - 1]
        else:
            groups = data.coarse(place, most_values)
            columns = [groups == group for group in range(groups.max() + 1)]
        for values in columns:
            sizes = np.bincount(values > 0.5, rows, 2) * tested_rows / rows.sum()
            if sizes.min() >= _LEAST_GROUP_ROWS:
                kept = min(sizes.min(), GROUP_ROWS) / sizes
                encoded.append(Dimension(place, values.astype(float), kept))
    return encoded


def pair_distances(separated: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The mean score of the dimensions that separate each pair. separated: [pairs, dimensions]."""
    return separated @ scores / np.maximum(separated.sum(1), 1)


@dataclass(frozen=True)
class MmcMetric:
    """Each level's vector in the learned metric, and the rows that k-means runs on."""

    axes: tuple[Axis, ...]
    vectors: tuple[np.ndarray, ...]
    points: np.ndarray
    least_rows: float  # of `points`, in a domain
    seed: int

    @cached_property
    def _distinct_points(self) -> int:
        return len(np.unique(self.points, axis=0))

    def draft(self, count: int) -> Partition:
        """Up to `count` domains, on all the axes."""
        count = min(count, self._distinct_points)
        with warnings.catch_warnings(action="ignore"):  # about empty clusters, dropped below
            rng = np.random.default_rng(self.seed)
            centroids, cells = kmeans2(self.points, count, minit="++", rng=rng)
        sizes = np.bincount(cells, minlength=count)
        centroids = centroids[sizes >= min(self.least_rows, int(sizes.max()))].round()
        rule, count = Centroids(self.vectors, centroids), len(centroids)
        return Partition("mmc", count, self.axes, rule, np.arange(count), plane(centroids / 2**19))

    def partition(self, count: int) -> Partition:
        draft = self.draft(count)
        return draft if draft.count > 1 else Partition.single()


class Differences:
    """Difference scores and sampled pairs, by fold, from two passes over the blocks."""

    def __init__(self, data: DiscoveryData, loss: str) -> None:
        self._data = data
        rows = data.rows[:TESTED_ROWS]
        self._dimensions = dimensions = encode_metadata(data, len(rows))
        if not dimensions:
            return
        blocks, over_blocks = rows.blocks(), data.over_blocks
        work = partial(_counts_and_pairs, dimensions, 2 * PAIRS / len(rows))
        counts, levels, folds = zip(*over_blocks(work, blocks), strict=True)
        self._scores = difference_scores(dimensions, np.sum(counts, 0), blocks, loss, over_blocks)
        self._pair_folds = np.concatenate(folds)
        pair_levels = np.concatenate(levels, axis=1)
        ends = np.stack([d.values[pair_levels[d.place]] for d in dimensions], axis=-1)
        self._differences = ends[:, 0] - ends[:, 1]
        self._separated = (ends[:, 0] > 0.5) != (ends[:, 1] > 0.5)

    def metric(self, held_out: int | None, keep_small: bool) -> MmcMetric:
        """The metric that the rows outside one fold give, or that all rows give."""
        axes, rows = self._data.axes, self._data.rows[:CLUSTERED_ROWS]
        projection = self._projection(held_out) if self._dimensions else np.zeros((0, 1))
        vectors = [np.zeros((axis.size, projection.shape[1])) for axis in axes]
        for dimension, vector in zip(self._dimensions, projection, strict=True):
            vectors[dimension.place] += np.outer(dimension.values, vector)
        scale = 2**19 / (sum(np.abs(vector).max() for vector in vectors) + 1e-30)
        whole = tuple((vector * scale).round() + 0 for vector in vectors)
        points = Centroids(whole, np.zeros((1, projection.shape[1]))).points(rows.levels)
        information = rows.information.mean() * len(self._data.rows) + 1e-9
        least_rows = 1 if keep_small else LEAST_INFORMATION * len(rows) / information
        return MmcMetric(axes, whole, points, least_rows, self._data.seed)

    def _projection(self, held_out: int | None) -> np.ndarray:
        trial = FOLDS if held_out is None else held_out
        usable = (self._pair_folds != trial).all(1).nonzero()[0]
        distances = pair_distances(self._separated[usable], self._scores[trial])
        ranked = usable[np.argsort(distances.round(10), kind="stable")]
        taken = int(np.ceil(PAIR_SHARE * len(ranked)))
        similar, different = self._differences[ranked[:taken]], self._differences[ranked[-taken:]]
        factor = xing_metric(similar, different, tolerance=1e-3, most_steps=200)
        left, spread, _ = np.linalg.svd(factor, full_matrices=False)
        return (left * spread)[:, spread > 1e-5 * spread[0]][:, :MOST_DIRECTIONS]


def _counts_and_pairs(
    dimensions: Sequence[Dimension], pair_rate: float, rows: EncodedRows
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows are shuffled and blocks are of even length, so neighbours make random pairs."""
    firsts = 2 * (rows.draws[:-1:2] < pair_rate).nonzero()[0]
    pairs = np.column_stack([firsts, firsts + 1])
    return group_counts(dimensions, rows), rows.levels[:, pairs], rows.folds[pairs]
