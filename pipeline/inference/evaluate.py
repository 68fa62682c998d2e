"""The evaluate stage: the exported model's metrics over every row of the held-out splits.

Ray Data reads and scores the rows. Tasks then reduce runs of scored blocks to sums, which the
driver merges, and to buckets of whole groups for GAUC. One scoring serves both.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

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
from pipeline.runtime.datasets import map_blocks, read_blocks, stream
from pipeline.runtime.passes import bundle_size, fetch, map_to_refs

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
    names = list(splits)
    chunks = visits({name: [part for part, _ in parts] for name, parts in splits.items()})
    held_out = read_blocks(partial(_read, reader, names), chunks)
    blocks = stream(map_blocks(held_out, partial(_score, scorer, group)), len(chunks))
    runs = iter(lambda: list(islice(blocks, bundle_size(len(chunks)))), [])

    accumulators: dict[str, MetricAccumulator] = defaultdict(MetricAccumulator)
    by_task = []
    for sums, *bucket_refs in map_to_refs(partial(_reduce, names, buckets), runs, 1 + buckets):
        for split, accumulator in fetch(sums).items():
            accumulators[split].merge(accumulator)
        by_task.append(bucket_refs)
    grouped: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((MAX_DOMAINS + 1, 2)))
    for (sums,) in map_to_refs(lambda *parts: [_sum_groups(parts)], zip(*by_task, strict=True)):
        for split, part in fetch(sums).items():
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


def _read(reader: Reader, splits: Sequence[str], visit: Visit) -> pa.Table:
    """A chunk's held-out rows, each with the index of its `split`."""
    parts = [
        rows.append_column("split", [np.full(len(rows), splits.index(split), np.uint8)])
        for split, _, rows, _ in reader.visit(visit)
    ]
    return pa.concat_tables(parts).combine_chunks()


def _score(scorer: Scorer, group: str | None, rows: pa.Table) -> pa.Table:
    logits, domains = scorer(rows)
    labels, weights = scorer.outcomes(rows)
    scored = {"logit": logits, "weight": weights, "label": labels, "domain": domains}
    groups = {"group": rows[id_of(group)]} if group else {}
    return pa.table({"split": rows["split"], **scored, **groups})


def _reduce(splits: Sequence[str], buckets: int, *blocks: pa.Table) -> list[dict[str, Any]]:
    """Accumulators by split, then for each bucket its scored rows by split."""
    accumulators: dict[str, MetricAccumulator] = defaultdict(MetricAccumulator)
    scored = defaultdict(list)
    for block in filter(len, blocks):
        for index in block["split"].unique().to_pylist():
            split, kept = splits[index], block["split"].to_numpy() == index
            rows = {name: block[name].to_numpy()[kept] for name in block.column_names}
            outcome = rows["logit"], rows["label"], rows["weight"], rows["domain"]
            accumulators[split].merge(MetricAccumulator.of(*outcome))
            if buckets:
                part = np.rec.fromarrays([rows[name] for name in _SCORED.names or ()], _SCORED)
                scored[split].append(part[rows["group"] != NULL_KEY])
    dealt = {split: _by_bucket(np.concatenate(parts), buckets) for split, parts in scored.items()}
    by_bucket = ({split: dealt[split][index] for split in dealt} for index in range(buckets))
    return [accumulators, *by_bucket]


def _by_bucket(scored: np.ndarray, buckets: int) -> list[np.ndarray]:
    scored = compacted(scored)
    homes = (mix(scored["group"].copy()) % np.uint64(buckets)).astype(np.int64)
    ends = np.cumsum(np.bincount(homes, minlength=buckets))[:-1]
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


def _sum_groups(bucket: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """By split: (weighted AUCs, weights) summed for each domain, and in the last row for all."""
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    for by_split in bucket:
        for split, scored in by_split.items():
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
