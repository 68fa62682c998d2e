"""What a kind of feature defines: how it is profiled, encoded and embedded.

Readers and the driver use the first two without torch, so a kind imports it only to embed.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from pipeline.data.columns import Columns
from pipeline.data.convert.canonical import Canonical
from pipeline.features.encoded import Bag, Encoded
from pipeline.features.spec import FeatureSpec
from pipeline.features.vocabulary import Vocabularies

if TYPE_CHECKING:
    from torch import Tensor

EMBEDDING_SCALE = 0.01  # the spread of starting weights

State = Mapping[str, np.ndarray]  # what profiling has fitted, stored with the model


class Lookup(Protocol):
    """Embeddings by slot, wherever their tables are."""

    def ids(self, features: Sequence[FeatureSpec], slots: Tensor) -> list[Tensor]:
        """slots [rows, features] -> parts that make [rows, features * dim] side by side."""

    def mean(self, feature: FeatureSpec, slots: Tensor, offsets: Tensor) -> Tensor:
        """Each row's mean embedding, [rows, dim]; zeros for an empty list."""


@dataclass(frozen=True)
class FeatureGroup(ABC):
    """A model's features of one kind. They are handled together, as one array where they can be."""

    features: tuple[FeatureSpec, ...]

    reads: ClassVar[str | None]  # the field of `Columns` that says how their columns are read
    has_tables: ClassVar[bool] = False

    @property
    def kind(self) -> str:
        return self.features[0].kind

    @cached_property
    def columns(self) -> Columns:
        read: dict[str, Any] = {str(self.reads): tuple(one.column for one in self.features)}
        return Columns(**read)

    def is_null(self, rows: Canonical, feature: FeatureSpec) -> np.ndarray:
        """[rows]: where the feature has no value."""
        return np.zeros(len(rows), bool)

    def keys(self, rows: Canonical, feature: FeatureSpec) -> np.ndarray:
        """The ids that the rows hold, which are counted for its table's vocabulary."""
        return np.zeros(0, np.int64)

    def fit(self, sample: Canonical) -> State:
        """What else encoding needs, from a uniform sample of the training rows."""
        return {}

    @abstractmethod
    def encode(
        self, rows: Canonical, vocabularies: Vocabularies, state: State
    ) -> dict[str, np.ndarray | Bag]:
        """The group's part of the model's input."""

    def slots(self, encoded: Encoded) -> Iterator[tuple[FeatureSpec, np.ndarray, np.ndarray]]:
        """For each feature that has a table: its slots end to end, and how many each row has."""
        return iter(())

    def widths(self, dim: int) -> dict[str, int]:
        """The names and widths of what `embed` returns."""
        return {feature.name: dim for feature in self.features}

    def initial_parameters(self, dim: int) -> dict[str, Tensor]:
        """Weights besides the tables."""
        return {}

    @abstractmethod
    def embed(self, batch: Mapping[str, Tensor], lookup: Lookup, parameters: Any) -> list[Tensor]:
        """Parts of the tower's input, [rows, any width] each. `batch` is the encoded arrays."""
