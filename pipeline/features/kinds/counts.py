"""Counts: how often an id, or a pair of two columns' values, was in training, and its click rate.

`pipeline.features.counts` chooses these features and fits them.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.data.columns import Columns, id_of, number_of
from pipeline.data.convert.canonical import Canonical
from pipeline.data.hashing import mix
from pipeline.features.encoded import Bag
from pipeline.features.index import SlotIndex
from pipeline.features.kinds.base import FeatureGroup, Lookup, State
from pipeline.features.kinds.numbers import bins, knots_key
from pipeline.features.spec import FeatureSpec
from pipeline.features.vocabulary import CACHED_KEYS, Vocabularies, salt_of

if TYPE_CHECKING:
    from torch import Tensor

KEY_MASK = ~np.uint64((1 << 13) - 1)  # counting uses the low bits
# The state: an index of keys, and float32 [1 + keys, 2] inputs with zeros first for unseen keys.
INDEX = "counts.hashes", "counts.slots", "counts.starts"
INPUTS = "counts.inputs"
# In training the inputs are [1 + keys, folds, 2], and this has the fold of each row to be encoded.
ROW_FOLDS = "counts.row_folds"
SUMS = (
    "counts.sums"  # [1 + keys, 2] non-clicks and clicks, those of all rows first; for warm starts
)


def count_feature(column: str, crossed: str | None = None) -> FeatureSpec:
    name = f"counts of {column}" if crossed is None else f"counts of {column} × {crossed}"
    return FeatureSpec(name, "count", column, crossed=crossed)


def values_of(rows: Canonical, column: str, state: State) -> np.ndarray:
    """int64 [rows]: an id's key, or a number's bin."""
    if knots_key(column) in state:
        return bins(np.asarray(rows[number_of(column)]), state[knots_key(column)])
    return np.asarray(rows[id_of(column)])


class CountFeatures(FeatureGroup):
    """Encoded as `count`: float32 [rows, features * 2], a log count and a log odds ratio each."""

    reads = None

    @cached_property
    def columns(self) -> Columns:
        return Columns()  # they are other features' columns

    def hashes(self, rows: Canonical, state: State) -> Iterator[np.ndarray]:
        """uint64 [features, some rows] keys, for one run of rows after another."""
        values = {name: values_of(rows, name, state) for name in self._sources}
        pairs = [i for i, one in enumerate(self.features) if one.crossed]
        step = max(256, CACHED_KEYS // len(self.features))
        for part in (slice(start, start + step) for start in range(0, len(rows), step)):
            keys = mix(np.array([values[one.column][part] for one in self.features]) ^ self._salts)
            if pairs:
                crossed = np.array([values[str(self.features[i].crossed)][part] for i in pairs])
                keys[pairs] = mix(keys[pairs] + crossed.view(np.uint64))
            yield keys & KEY_MASK

    def encode(
        self, rows: Canonical, vocabularies: Vocabularies, state: State
    ) -> dict[str, np.ndarray | Bag]:
        index, inputs = SlotIndex(*(state[key] for key in INDEX)), state[INPUTS]
        found = [
            index.find(keys.ravel()).reshape(keys.shape).T for keys in self.hashes(rows, state)
        ]
        slots = np.concatenate([np.zeros((0, len(self.features)), np.int64), *found]) + 1
        if ROW_FOLDS in state:
            slots = slots * inputs.shape[1] + state[ROW_FOLDS][:, None]
            inputs = inputs.reshape(-1, 2)
        taken = inputs.take(slots.ravel(), axis=0)
        return {"count": taken.reshape(len(rows), 2 * len(self.features))}

    def widths(self, dim: int) -> dict[str, int]:
        return {feature.name: 2 for feature in self.features}

    def embed(self, batch: Mapping[str, Tensor], lookup: Lookup, parameters: Any) -> list[Tensor]:
        return [batch["count"]]

    @cached_property
    def _sources(self) -> set[str]:
        return {name for one in self.features for name in (one.column, one.crossed) if name}

    @cached_property
    def _salts(self) -> np.ndarray:
        return np.array([[salt_of(feature.name)] for feature in self.features], np.int64)
