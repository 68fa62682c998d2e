"""Single ids. Each has a slot in its table, and its embedding is that row."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.data.columns import NULL_KEY, id_of
from pipeline.data.convert.canonical import Canonical
from pipeline.features.encoded import Bag, Encoded
from pipeline.features.kinds.base import FeatureGroup, Lookup, State
from pipeline.features.spec import FeatureSpec
from pipeline.features.vocabulary import CACHED_KEYS, Vocabularies

if TYPE_CHECKING:
    from torch import Tensor


class IdFeatures(FeatureGroup):
    """Encoded as `id`: int32 [rows, features]."""

    reads, has_tables = "ids", True

    def is_null(self, rows: Canonical, feature: FeatureSpec) -> np.ndarray:
        return np.asarray(rows[id_of(feature.column)]) == NULL_KEY

    def keys(self, rows: Canonical, feature: FeatureSpec) -> np.ndarray:
        keys = np.asarray(rows[id_of(feature.column)])
        return keys[keys != NULL_KEY]

    def encode(
        self, rows: Canonical, vocabularies: Vocabularies, state: State
    ) -> dict[str, np.ndarray | Bag]:
        columns = [np.asarray(rows[id_of(feature.column)]) for feature in self.features]
        slots = np.empty((len(rows), len(columns)), np.int32)
        step = max(256, CACHED_KEYS // len(columns))
        for start in range(0, len(rows), step):
            keys = np.array([column[start : start + step] for column in columns])
            slots[start : start + step] = vocabularies.slots(keys, self._tables).T
        return {"id": slots}

    def slots(self, encoded: Encoded) -> Iterator[tuple[FeatureSpec, np.ndarray, np.ndarray]]:
        ones = np.ones(len(encoded), np.int64)
        for feature, slots in zip(self.features, encoded.array("id").T, strict=True):
            yield feature, slots, ones

    def embed(self, batch: Mapping[str, Tensor], lookup: Lookup, parameters: Any) -> list[Tensor]:
        return lookup.ids(self.features, batch["id"])

    @cached_property
    def _tables(self) -> tuple[str, ...]:
        return tuple(str(feature.table) for feature in self.features)
