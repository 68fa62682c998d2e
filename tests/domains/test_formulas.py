"""Each fast formula against a slow, literal version or an independent solver."""

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, zero_one_loss
from sklearn.naive_bayes import MultinomialNB

from pipeline.domains.data import FOLDS, in_memory, prepare_data
from pipeline.domains.logistic import fit_logistic
from pipeline.domains.mmc.difference import difference_scores, group_counts
from pipeline.domains.mmc.metric import encode_metadata, pair_distances
from pipeline.domains.mmc.xing import scatter_matrix, xing_metric
from pipeline.domains.selection.columns import usable_axes
from pipeline.domains.terms import Term
from pipeline.domains.transfer.gradients import gradient_sums
from pipeline.domains.transfer.metric import ward_merges
from pipeline.domains.transfer.splits import best_split, separation


@pytest.fixture(scope="module")
def data(demo):
    sample = demo.sample[:6_000]
    return prepare_data(sample, demo.features, usable_axes(sample, demo.metadata)[0], seed=0)


def literal_dml(groups, folds, loss):
    def loss_of(source, target):
        total = rows = 0
        for fold in folds:
            train = source[np.flatnonzero(np.isin(source.folds, folds) & (source.folds != fold))]
            test = target[np.flatnonzero(target.folds == fold)]
            prior = np.bincount(train.labels.astype(int)) + 1
            model = MultinomialNB(class_prior=prior / prior.sum()).fit(train.x, train.labels)
            if loss == "error":
                total += zero_one_loss(test.labels, model.predict(test.x), normalize=False)
            else:
                total += log_loss(test.labels, model.predict_proba(test.x), normalize=False)
            rows += len(test)
        return total / rows

    return np.mean([loss_of(a, b) / loss_of(a, a) - 1 for a, b in (groups, groups[::-1])])


@pytest.mark.parametrize("loss", ["logloss", "error"])
def test_domain_model_loss_equals_the_papers_definition(data, loss):
    rows = data.rows
    dimensions = encode_metadata(data, len(rows))[::18]
    counts = group_counts(dimensions, rows)
    scores = difference_scores(dimensions, counts, [rows[:1000], rows[1000:]], loss, in_memory)
    assert len(dimensions) == 3
    for at, dimension in enumerate(dimensions):
        members, sides = dimension.groups(rows)
        groups = [rows[members[sides == side]] for side in (0, 1)]
        assert len(groups[0]) == pytest.approx(len(groups[1]), rel=0.2)
        assert scores[FOLDS, at] == pytest.approx(literal_dml(groups, [0, 1, 2], loss), abs=1e-5)
        assert scores[1, at] == pytest.approx(literal_dml(groups, [0, 2], loss), abs=1e-5)


def test_a_pairs_distance_is_the_mean_score_of_the_dimensions_that_separate_it():
    separated = np.array([[1, 0, 1], [0, 1, 0], [0, 0, 0]], bool)
    assert pair_distances(separated, np.array([1.0, 5.0, 2.0])).tolist() == [1.5, 5, 0]


@pytest.mark.parametrize("seed", range(3))
def test_the_metric_solver_reaches_an_independent_solvers_objective(seed):
    rng = np.random.default_rng(seed)
    similar = rng.normal(size=(60, 5)) * [1, 2, 1, 1, 0.7]
    different = rng.normal(size=(80, 5)) @ (np.eye(5) + 0.2 * rng.normal(size=(5, 5)))

    def objective(factor):
        return np.linalg.norm(different @ factor.reshape(5, -1), axis=1).sum()

    def slack(factor):
        return 1 - np.trace(
            factor.reshape(5, -1).T @ scatter_matrix(similar) @ factor.reshape(5, -1)
        )

    reference = optimize.minimize(
        lambda factor: -objective(factor),
        np.eye(5).ravel() / 50,
        method="SLSQP",
        constraints={"type": "ineq", "fun": slack},
        options={"maxiter": 500, "ftol": 1e-10},
    )
    factor = xing_metric(similar, different)
    assert slack(factor) == pytest.approx(0, abs=1e-9)
    assert objective(factor) == pytest.approx(-reference.fun, rel=2e-4)


def test_the_metric_stays_bounded_when_similar_pairs_never_differ_in_a_dimension():
    factor = xing_metric(np.array([[1.0, 0]] * 9), np.array([[1.0, 1], [0, 1], [0, 0]]))
    metric = factor @ factor.T
    assert np.isfinite(metric).all()
    assert metric[1, 1] > 100 * metric[0, 0]


def test_gradient_sums_equal_a_sum_over_rows(data):
    rows = data.rows
    term = Term((1, 3), (data.coarse(1, 2), data.coarse(3, 3)))
    (sums,) = gradient_sums([term], rows)
    expected = np.zeros_like(sums)
    per_row = [rows.x.toarray() * rows.residuals[:, None], rows.residuals, rows.information]
    cell = term.groups[0][rows.levels[1]], term.groups[1][rows.levels[3]]
    np.add.at(expected, (rows.folds, rows.halves, *cell), np.column_stack(per_row))
    assert np.array_equal(sums, expected)


def test_the_logistic_fit_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    x = (rng.random((2000, 10)) < 0.3).astype(np.float32)
    y = (x @ rng.normal(size=10) + rng.logistic(size=2000) > 0).astype(np.float32)
    weights = fit_logistic(sparse.csr_array(x), y, np.zeros_like(y), ridge=4, steps=50)
    expected = LogisticRegression(alpha=4, fit_intercept=False, tol=1e-7).fit(x, y).coef_[0]
    assert weights == pytest.approx(expected, abs=5e-3)


def test_separation_is_the_weighted_distance_between_mean_gradients():
    first, second = np.array([4.0, 0, 2]), np.array([-6.0, 12, 6])
    assert separation(first, second) == pytest.approx(2 * 6 / 8 * (3**2 + 2**2))


def test_null_numbers_join_the_side_that_they_resemble():
    for null, side in ((-9.0, False), (9.0, True)):
        sums = np.column_stack([[-9, -9, 9, 9, null], np.full(5, 10)])
        assert best_split(sums, True, 1).tolist() == [False, False, True, True, side]


def test_merging_joins_the_cells_that_lose_least():
    sums = np.column_stack([[0, 500, 10, 520, 200], np.full(5, 100.0)])
    groupings = ward_merges(sums)
    assert [len(set(groups)) for groups in groupings] == [1, 2, 3, 4, 5]
    assert groupings[2].tolist() == [0, 1, 0, 1, 2]
