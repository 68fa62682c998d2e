"""Metrics from sums that merge across tasks, so memory does not grow with the rows.

Rows are counted in bins of the logit 0.0005 wide. Only AUC feels the bins: two rows in one bin
count as tied, which moves it by about 1e-6.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from pipeline.metrics.auc import auc_of_bins, chance_error, group_aucs, share_below
from pipeline.metrics.formulas import log_loss, sigmoid
from pipeline.metrics.sums import KeyedSums, sum_by_key

BINS = 1 << 16
LOGIT_LIMIT = 16.0
CURVE_POINTS = 20
BAND_CLICKS = 25  # on average; with fewer, the calibration curve is a zigzag
_ROWS, _MISSES, _CLICKS, _SCORE, _LOSS, _SQUARES = range(6)  # the last is two columns, by class


def logit_bins(logits: np.ndarray) -> np.ndarray:
    place = (np.nan_to_num(logits) + LOGIT_LIMIT) * (BINS / (2 * LOGIT_LIMIT))
    return np.clip(place, 0, BINS - 1).astype(np.int64)


def group_areas(
    groups: np.ndarray, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each group of rows with both classes: one of its rows, its AUC, and its weight."""
    order = np.lexsort((logits, groups))
    groups, logits, labels, weights = groups[order], logits[order], labels[order], weights[order]
    opens_group = np.append(True, groups[1:] != groups[:-1])[: len(groups)]
    opens_tie = opens_group | np.append(True, logits[1:] != logits[:-1])[: len(groups)]
    tie, group = np.cumsum(opens_tie) - 1, (np.cumsum(opens_group) - 1)[opens_tie]
    misses, clicks = np.bincount(tie, weights * (1 - labels)), np.bincount(tie, weights * labels)
    areas = group_aucs(misses, clicks, group)
    mixed = ~np.isnan(areas)
    return order[opens_group][mixed], areas[mixed], np.bincount(group, misses + clicks)[mixed]


@dataclass
class MetricAccumulator:
    sums: KeyedSums = field(default_factory=KeyedSums)  # by domain * BINS + bin

    @classmethod
    def of(
        cls, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, domains: Any = 0
    ) -> Self:
        keys = np.int64(BINS) * domains + logit_bins(logits)
        exact = logits.astype(float)
        terms = (1 - labels, labels, sigmoid(exact), log_loss(exact, labels))
        weighted = [weights.astype(float) * term for term in terms]
        with np.errstate(over="ignore"):
            weighted += [one**2 for one in weighted[:2]]
        accumulator = cls()
        accumulator.sums.add(*sum_by_key(keys, np.stack([np.ones(len(keys)), *weighted], axis=1)))
        return accumulator

    def merge(self, other: MetricAccumulator) -> None:
        self.sums.merge(other.sums)

    @property
    def loss_total(self) -> float:
        return float(self.sums.totals()[1][:, _LOSS].sum())

    def overall(self) -> dict[str, Any]:
        """`chance_error` is the standard error of random scores' AUC on these rows."""
        bins = self._pooled()
        totals = bins.sum(axis=0)
        with np.errstate(all="ignore"):  # Kish's effective number of rows, of each class
            error = chance_error(*totals[[_MISSES, _CLICKS]] ** 2 / totals[_SQUARES:])
        return _metrics(bins) | {"chance_error": error if 0 < error < np.inf else None}

    def by_domain(self) -> dict[int, dict[str, Any]]:
        keys, bins = self.sums.totals()
        domains, starts = np.unique(keys // BINS, return_index=True)
        return dict(zip(domains.tolist(), map(_metrics, np.split(bins, starts[1:])), strict=True))

    def calibration_curve(self) -> list[dict[str, float]]:
        """Mean score against click rate, in bands of about equal weight."""
        bins = self._pooled()
        weight = bins[:, _MISSES] + bins[:, _CLICKS]
        rarer = bins[:, _ROWS].sum() * bins[:, [_MISSES, _CLICKS]].sum(0).min() / weight.sum()
        count = np.clip(rarer // BAND_CLICKS, 3, CURVE_POINTS)
        bands = (share_below(weight) * count).astype(np.int64)
        points = map(_metrics, sum_by_key(bands, bins)[1][:, None])
        shown = ("rows", "mean_score", "click_rate")
        return [{key: one[key] for key in shown} for one in points if one["logloss"] is not None]

    def _pooled(self) -> np.ndarray:
        keys, bins = self.sums.totals()
        return sum_by_key(keys % BINS, bins)[1]


def _metrics(bins: np.ndarray) -> dict[str, Any]:
    """A figure that the rows cannot give, such as the AUC of one class, is None."""
    rows, misses, clicks, score, loss = bins[:, :_SQUARES].sum(axis=0).tolist()
    weight = misses + clicks
    return {
        "rows": round(rows),
        "auc": auc_of_bins(bins[:, _MISSES], bins[:, _CLICKS]),
        "logloss": loss / weight if weight else None,
        "calibration": score / clicks if clicks else None,
        "click_rate": clicks / weight if weight else None,
        "mean_score": score / weight if weight else None,
    }
