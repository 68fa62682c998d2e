"""What a night does with the live model: warm or cold, on which rows, and with which domains."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from pipeline.artifacts.lineage import changes
from pipeline.artifacts.model import ModelFiles
from pipeline.config.job import MAX_DOMAINS, Job, Retrain
from pipeline.data.io.listing import LogFile, date_of
from pipeline.data.io.scan import scan
from pipeline.data.splits import Range, Slice, slices
from pipeline.domains.partition import Partition
from pipeline.publishing.rules import at_chance, own_metrics
from pipeline.retraining.window import Day, earlier

LEAST_MEMORY_DAYS = 7
_SIGNATURE_PARTS = {
    "features": "the features have",
    "data": "the label, time, weight or sampling rate has",
    "domains": "the domains section has",
    "model": "the model section has",
    "min_count": "features.min_count has",
    "counts": "features.counts or features.max_pairs has",
}


def why_unfit(live: ModelFiles, job: Job) -> str | None:
    """The reason, if there is one, that the live model's own state is no place to start from."""
    if (metrics := own_metrics(live.folder.parent)) is None:
        return f"{live.folder.parent / 'metrics.json'} is damaged, so the live model may be no good"
    if at_chance(metrics):
        return "the live model ranks no better than chance"
    ids = max(
        (
            len(known.keys)
            for known in live.encoder(for_scoring=True).vocabularies.by_table.values()
        ),
        default=0,
    )
    if ids > job.features.max_ids:
        return f"features.max_ids is below the {ids:,} ids that the live model has for a feature"
    if job.train.batch_size not in ("auto", live.lineage["recipe"]["batch_size"]):
        return "train.batch_size has changed, and the optimizers' state depends on it"
    return None


def why_cold(
    lineage: dict[str, Any],
    signature: dict[str, Any],
    days: Sequence[Day],
    settings: Retrain,
    tried_cold: str = "",
) -> str | None:
    """The reason, if there is one, that the live model of this lineage cannot be trained on.

    The schedule counts from the last night that `tried_cold`, even if the gate rejected its model.
    """
    for part in changes(lineage, signature):
        return f"{_SIGNATURE_PARTS[part]} changed since the live model was trained"
    dates = {day.date for day in days}
    files = {file.location.url: file for day in days for file in day.files}
    for url, seen in lineage["seen"].items():
        file = files.get(url)  # of a local one, 0.2.0 recorded only the time
        is_same = file is not None and seen["version"] in (file.version, file.strong_version)
        if date_of(url) in dates and not is_same:
            return f"day {date_of(url)} was rewritten after the live model trained on it"
    if lineage["date"] is None:
        return "the live model was not trained on date= folders"
    every, tonight = settings.cold_every_days, date.fromisoformat(days[-1].date)
    last_cold = max(tried_cold, lineage["cold_date"])
    if every and last_cold <= str(earlier(tonight, every, settings)):
        return f"the last cold start was on {last_cold}"
    return None


def retention(settings: Retrain) -> float:
    """The weight that a warm night leaves to earlier ones' sums, so that they span some days."""
    return 1 - 1 / max(settings.window_days, LEAST_MEMORY_DAYS)


def unseen_rows(
    days: Sequence[Day], last_day: Range, lineage: dict[str, Any] | None
) -> list[Slice]:
    """The rows that the model of `lineage` has not seen; of the last day, those in `last_day`."""
    seen, since = (lineage["seen"], lineage["since"]) if lineage else ({}, "")
    by_range: dict[Range, list[LogFile]] = defaultdict(list)
    for day in days:
        for file in day.files if day.date >= since else ():
            keep = last_day if day is days[-1] else Range()
            if record := seen.get(file.location.url):
                if record["below"] is None or (day is days[-1] and record["by"] != keep.by):
                    continue
                keep = replace(keep, by=record["by"], low=record["below"], share=0.2)
            if keep.low < keep.high:
                by_range[keep].append(file)
    return [part for keep, files in by_range.items() for part in slices(scan(files), keep)]


def beyond_seen(
    ranges: dict[str, Range], day: Day, lineage: dict[str, Any], signature: dict[str, Any]
) -> dict[str, Range] | None:
    """The day's ranges, with the held-out ones clear of the rows that the live model trained on.

    None if it has trained on all that would be held out.
    """
    by: str | None = ranges["train"].by
    if by == "hash" and "features" in changes(lineage, signature):
        by = None  # other inputs give other hashes, so any of the day's rows may have been seen
    records = [seen for url, seen in lineage["seen"].items() if date_of(url) == day.date]
    bounds = [math.inf if r["below"] is None or r["by"] != by else r["below"] for r in records]
    reached = max(bounds, default=-math.inf)
    if reached >= ranges["valid"].high:
        return None
    edge = max(reached, ranges["train"].high)
    moved = {
        "train": replace(ranges["train"], high=edge),
        "valid": replace(ranges["valid"], low=edge),
    }
    return ranges | moved


def match_domains(
    new: Partition, new_rows: np.ndarray, old_count: int, old_rows: np.ndarray
) -> Partition:
    """Renumbers `new` after the old domains that it shares rows with.

    A pair matches when its shared rows are half of either domain. The other new domains get ids
    that were never used, for as long as there are any.
    """
    shared = np.zeros((new.count, old_count))
    np.add.at(shared, (new_rows, old_rows), 1)
    ids = {
        int(i): int(j)
        for i, j in zip(*linear_sum_assignment(shared, maximize=True), strict=True)
        if shared[i, j] and 2 * shared[i, j] >= min(shared[i].sum(), shared[:, j].sum())
    }
    retired = (j for j in range(old_count) if j not in ids.values())
    spare = [*range(old_count, MAX_DOMAINS), *retired]
    unmatched = [i for i in range(new.count) if i not in ids]
    ids |= zip(unmatched, spare, strict=False)
    mapping = [ids[i] for i in range(new.count)]
    return new.relabel(mapping, max(old_count, max(mapping) + 1))
