"""The evaluate stage: the exported model's metrics over every row of the held-out splits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray

from pipeline import progress
from pipeline.job import MAX_DOMAINS
from pipeline.logs.columns import NULL_KEY, id_of
from pipeline.logs.hashing import mix
from pipeline.logs.splits import Reader, Slice, Visit, visits
from pipeline.passes import bundled, gather, scatter, unpack
from pipeline.scoring.handle import Scorer
from pipeline.scoring.metrics import Tally, group_areas

BUCKET_ROWS = 1 << 20  # GAUC needs each group's rows together, so rows meet in buckets by group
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
    tallies: dict[str, Tally] = defaultdict(Tally)
    by_task = []
    work = _Score(scorer, reader, group, buckets)
    for done, (tally_parcel, *bucket_parcels) in enumerate(scatter(work, tasks, 1 + buckets), 1):
        progress.update(f"{done / len(tasks):.0%}")
        for split, tally in unpack(tally_parcel).items():
            tallies[split].merge(tally)
        by_task.append(bucket_parcels)
    grouped: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((MAX_DOMAINS + 1, 2)))
    for sums in gather(_sum_groups, list(zip(*by_task, strict=True))) if buckets else ():
        for split, part in sums.items():
            grouped[split] += part

    def gauc(split: str, row: int) -> dict[str, float | None]:
        total, weight = grouped[split][row].tolist()
        return {"gauc": total / weight if weight else None}

    return {
        split: tally.overall()
        | gauc(split, MAX_DOMAINS)
        | {
            "by_domain": {str(k): one | gauc(split, k) for k, one in tally.by_domain().items()},
            "calibration_curve": tally.calibration_curve(),
        }
        for split, tally in tallies.items()
    }


@dataclass(frozen=True)
class _Score:
    scorer: Scorer
    reader: Reader
    group: str | None
    buckets: int

    def __call__(self, task: Sequence[Visit]) -> list[dict[str, Any]]:
        """Tallies by split, then for each bucket its scored rows by split."""
        tallies: dict[str, Tally] = defaultdict(Tally)
        buckets: list[dict[str, Any]] = [defaultdict(list) for _ in range(self.buckets)]
        for visit in task:
            for split, _, rows, _ in self.reader.visit(visit):
                logits, domains = self.scorer(rows)
                labels, weights = self.scorer.outcomes(rows)
                tallies[split].merge(Tally.of(logits, labels, weights, domains))
                if not self.group:
                    continue
                groups = rows[id_of(self.group)].to_numpy()
                scored = np.rec.fromarrays([groups, logits, weights, labels, domains], _SCORED)
                scored = scored[groups != NULL_KEY]
                homes = (mix(scored["group"].copy()) % np.uint64(self.buckets)).astype(np.int64)
                ends = np.cumsum(np.bincount(homes, minlength=self.buckets))[:-1]
                for bucket, part in zip(
                    buckets, np.split(scored[np.argsort(homes)], ends), strict=True
                ):
                    bucket[split].append(part)
        return [tallies, *buckets]


def _sum_groups(parcels: Sequence[ray.ObjectRef]) -> dict[str, np.ndarray]:
    """By split: (weighted AUCs, weights) summed for each domain, and in the last row for all."""
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    for parcel in parcels:
        for split, scored in unpack(parcel).items():
            parts[split] += scored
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
