"""A partition explained: rules, shares, click rates, a map, and the columns that matter."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.columns import Columns, id_of, name_of
from pipeline.data.hashing import uniform
from pipeline.domains.axes import levels_of
from pipeline.domains.explain.rules import RuleFinder
from pipeline.domains.partition import Partition

EXPLAINED_ROWS = 20_000
RULE_COLUMNS = 6


@dataclass(frozen=True)
class Discovery:
    """A partition with its explanation. The other fields are plain JSON.

    domains: `id`, `rule`, `rule_fit` (F1), `share`, `click_rate` and `position` of each.
    importance: each metadata column's share of the rows that move when a column is shuffled.
    candidates: `method`, `count`, `gain` and `error` of all that were tried, and `column` where
    there is one. A gain is the share of held-out log loss that is saved against one domain.
    """

    partition: Partition
    domains: tuple[dict[str, Any], ...]
    importance: dict[str, float]
    candidates: tuple[dict[str, Any], ...] = ()
    notes: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "method": self.partition.method,
            "count": self.partition.count,
            "domains": list(self.domains),
            "importance": self.importance,
            "candidates": list(self.candidates),
            "notes": list(self.notes),
            "partition": self.partition.to_json(),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return cls(
            Partition.from_json(saved["partition"]),
            tuple(saved["domains"]),
            saved["importance"],
            tuple(saved["candidates"]),
            tuple(saved["notes"]),
        )


def describe(partition: Partition, sample: pa.Table, metadata: Columns) -> Discovery:
    """Explains any partition on a sample. Positions are all zero where no metric was learned.

    Shares and click rates are those of the traffic, as the metrics are. Rules fit the logged rows.
    """
    cells = partition.cells(sample)
    domains, logged = partition.domains[cells], sample["sample_weight"].to_numpy()
    is_weighted = "traffic_weight" in sample.column_names
    weights = logged * sample["traffic_weight"].to_numpy() if is_weighted else logged

    def total(values: np.ndarray | int) -> np.ndarray:
        return np.bincount(domains, weights * values, partition.count)

    def mean(values: np.ndarray) -> np.ndarray:
        return total(values) / np.where(sizes, sizes, 1)

    sizes = total(1)
    click_rates = mean(sample["label"].to_numpy())
    positions = np.zeros((partition.count, 2))
    if partition.positions is not None:
        positions = np.column_stack([mean(along[cells]) for along in partition.positions.T])
    rules, moved = _explain(partition, sample, domains, logged)
    described = tuple(
        {
            "id": domain,
            "rule": rule,
            "rule_fit": round(fit, 4),
            "share": float(sizes[domain] / (sizes.sum() or 1)),
            "click_rate": float(click_rates[domain]),
            "position": positions[domain].round(4).tolist(),
        }
        for domain, (rule, fit) in enumerate(rules)
    )
    moved = dict.fromkeys(metadata.ids + metadata.numbers, 0.0) | moved
    ranked = sorted(moved, key=lambda column: (-moved[column], column))
    importance = {column: round(moved[column] / (sum(moved.values()) or 1), 4) for column in ranked}
    return Discovery(partition, described, importance)


def _explain(
    partition: Partition, sample: pa.Table, domains: np.ndarray, weights: np.ndarray
) -> tuple[list[tuple[str, float]], dict[str, float]]:
    counts = np.bincount(domains, minlength=partition.count)
    if not partition.axes:
        fixed = ("random rows", 0.0) if partition.method == "random" else ("all rows", 1.0)
        return [fixed if count else ("no rows", 1.0) for count in counts], {}
    # Every domain gives about as many rows, so that small ones are explained as well as large.
    rates = np.minimum(1, EXPLAINED_ROWS / partition.count / np.maximum(counts, 1))[domains]
    chosen = (uniform(np.arange(len(sample)), 0xD3 << 40) < rates).nonzero()[0]
    rows, domains, weights = sample.take(chosen), domains[chosen], (weights / rates)[chosen]
    levels = levels_of(partition.axes, rows)
    moved = _moved_by_shuffling(partition, levels, domains, weights)
    places = sorted(np.argsort(-moved, kind="stable")[:RULE_COLUMNS])
    axes = [partition.axes[place] for place in places]

    @cache
    def name(place: int, level: int) -> str:
        column, key = axes[place].column, int(axes[place].points[level])
        return rows[name_of(column)][pc.index(rows[id_of(column)], key).as_py()].as_py()

    finder = RuleFinder(axes, levels[places], weights, name)
    rules = [finder.rule(domains == d) if n else ("no rows", 1.0) for d, n in enumerate(counts)]
    return rules, {axis.column: float(m) for axis, m in zip(partition.axes, moved, strict=True)}


def _moved_by_shuffling(
    partition: Partition, levels: np.ndarray, domains: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """For each axis, the share of rows whose domain changes when they take another row's level."""
    shares = weights / weights.sum() if len(weights) else weights
    moved = np.zeros(len(levels))
    if len(shares):
        donors = np.random.default_rng(0).choice(len(shares), len(shares), p=shares)
        for place in range(len(levels)):
            shuffled = levels.copy()
            shuffled[place] = levels[place, donors]
            moved[place] = shares @ (partition.assign_levels(shuffled) != domains)
    return moved
