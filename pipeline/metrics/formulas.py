"""The formulas that training, discovery, the gate and `init` all judge scores by."""

import numpy as np


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Exact in both tails, and at no logit does it overflow."""
    small = np.exp(-np.abs(logits))
    return np.maximum(small, logits >= 0) / (1 + small)


def log_loss(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's, in the precision of the logits."""
    return np.maximum(logits, 0) - logits * labels + np.log1p(np.exp(-np.abs(logits)))


def share_below(weights: np.ndarray) -> np.ndarray:
    """At each score, lowest first, the share of the weight that is lower. Ties count half."""
    return (np.cumsum(weights) - weights / 2) / weights.sum()


def area_under_curve(misses: np.ndarray, clicks: np.ndarray) -> float | None:
    """From the weight of each class at each score, lowest first. None when a class is absent."""
    if not (misses.any() and clicks.any()):
        return None
    return float(clicks / clicks.sum() @ share_below(misses))


def chance_error(misses: float, clicks: float) -> float:
    """The standard error of the AUC of random scores (Mann and Whitney)."""
    return float(np.sqrt((misses + clicks + 1) / (12 * misses * clicks)))
