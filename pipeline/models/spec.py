"""A model's named parts. Plain values, which the driver handles without torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from pipeline.config.job import ModelSettings
from pipeline.features.spec import FeatureSpec


@dataclass(frozen=True)
class TableSpec:
    """An embedding table. Where it is placed is a matter for training."""

    name: str
    rows: int
    dim: int
    features: tuple[str, ...]  # that share it

    @property
    def bytes(self) -> int:
        return 4 * self.rows * self.dim

    @property
    def key(self) -> str:
        """Its name among a model's weights."""
        return f"table.{self.name}"


@dataclass(frozen=True)
class TaskSpec:
    """A 0/1 label, learnt by log loss."""

    label: str
    weight: float = 1.0  # of its loss
    given: str | None = None  # an earlier task's label, without which this one cannot be 1


@dataclass(frozen=True)
class ModelSpec:
    features: tuple[FeatureSpec, ...]
    tables: tuple[TableSpec, ...]
    tasks: tuple[TaskSpec, ...]  # the first gives the `score`
    domains: int
    settings: ModelSettings


def tables_of(
    features: Sequence[FeatureSpec], rows: Mapping[str, int], dim: int
) -> tuple[TableSpec, ...]:
    """`rows` is by table."""
    users: dict[str | None, list[str]] = {}
    for feature in features:
        users.setdefault(feature.table, []).append(feature.name)
    return tuple(TableSpec(name, count, dim, tuple(users[name])) for name, count in rows.items())


def first_rows(tables: Sequence[TableSpec]) -> dict[str, int]:
    """Where each table starts, when they lie one below the other in one matrix."""
    starts = accumulate((table.rows for table in tables), initial=0)
    return dict(zip((table.name for table in tables), starts, strict=False))
