"""The sample as discovery's mathematics sees it, and its division into blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from pipeline.data.columns import Columns
from pipeline.data.hashing import uniform
from pipeline.domains.axes import Axis, levels_of
from pipeline.domains.logistic import fit_logistic
from pipeline.domains.tokens import indicators, token_rows, tokens, tokens_per_row
from pipeline.metrics.formulas import sigmoid

OverBlocks = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

BLOCK_ROWS = 65_536
FOLDS = 3
SEGMENTS = 16 * FOLDS
LEAST_INFORMATION = 25.0  # in a domain, as Σ p(1 − p): about 30 clicks when clicks are rare
MOST_TOKENS = 256
_MOST_ENTRIES = 25_000_000
_MAJORITY_RATIO = 5


def in_memory(work: Callable[[Any], Any], blocks: Sequence[Any]) -> list[Any]:
    return [work(block) for block in blocks]


@dataclass(frozen=True)
class EncodedRows:
    """Rows in a seeded random order, so that any leading part is a fair sample."""

    x: sparse.csr_array  # [rows, tokens]: the frequent tokens of features that are not metadata
    levels: np.ndarray  # [axes, rows]
    labels: np.ndarray
    logits: np.ndarray  # of the pooled model
    ordinals: np.ndarray  # the row's place in the sample
    segments: np.ndarray  # which of SEGMENTS consecutive parts of the log the row is in
    draws: np.ndarray  # uniform in [0, 1), for halves and subsamples

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, which: slice | np.ndarray) -> Self:
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        levels = parts.pop("levels")[:, which]
        return type(self)(levels=levels, **{name: part[which] for name, part in parts.items()})

    @property
    def folds(self) -> np.ndarray:
        """Whole segments are held out, because neighbouring rows share passing events."""
        return self.segments % FOLDS

    @property
    def halves(self) -> np.ndarray:
        return (self.draws < 0.5).astype(np.int32)

    @property
    def residuals(self) -> np.ndarray:
        return _exactly_summable(self.labels - sigmoid(self.logits))

    @property
    def information(self) -> np.ndarray:
        """Each row's curvature, p(1 − p)."""
        p = sigmoid(self.logits)
        return _exactly_summable(p * (1 - p))

    def blocks(self) -> list[Self]:
        return [self[start : start + BLOCK_ROWS] for start in range(0, len(self), BLOCK_ROWS)]


def _exactly_summable(values: np.ndarray) -> np.ndarray:
    """Multiples of 2**-20 add without rounding, so sums do not depend on the blocks."""
    return np.round(values.astype(np.float64) * 2**20) / 2**20


@dataclass(frozen=True)
class DiscoveryData:
    """What every metric is learned from."""

    axes: tuple[Axis, ...]
    rows: EncodedRows
    inputs: sparse.csr_array  # of the pooled model: every token, and the metadata's main effects
    seed: int
    over_blocks: OverBlocks

    @cached_property
    def level_rows(self) -> list[np.ndarray]:
        """How many rows each level of each axis holds."""
        pairs = zip(self.axes, self.rows.levels, strict=True)
        return [np.bincount(levels, minlength=axis.size) for axis, levels in pairs]

    def coarse(self, place: int, groups: int) -> np.ndarray:
        return coarse_groups(self.axes[place], self.level_rows[place], groups)


def coarse_groups(axis: Axis, level_rows: np.ndarray, groups: int) -> np.ndarray:
    """A group for each level: runs of bins and the nulls, or the commonest values and the rest."""
    if axis.continuous:
        middles = (level_rows.cumsum() - level_rows / 2) / (level_rows[:-1].sum() + 1)
        return np.append((middles[:-1] * groups).astype(np.int32), groups)
    return np.minimum(np.argsort(np.argsort(-level_rows, kind="stable")), groups)


def prepare_data(
    sample: pa.Table,
    features: Columns,
    axes: tuple[Axis, ...],
    seed: int,
    over_blocks: OverBlocks = in_memory,
) -> DiscoveryData:
    """Thins and shuffles the sample, encodes it, and fits the pooled model."""
    # If the metadata were features here, a click rate that varies with it would pass for domains.
    own = _without(features, {axis.column for axis in axes})
    features = own if own.ids + own.numbers + own.bags else features
    most_rows = int(_MOST_ENTRIES / (tokens_per_row(sample, features) + len(axes)))
    ordinals = _working_rows(sample["label"].to_numpy(), seed)[: max(most_rows, 20_000)]
    table = sample.drop_columns([c for c in sample.column_names if c.startswith("name:")])
    table = table.take(ordinals)
    labels = table["label"].to_numpy().astype(np.float32)
    levels, x = levels_of(axes, table), tokens(table, features)
    inputs = sparse.hstack([x, *map(_main_effect, axes, levels)], format="csr")
    rows = EncodedRows(
        x[:, _compared_tokens(x, labels)],
        levels.astype(np.int16),
        labels,
        pooled_logits(inputs, labels, slice(None)),
        ordinals.astype(np.int32),
        (ordinals * SEGMENTS // len(sample)).astype(np.int8),
        uniform(ordinals, seed + (0xD2 << 40)).astype(np.float32),
    )
    return DiscoveryData(axes, rows, inputs, seed, over_blocks)


def _without(features: Columns, names: set[str]) -> Columns:
    return replace(
        features,
        ids=tuple(name for name in features.ids if name not in names),
        numbers=tuple(name for name in features.numbers if name not in names),
    )


def _working_rows(labels: np.ndarray, seed: int) -> np.ndarray:
    """Shuffled ordinals. Past a few non-clicks for each click, more of them add little."""
    counts = np.bincount(labels, minlength=2)
    kept = np.minimum(1, max(_MAJORITY_RATIO * counts.min(), 20_000) / np.maximum(counts, 1))
    draws = uniform(np.arange(len(labels)), seed + (0xD1 << 40)) / kept[labels]
    ordinals = (draws < 1).nonzero()[0]
    return ordinals[np.argsort(draws[ordinals])]


def _compared_tokens(x: sparse.csr_array, labels: np.ndarray) -> np.ndarray:
    """Frequent tokens: first those that clearly bear on the label, then the commonest.

    Ranking the others by the label too would let the held-out rows choose them.
    """
    counts = token_rows(x)
    frequent = (counts >= max(20, x.shape[0] / 250)).nonzero()[0]
    chi_squared = (x.T @ (labels - labels.mean()))[frequent] ** 2 / counts[frequent]
    clear = np.where(chi_squared > 12 * labels.var(), chi_squared, 0)
    return np.sort(frequent[np.lexsort((-counts[frequent], -clear))[:MOST_TOKENS]])


def _main_effect(axis: Axis, levels: np.ndarray) -> sparse.csr_array:
    level_rows = np.bincount(levels, minlength=axis.size)
    groups = coarse_groups(axis, level_rows, 32 if axis.continuous else axis.size)
    return indicators(groups[levels], groups.max() + 1)


def pooled_logits(
    inputs: sparse.csr_array, labels: np.ndarray, fitted: slice | np.ndarray
) -> np.ndarray:
    """Every row's logit under one model, fitted on some of the rows."""
    known = labels[fitted]
    prior = np.float32(np.log((known.sum() + 0.5) / (len(known) - known.sum() + 0.5)))
    weights = fit_logistic(inputs[fitted], known, np.full_like(known, prior), ridge=6, steps=15)
    return prior + inputs @ weights
