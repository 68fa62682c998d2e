"""A feature: one named input of the model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FeatureSpec:
    name: str
    kind: str  # a key of `kinds.KINDS`
    column: str  # of the logs
    table: str | None = None  # of embeddings; features that name the same table share it
    crossed: str | None = None  # the second column of a pair
