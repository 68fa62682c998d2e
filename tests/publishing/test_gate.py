import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from pipeline.metrics.auc import auc_with_influence
from pipeline.publishing.gate import Scored, judge


def world(seed, rows=40_000, domains=8):
    """True logits, labels, domains, and two equally good models."""
    random = np.random.default_rng(seed)
    truth = random.normal(-2.5, 1, rows)
    labels = (random.random(rows) < expit(truth)).astype(np.int8)
    new, live = truth + random.normal(0, 0.2, (2, rows))
    return labels, random.integers(domains, size=rows), new, live


def verdict(labels, domains, new, live):
    return judge(Scored(labels, np.ones(len(labels)), new, live), domains)


def test_an_equally_good_model_passes_however_many_domains_are_tested():
    assert all(verdict(*world(seed, domains=40))["passed"] for seed in range(30))


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (
            lambda new, domains: new + np.random.default_rng(1).normal(0, 0.7, len(new)),
            "overall: auc",
        ),
        (lambda new, domains: new + 0.3, "overall: calibration"),
        (lambda new, domains: 2 * new + 3.4, "overall: logloss"),
        (lambda new, domains: np.where(domains == 3, -2.1, new), "domain 3: auc"),
    ],
)
def test_a_worse_model_fails_and_the_reason_is_given(spoil, reason):
    labels, domains, new, live = world(0)
    found = verdict(labels, domains, spoil(new, domains), live)
    assert not found["passed"]
    assert any(line.startswith(reason) for line in found["reasons"]), found["reasons"]
    assert verdict(labels, domains, live, spoil(new, domains))["passed"]


def test_rows_of_one_class_pass_nothing():
    labels, domains, new, live = world(0)
    assert not verdict(0 * labels, domains, new, live)["passed"]


def test_the_aucs_error_is_its_spread_over_samples():
    samples = [world(seed, rows=2_000) for seed in range(200)]
    found = [auc_with_influence(new, labels, np.ones(2_000)) for labels, _, new, _ in samples]
    assert found[0][0] == pytest.approx(roc_auc_score(samples[0][0], samples[0][2]))
    errors = [np.linalg.norm(influence) for _, influence in found]
    assert np.mean(errors) == pytest.approx(np.std([auc for auc, _ in found]), rel=0.15)
