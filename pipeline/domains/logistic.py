"""The fast model: ridge logistic regression on a sparse matrix of zeros and ones."""

import numpy as np
from scipy import optimize, sparse

from pipeline.metrics.formulas import log_loss, sigmoid

POOLED_RIDGE = 6.0


def fit_logistic(
    x: sparse.csr_array, labels: np.ndarray, offsets: np.ndarray, ridge: float, steps: int
) -> np.ndarray:
    """The weights w that minimise log_loss(offsets + x w) + ridge |w|² / 2, after a few steps."""
    transposed = x.T
    start = sigmoid(offsets)
    # Scaling by the curvature lets rare and frequent tokens converge in the same few steps.
    scale = (transposed @ (start * (1 - start)) + ridge).astype(np.float64) ** -0.5

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        weights = (scaled * scale).astype(np.float32)
        logits = offsets + x @ weights
        loss = log_loss(logits, labels).sum(dtype=np.float64) + ridge / 2 * (weights @ weights)
        return loss, (transposed @ (sigmoid(logits) - labels) + ridge * weights) * scale

    found = optimize.minimize(
        objective,
        np.zeros(x.shape[1]),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": steps, "maxls": 5, "maxcor": 5, "ftol": 1e-6},
    )
    return (found.x * scale).astype(np.float32)


def log_odds(counts: np.ndarray) -> float:
    """Of a click, from the numbers of non-clicks and of clicks."""
    return float(np.log((counts[1] + 0.5) / (counts[0] + 0.5)))


def pooled_logits(
    inputs: sparse.csr_array, labels: np.ndarray, fitted: slice | np.ndarray
) -> np.ndarray:
    """Every row's logit under one model, fitted on some of the rows."""
    known = labels[fitted]
    prior = log_odds(np.bincount(known.astype(int), minlength=2))
    weights = fit_logistic(
        inputs[fitted], known, np.full_like(known, prior), POOLED_RIDGE, steps=15
    )
    return prior + inputs @ weights
