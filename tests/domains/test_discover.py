import json
import pickle
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_mutual_info_score

from pipeline.config.job import Domains
from pipeline.data.columns import Columns
from pipeline.data.convert.canonical import canonical
from pipeline.domains.discover import (
    Discovery,
    best_column,
    describe,
    discover,
    is_better,
    partitions_by_count,
)
from pipeline.domains.partition import Partition
from pipeline.errors import UserError


def agreement(partition, log):
    return adjusted_mutual_info_score(log.truth, partition.assign(log.sample))


def with_metadata(log, values, continuous=False, **settings):
    """Discovery from one more column, `extra`, alone."""
    kinds = Columns(numbers=("extra",)) if continuous else Columns(("extra",), names=("extra",))
    sample = log.sample[: len(values)]
    extra = canonical(pa.table({"extra": values}), kinds)
    for name in extra.column_names:
        sample = sample.append_column(name, extra[name])
    return discover(sample, log.features, kinds, Domains(**settings), seed=0)


@pytest.mark.parametrize(
    ("design", "count"),
    [
        ("demo", 6),
        pytest.param("thresholds", 3, marks=pytest.mark.slow),
        pytest.param("interaction", 2, marks=pytest.mark.slow),
        pytest.param("unequal", 4, marks=pytest.mark.slow),
    ],
)
def test_planted_domains_are_recovered(planted, design, count):
    partition = planted(design, 100_000).discover().partition
    assert partition.count == count
    assert agreement(partition, planted(design, 10_000, part=1)) > 0.9


@pytest.mark.slow
def test_the_frequent_values_of_a_column_with_ten_thousand_are_grouped(planted):
    log = planted("many_values", 100_000)
    partition = log.discover().partition
    keys, sites, counts = np.unique(log.sample["id:site"], return_inverse=True, return_counts=True)
    frequent = counts[sites] >= 200
    assert len(keys) > 3000
    assert partition.count == 3
    domains = partition.assign(log.sample)
    assert adjusted_mutual_info_score(log.truth[frequent], domains[frequent]) > 0.95


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("design", ["plain", "rate_shift"])
def test_a_log_without_domains_gets_one(planted, design, seed):
    found = planted(design, seed=seed).discover()
    assert found.partition == Partition.single()
    assert "No partition did better" in found.notes[0]


def test_a_click_rate_set_by_two_columns_together_is_no_domain(planted):
    log = planted("plain")
    lifted = (log.sample["number:price"].to_numpy() > 17) ^ (log.sample["id:site"].to_numpy() > 0)
    kept = lifted | (log.sample["label"].to_numpy() == 0) | (np.arange(len(lifted)) % 3 == 0)
    assert replace(log, sample=log.sample.filter(kept)).discover().partition.count == 1


@pytest.mark.slow
def test_domains_are_found_in_a_log_sorted_by_metadata(demo):
    ordered = replace(demo, sample=demo.sample.sort_by("name:site"))
    assert agreement(ordered.discover().partition, demo) > 0.9


@pytest.mark.parametrize(
    "settings", [{}, pytest.param({"metric": "mmc", "count": 6}, marks=pytest.mark.slow)]
)
def test_one_block_and_fifty_give_the_same_partition(demo, monkeypatch, settings):
    calls = []

    def elsewhere(work, blocks):
        calls.append(len(blocks))
        return [pickle.loads(pickle.dumps(work))(block) for block in blocks]

    whole = demo.discover(**settings)
    monkeypatch.setattr("pipeline.domains.data.BLOCK_ROWS", 1200)
    parts = discover(demo.sample, demo.features, demo.metadata, Domains(**settings), 0, elsewhere)
    assert set(calls) == {50}
    assert len(calls) <= 3
    assert parts.to_json() == whole.to_json()


