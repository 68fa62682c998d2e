"""Counts: what they hold, that no row sees its own label, and which ones stay."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from pipeline import Model, run_job, stages
from pipeline.artifacts.run import RunFolder
from pipeline.config.loader import build_job
from pipeline.data.inputs import open_inputs
from pipeline.features.counts import fit
from pipeline.features.counts.fit import CountFitter
from pipeline.features.counts.sums import CellSums, by_fold
from pipeline.features.encoder import Encoder
from pipeline.features.kinds.counts import INDEX, SUMS, count_feature
from pipeline.metrics.formulas import sigmoid
from pipeline.storage import Location

pytestmark = pytest.mark.usefixtures("cluster")
BY_HASH, BY_TIME = "data.time=null", "data.time=at"
FOLDINGS = pytest.mark.parametrize("folding", [BY_HASH, BY_TIME])


def make(rows=30_000, seed=0):
    """Users click at their own rates. Each site likes other categories, and other prices."""
    random, effects = np.random.default_rng(seed), np.random.default_rng(99)
    user, site, category, noise = (random.integers(n, size=rows) for n in (600, 6, 12, 30))
    price = random.random(rows)
    logits = effects.normal(size=600)[user] + effects.normal(0, 0.7, (6, 12))[site, category]
    logits += np.where(site % 2, 1.5, -1.5) * (price - 0.5) - 1
    ids = {"user": user, "site": site, "category": category, "noise": noise}
    return ids | {
        "price": price,
        "at": np.arange(rows),
        "click": random.random(rows) < sigmoid(logits),
    }


@pytest.fixture
def job_on(tmp_path_factory):
    def job_on(train, *overrides, valid=None, files=1):
        folder = tmp_path_factory.mktemp("counts")
        table, valid = pa.table(train), pa.table(valid or make(10_000, 1))
        for number, part in enumerate(np.array_split(np.arange(len(table)), files)):
            pq.write_table(table.take(part), folder / f"train-{number:03}.parquet")
        for split in ("valid", "test"):
            pq.write_table(valid, folder / f"{split}.parquet")
        data = {split: str(folder / f"{split}*.parquet") for split in ("train", "valid", "test")}
        settings = {
            "name": "counts",
            "output": str(tmp_path_factory.mktemp("output")),
            "data": data | {"label": "click", "time_unit": "s"},
            "features": {
                "categorical": ["user", "site", "category", "noise"],
                "numeric": ["price"],
            },
            "train": {"workers": 1, "epochs": 1},
        }
        return build_job(settings, overrides, "job")

    return job_on


def profiled(job):
    inputs, run = open_inputs(job), RunFolder(Location.of(job.output))
    return run, stages.profile_logs(run, job, inputs.roles, stages.split_logs(run, inputs))


def counted(job):
    run, logs = profiled(job)
    return stages.count_logs(run, job, logs)


def kept(logs):
    return {" ".join(one["columns"]) for one in logs.profile.facts["counts"] if one["kept"]}


def forced(job, *columns, earlier=None, retention=1.0):
    """These counts whatever they gain: the training rows' inputs, scoring's, and the encoder."""
    logs = profiled(job)[1]
    parts, plain = [part for part, _ in logs.slices("train")], logs.profile.encoder
    nothing = {INDEX[0]: np.zeros(1, np.uint64), SUMS: np.zeros((1, 2))}
    earlier = earlier or Encoder(tuple(count_feature(*one) for one in columns), None, nothing)
    counts = CountFitter(logs.profile, logs.roles.reader, parts, job.features).renew(
        earlier, retention
    )
    rows, encoder = pa.concat_tables(map(logs.roles.reader.read, parts)), counts.added_to(plain)
    training = counts.training.encoder_for(rows, encoder).encode(rows).array("count")
    return training, encoder.encode(rows).array("count"), encoder


def test_scoring_gets_the_count_and_smoothed_rate_of_all_training_rows(job_on):
    log = make(5_000)
    _, scoring, _ = forced(job_on(log, BY_TIME), ("site", "category"))
    rate = (log["click"].sum() + 1) / 5_002
    strength = 2 / min(rate, 1 - rate)
    for row in range(20):
        same = (log["site"] == log["site"][row]) & (log["category"] == log["category"][row])
        smoothed = (log["click"][same].sum() + strength * rate) / (same.sum() + strength)
        ratio = smoothed / (1 - smoothed) * (1 - rate) / rate
        np.testing.assert_allclose(
            scoring[row], [np.log1p(same.sum()) / 4, np.log(ratio)], atol=1e-5
        )


@FOLDINGS
def test_a_rows_inputs_depend_neither_on_its_label_nor_on_held_out_rows(job_on, folding):
    log, columns = make(3_000), (("user",), ("site", "price"))
    before = forced(job_on(log, folding), *columns)[0]
    log["click"][2_000] ^= True
    after = forced(job_on(log, folding, valid=make(500, 5)), *columns)[0]
    np.testing.assert_array_equal(before[2_000], after[2_000])
    assert (before != after).any()


def test_with_times_a_row_sees_no_later_row(job_on):
    log = make(3_000)
    before = forced(job_on(log, BY_TIME), ("user",))[0]
    log["click"][2_000:] ^= True
    after = forced(job_on(log, BY_TIME), ("user",))[0]
    np.testing.assert_array_equal(before[:2_001], after[:2_001])
    assert (before[2_500:] != after[2_500:]).any()


@FOLDINGS
@pytest.mark.parametrize("kind", ["shuffled labels", "unique ids", "repeated rows"])
def test_counts_do_not_give_away_labels_that_nothing_predicts(job_on, folding, kind):
    random = np.random.default_rng(3)
    log, valid = make(6_000), make(6_000, 1)
    for one in (log, valid):
        one["click"] = random.permutation(one["click"])
    if kind != "shuffled labels":
        log["user"] = np.arange(6_000)
    if kind == "repeated rows":
        order = random.permutation(np.arange(6_000).repeat(4))
        log = {name: values[order] for name, values in log.items()}
    job = job_on(log, folding, valid=valid)
    training, scoring, _ = forced(job, ("user",), ("user", "site"))
    for rate in (1, 3):
        assert roc_auc_score(log["click"], training[:, rate]) == pytest.approx(0.5, abs=0.03)
        assert roc_auc_score(log["click"], scoring[:, rate]) > 0.65  # what a leak would look like
    assert not kept(counted(job))


@FOLDINGS
def test_the_pairs_that_matter_are_found_and_no_others(job_on, folding):
    found = kept(counted(job_on(make(), folding)))
    assert {one for one in found if " " in one} == {"category site", "price site"}
    assert "user" in found


def test_counts_that_fail_on_validation_rows_are_left_out(job_on):
    valid = make(10_000, 1)
    valid["category"] = (valid["category"] + 5) % 12
    found = kept(counted(job_on(make(), valid=valid)))
    assert "category site" not in found
    assert {"user", "price site"} <= found


def test_counts_are_left_out_where_whole_rows_recur_too_often_to_be_spread_over_folds(job_on):
    job = job_on(make(), "features.categorical=[user, site]", "features.numeric=[]")
    assert kept(counted(job)) == {"site"}  # a user's 50 rows are six distinct ones


def test_counts_are_the_same_from_one_file_or_many(job_on):
    one, many = (counted(job_on(make(), files=files)) for files in (1, 40))
    assert kept(one) == kept(many)
    np.testing.assert_array_equal(one.counts.inputs, many.counts.inputs)


def test_a_row_counts_by_its_weight(job_on):
    log = make(2_000)
    weights = np.arange(2_000) % 3
    repeated = {name: values.repeat(weights) for name, values in log.items()}
    weighted = forced(
        job_on(log | {"w": weights}, "data.weight=w", valid=log | {"w": weights}), ("site",)
    )[1]
    plain = forced(job_on(repeated), ("site",))[1]
    np.testing.assert_allclose(weighted.repeat(weights, axis=0), plain, atol=1e-3)


def test_past_the_limit_the_commonest_keys_are_kept_with_their_exact_sums():
    random, sums = np.random.default_rng(0), CellSums(100)
    keys = random.zipf(1.3, (30, 20_000)).clip(max=1 << 40).astype(np.uint64)
    for part in keys:
        sums.add(part << np.uint64(13), np.ones(len(part)))
        assert len(sums.totals()[0]) <= 100
    found = by_fold(sums)
    assert found.sums[:20].sum((1, 2)).tolist() == [(keys == key).sum() for key in range(1, 21)]
    assert found.least > 1


def test_a_warm_start_adds_new_rows_to_faded_counts(job_on):
    old, new = make(3_000), make(2_000, 2)
    earlier = forced(job_on(old, BY_TIME), ("site",))[2]
    training, scoring, _ = forced(job_on(new, BY_TIME), earlier=earlier, retention=0.5)
    carried = np.bincount(old["site"])[new["site"]] / 2
    np.testing.assert_allclose(np.expm1(4 * training[:100, 0]), carried[:100], rtol=1e-4)
    total = carried + np.bincount(new["site"])[new["site"]]
    np.testing.assert_allclose(np.expm1(4 * scoring[:, 0]), total, rtol=1e-4)


def test_a_resumed_run_has_the_same_counts_even_if_their_file_is_damaged(job_on):
    job = job_on(make(), BY_TIME)
    first, again = counted(job), counted(job)
    (Location.of(job.output) / "profile" / "counts.safetensors").write_bytes(b"damaged")
    for logs in (again, counted(job)):
        assert logs.counts.folds == first.counts.folds
        assert logs.profile.encoder.features == first.profile.encoder.features
        np.testing.assert_array_equal(logs.counts.inputs, first.counts.inputs)


def test_a_model_scores_with_its_counts_and_reports_them(job_on):
    job, valid = job_on(make(), "features.categorical=[user, site, category]"), make(10_000, 1)
    metrics, without = run_job(job), run_job(job_on(make(), "features.counts=false"))
    assert metrics["valid"]["auc"] > without["valid"]["auc"] + 0.003
    assert without["data"]["counts"] == []
    assert "category × site" in Location.of(metrics["report"]).read_bytes().decode()
    model = Model.load(metrics["model"])
    scores = model.predict(valid)
    assert roc_auc_score(valid["click"], scores) == pytest.approx(metrics["valid"]["auc"], abs=1e-4)
    narrow = model.predict(valid | {"price": valid["price"].astype(np.float32)})
    np.testing.assert_allclose(narrow, scores, atol=1e-5)
    assert model.predict({name: values[:0] for name, values in valid.items()}).shape == (0,)


def test_a_large_log_is_counted_only_for_a_pair_with_sparse_values(job_on, monkeypatch):
    monkeypatch.setattr(fit, "LARGE_ROWS", 30_000)
    assert kept(counted(job_on(make())))
    monkeypatch.setattr(fit, "LEARNT_ROWS", 200)
    assert not kept(counted(job_on(make())))
    assert kept(counted(job_on(make(), "features.counts=true")))
