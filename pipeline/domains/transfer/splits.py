"""The best way to cut one axis in two, by the transfer loss between the sides.

Everything here reads sums of rows' moments: projected gradients, and last the information.
"""

import numpy as np
from scipy import sparse


def sums_by(groups: np.ndarray, count: int, moments: np.ndarray) -> np.ndarray:
    """[count, columns]: the sum of the rows in each group."""
    members = np.ones(len(groups)), groups, np.arange(len(groups) + 1)
    return sparse.csc_array(members, shape=(count, len(groups))) @ moments


def separation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Twice the loss from giving two groups one model; chi-squared when they do not differ."""
    a, b = first[..., -1:] + 1e-9, second[..., -1:] + 1e-9
    return ((first[..., :-1] * b - second[..., :-1] * a) ** 2 / (a * b * (a + b))).sum(-1)


def best_split(sums: np.ndarray, continuous: bool, least: float) -> np.ndarray | None:
    """Which levels go to the second side, with at least `least` information on both sides."""
    present = sums[:, -1] > 0
    if continuous:
        bins = np.arange(len(sums))
        orders = [bins, np.roll(bins, 1)] if present[-1] else [bins[:-1]]  # nulls last or first
    else:
        orders = [_by_principal_direction(sums, present.nonzero()[0])]
    best, second = 0.0, None
    for order in orders:
        if len(order) < 2:
            continue
        running = sums[order].cumsum(0)
        below, above = running[:-1], running[-1] - running[:-1]
        gains = separation(below, above) * (np.minimum(below[:, -1], above[:, -1]) >= least)
        cut = gains.argmax()
        if gains[cut] > best:
            # Levels without rows follow the larger side.
            best, second = gains[cut], np.full(len(sums), above[cut, -1] > below[cut, -1])
            second[order] = np.arange(len(order)) > cut
    return second


def _by_principal_direction(sums: np.ndarray, levels: np.ndarray) -> np.ndarray:
    gradients, information = sums[levels, :-1], sums[levels, -1:]
    centred = gradients - information * gradients.sum(0) / (information.sum() + 1e-9)
    # The constants shrink the means of rare levels, which are mostly noise.
    direction = np.linalg.eigh((centred / (information + 20)).T @ centred)[1][:, -1]
    return levels[np.argsort(centred @ direction / (information[:, 0] + 1), kind="stable")]


def honest_score(halves: np.ndarray, continuous: bool, least: float) -> float:
    """How well each half's best split separates the other half, in standard deviations.

    No half scores its own split, so a column gains nothing from having many values.
    halves: [2, levels, directions + 1].
    """
    total = 0.0
    for fitted, held_out in (halves, halves[::-1]):
        second = best_split(fitted, continuous, least / 2)
        if second is not None:
            total += float(separation(~second @ held_out, second @ held_out))
    freedom = 2 * (halves.shape[-1] - 1)
    return (total - freedom) / (2 * freedom) ** 0.5
