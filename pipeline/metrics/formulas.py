"""From logits to probabilities and losses."""

import numpy as np


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Exact in both tails, and at no logit does it overflow."""
    small = np.exp(-np.abs(logits))
    return np.maximum(small, logits >= 0) / (1 + small)


def log_loss(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's, in the precision of the logits."""
    return np.maximum(logits, 0) - logits * labels + np.log1p(np.exp(-np.abs(logits)))
