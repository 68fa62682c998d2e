"""Feature screening: which features of a wide log are worth modelling, and worth comparing.

Every token that a domain gets a weight for adds noise, so a few features that do differ between
domains are lost among many that do not. Each feature gets two score tests: for a main effect on
the label, and for an interaction with the metadata.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from pipeline.domains.logistic import pooled_logits
from pipeline.domains.terms import Term, cell_indicators
from pipeline.domains.tokens import frequent_tokens, token_rows
from pipeline.metrics.formulas import sigmoid

FEW_FEATURES = 8  # so many can be compared, whether or not they differ between domains
FALSE_DISCOVERY_RATE = 0.2  # high, since a needless feature costs less than a missing one
_LEAST_RELATIVE_SCORE = 0.15
_CERTAIN_SCORE = 4.5  # standard deviations
_SHRINKAGE = 2.0  # in Σ p(1 − p): a token with hardly a click in a cell counts for little


@dataclass(frozen=True)
class Screening:
    """Each field marks features, and includes those of the field above it."""

    interacting: np.ndarray
    compared: np.ndarray  # get weights in each domain
    modelled: np.ndarray  # get weights in the pooled model


def screen_features(
    features: Sequence[sparse.csr_array],
    main_effects: sparse.csr_array,
    terms: Sequence[Term],
    levels: np.ndarray,
    labels: np.ndarray,
) -> Screening:
    """features: each one's tokens. main_effects: the metadata's inputs to the pooled model."""
    predictive = benjamini_hochberg(special.ndtr([-main_effect(x, labels) for x in features]))
    inputs = [x for x, kept in zip(features, predictive, strict=True) if kept]
    logits = pooled_logits(sparse.hstack([*inputs, main_effects], "csr"), labels, slice(None))
    scores = interactions(features, terms, levels, labels, logits)
    # Beside a far stronger interaction, a doubtful one adds more noise than signal.
    notable = scores >= min(_LEAST_RELATIVE_SCORE * scores.max(), _CERTAIN_SCORE)
    interacting = notable & benjamini_hochberg(len(terms) * special.ndtr(-scores))
    # An interaction too faint for the test is likeliest in a feature that has a main effect.
    likely, compared = interacting | (notable & predictive), interacting.copy()
    ranked = np.argsort(-scores, kind="stable")
    compared[ranked[likely[ranked]][:FEW_FEATURES]] = True
    compared[ranked[0]] = True  # so that a partition can be had when one is insisted on
    return Screening(interacting, compared, compared | predictive)


def main_effect(x: sparse.csr_array, labels: np.ndarray) -> float:
    """How far a feature's tokens differ in their click rates, in standard deviations."""
    rows, rate = token_rows(x), labels.mean()
    return _z_score(x.T @ (labels - rate), rows * rate * (1 - rate), 1 - rows / len(labels))


def interactions(
    features: Sequence[sparse.csr_array],
    terms: Sequence[Term],
    levels: np.ndarray,
    labels: np.ndarray,
    logits: np.ndarray,
) -> np.ndarray:
    """Each feature's strongest interaction with a term, in standard deviations."""
    p = sigmoid(logits)
    residuals, variances = labels - p, p * (1 - p)
    variances *= (residuals**2).sum() / variances.sum()  # the fit has shrunk its own residuals
    # The real part sums the residuals and the imaginary part their variances, in one product.
    weighted = (cell_indicators(terms, levels).T * (residuals + 1j * variances)).tocsr()
    ends = np.cumsum([term.size for term in terms])[:-1]
    totals = np.split(weighted.sum(1)[:, None], ends)
    scores = []
    for x in features:
        sums = np.split((weighted @ x[:, frequent_tokens(x)]).toarray(), ends)
        scores.append(max(map(_interaction, sums, totals, strict=True)))
    return np.array(scores)


def _interaction(sums: np.ndarray, totals: np.ndarray) -> float:
    """Pearson's test on sums by [cells, tokens], less each cell's and each token's own effect."""
    variances = sums.imag.astype(np.float64)
    of_cell, of_token = variances / (totals.imag + 1e-9), variances / (variances.sum(0) + 1e-9)
    gradients = sums.real - of_cell * totals.real
    gradients -= of_token * gradients.sum(0)
    return _z_score(gradients, variances, (1 - of_cell) * (1 - of_token))


def _z_score(gradients: np.ndarray, variances: np.ndarray, freedom: np.ndarray) -> float:
    """A weighted chi-squared as a normal deviate, after Satterthwaite, Wilson and Hilferty.

    freedom: the share of each gradient's variance that the fitted effects leave.
    """
    weights = 1 / (variances + _SHRINKAGE)
    mean = (weights * variances * freedom).sum()
    if mean < 0.1:  # a constant, or a feature without tokens
        return -np.inf
    # Small counts of clicks vary more than normals would, as far as their weights differ (Haldane).
    excess = (variances * (weights - np.average(weights, weights=variances)) ** 2).sum()
    spread = (2 * ((weights * variances) ** 2 * freedom).sum() + excess) / (9 * mean**2)
    statistic = (weights * gradients**2).sum()
    return float((np.cbrt(statistic / mean) - 1 + spread) / np.sqrt(spread))


def benjamini_hochberg(p_values: np.ndarray) -> np.ndarray:
    """Marks the discoveries. The more tests that show something, the less each one has to."""
    rising = np.sort(p_values)
    passing = rising[rising <= FALSE_DISCOVERY_RATE * np.arange(1, len(rising) + 1) / len(rising)]
    return p_values <= passing.max(initial=-1)
