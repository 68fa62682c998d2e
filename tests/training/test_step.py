"""Sharded training against one worker, resumes across sizes, the export and the warm start."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

from pipeline import Model
from tests.training import steps

each_tower = pytest.mark.parametrize("tower", steps.TOWERS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learners")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    subprocess.run(
        [sys.executable, "-m", steps.__name__, folder],
        cwd=Path(__file__).parents[2],
        check=True,
        env=environment,
        timeout=300,
    )
    return folder


@pytest.fixture(scope="module")
def results(folder):
    return lambda workers, rank=0: pickle.loads((folder / f"{workers}-{rank}.pickle").read_bytes())


def test_two_workers_hold_different_parts_of_the_tables(results):
    whole, first, second = (set(results(*who)["star"]["shards"]) for who in [(1,), (2, 0), (2, 1)])
    assert first and second and not first & second
    assert first | second == whole
    assert ("weights.table.user", 4) in whole  # cut by columns, on one worker too


@each_tower
@pytest.mark.parametrize("workers", [2, 3])
def test_more_workers_learn_what_one_does_at_the_same_global_batch(results, tower, workers):
    alone = results(1)[tower]["logits"]
    assert alone.std() > 0.01
    for rank in range(workers):
        np.testing.assert_allclose(results(workers, rank)[tower]["logits"], alone, atol=2e-4)


@pytest.mark.parametrize("workers", [1, 2])
def test_tables_learn_the_same_whether_sharded_or_replicated(results, workers):
    sharded, replicated = (results(workers)["placement", rows] for rows in (0, 1_000))
    assert sharded.std() > 0.01
    np.testing.assert_allclose(replicated, sharded, atol=2e-4)


@each_tower
@pytest.mark.parametrize(("saved", "resumed"), [(2, 1), (1, 3), (2, 3), (1, 1), (2, 2)])
def test_a_checkpoint_resumes_on_any_number_of_workers(results, tower, saved, resumed):
    found = results(resumed)[tower]["resumed"][saved]
    np.testing.assert_allclose(
        found, results(saved)[tower]["logits"], atol=2e-4 * (saved != resumed)
    )


@each_tower
@pytest.mark.parametrize("workers", [1, 2])
def test_the_exported_model_scores_as_the_trained_one(folder, results, tower, workers):
    model, rows = Model.load(folder / f"{tower}-{workers}" / "model"), steps.raw_rows()
    scores = model.predict(rows)
    np.testing.assert_allclose(scores, expit(results(workers)[tower]["logits"]), atol=1e-5, rtol=0)
    alone = [model.predict(rows[row : row + 1])[0] for row in range(20)]
    np.testing.assert_allclose(alone, scores[:20], atol=1e-6, rtol=0)


def test_a_warm_start_into_larger_tables_scores_as_its_parent(results):
    np.testing.assert_allclose(
        results(1)["warm"]["logits"], results(2)["star"]["logits"], atol=1e-5
    )


def test_a_warm_start_resets_reassigned_slots_and_new_domains_and_nothing_else(results):
    warm, reset = (results(1)[name]["state"] for name in ("warm", "reset"))
    expected = {
        ("weights.table.user", 4): [steps.TRAINED_SLOT],
        ("accumulator.table.user", 0): [steps.TRAINED_SLOT],
        ("accumulator.table.site", 0): [3],
        ("weights.tower.layers.0.domain_weight", 0): [steps.TRAINED_DOMAIN],
        ("exp_avg.tower.norm.domain_gamma", 0): [steps.TRAINED_DOMAIN],
        ("weights.tower.layers.0.weight", 0): [],
        ("weights.table.ad", 0): [],
    }
    for key, rows in expected.items():
        differs = (warm[key] != reset[key]).reshape(len(warm[key]), -1).any(axis=1)
        assert np.flatnonzero(differs).tolist() == rows, key
    assert not reset["weights.table.user", 4][steps.TRAINED_SLOT].any()
    assert warm["step.tower.layers.0.weight", 0] == steps.STEPS


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-4), ("bf16", 4e-3)])
def test_a_tower_of_stock_layers_trains_on_any_workers_and_is_restored(
    results, precision, tolerance
):
    alone = results(1)["stock", "fp32"][0]
    trained, restored = results(2)["stock", precision]
    assert alone.std() > 0.02
    assert np.abs(trained - alone).mean() < tolerance
    np.testing.assert_array_equal(restored, trained)
