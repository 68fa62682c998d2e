from collections import defaultdict

import numpy as np
import pytest
from scipy import optimize, sparse

from pipeline.study import feda, mdr


def multiplier(members, x, y, phi):
    """The Lagrange multiplier at which the mean of the updated classifiers is just confident."""

    def slack(step):
        mean = np.mean([mu + step * y * sigma @ x for mu, sigma in members], axis=0)
        spread = np.mean([sigma for _, sigma in members], axis=0)
        variance = x @ spread @ x
        return y * mean @ x - phi * variance / (1 + 2 * step * phi * len(members) * variance)

    return 0 if slack(0) >= 0 else optimize.brentq(slack, 0, 1e9, xtol=1e-14)


def literal_scores(x, labels, domains, phi, passes):
    """Separate classifiers with whole matrices, and each step found by search."""
    width = x.shape[1]
    classifiers = defaultdict(lambda: (np.zeros(width), np.eye(width)))
    owners = [["shared", *enumerate(of_row)] for of_row in domains.T]
    for _ in range(passes):
        for row, y, names in zip(x, 2 * labels - 1, owners, strict=False):
            step = multiplier([classifiers[name] for name in names], row, y, phi)
            for name in names:
                mu, sigma = classifiers[name]
                inverse = np.linalg.inv(sigma) + 2 * step * phi * np.diag(row**2)
                classifiers[name] = mu + step * y * sigma @ row, np.linalg.inv(inverse)
    means = [np.mean([classifiers[name][0] for name in names], axis=0) for names in owners]
    return (np.array(means) * x).sum(1)


@pytest.mark.parametrize("attributes", [0, 1, 2])
@pytest.mark.parametrize("phi", [0.1, 1.0])
def test_it_scores_as_the_mean_of_separate_classifiers(attributes, phi):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 12)) * (rng.random((40, 12)) < 0.6)
    x[3] = 0
    labels, domains = rng.integers(2, size=30), rng.integers(3, size=(attributes, 40))
    domains[:, -1] = 3  # a domain that training never meets
    rows = feda.augment(sparse.csr_array(x), domains)
    scores = rows @ mdr.fit(rows[:30], labels, phi) / (1 + attributes)
    assert scores == pytest.approx(literal_scores(x, labels, domains, phi, mdr.PASSES), abs=1e-8)


@pytest.mark.parametrize("mean", [-2.0, 0.0, 0.2, 5.0])
def test_a_step_is_the_least_divergence_that_meets_the_constraint(mean):
    variance, phi = 0.7, 0.8

    def divergence(new):
        return np.log(variance / new[1]) + (new[1] + (new[0] - mean) ** 2) / variance

    confident = {"type": "ineq", "fun": lambda new: new[0] - phi * new[1]}
    bounds = [(None, None), (1e-6, None)]
    best = optimize.minimize(divergence, [1, 0.5], bounds=bounds, constraints=confident, tol=1e-12)
    alpha = mdr.step_size(mean, variance, phi)
    stepped = [mean + alpha * variance, 1 / (1 / variance + 2 * alpha * phi)]
    assert stepped == pytest.approx(best.x, abs=1e-4)
