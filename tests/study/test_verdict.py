import re

import numpy as np
import pytest
from scipy import stats

from pipeline.study.verdict import holm, summarise, verdict

NOISE = np.array([0.001, -0.002, 0.0015, 0.0, -0.0005])


def cells(gain, tower_gain=0.0, domains=6):
    aucs = {
        ("none", "mlp"): (0.7 + NOISE, 1),
        ("none", "star"): (0.7 + tower_gain + np.roll(NOISE, 1), 1),
        ("transfer", "star"): (0.7 + gain + NOISE[::-1], domains),
    }
    return summarise(
        {
            pair: [{"auc": a, "valid_auc": a, "logloss": 0.2, "domains": count} for a in values]
            for pair, (values, count) in aucs.items()
        }
    )


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (cells(0.01), "Domains help"),
        (cells(0.0005), "do not help measurably.*within the noise of 5 seeds"),
        (cells(-0.01), r"do not help.*-0\.0100"),
        (cells(0.01, tower_gain=0.01), "do not help.*from star with one domain"),
        (cells(0.01, domains=1), "no partition had more than one"),
    ],
)
def test_the_verdict_claims_only_a_gain_that_domains_made(found, words):
    assert re.search(words, verdict(found))


def test_p_values_are_paired_and_corrected():
    base, _, split = cells(0.003)
    paired = stats.ttest_rel(split["auc"]["values"], base["auc"]["values"]).pvalue
    assert (base["p_value"], split["p_value"]) == (None, pytest.approx(2 * paired))
    assert holm([0.04, None, 0.01, 0.03]) == [0.06, None, 0.03, 0.06]
