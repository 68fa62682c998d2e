"""The area under the ROC curve: the chance that a click outscores a non-click, ties at half."""

import numpy as np


def group_aucs(misses: np.ndarray, clicks: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The formula, for many groups at once; NaN for one that lacks a class.

    The arguments give the weight of each class at each score, and that score's group. They are in
    the order of the groups, which are numbered from 0, and within a group lowest score first.
    """
    with np.errstate(invalid="ignore"):
        misses, clicks = (one / np.bincount(groups, one)[groups] for one in (misses, clicks))
    has_misses = np.isfinite(misses)
    misses = np.where(has_misses, misses, 0)
    totals = np.bincount(groups, misses)
    below = np.cumsum(misses) - misses / 2 - (np.cumsum(totals) - totals)[groups]
    return np.bincount(groups, clicks * np.where(has_misses, below, np.nan))


def auc_of_bins(misses: np.ndarray, clicks: np.ndarray) -> float | None:
    """From the weight of each class at each score, lowest first. None when a class is absent."""
    if not (misses.any() and clicks.any()):
        return None
    return float(group_aucs(misses, clicks, np.zeros(len(misses), np.intp))[0])


def auc_with_influence(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """The AUC, and each row's part in its error (DeLong): their squares sum to its variance."""
    _, rank = np.unique(logits, return_inverse=True)
    misses, clicks = (np.bincount(rank, weights * (labels == label)) for label in (0, 1))
    auc = auc_of_bins(misses, clicks)
    assert auc is not None
    beats, beaten = share_below(misses)[rank], 1 - share_below(clicks)[rank]
    return auc, weights * np.where(
        labels, (beats - auc) / clicks.sum(), (beaten - auc) / misses.sum()
    )


def share_below(weights: np.ndarray) -> np.ndarray:
    """At each score, lowest first, the share of the weight that is lower."""
    return (np.cumsum(weights) - weights / 2) / weights.sum()


def chance_error(misses: float, clicks: float) -> float:
    """The standard error of the AUC of random scores (Mann and Whitney)."""
    return float(np.sqrt((misses + clicks + 1) / (12 * misses * clicks)))
