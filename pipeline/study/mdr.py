"""Multi-domain regularisation (Dredze and Crammer 2008) of confidence-weighted classifiers.

A row is scored by the mean of m classifiers: the shared one and those of its domains. Each update
is the least change to all of them, in KL divergence, after which their mean is confident:

    y (Σₖ μₖ / m)·x ≥ φ xᵀ(Σₖ Σₖ / m) x

The m cancels, which leaves the constraint of one confidence-weighted classifier whose weights are
the m laid end to end. So MDR is that classifier on the rows that `feda.augment` makes.
"""

from math import sqrt

import numpy as np
from scipy import sparse

CONFIDENCES = (0.03, 0.1, 0.3, 1.0, 3.0)  # φ, for an initial variance of one
PASSES = 3


def step_size(margin: float, variance: float, phi: float) -> float:
    """α of Dredze, Crammer and Pereira (2008), for M = y μ·x and V = xᵀΣx."""
    if variance == 0 or margin >= phi * variance:
        return 0.0
    b = 1 + 2 * phi * margin
    return (-b + sqrt(b * b - 8 * phi * (margin - phi * variance))) / (4 * phi * variance)


def fit(augmented: sparse.csr_array, labels: np.ndarray, phi: float) -> np.ndarray:
    """The means, after learning from the rows in the order given. Σ is diagonal."""
    means, precisions = np.zeros(augmented.shape[1]), np.ones(augmented.shape[1])
    ends = augmented.indptr[1:-1]
    columns = np.split(augmented.indices.astype(np.intp), ends)
    signed = augmented.data * np.repeat(2 * labels - 1, np.diff(augmented.indptr))
    rows = list(zip(columns, np.split(signed, ends), strict=True))
    for _ in range(PASSES):
        for at, yx in rows:
            mean, precision = means[at], precisions[at]
            direction = yx / precision
            if alpha := step_size(float(mean.dot(yx)), float(direction.dot(yx)), phi):
                means[at] = mean + alpha * direction
                precisions[at] = precision + (2 * alpha * phi) * (yx * yx)
    return means