@pytest.mark.parametrize("settings", [{}, {"metric": "mmc", "count": 4}])
def test_the_order_of_the_columns_decides_nothing(demo, settings):
    def as_text(step):
        features, metadata = (
            replace(columns, ids=columns.ids[::step], numbers=columns.numbers[::step])
            for columns in (demo.features | demo.metadata, demo.metadata)
        )
        found = discover(demo.sample[:30_000], features, metadata, Domains(**settings), seed=0)
        assert found.partition.count > 1
        return json.dumps(found.to_json())

    assert as_text(1) == as_text(-1)


def test_domains_are_explained_by_rules_and_by_the_columns_that_matter(found, demo):
    assert list(found.importance)[:2] in (["site", "price"], ["price", "site"])
    assert found.importance["device"] + found.importance["country"] < 0.05
    rules = [domain["rule"] for domain in found.domains]
    group = "site in {s00, s03, s06, s09, s12, s15, s18, s21} and price "
    assert sorted(rule[len(group)] for rule in rules if rule.startswith(group)) == ["<", ">"]
    assert min(domain["rule_fit"] for domain in found.domains) > 0.97
    assert len({tuple(domain["position"]) for domain in found.domains}) == 6
    assert {c["method"] for c in found.candidates} == {"none", "column", "mmc", "transfer"}


def test_an_exclusive_or_is_explained_by_two_clauses(planted):
    for domain in planted("interaction").discover().domains:
        assert domain["rule"].count(") or (") == 1
        assert domain["rule_fit"] > 0.97


def test_shares_and_click_rates_count_each_row_by_its_sample_weight(found, demo):
    labels = demo.sample["label"].to_numpy()
    weights = np.where(labels, 1.0, 10.0)
    sample = demo.sample.drop_columns("sample_weight").append_column("sample_weight", [weights])
    described = describe(found.partition.relabel(range(1, 7), 7), sample, demo.metadata)
    first = found.partition.assign(sample) == 0
    assert (described.domains[0]["rule"], described.domains[0]["share"]) == ("no rows", 0)
    assert described.domains[1]["share"] == pytest.approx(weights[first].sum() / weights.sum())
    rate = np.average(labels[first], weights=weights[first])
    assert described.domains[1]["click_rate"] == pytest.approx(rate)


def test_a_discovery_survives_json(found):
    assert Discovery.from_json(json.loads(json.dumps(found.to_json(), allow_nan=False))) == found


@pytest.mark.parametrize("metric", ["auto", "mmc", "transfer"])
def test_a_fixed_count_is_given_even_where_there_are_no_domains(planted, metric):
    log = planted("plain", 20_000)
    assert set(log.discover(metric=metric, count=5).partition.assign(log.sample)) == set(range(5))


@pytest.mark.parametrize("metric", ["mmc", "transfer"])
def test_a_count_beyond_the_metadata_gives_what_there_is_and_says_so(demo, metric):
    found = with_metadata(demo, ["a", "b", "c"] * 3000, metric=metric, count=8)
    assert found.partition.count == 3
    assert "only 3 of the 8" in found.notes[0]


@pytest.mark.parametrize("method", ["mmc", "transfer"])
def test_one_fitted_metric_gives_many_counts(demo, method):
    made = partitions_by_count(demo.sample, demo.features, demo.metadata, method, [1, 4, 30], 0)
    assert [len(set(partition.assign(demo.sample))) for partition in made] == [1, 4, 30]


def test_a_given_columns_rare_and_unseen_values_share_a_domain(demo):
    values = ["a"] * 500 + ["b"] * 300 + [None] * 50 + [f"rare{i}" for i in range(40)]
    found = with_metadata(demo, values, column="extra")
    rules = [domain["rule"] for domain in found.domains]
    assert sorted(rules[:3]) == ["extra = a", "extra = b", "extra = null"]
    assert rules[3] == "extra not in {a, b, null}"
    unseen = canonical(pa.table({"extra": ["new", "rare3"]}), found.partition.columns)
    assert found.partition.assign(unseen).tolist() == [3, 3]


