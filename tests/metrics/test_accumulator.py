import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from pipeline.metrics.accumulator import MetricAccumulator, group_areas


@pytest.fixture(params=range(3))
def rows(request):
    random = np.random.default_rng(request.param)
    logits = random.normal(-2, 1, 20_000).round([1, 3, 12][request.param])  # many ties, to none
    labels = (random.random(len(logits)) < expit(logits)).astype(np.int8)
    return (
        logits,
        labels,
        random.exponential(size=len(logits)),
        random.integers(3, size=len(logits)),
    )


def test_merged_accumulators_agree_with_scikit_learn(rows):
    accumulator = MetricAccumulator()
    for part in np.array_split(np.arange(len(rows[0])), 7):
        accumulator.merge(MetricAccumulator.of(*(array[part] for array in rows)))
    for domain, found in [(None, accumulator.overall()), *accumulator.by_domain().items()]:
        logits, labels, weights, _ = (a if domain is None else a[rows[3] == domain] for a in rows)
        assert found["rows"] == len(labels)
        assert found["auc"] == pytest.approx(
            roc_auc_score(labels, logits, sample_weight=weights), abs=1e-5
        )
        assert found["logloss"] == pytest.approx(
            log_loss(labels, expit(logits), sample_weight=weights)
        )
        assert found["calibration"] == pytest.approx(weights @ expit(logits) / (weights @ labels))
    assert sum(point["rows"] for point in accumulator.calibration_curve()) == len(rows[0])


def test_group_areas_agree_with_scikit_learn(rows):
    logits, labels, weights, _ = (array[:2_000] for array in rows)
    groups = np.arange(2_000) % 150
    members, areas, totals = group_areas(groups, logits, labels, weights)
    assert set(groups[members]) == {g for g in groups if 0 < labels[groups == g].mean() < 1}
    for group, area, total in zip(groups[members], areas, totals, strict=True):
        own = groups == group
        assert area == pytest.approx(
            roc_auc_score(labels[own], logits[own], sample_weight=weights[own])
        )
        assert total == pytest.approx(weights[own].sum())


def test_figures_that_one_class_cannot_give_are_none():
    found = MetricAccumulator.of(
        np.array([-900.0, 900.0]), np.zeros(2, np.int8), np.ones(2)
    ).overall()
    assert (found["auc"], found["calibration"], found["logloss"]) == (None, None, 450)


def test_no_rows_have_no_groups():
    assert all(len(found) == 0 for found in group_areas(*[np.zeros(0, int)] * 4))


@pytest.mark.parametrize("scale", [1e-170, 1e160])
def test_the_scale_of_the_weights_changes_nothing(rows, scale):
    logits, labels, weights, groups = rows
    plain, scaled = (
        MetricAccumulator.of(logits, labels, weights * by).overall() for by in (1, scale)
    )
    del plain["chance_error"], scaled["chance_error"]  # it takes the squares of the weights
    assert scaled == pytest.approx(plain)
    plain, scaled = (group_areas(groups, logits, labels, weights * by)[1] for by in (1, scale))
    assert scaled == pytest.approx(plain)


def test_a_huge_group_is_sent_as_bins_with_the_same_auc(rows):
    from pipeline.inference.evaluate import _SCORED, compacted

    logits, labels, weights, _ = (np.tile(array, 10) for array in rows)
    scored = np.rec.fromarrays([0 * labels, logits, weights, labels, 0 * labels], _SCORED)
    small = compacted(scored)
    assert len(small) < len(scored) / 10
    (area,) = group_areas(*(small[name] for name in ("group", "logit", "label", "weight")))[1]
    assert area == pytest.approx(roc_auc_score(labels, logits, sample_weight=weights), abs=1e-5)
