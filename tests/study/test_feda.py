import numpy as np
import pytest
from scipy import sparse

from pipeline.study import feda


def literal_copies(x, domains):
    blocks = [x]
    for attribute in domains:
        blocks += [x * (attribute == value)[:, None] for value in np.unique(attribute)]
    return np.hstack(blocks)


@pytest.mark.parametrize("attributes", [0, 1, 3])
def test_augmenting_gives_the_literal_blocks_in_some_column_order(attributes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 7)) * (rng.random((40, 7)) < 0.3)
    x[5] = 0
    domains = rng.integers(4, size=(attributes, 40))
    literal = literal_copies(x, domains)
    augmented = feda.augment(sparse.csr_array(x), domains).toarray()
    assert sorted(augmented.T.tolist()) == sorted(literal[:, literal.any(0)].T.tolist())


def test_a_domain_for_every_row_costs_no_more_columns_than_entries():
    x = sparse.csr_array(sparse.eye_array(70_000))
    assert feda.augment(x, np.arange(70_000)[None]).shape == (70_000, 140_000)


def test_the_weights_minimise_the_squared_hinge_loss():
    rng = np.random.default_rng(1)
    x, labels, cost = rng.normal(size=(200, 5)), rng.integers(2, size=200), 0.01
    signs, slow = 2 * labels - 1, np.zeros(5)
    for _ in range(500):
        slow -= 0.05 * (slow - 2 * cost * (np.maximum(0, 1 - signs * (x @ slow)) * signs) @ x)
    assert feda.fit(sparse.csr_array(x), labels, cost) == pytest.approx(slow, abs=0.01)


def test_domains_that_reverse_a_feature_are_learned_and_a_pooled_model_fails():
    rng = np.random.default_rng(2)
    x, domains = rng.normal(size=(800, 3)), rng.integers(2, size=(1, 800))
    labels = ((x[:, 0] > 0) ^ domains[0]).astype(int)

    def accuracy(attributes):
        rows = feda.augment(sparse.csr_array(x), attributes)
        return np.mean((rows[400:] @ feda.fit(rows[:400], labels[:400], 0.1) > 0) == labels[400:])

    assert accuracy(domains) > 0.95
    assert accuracy(domains[:0]) < 0.6