def test_without_rare_values_an_unseen_one_joins_the_largest_domain(demo):
    partition = with_metadata(demo, ["a"] * 100 + ["b"] * 300, column="extra").partition
    a, b, new = partition.assign(canonical(pa.table({"extra": ["a", "b", "z"]}), partition.columns))
    assert partition.count == 2
    assert new == b != a


def test_a_given_column_has_at_most_256_domains(demo):
    found = with_metadata(demo, np.arange(9000) % 300, column="extra")
    assert found.partition.count == 256
    assert found.notes == (
        'Column "extra" has 300 values in the sampled rows, and there can be 256 domains, so the '
        "45 rarest are merged into domain 255.",
    )


@pytest.mark.parametrize(
    ("values", "note"),
    [
        (["a"] * 50 + ["b"] * 50 + list("cdefg") * 5, "so the 5 rarest are merged into domain 2."),
        (["a"] * 50 + ["b"] * 50 + ["c"], "needs 20 of those rows, so the rarest is merged into"),
        (["a"] * 50 + ["b"] * 5, "too few with 20 rows, so there is one domain."),
    ],
)
def test_values_that_are_merged_for_being_rare_get_a_note(demo, values, note):
    (given,) = with_metadata(demo, values, column="extra").notes
    assert note in given


def test_a_column_whose_values_all_have_domains_gets_no_note(demo):
    assert with_metadata(demo, np.arange(9000) % 256, column="extra").notes == ()


@pytest.mark.parametrize(
    ("values", "continuous", "note"),
    [
        (["same"] * 2000, False, "is constant"),
        ([1.5] * 2000, True, "is constant"),
        (pa.nulls(2000, pa.string()), False, "is all null"),
        (pa.nulls(2000, pa.float64()), True, "is all null"),
        (np.arange(2000), False, "different value in nearly every row"),
    ],
)
def test_a_useless_column_is_ignored_with_a_note(demo, values, continuous, note):
    found = with_metadata(demo, values, continuous)
    assert found.partition.count == 1
    assert '"extra"' in found.notes[0]
    assert note in found.notes[0]


@pytest.mark.parametrize("continuous", [False, True])
def test_a_copy_of_the_label_is_refused(demo, continuous):
    with pytest.raises(UserError, match='"extra" is a copy of the label'):
        with_metadata(demo, 1 - demo.sample["label"].to_numpy(), continuous)


@pytest.mark.parametrize("rows", [0, 1, 30, 400, 1500])
@pytest.mark.parametrize("count", ["auto", 3])
def test_tiny_samples_give_a_usable_partition(demo, rows, count):
    found = replace(demo, sample=demo.sample[:rows]).discover(count=count)
    json.dumps(found.to_json(), allow_nan=False)
    assert found.partition.count == (3 if count == 3 and rows >= 400 else 1)


def test_no_metadata_gives_one_domain(demo):
    found = discover(demo.sample, demo.features, Columns(), Domains(), seed=0)
    assert [(domain["rule"], domain["share"]) for domain in found.domains] == [("all rows", 1)]


def test_the_best_column_is_the_one_that_carries_the_domains(demo):
    partition = best_column(demo.sample, demo.features, demo.metadata, seed=0)
    assert (partition.columns.ids, partition.count) == (("site",), 24)


@pytest.mark.slow
def test_a_new_partition_replaces_the_old_only_when_it_is_measurably_better(planted, found):
    tonight = planted("demo", part=1)
    new, old = tonight.discover().partition, found.partition
    context = tonight.sample, tonight.features, tonight.metadata, 0
    assert not is_better(new, old, *context)
    assert is_better(new, Partition.single(), *context)
    assert is_better(new, old.relabel([0, 0, 1, 1, 2, 2], 3), *context)
    assert not is_better(Partition.single(), old, *context)


def test_a_partition_fitted_to_noise_is_not_better_than_none(planted):
    log = planted("plain", 20_000)
    overfitted = log.discover(metric="transfer", count=12).partition
    assert not is_better(overfitted, Partition.single(), log.sample, log.features, log.metadata, 0)
