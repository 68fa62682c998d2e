"""The gate: is the new model worse than the live one, beyond noise, on rows that neither has seen?

Each test is paired, since both models score the same rows. A model fails a test when it is worse
by more than a margin that no one would notice plus z standard errors, with z set so that all the
tests together fail a model as good as the live one on fewer than one night in 200.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from pipeline.metrics.auc import auc_with_influence
from pipeline.metrics.formulas import log_loss, sigmoid

GATE_ROWS = 2_000_000
FALSE_ALARMS = 0.005
SIZEABLE = 50  # rows of each class that a domain needs to be tested
MARGINS = {"logloss": 0.002, "auc": 0.001, "calibration": 0.02}  # the first is relative
DOMAIN_MARGIN = 2  # times the above: training alone moves a domain's figures more


@dataclass(frozen=True)
class Scored:
    labels: np.ndarray
    weights: np.ndarray
    new: np.ndarray  # logits, as is `live`
    live: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Scored:
        return Scored(*(array[rows] for array in vars(self).values()))


@dataclass(frozen=True)
class Check:
    scope: str
    metric: str
    new: float
    live: float
    worse_by: float
    error: float  # the standard error of `worse_by`
    allowed: float
    passed: bool


def judge(rows: Scored, domains: np.ndarray) -> dict[str, Any]:
    rows, domains = rows[rows.weights > 0], domains[rows.weights > 0]
    if np.bincount(rows.labels, minlength=2).min() < 2:
        return verdict(len(domains), [], ["The held-out rows have too few of one class to judge."])
    scopes = {"overall": rows}
    for domain in np.unique(domains) if np.ptp(domains) else ():
        part = rows[domains == domain]
        if np.bincount(part.labels, minlength=2).min() >= SIZEABLE:
            scopes[f"domain {domain}"] = part
    z = NormalDist().inv_cdf(1 - FALSE_ALARMS / (len(MARGINS) * len(scopes)))
    checks = []
    for scope, part in scopes.items():
        for metric, new, live, worse_by, error in _comparisons(part):
            margin = MARGINS[metric] * (live if metric == "logloss" else 1)
            allowed = z * error + margin * (1 if scope == "overall" else DOMAIN_MARGIN)
            new, live, worse_by, error, allowed = map(float, (new, live, worse_by, error, allowed))
            passed = worse_by <= allowed
            checks.append(Check(scope, metric, new, live, worse_by, error, allowed, passed))
    reasons = [
        f"{check.scope}: {check.metric} is {check.new:.4f}; the live model's is {check.live:.4f}"
        for check in checks
        if not check.passed
    ]
    return verdict(len(domains), checks, reasons)


def verdict(rows: int, checks: list[Check], reasons: list[str]) -> dict[str, Any]:
    listed = [asdict(check) for check in checks]
    return {"passed": not reasons, "reasons": reasons, "rows": rows, "checks": listed}


def paired_change(live: str, checks: list[dict[str, Any]], rows: int) -> dict[str, Any]:
    """A verdict's overall figures, each None if the models were not compared."""
    change: dict[str, Any] = {"run": live, "rows": rows}
    for metric in ("auc", "logloss"):
        found = (one for one in checks if (one["scope"], one["metric"]) == ("overall", metric))
        check = next(found, {})
        change |= {
            metric: check.get("new"),
            f"live_{metric}": check.get("live"),
            f"{metric}_gain": -check["worse_by"] if check else None,
            f"{metric}_gain_error": check.get("error"),
        }
    return change


def _comparisons(rows: Scored) -> Iterator[tuple[str, Any, Any, Any, Any]]:
    """Each metric's name, both values, how much worse the new one is, and that figure's error."""
    labels, share = rows.labels, rows.weights / rows.weights.sum()

    def error_of_mean(values: np.ndarray) -> Any:
        return np.linalg.norm(share * (values - share @ values))

    new, live = log_loss(rows.new, labels), log_loss(rows.live, labels)
    yield "logloss", share @ new, share @ live, share @ (new - live), error_of_mean(new - live)

    new_auc, new = auc_with_influence(rows.new, labels, share)
    live_auc, live = auc_with_influence(rows.live, labels, share)
    yield "auc", new_auc, live_auc, live_auc - new_auc, np.linalg.norm(new - live)

    rate = share @ labels
    new, live = share @ sigmoid(rows.new) / rate, share @ sigmoid(rows.live) / rate
    # If one model is over and the other under, noise in the click rate counts for both.
    error = error_of_mean(labels) / rate * (2 if (new > 1) != (live > 1) else 1)
    yield "calibration", new, live, abs(np.log(new)) - abs(np.log(live)), error
