import numpy as np
import pytest

from pipeline.artifacts.lineage import changes
from pipeline.artifacts.model import ModelFiles
from pipeline.metrics.accumulator import MetricAccumulator
from pipeline.publishing.rules import at_chance, implausible_gain, new_label
from tests.stored import RUN


def passes(seed, signal, spread):
    """`spread` is that of the logarithms of the weights."""
    random = np.random.default_rng(seed)
    labels = (random.random(2_000) < 0.1).astype(np.int8)
    logits, weights = random.normal(signal * labels), random.lognormal(0, spread, 2_000)
    return not at_chance({"test": MetricAccumulator.of(logits, labels, weights).overall()})


@pytest.mark.parametrize("spread", [0, 1.5])
def test_random_scores_hardly_ever_pass_however_uneven_the_weights(spread):
    assert sum(passes(seed, 0, spread) for seed in range(300)) <= 4


def test_a_modest_model_passes_and_an_inverted_one_does_not():
    assert all(passes(seed, 0.5, 0) and not passes(seed, -0.5, 0) for seed in range(20))


def test_few_clicks_are_pooled_with_the_validation_rows_and_named_as_the_cause():
    few, many = ({"rows": rows, "auc": 0.62, "click_rate": 0.01} for rows in (3_000, 90_000))
    assert "too few clicks" in at_chance({"test": few})[0]
    assert not at_chance({"test": few, "valid": {**few}})
    assert "too few" not in at_chance({"test": many | {"auc": 0.5}, "valid": many})[0]


def test_a_night_with_another_label_is_held():
    live, new = ModelFiles.open(RUN), ModelFiles.open(RUN)
    assert new_label(new, live) == []
    new.lineage["signature"]["data"]["label"] = "bought"
    assert new_label(new, live) == ['it predicts "bought", and the live model "click"']


def test_rows_of_one_class_give_way_to_the_validation_rows():
    one_class = {"rows": 900, "auc": None, "click_rate": 0}
    assert not at_chance({"test": one_class, "valid": {"rows": 900, "auc": 0.7, "click_rate": 0.2}})
    assert "one class" in at_chance({"test": one_class, "valid": one_class})[0]


@pytest.mark.parametrize(
    ("new", "live", "on_its_own_night", "error", "is_held"),
    [
        (0.99, 0.72, 0.72, 0.01, True),
        (0.80, 0.72, 0.72, 0.003, True),
        (0.999, 0.96, 0.96, 0.002, True),
        (0.735, 0.72, 0.72, 0.001, False),
        (0.80, 0.72, 0.72, 0.03, False),  # few rows
        (0.72, 0.56, 0.71, 0.003, False),  # each day's ads are new
    ],
)
def test_a_gain_is_held_only_far_beyond_a_nights(new, live, on_its_own_night, error, is_held):
    against = {"auc": new, "live_auc": live, "auc_gain": new - live, "auc_gain_error": error}
    assert bool(implausible_gain(against, on_its_own_night)) == is_held


def test_only_settings_that_have_an_effect_change_a_signature(job):
    lineage = ModelFiles.open(RUN).lineage
    del lineage["signature"]["model"]["moments"]  # as if a later release had added it
    stored = "model.embedding_dim=4", "model.layers=[4]", "model.replicate_rows=50"

    def changed(*overrides):
        return changes(lineage, {"model": job(*stored, *overrides).model.used()})

    assert changed() == changed("model.pruning=scaling") == []
    assert changed("model.moments=domain") == changed("model.tower=mlp") == ["model"]
