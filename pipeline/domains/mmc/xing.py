"""Xing et al.'s metric: maximise Σ_D √(zᵀAz) subject to Σ_S zᵀAz ≤ 1 and A ⪰ 0."""

import numpy as np

RIDGE = 1e-3


def scatter_matrix(similar: np.ndarray, ridge: float = RIDGE) -> np.ndarray:
    """Σ_S z zᵀ, with a ridge: without one it is singular and the problem can be unbounded."""
    return similar.T @ similar + ridge * max(len(similar), 1) * np.eye(similar.shape[1])


def xing_metric(
    similar: np.ndarray, different: np.ndarray, tolerance: float = 1e-4, most_steps: int = 2_000
) -> np.ndarray:
    """B with A = B Bᵀ, from the pairs' differences z, each [pairs, dimensions].

    Whitening by the scatter turns the constraint into trace(A) ≤ 1. The objective's gradient in A
    is G / 2, with G the mean of z zᵀ / |Bᵀz|, and B ← G B / |G B| climbs it. Half of G's top
    eigenvalue less the objective bounds the distance to the optimum; `tolerance` is relative.
    """
    values, vectors = np.linalg.eigh(scatter_matrix(similar))
    whiten = vectors / np.sqrt(values)
    z = different[different.any(1)] @ whiten
    factor = np.eye(len(values)) / np.sqrt(len(values))
    for step in range(most_steps if len(z) else 0):
        projected = z @ factor
        lengths = np.sqrt(np.einsum("ij,ij->i", projected, projected)) + 1e-30
        pulls = z.T / (lengths * len(z))
        if step % 8 == 7:
            gap = (np.linalg.eigvalsh(pulls @ z)[-1] - lengths.mean()) / 2
            if gap <= tolerance * lengths.mean():
                break
            # Directions that have died out are dropped, which makes the later steps cheap.
            _, spread, right = np.linalg.svd(factor, full_matrices=False)
            projected = projected @ right[spread > 1e-5].T
        factor = pulls @ projected
        factor /= np.linalg.norm(factor)
    return whiten @ factor
