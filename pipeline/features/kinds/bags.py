"""Any number of ids or words in a row. Their embeddings are pooled by the mean."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.data.columns import id_of
from pipeline.data.convert.canonical import Canonical
from pipeline.data.hashing import flat_keys
from pipeline.features.encoded import Bag, Encoded
from pipeline.features.kinds.base import FeatureGroup, Lookup, State
from pipeline.features.spec import FeatureSpec
from pipeline.features.vocabulary import CACHED_KEYS, Vocabularies

if TYPE_CHECKING:
    from torch import Tensor


class BagFeatures(FeatureGroup):
    """Each is encoded as `bag:NAME`."""

    reads, has_tables = "lists", True

    def is_null(self, rows: Canonical, feature: FeatureSpec) -> np.ndarray:
        return np.diff(flat_keys(rows[id_of(feature.column)])[1]) == 0

    def keys(self, rows: Canonical, feature: FeatureSpec) -> np.ndarray:
        return flat_keys(rows[id_of(feature.column)])[0]

    def encode(
        self, rows: Canonical, vocabularies: Vocabularies, state: State
    ) -> dict[str, np.ndarray | Bag]:
        bags: dict[str, np.ndarray | Bag] = {}
        for feature in self.features:
            keys, offsets = flat_keys(rows[id_of(feature.column)])
            slots = np.empty(len(keys), np.int32)
            for start in range(0, len(keys), CACHED_KEYS):
                part = slice(start, start + CACHED_KEYS)
                slots[part] = vocabularies.slots(keys[None, part], (str(feature.table),))[0]
            bags[_key(feature)] = Bag(slots, offsets)
        return bags

    def slots(self, encoded: Encoded) -> Iterator[tuple[FeatureSpec, np.ndarray, np.ndarray]]:
        for feature in self.features:
            bag = encoded.arrays[_key(feature)]
            assert isinstance(bag, Bag)
            yield feature, bag.slots, bag.lengths

    def embed(self, batch: Mapping[str, Tensor], lookup: Lookup, parameters: Any) -> list[Tensor]:
        return [
            lookup.mean(one, batch[f"{_key(one)}.slots"], batch[f"{_key(one)}.offsets"])
            for one in self.features
        ]


class TextFeatures(BagFeatures):
    """The same, of a text's words."""

    reads = "texts"


def _key(feature: FeatureSpec) -> str:
    return f"bag:{feature.name}"
