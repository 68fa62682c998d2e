"""A day's vital signs, and whether they are like those of earlier days.

A day fails a check only if it is unlike every one of the days it is compared with, so a weekly
rhythm raises no alarm.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.data.columns import NULL_KEY, Columns, id_of, number_of
from pipeline.data.hashing import flat_keys, mix
from pipeline.metrics.auc import auc_with_influence

ROWS_FACTOR = 2.5
CLICK_RATE_FACTOR = 1.6
NULL_RISE = 0.2
DRIFT = 0.35  # of the rows, that would have to change for two days' values to agree
SKILL_KEPT = 0.5  # of the live model's usual AUC above one half
ERRORS = 4  # standard errors, before a difference is believed
_BUCKETS = 64


@dataclass(frozen=True)
class DayStats:
    rows: int
    sampled: int
    click_rate: float
    null_rates: dict[str, float]
    id_shares: dict[str, list[float]]  # of hash buckets
    quantiles: dict[str, list[float]]
    auc: float | None = None  # the live model's
    auc_error: float = 0.0
    was_unseen: bool = False  # otherwise that AUC flatters, and sets no standard for later days


def measure(sample: pa.Table, rows: int, inputs: Columns, was_unseen: bool = True) -> DayStats:
    """`sample` is canonical, with `logit:live` if there is a live model."""
    labels = sample["label"].to_numpy()
    nulls, shares, quantiles = {}, {}, {}
    for name in inputs.ids + inputs.bags:
        if name in inputs.ids:
            keys = sample[id_of(name)].to_numpy()
            nulls[name], keys = float((keys == NULL_KEY).mean()), keys[keys != NULL_KEY]
        else:
            keys, offsets = flat_keys(sample[id_of(name)])
            nulls[name] = float((np.diff(offsets) == 0).mean())
        if len(keys):
            buckets = (mix(keys) % np.uint64(_BUCKETS)).astype(np.int64)
            shares[name] = (np.bincount(buckets, minlength=_BUCKETS) / len(keys)).round(5).tolist()
    for name in inputs.numbers:
        values = sample[number_of(name)].to_numpy()
        nulls[name] = float(np.isnan(values).mean())
        if len(values := values[np.isfinite(values)]):
            levels = (np.arange(_BUCKETS) + 0.5) / _BUCKETS
            quantiles[name] = np.quantile(values, levels, method="nearest").tolist()
    auc, error = None, 0.0
    if "logit:live" in sample.column_names and 0 < labels.sum() < len(labels):
        logits = sample["logit:live"].to_numpy()
        auc, influence = auc_with_influence(logits, labels, np.ones(len(labels)))
        error = float(np.linalg.norm(influence))
    rate = float(labels.mean())
    return DayStats(rows, len(sample), rate, nulls, shares, quantiles, auc, error, was_unseen)


def faults(
    day: DayStats, usual: Sequence[DayStats], live_auc: float | None = None, volume: bool = True
) -> list[str]:
    """`live_auc` stands in for the usual score until an earlier day has one."""
    found = [*_volume_faults(day, usual)] if usual and volume else []
    found += _feature_faults(day, usual)
    scores = [one.auc for one in usual if one.auc is not None and one.was_unseen] or [
        live_auc or 0.5
    ]
    if day.auc is not None:
        floor = 0.5 + SKILL_KEPT * (min(scores) - 0.5)
        if day.auc < min(floor, min(scores) - ERRORS * day.auc_error):
            found.append(f"the live model's AUC is {day.auc:.3f}, and usually {median(scores):.3f}")
    return found


def is_same_traffic(a: DayStats, b: DayStats) -> bool:
    """Whether `b` has the figures of `a`. The live model may differ, but not do much worse."""
    unscored = {"auc": None, "auc_error": 0.0, "was_unseen": False}
    kept_skill = a.auc is None or b.auc is None or b.auc > a.auc - ERRORS * b.auc_error
    return kept_skill and vars(a) | unscored == vars(b) | unscored


def is_inverted(day: DayStats) -> bool:
    """Worse than chance means broken labels, however long it lasts."""
    return day.auc is not None and day.auc < 0.5 - ERRORS * day.auc_error


def _volume_faults(day: DayStats, usual: Sequence[DayStats]) -> Iterator[str]:
    if all(_differ(day.rows, one.rows, ROWS_FACTOR) for one in usual):
        yield f"it has {day.rows:,} rows, and days usually {median(o.rows for o in usual):,.0f}"

    def clicks_differ(other: DayStats) -> bool:
        rate = (day.click_rate + other.click_rate) / 2
        error = math.sqrt(rate * (1 - rate) * (1 / day.sampled + 1 / other.sampled))
        gap = abs(day.click_rate - other.click_rate)
        return gap > ERRORS * error and _differ(day.click_rate, other.click_rate, CLICK_RATE_FACTOR)

    if all(map(clicks_differ, usual)):
        typical = median(one.click_rate for one in usual)
        yield f"its click rate is {day.click_rate:.2%}, and usually {typical:.2%}"


def _feature_faults(day: DayStats, usual: Sequence[DayStats]) -> Iterator[str]:
    for name, rate in day.null_rates.items():
        before = [one.null_rates[name] for one in usual if name in one.null_rates]
        if before and rate > max(before) + NULL_RISE + 2 / math.sqrt(day.sampled):
            yield f'"{name}" is null in {rate:.0%} of rows, and usually in {median(before):.0%}'
            continue
        # Some features, such as the weekday or the month, move by their nature. They show it by
        # differing from one earlier day to the next, or by having one value all day.
        comparable = [one for one in usual if _distance(name, day, one) is not None]
        if len(comparable) < 2 or not any(_varies(name, one) for one in comparable):
            continue
        moves = max(_distance(name, *pair) or 0 for pair in pairwise(comparable))
        nearest = min(_distance(name, day, one) or 0 for one in comparable)
        if nearest > DRIFT + 1.5 * moves:
            yield f'{nearest:.0%} of the values of "{name}" have shifted'


def _distance(name: str, a: DayStats, b: DayStats) -> float | None:
    """Total variation for ids, and Kolmogorov's distance for numbers."""
    if name in a.id_shares and name in b.id_shares:
        return float(np.abs(np.subtract(a.id_shares[name], b.id_shares[name])).sum() / 2)
    if name in a.quantiles and name in b.quantiles:
        points = a.quantiles[name] + b.quantiles[name]
        below: Any = [np.searchsorted(one.quantiles[name], points, "right") for one in (a, b)]
        return float(np.abs(below[0] - below[1]).max() / _BUCKETS)
    return None


def _varies(name: str, day: DayStats) -> bool:
    if name in day.id_shares:
        return max(day.id_shares[name]) < 0.99
    return len(set(day.quantiles[name])) > 1


def _differ(a: float, b: float, factor: float) -> bool:
    return max(a, b) > factor * min(a, b)
