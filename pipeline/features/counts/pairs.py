"""Finds, in a sample, the pairs of columns whose values say more together than apart.

A pair's gain is the log loss that its click rates, from other folds, save a linear model that has
the single columns' rates already.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pipeline.features.counts.folds import FOLDS
from pipeline.features.counts.probe import RIDGE, Rows, derivatives, fit_probe, gains_alone
from pipeline.features.counts.table import count_inputs

SCREENED_CELLS = 100_000_000  # pairs times rows
SHORTLIST = 2  # pairs that get the full test, for each that is wanted
STRONGEST = 7  # columns whose pairs get it too: screening misses those with few rows a value
LEAST_NATS = 4.0
SHRINKAGE = 4.0  # in curvature, towards no effect
_DENSE_VALUES = 1 << 17


@dataclass(frozen=True)
class Sample:
    codes: Sequence[np.ndarray]  # of each column's values, from 0
    folds: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


def strength(sample: Sample, codes: np.ndarray) -> float:
    """What a column gains alone."""
    rows = Rows(_rates(sample, codes)[:, None], sample.labels, sample.weights)
    return float(gains_alone(rows)[0])


def find_pairs(sample: Sample, most: int) -> dict[tuple[int, int], float]:
    """With their gains in nats, the best first. Each must gain beyond those before it."""
    singles = np.column_stack([_rates(sample, codes) for codes in sample.codes])
    rows = Rows(singles, sample.labels, sample.weights)
    probe = fit_probe(rows)
    residuals, curvatures = derivatives(rows, probe.logits)
    significance = probe.weights / np.sqrt(np.linalg.inv(probe.hessian).diagonal())
    strongest = sorted(np.argsort(-significance[:-1])[:STRONGEST].tolist())
    screened = _screen(sample, residuals, curvatures)[: SHORTLIST * most]
    shortlist = [*dict.fromkeys([*combinations(strongest, 2), *screened])]
    crossed = (_cross(sample.codes[i], sample.codes[j], True) for i, j in shortlist)
    x = np.column_stack(
        [*(_rates(sample, one) for one in crossed), singles, np.ones_like(residuals)]
    )
    slopes = (residuals @ x).astype(float)
    x *= np.sqrt(curvatures)[:, None]
    hessian = x.T @ x + RIDGE * np.eye(len(slopes))

    def admit(column: int) -> None:
        share = hessian[column] / hessian[column, column]
        slopes[:] -= share * slopes[column]
        hessian[:] -= np.outer(share, hessian[column])

    for column in range(len(shortlist), len(slopes)):
        admit(column)
    chosen: dict[tuple[int, int], float] = {}
    while len(chosen) < most:
        gains = (slopes.clip(0) ** 2 / (2 * hessian.diagonal() + 1e-6))[: len(shortlist)]
        if gains.max() < LEAST_NATS:
            break
        best = int(gains.argmax())
        chosen[shortlist[best]] = float(gains[best])
        admit(best)
    return chosen


def usual_share(sample: Sample, pair: tuple[int, int]) -> float:
    """The share of the rows that have the same two values as a typical row."""
    codes = _cross(sample.codes[pair[0]], sample.codes[pair[1]], True)
    return float(np.median(np.bincount(codes)[codes] - 1) / len(codes))


def _screen(sample: Sample, residuals: np.ndarray, curvatures: np.ndarray) -> list[tuple[int, int]]:
    """All pairs, by how well the residuals of even and of odd folds agree on their values."""
    pairs = [*combinations(range(len(sample.codes)), 2)]
    rows = np.arange(0, len(residuals), -(-len(pairs) * len(residuals) // SCREENED_CELLS))
    halves = [rows[sample.folds[rows] % 2 == parity] for parity in (0, 1)]
    rows, half = np.concatenate(halves), len(halves[0])
    codes, curvatures = [one[rows] for one in sample.codes], curvatures[rows].astype(float)
    left = np.split(residuals[rows].astype(float), [half])
    # Each half's residuals hold the other's labels, through the rates. Centring takes that out.
    for one in sorted(codes, key=np.max):
        for own, values, weights in zip(
            left, np.split(one, [half]), np.split(curvatures, [half]), strict=True
        ):
            means = np.bincount(values, own) / (np.bincount(values, weights) + 1e-9)
            own -= weights * means[values]

    def agreement(pair: tuple[int, int]) -> float:
        values = _cross(codes[pair[0]], codes[pair[1]])
        information = np.bincount(values, curvatures)
        even = np.bincount(values[:half], left[0], len(information))
        odd = np.bincount(values[half:], left[1], len(information))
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


def _rates(sample: Sample, codes: np.ndarray) -> np.ndarray:
    """Each row's log odds ratio, from the rows that have its code and another fold."""
    size, cells = codes.max() + 1, codes * FOLDS + sample.folds
    by_cell = np.bincount(2 * cells + sample.labels, sample.weights, size * FOLDS * 2)
    by_code = np.bincount(2 * codes + sample.labels, sample.weights, size * 2).reshape(-1, 2)
    sums = by_code.take(codes, axis=0) - by_cell.reshape(-1, 2).take(cells, axis=0)
    return count_inputs(sums.astype(np.float32), by_code.sum(0, np.float32))[:, 1]
