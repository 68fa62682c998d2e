"""The one encoder of training and prediction: canonical rows become the model's input arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pipeline.data.columns import Columns
from pipeline.data.convert.canonical import Canonical
from pipeline.features.encoded import Bag, Encoded
from pipeline.features.kinds import FeatureGroup, columns_of, grouped
from pipeline.features.kinds.base import State
from pipeline.features.spec import FeatureSpec
from pipeline.features.vocabulary import Vocabularies

_STATE = "state."


@dataclass(frozen=True)
class Encoder:
    features: tuple[FeatureSpec, ...]
    vocabularies: Vocabularies
    state: State

    @cached_property
    def groups(self) -> list[FeatureGroup]:
        return grouped(self.features)

    @cached_property
    def inputs(self) -> Columns:
        return columns_of(self.features)

    def encode(self, rows: Canonical) -> Encoded:
        """`rows` is a canonical table that holds the inputs."""
        arrays: dict[str, np.ndarray | Bag] = {}
        for group in self.groups:
            arrays |= group.encode(rows, self.vocabularies, self.state)
        return Encoded(arrays)

    def without_counts(self) -> Encoder:
        features = tuple(one for one in self.features if one.kind != "count")
        state = {key: one for key, one in self.state.items() if not key.startswith("counts.")}
        return Encoder(features, self.vocabularies, state)

    def to_tensors(self) -> dict[str, np.ndarray]:
        state = {f"{_STATE}{key}": array for key, array in self.state.items()}
        return self.vocabularies.to_tensors() | state

    @classmethod
    def from_tensors(cls, features: tuple[FeatureSpec, ...], tensors: Mapping[str, Any]) -> Encoder:
        tables = dict.fromkeys(feature.table for feature in features)
        vocabularies = Vocabularies.from_tensors(filter(None, tables), tensors)
        keys = (key for key in tensors if key.startswith(_STATE))
        return cls(features, vocabularies, {key.removeprefix(_STATE): tensors[key] for key in keys})
