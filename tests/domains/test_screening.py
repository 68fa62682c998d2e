"""Discovery on wide logs, in which most features say nothing of the domains."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from sklearn.metrics import adjusted_mutual_info_score

from pipeline.config.job import Domains
from pipeline.data.columns import Columns
from pipeline.data.convert.canonical import canonical
from pipeline.domains.data import prepare_data
from pipeline.domains.discover import discover
from pipeline.domains.screening import benjamini_hochberg, interactions, main_effect
from pipeline.domains.selection.columns import usable_axes
from pipeline.domains.selection.cross_validation import CrossValidator
from pipeline.domains.terms import Term
from pipeline.domains.tokens import indicators

METADATA = Columns(("site", "device"), names=("site", "device"))


def wide_log(design, ids, numbers, rows=30_000, predictive=10):
    """A sample, its features and its domains. Only `category` differs, and has no main effect."""
    rng = np.random.default_rng(7)
    site, device, category = (rng.integers(size, size=rows) for size in (4, 2, 30))
    truth = {"grid": site % 3 * 2 + device, "xor": site % 2 ^ device, "none": 0 * site}[design]
    effects = rng.normal(0, 0.9, (truth.max() + 1, 30))
    effects -= np.average(effects, 0, np.bincount(truth))
    logits = effects[truth, category] + 0.4 * site + 0.5 * (site == device) - 1.5
    of_ids = {f"i{n}": rng.integers((2, 10, 25, 200, 5000)[n % 5], size=rows) for n in range(ids)}
    of_numbers = {f"n{n}": rng.normal(size=rows) for n in range(numbers)}
    logits += 0.2 * sum(list(of_numbers.values())[:predictive])  # alike in all domains
    columns = {"site": site, "device": device, "category": category} | of_ids | of_numbers
    table = pa.table(columns | {"click": logits + rng.logistic(size=rows) > 0})
    features = Columns(("category", *of_ids), numbers=tuple(of_numbers))
    sample = canonical(table, features | METADATA | Columns(label="click"))
    return sample.append_column("sample_weight", [np.ones(rows)]), features, truth


@pytest.mark.parametrize(
    ("design", "ids", "numbers"),
    [
        ("grid", 100, 100),
        ("xor", 20, 20),
        ("none", 20, 20),
        pytest.param("grid", 0, 40, marks=pytest.mark.slow),
        pytest.param("grid", 200, 0, marks=pytest.mark.slow),
        pytest.param("grid", 7, 0, marks=pytest.mark.slow),
        pytest.param("xor", 100, 100, marks=pytest.mark.slow),
        pytest.param("none", 100, 100, marks=pytest.mark.slow),
    ],
)
def test_other_features_neither_hide_domains_nor_make_any(design, ids, numbers):
    sample, features, truth = wide_log(design, ids, numbers)
    partition = discover(sample, features, METADATA, Domains(), seed=0).partition
    assert partition.count == truth.max() + 1
    assert adjusted_mutual_info_score(truth, partition.assign(sample)) == pytest.approx(1)


@pytest.mark.slow
def test_many_features_that_act_alike_in_all_domains_hide_none():
    sample, features, truth = wide_log("grid", 0, 100, predictive=100)
    partition = discover(sample, features, METADATA, Domains(), seed=0).partition
    assert adjusted_mutual_info_score(truth, partition.assign(sample)) == pytest.approx(1)


def test_rows_that_validate_do_not_choose_the_features():
    sample, features, _ = wide_log("grid", 10, 10, rows=9_000)
    axes = usable_axes(sample, METADATA)[0]
    data = prepare_data(sample, features, axes, seed=0)
    held_out = np.concatenate([rows.ordinals for rows in CrossValidator(data).held_out])
    assert len(held_out) == 6_000
    # In those rows alone, a feature of noise now decides the click together with the device.
    labels = sample["label"].to_numpy().copy()
    labels[held_out] = (sample["id:i0"].to_numpy() ^ sample["id:device"].to_numpy())[held_out]
    changed = prepare_data(
        sample.drop_columns("label").append_column("label", [labels]), features, axes, 0
    )
    assert changed.inputs.shape == data.inputs.shape
    assert np.array_equal(changed.rows.x.toarray(), data.rows.x.toarray())


@pytest.mark.parametrize("rows", [300, 3_000])
def test_a_fixed_count_is_given_among_features_that_say_nothing(rows):
    sample, features, _ = wide_log("none", 20, 0, rows)
    sample = sample.append_column("number:empty", [np.full(rows, np.nan)])
    sample = sample.append_column("id:row", [np.arange(rows)])
    features |= Columns(("row",), numbers=("empty",))
    assert discover(sample, features, METADATA, Domains(count=3), seed=0).partition.count == 3


@pytest.mark.parametrize("rate", [0.02, 0.3])
@pytest.mark.parametrize("values", [2, 200])
def test_noise_scores_no_higher_than_a_normal_deviate(rate, values):
    rng, rows = np.random.default_rng(0), 10_000
    labels, levels = (rng.random(rows) < rate).astype(float), rng.integers(20, size=(1, rows))
    features = [indicators(rng.integers(values, size=rows), values) for _ in range(100)]
    logits = np.full(rows, stats.logistic.ppf(labels.mean()))
    of_pairs = interactions(features, [Term((0,), (np.arange(20),))], levels, labels, logits)
    for scores in (of_pairs, [main_effect(x, labels) for x in features]):
        assert abs(np.mean(scores)) < 0.3
        assert 0.6 < np.std(scores) < 1.2


def test_discoveries_agree_with_scipy():
    p_values = np.random.default_rng(0).random(50) ** 3
    expected = stats.false_discovery_control(p_values) <= 0.2
    assert 0 < expected.sum() < 50
    assert np.array_equal(benjamini_hochberg(p_values), expected)
