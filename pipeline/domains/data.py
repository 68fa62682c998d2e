"""The sample as discovery's mathematics sees it, and its division into blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from pipeline.data.columns import Columns
from pipeline.data.hashing import uniform
from pipeline.domains.axes import Axis, levels_of
from pipeline.domains.logistic import pooled_logits
from pipeline.domains.screening import FEW_FEATURES, Screening, screen_features
from pipeline.domains.terms import (
    Term,
    cell_indicators,
    coarse_groups,
    interaction_terms,
    main_effect_terms,
    rows_by_level,
)
from pipeline.domains.tokens import (
    Tokenizer,
    fit_tokenizers,
    frequent_tokens,
    token_rows,
    tokens_per_row,
)
from pipeline.metrics.formulas import sigmoid

OverBlocks = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

BLOCK_ROWS = 65_536
FOLDS = 3
SEGMENTS = 16 * FOLDS
LEAST_INFORMATION = 25.0  # in a domain, as Σ p(1 − p): about 30 clicks when clicks are rare
MOST_TOKENS = 256
_MOST_ENTRIES = 25_000_000
_MOST_SCREENING_ROWS = 36_000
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
        return exactly_summable(self.labels - sigmoid(self.logits))

    @property
    def information(self) -> np.ndarray:
        """Each row's curvature, p(1 − p)."""
        p = sigmoid(self.logits)
        return exactly_summable(p * (1 - p))

    def blocks(self) -> list[Self]:
        return [self[start : start + BLOCK_ROWS] for start in range(0, len(self), BLOCK_ROWS)]


def exactly_summable(values: np.ndarray) -> np.ndarray:
    """Multiples of 2**-20 add without rounding, so sums do not depend on the blocks."""
    return np.round(values.astype(np.float64) * 2**20) / 2**20


@dataclass(frozen=True)
class DiscoveryData:
    """What every metric is learned from."""

    axes: tuple[Axis, ...]
    level_rows: list[np.ndarray]  # how many rows each level of each axis holds
    rows: EncodedRows
    unscreened: int  # so many leading rows had no part in screening the features, and may validate
    tokenizers: tuple[Tokenizer, ...]
    main_effect_terms: tuple[Term, ...]
    inputs: sparse.csr_array  # of the pooled model: those tokens, and then those main effects
    compared: np.ndarray  # the tokens that are in `rows.x`
    seed: int
    over_blocks: OverBlocks

    def coarse(self, place: int, groups: int) -> np.ndarray:
        return coarse_groups(self.axes[place], self.level_rows[place], groups)


def prepare_data(
    sample: pa.Table,
    features: Columns,
    axes: tuple[Axis, ...],
    seed: int,
    over_blocks: OverBlocks = in_memory,
) -> DiscoveryData:
    """Thins, shuffles and encodes the sample, screens its features, and fits the pooled model."""
    # If the metadata were features here, a click rate that varies with it would pass for domains.
    own = _without(features, {axis.column for axis in axes})
    features = own if own.ids + own.numbers + own.bags else features
    most_rows = int(_MOST_ENTRIES / (tokens_per_row(sample, features) + len(axes)))
    ordinals = _working_rows(sample["label"].to_numpy(), seed)[: max(most_rows, 20_000)]
    table = sample.drop_columns([c for c in sample.column_names if c.startswith("name:")])
    table = table.take(ordinals)
    labels = table["label"].to_numpy().astype(np.float32)
    levels, tokenizers = levels_of(axes, table), fit_tokenizers(table, features)
    level_rows = rows_by_level(axes, levels)
    terms = tuple(main_effect_terms(axes, level_rows))
    encoded, metadata = [one.encode(table) for one in tokenizers], cell_indicators(terms, levels)
    screening, unscreened = _screen(
        encoded, metadata, interaction_terms(axes, level_rows), levels, labels
    )
    modelled = screening.modelled.nonzero()[0]
    x = sparse.hstack([encoded[feature] for feature in modelled], format="csr")
    owners = np.repeat(modelled, [encoded[feature].shape[1] for feature in modelled])
    # A lone feature, such as a text, is not screened, and all rows rank its tokens.
    compared = _compared_tokens(x, screening, owners, labels, unscreened % len(labels))
    inputs = sparse.hstack([x, metadata], format="csr")
    rows = EncodedRows(
        x[:, compared],
        levels.astype(np.int16),
        labels,
        pooled_logits(inputs, labels, slice(None)),
        ordinals.astype(np.int32),
        (ordinals * SEGMENTS // len(sample)).astype(np.int8),
        uniform(ordinals, seed + (0xD2 << 40)).astype(np.float32),
    )
    kept = tuple(tokenizers[feature] for feature in modelled)
    return DiscoveryData(
        axes, level_rows, rows, unscreened, kept, terms, inputs, compared, seed, over_blocks
    )


def _without(features: Columns, names: set[str]) -> Columns:
    return replace(
        features,
        ids=tuple(name for name in features.ids if name not in names),
        numbers=tuple(name for name in features.numbers if name not in names),
    )


def _working_rows(labels: np.ndarray, seed: int) -> np.ndarray:
    """Shuffled ordinals. Past a few non-clicks for each click, more of them add little."""
    counts = np.bincount(labels, minlength=2)
    kept = np.minimum(1, max(_MAJORITY_RATIO * int(counts.min()), 20_000) / np.maximum(counts, 1))
    draws = uniform(np.arange(len(labels)), seed + (0xD1 << 40)) / kept[labels]
    ordinals = (draws < 1).nonzero()[0]
    return ordinals[np.argsort(draws[ordinals])]


def _screen(
    features: Sequence[sparse.csr_array],
    metadata: sparse.csr_array,
    terms: Sequence[Term],
    levels: np.ndarray,
    labels: np.ndarray,
) -> tuple[Screening, int]:
    """Screens a wide log's features on its last rows. Also gives the number of rows before them."""
    frequent = sum(len(frequent_tokens(x)) for x in features)
    if len(features) == 1 or (len(features) <= FEW_FEATURES and frequent <= MOST_TOKENS):
        every = np.ones(len(features), bool)
        return Screening(every, every, every), len(labels)
    start = len(labels) - min(len(labels) // 3, _MOST_SCREENING_ROWS)
    last = [x[start:] for x in features]
    return screen_features(last, metadata[start:], terms, levels[:, start:], labels[start:]), start


def _compared_tokens(
    x: sparse.csr_array, screening: Screening, owners: np.ndarray, labels: np.ndarray, start: int
) -> np.ndarray:
    """Frequent tokens of the compared features. owners: each token's feature.

    Those of interacting features go first, then those that clearly bear on the label in the rows
    from `start` on, and then the commonest.
    """
    frequent = frequent_tokens(x)
    frequent = frequent[screening.compared[owners[frequent]]]
    if len(frequent) <= MOST_TOKENS:
        return frequent
    last, labels = x[start:][:, frequent], labels[start:]
    chi_squared = (last.T @ (labels - labels.mean())) ** 2 / np.maximum(token_rows(last), 1)
    clear = np.where(chi_squared > 12 * labels.var(), chi_squared, 0)
    keys = -token_rows(x)[frequent], -clear, ~screening.interacting[owners[frequent]]
    return np.sort(frequent[np.lexsort(keys)[:MOST_TOKENS]])
