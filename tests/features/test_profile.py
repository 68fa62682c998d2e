"""The split and profile stages, on Ray."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import UserError, stages
from pipeline.artifacts.run import RunFolder
from pipeline.data import synthetic
from pipeline.data.inputs import open_inputs
from pipeline.storage import Location

pytestmark = pytest.mark.usefixtures("cluster")
ROWS = synthetic.generate(synthetic.DESIGNS["demo"], 20_000)


@pytest.fixture
def profile(job, tmp_path_factory):
    def profile(rows, *overrides, files=1):
        folder = tmp_path_factory.mktemp("profile")
        for number, part in enumerate(np.array_split(np.arange(len(rows)), files)):
            pq.write_table(rows.take(part), folder / f"part-{number}.parquet")
        one = job(f"data.train={folder}/*.parquet", *overrides)
        inputs, run = open_inputs(one), RunFolder(Location.of(folder / "run"))
        return stages.profile_logs(run, one, inputs.roles, stages.split_logs(run, inputs))

    return profile


def column(logs, split, name):
    tables = [logs.roles.reader.read(part) for part, _ in logs.slices(split)]
    return pa.concat_tables(tables)[name].to_numpy()


def changed(name, values):
    return ROWS.set_column(ROWS.schema.get_field_index(name), name, pa.array(values))


def test_a_split_by_time_holds_out_the_latest_rows_and_fits_on_the_rest(profile):
    late_only = np.where(np.arange(len(ROWS)) < 17_000, 1, 2)
    logs = profile(changed("ad_id", late_only))
    train, valid, test = (column(logs, split, "time") for split in ("train", "valid", "test"))
    assert train.max() < valid.min() <= valid.max() < test.min()
    assert (len(train), len(valid), len(test)) == (16_000, 2_000, 2_000)
    assert logs.profile.encoder.vocabularies.by_table["ad_id"].keys.tolist() == [1]


def test_a_split_by_hash_knows_neither_label_nor_place(profile):
    clean = profile(ROWS, "data.time=null")
    other = changed("click", 1 - ROWS["click"].to_numpy()).take(np.arange(len(ROWS))[::-1])
    other = profile(other, "data.time=null", files=7)
    for split, share in {"train": 0.8, "valid": 0.1, "test": 0.1}.items():
        prices = column(clean, split, "number:price")
        np.testing.assert_equal(prices, column(other, split, "number:price")[::-1])
        assert len(prices) / len(ROWS) == pytest.approx(share, abs=0.01)


def test_the_profile_is_the_same_from_one_file_or_many(profile):
    one, many = (profile(ROWS, "domains.sample_rows=5000", files=n).profile for n in (1, 300))
    np.testing.assert_equal(one.encoder.to_tensors(), many.encoder.to_tensors())
    assert one.sample.equals(many.sample)


def test_the_sample_favours_clicks_and_says_what_each_row_sample_weight(profile):
    found = profile(ROWS, "domains.sample_rows=2000").profile
    labels, sample_weight = (found.sample[name].to_numpy() for name in ("label", "sample_weight"))
    assert labels.sum() == found.facts["splits"]["train"]["clicks"]
    assert len(labels) == pytest.approx(2_000, rel=0.1)
    assert sample_weight.sum() == pytest.approx(16_000, rel=0.1)


@pytest.mark.parametrize(
    ("rows", "overrides", "message"),
    [
        (changed("click", np.arange(len(ROWS)) > 19_000), [], "is 0 in all 16,000 training rows"),
        (changed("shown_at", ["2026-01-01"] * len(ROWS)), [], "one would be empty"),
        (ROWS, ["data.time=null", "data.valid_share=1e-9"], "the valid split is empty"),
        (changed("true_domain", np.zeros(len(ROWS))), ["data.weight=true_domain"], "is 0 in every"),
    ],
)
def test_what_only_a_pass_can_reveal_is_refused(profile, rows, overrides, message):
    with pytest.raises(UserError, match=message):
        profile(rows, *overrides)


def test_a_file_of_nothing_but_clicks_does_not_thin_the_samples_clicks(job, tmp_path):
    log = synthetic.generate(synthetic.DESIGNS["rare_clicks"], 262_144)
    pq.write_table(log, tmp_path / "a", row_group_size=131_072)
    pq.write_table(log.filter(log["click"].cast(pa.bool_()))[:20], tmp_path / "b")
    one = job(f"data.train={tmp_path}/?", "data.time=null", "domains.sample_rows=2000")
    inputs, run = open_inputs(one), RunFolder(Location.of(tmp_path / "run"))
    sample = stages.profile_logs(
        run, one, inputs.roles, stages.split_logs(run, inputs)
    ).profile.sample
    assert sample["label"].to_numpy().sum() == pytest.approx(1_000, rel=0.15)


def test_the_statistics_say_what_is_new_in_validation_rows_and_which_ids_are_integers(profile):
    late = np.arange(len(ROWS)) >= 17_000
    rows = changed("ad_id", np.where(late, 2, 1))
    statistics = profile(rows).profile.facts["statistics"]
    assert statistics["ad_id"]["unseen"] == {"share": 0.5, "of": 2_000}
    assert (statistics["ad_id"]["integers"], statistics["site"]["integers"]) == (True, False)


def test_7_point_0_is_7_in_validation_rows_unless_training_held_it_too(profile):
    texts = np.where(np.arange(len(ROWS)) >= 16_000, "7.0", "7")
    found = profile(changed("ad_id", texts)).profile
    assert set(found.valid["id:ad_id"].to_pylist()) == {7}
    texts[0] = "7.0"  # too rare for a slot of its own
    found = profile(changed("ad_id", texts)).profile
    assert "ad_id" not in found.integers and 7 not in found.valid["id:ad_id"].to_pylist()
