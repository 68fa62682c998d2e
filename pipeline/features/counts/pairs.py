"""Finds, in a sample, the pairs of columns whose values say more together than apart.

A pair's gain is the log loss that its values' mean residuals save on other folds' rows, where the
residuals are those of a linear model on the single columns' rates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pipeline.features.counts.folds import FOLDS
from pipeline.features.counts.probe import Rows, derivatives, fit_probe
from pipeline.features.counts.table import count_inputs

SCREENED_CELLS = 100_000_000  # pairs times rows
SHORTLIST = 2  # pairs that get the full test, for each that is wanted
LEAST_NATS = 4.0
SHRINKAGE = 10.0  # in curvature, towards no effect
_DENSE_VALUES = 1 << 17


@dataclass(frozen=True)
class Sample:
    codes: Sequence[np.ndarray]  # of each column's values, from 0
    folds: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


def single_rates(sample: Sample, codes: np.ndarray) -> np.ndarray:
    """Each row's log odds ratio, from the other folds."""
    by_label = (sample.weights * (sample.labels == label) for label in (0, 1))
    sums = [_of_other_folds(codes, sample.folds, one) for one in by_label]
    totals = np.bincount(sample.labels, sample.weights, minlength=2)
    return count_inputs(np.stack(sums, -1), totals)[:, 1].astype(np.float32)


def strength(sample: Sample, codes: np.ndarray) -> float:
    """What a column gains alone."""
    rate = np.average(sample.labels, weights=sample.weights)
    curvatures = sample.weights * rate * (1 - rate)
    return _gain(codes, sample.folds, sample.weights * (sample.labels - rate), curvatures)[0]


def find_pairs(sample: Sample, most: int) -> list[tuple[int, int]]:
    """The best first. Each has to gain beyond those before it."""
    rates = np.column_stack([single_rates(sample, codes) for codes in sample.codes])
    rows = Rows(rates, sample.labels, sample.weights)
    logits = fit_probe(rows).logits
    left = derivatives(rows, logits)
    shortlist = _screen(sample, *left)[: SHORTLIST * most]
    crossed = {(i, j): _cross(sample.codes[i], sample.codes[j], True) for i, j in shortlist}
    gains = {pair: _gain(codes, sample.folds, *left)[0] for pair, codes in crossed.items()}
    chosen: list[tuple[int, int]] = []
    while gains and len(chosen) < most and max(gains.values()) > LEAST_NATS:
        best = max(gains, key=gains.__getitem__)
        gains[best], step = _gain(crossed[best], sample.folds, *left)  # it may have fallen
        if gains[best] >= max(*gains.values(), LEAST_NATS):
            del gains[best]
            chosen.append(best)
            left = derivatives(rows, logits := logits + step)
    return chosen


def _screen(sample: Sample, residuals: np.ndarray, curvatures: np.ndarray) -> list[tuple[int, int]]:
    """All pairs, by how well the residuals of even and of odd folds agree."""
    pairs = [*combinations(range(len(sample.codes)), 2)]
    rows = slice(None, None, -(-len(pairs) * len(residuals) // SCREENED_CELLS))
    order = np.argsort(sample.folds[rows] % 2, kind="stable")
    half = int(np.count_nonzero(sample.folds[rows] % 2 == 0))
    codes = [one[rows][order] for one in sample.codes]
    residuals, curvatures = (one[rows][order].astype(float) for one in (residuals, curvatures))

    def agreement(pair: tuple[int, int]) -> float:
        values = _cross(codes[pair[0]], codes[pair[1]])
        information = np.bincount(values, curvatures)
        even = np.bincount(values[:half], residuals[:half], len(information))
        odd = np.bincount(values[half:], residuals[half:], len(information))
        return float((even * odd) @ (1 / (information + SHRINKAGE)))

    return sorted(pairs, key=agreement, reverse=True)


def _cross(first: np.ndarray, second: np.ndarray, is_exact: bool = False) -> np.ndarray:
    """Codes of the pairs of values. Unless they must be exact, too many are hashed."""
    codes = first * (second.max() + 1) + second
    if codes.max() < (len(codes) // FOLDS if is_exact else _DENSE_VALUES):
        return codes
    if is_exact:
        return np.unique(codes, return_inverse=True)[1]
    return (codes * 0x9E3779B1 >> 15) & (_DENSE_VALUES - 1)


def _gain(
    codes: np.ndarray, folds: np.ndarray, residuals: np.ndarray, curvatures: np.ndarray
) -> tuple[float, np.ndarray]:
    """In nats, and the change of the logits that gains it."""
    step = _of_other_folds(codes, folds, residuals)
    step /= _of_other_folds(codes, folds, curvatures) + SHRINKAGE
    slope, curvature = max(residuals @ step, 0), curvatures @ step**2 + 1e-9
    return float(slope**2 / curvature / 2), (slope / curvature * step).astype(np.float32)


def _of_other_folds(codes: np.ndarray, folds: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the sum over the rows that have its code and another fold."""
    cells = codes * FOLDS + folds
    return np.bincount(codes, values)[codes] - np.bincount(cells, values)[cells]
