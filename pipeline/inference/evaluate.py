"""The evaluate stage: the exported model's metrics over every row of the held-out splits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray

from pipeline import progress
from pipeline.config.job import MAX_DOMAINS
from pipeline.data.columns import NULL_KEY, id_of
from pipeline.data.hashing import mix
from pipeline.data.splits import Reader, Slice, Visit, visits
from pipeline.inference.scorer import Scorer
from pipeline.metrics.accumulator import (
    BINS,
    LOGIT_LIMIT,
    MetricAccumulator,
    group_areas,
    logit_bins,
)
from pipeline.runtime.passes import bundled, map_tasks, map_to_refs, unpack

BUCKET_ROWS = 1 << 20  # GAUC needs each group's rows together, so rows meet in buckets by group
LARGE_GROUP_ROWS = 5_000
_SCORED = np.dtype(
    [("group", "i8"), ("logit", "f4"), ("weight", "f8"), ("label", "i1"), ("domain", "u1")]
)


def evaluate(
    scorer: Scorer,
    reader: Reader,
    splits: Mapping[str, Sequence[tuple[Slice, int]]],
    group: str | None,
) -> dict[str, dict[str, Any]]:
    """`splits` gives each slice with its rows. Metrics come back by split."""
    rows = sum(count for parts in splits.values() for _, count in parts)
    buckets = -(-rows // BUCKET_ROWS) if group else 0
    tasks = bundled(visits({name: [part for part, _ in parts] for name, parts in splits.items()}))
    accumulators: dict[str, MetricAccumulator] = defaultdict(MetricAccumulator)
    by_task = []
    work = _Score(scorer, reader, group, buckets)
    for done, (metrics_ref, *bucket_refs) in enumerate(map_to_refs(work, tasks, 1 + buckets), 1):
        progress.update(f"{done / len(tasks):.0%}")
        for split, accumulator in unpack(metrics_ref).items():
            accumulators[split].merge(accumulator)
        by_task.append(bucket_refs)
    grouped: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((MAX_DOMAINS + 1, 2)))
    for sums in map_tasks(_sum_groups, list(zip(*by_task, strict=True))) if buckets else ():
        for split, part in sums.items():
            grouped[split] += part

    def gauc(split: str, row: int) -> dict[str, float | None]:
        total, weight = grouped[split][row].tolist()
        return {"gauc": total / weight if weight else None}

    return {
        split: accumulator.overall()
        | gauc(split, MAX_DOMAINS)
        | {
            "by_domain": {
                str(k): one | gauc(split, k) for k, one in accumulator.by_domain().items()
            },
            "calibration_curve": accumulator.calibration_curve(),
        }
        for split, accumulator in accumulators.items()
    }


@dataclass(frozen=True)
class _Score:
    scorer: Scorer
    reader: Reader
    group: str | None
    buckets: int

    def __call__(self, task: Sequence[Visit]) -> list[dict[str, Any]]:
        """Tallies by split, then for each bucket its scored rows by split."""
        accumulators: dict[str, MetricAccumulator] = defaultdict(MetricAccumulator)
        scored = defaultdict(list)
        for visit in task:
            for split, _, rows, _ in self.reader.visit(visit):
                logits, domains = self.scorer(rows)
                labels, weights = self.scorer.outcomes(rows)
                accumulators[split].merge(MetricAccumulator.of(logits, labels, weights, domains))
                if self.group:
                    groups = rows[id_of(self.group)].to_numpy()
                    part = np.rec.fromarrays([groups, logits, weights, labels, domains], _SCORED)
                    scored[split].append(part[groups != NULL_KEY])
        dealt = {split: self._deal(np.concatenate(parts)) for split, parts in scored.items()}
        buckets = ({split: dealt[split][index] for split in dealt} for index in range(self.buckets))
        return [accumulators, *buckets]

    def _deal(self, scored: np.ndarray) -> list[np.ndarray]:
        scored = compacted(scored)
        homes = (mix(scored["group"].copy()) % np.uint64(self.buckets)).astype(np.int64)
        ends = np.cumsum(np.bincount(homes, minlength=self.buckets))[:-1]
        return np.split(scored[np.argsort(homes)], ends)


def compacted(scored: np.ndarray) -> np.ndarray:
    """A group with a share of all rows, such as "anonymous", is reduced to bins of the logit."""
    _, group, sizes = np.unique(scored["group"], return_inverse=True, return_counts=True)
    is_large = sizes[group] > LARGE_GROUP_ROWS
    large, bins = scored[is_large], logit_bins(scored["logit"][is_large])
    keys = ((group[is_large] * MAX_DOMAINS + large["domain"]) * BINS + bins) * 2 + large["label"]
    _, first, alike = np.unique(keys, return_index=True, return_inverse=True)
    merged = large[first]
    merged["weight"] = np.bincount(alike, large["weight"])
    merged["logit"] = (bins[first] + 0.5) * (2 * LOGIT_LIMIT / BINS) - LOGIT_LIMIT
    return np.concatenate([scored[~is_large], merged])


def _sum_groups(refs: Sequence[ray.ObjectRef]) -> dict[str, np.ndarray]:
    """By split: (weighted AUCs, weights) summed for each domain, and in the last row for all."""
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    for ref in refs:
        for split, scored in unpack(ref).items():
            parts[split].append(scored)
    sums = {}
    for split, arrays in parts.items():
        rows = np.concatenate(arrays)
        sums[split] = total = np.zeros((MAX_DOMAINS + 1, 2))
        outcome = rows["logit"], rows["label"], rows["weight"]
        _, areas, weights = group_areas(rows["group"], *outcome)
        total[MAX_DOMAINS] = areas @ weights, weights.sum()
        within = mix(rows["group"].copy()) + rows["domain"]
        members, areas, weights = group_areas(within, *outcome)
        np.add.at(total, rows["domain"][members], np.stack([areas * weights, weights], axis=1))
    return sums
