"""The transfer metric's first step: the directions in which gradients vary with the metadata.

Two groups of rows with mean gradients g₁ and g₂ lose (g₁ − g₂)ᵀ H⁻¹ (g₁ − g₂) / 2, to second
order, by using each other's models. So distances between whitened gradients are transfer losses.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pipeline.domains.data import FOLDS, DiscoveryData, EncodedRows
from pipeline.domains.terms import Term, interaction_terms

MOST_DIRECTIONS = 12
SIGNIFICANT = 3.0  # standard deviations: one term must reach this, or there are no domains
PROMISING = 2.0  # lower, since a needless direction costs less than a missing one
_CURVATURE_RIDGE = 0.003
_LEAST_SPREAD = 5.0  # of a direction, where one cell's noise has a spread of 1


@dataclass(frozen=True)
class Directions:
    """A projection of whitened gradients, and how strongly each axis called for it."""

    mean: np.ndarray  # [tokens]
    basis: np.ndarray  # [tokens, directions]
    strengths: np.ndarray  # [axes], in standard deviations

    @property
    def significant(self) -> bool:
        return bool(self.strengths.max() > SIGNIFICANT)

    def moments(self, rows: EncodedRows) -> np.ndarray:
        """Each row's projected gradient, and last its information: [rows, directions + 1]."""
        centred = rows.x @ self.basis - self.mean @ self.basis
        return np.column_stack([centred * rows.residuals[:, None], rows.information])


def gradient_sums(terms: Sequence[Term], rows: EncodedRows) -> list[np.ndarray]:
    """For each term, Σ r x, then Σ r and Σ p(1 − p): [folds, halves, *cells, tokens + 2]."""
    residuals, information = rows.residuals, rows.information
    parts = rows.folds.astype(np.intp) * 2 + rows.halves
    lengths, width = np.diff(rows.x.indptr), rows.x.shape[1] + 2
    of_entries = np.repeat(residuals, lengths)
    sums = []
    for term in terms:
        cells, count = parts * term.size + term.cells(rows.levels), FOLDS * 2 * term.size
        entries = np.repeat(cells * width, lengths) + rows.x.indices
        total = np.bincount(entries, of_entries, count * width).astype(float).reshape(count, width)
        total[:, -2] = np.bincount(cells, residuals, count)
        total[:, -1] = np.bincount(cells, information, count)
        sums.append(total.reshape(FOLDS, 2, *term.shape, width))
    return sums


def whitening(rows: EncodedRows) -> tuple[np.ndarray, np.ndarray]:
    """The tokens' mean under p(1 − p), and T with Tᵀ H T ≈ I for the curvature H about it.

    Centring takes out the intercept, so that a difference in click rate alone is no distance.
    """
    weights = rows.information + 1e-9
    weights /= weights.sum()
    mean = rows.x.T @ weights
    scaled = rows.x.toarray() * np.sqrt(weights, dtype=np.float32)[:, None]
    values, vectors = np.linalg.eigh(scaled.T @ scaled - np.outer(mean, mean))
    return mean, vectors / np.sqrt(np.abs(values) + _CURVATURE_RIDGE)


def contrasts(gradients: np.ndarray, information: np.ndarray) -> np.ndarray:
    """Cells' gradient sums beyond what simpler terms explain, scaled to noise of unit variance.

    gradients: [*cells, tokens] and information: [*cells, 1] give [cells, tokens].
    """
    for _ in range(3):
        for along in range(gradients.ndim - 1):
            share = information / (information.sum(along, keepdims=True) + 1e-9)
            gradients = gradients - share * gradients.sum(along, keepdims=True)
    return (gradients / np.sqrt(information + 10)).reshape(information.size, -1)


def agreement(first: np.ndarray, second: np.ndarray) -> float:
    """The halves' inner product, in standard deviations of its null under random signs.

    One small domain is lost in the sum over cells, so the best single cell counts too, less an
    allowance for having been picked.
    """
    products = first * second
    overall = products.sum() / np.sqrt((products**2).sum() + 1e-9)
    variances = (first**2).sum(1) * (second**2).sum(1) / first.shape[1]
    return float(max(overall, (products.sum(1) / np.sqrt(variances + 1e-9)).max() - 1))


def metric_root(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A^½ for A = sym(G₁ᵀ G₂), in which the halves' noise cancels: [tokens, directions].

    Noise gives eigenvalues of both signs, so only those well past the most negative are kept.
    """
    span = np.linalg.qr(np.vstack([first, second]).T)[0]
    cross = (first @ span).T @ (second @ span)
    values, vectors = np.linalg.eigh((cross + cross.T) / 2)
    kept = values >= min(-1.25 * values[0], values[-1])
    return span @ vectors[:, kept] * np.sqrt(np.abs(values[kept]))


def shared_directions(roots: Sequence[np.ndarray]) -> np.ndarray:
    """An orthonormal basis for the strongest directions of all the terms together."""
    vectors, spread, _ = np.linalg.svd(np.hstack(roots), full_matrices=False)
    return vectors[:, spread >= min(_LEAST_SPREAD, spread[0])][:, :MOST_DIRECTIONS]


class Gradients:
    """Gradient sums by fold, from one pass over the blocks."""

    def __init__(self, data: DiscoveryData) -> None:
        self._axes = len(data.axes)
        self._terms = interaction_terms(data.axes, data.level_rows)
        work = partial(gradient_sums, self._terms)
        by_block = data.over_blocks(work, data.rows.blocks())
        self._mean, self._whiten = whitening(data.rows[:20_000])
        self._sums = []
        for parts in zip(*by_block, strict=True):
            total = np.sum(parts, axis=0)
            centred = total[..., :-2] - total[..., -2:-1] * self._mean
            self._sums.append((np.tensordot(centred, self._whiten, 1), total[..., -1:]))

    def directions(self, held_out: int | None) -> Directions:
        """The directions that the rows outside one fold show, or that all rows show."""
        used = np.arange(FOLDS) != held_out
        halves, scores = [], []
        strengths = np.zeros(self._axes)
        for term, (gradients, information) in zip(self._terms, self._sums, strict=True):
            first, second = map(
                contrasts, gradients[used].sum(0), information[used].sum(0), strict=True
            )
            halves.append((first, second))
            scores.append(agreement(first, second))
            np.maximum.at(strengths, list(term.places), scores[-1])
        # The best term always stays, so that a partition can be had when one is insisted on.
        best, *others = np.argsort(scores)[::-1][:MOST_DIRECTIONS]
        kept = [best, *(term for term in others if scores[term] > PROMISING)]
        basis = shared_directions([metric_root(*halves[term]) for term in kept])
        return Directions(self._mean, self._whiten @ basis, strengths)
