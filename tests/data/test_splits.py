"""Splits are disjoint, and near the shares asked for, or they are refused."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import Job, UserError, stages
from pipeline.artifacts.run import RunFolder
from pipeline.commands.check import check_job
from pipeline.data.inputs import open_inputs
from pipeline.data.splits import UnevenSplit, time_cuts
from pipeline.domains.discover import describe
from pipeline.storage import Location

SHARES = {"train": 0.8, "valid": 0.1, "test": 0.1}
ROWS = 8_000
TIMES = np.datetime64("2026-01-01T00:00:00") + np.arange(ROWS).astype("m8[s]")
TIED = np.minimum(TIMES, TIMES[60])


@pytest.fixture
def job_on(tmp_path, monkeypatch):
    """Writes `logs/a.parquet` with more or other columns, and gives a job on it."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").mkdir()

    def job_on(columns=None, output="output", domains=None, **data):
        minimal = {"ad": np.arange(ROWS), "click": np.arange(ROWS) % 7 == 0}
        pq.write_table(pa.table(minimal | (columns or {})), "logs/a.parquet")
        data = {"train": "logs", "label": "click"} | data
        features = {"categorical": "ad"}
        return Job(name="ads", output=output, data=data, features=features, domains=domains)

    return job_on


@pytest.fixture
def run(tmp_path, cluster):
    return RunFolder(Location.of(tmp_path / "run"))


def profile(run, job):
    inputs = open_inputs(job)
    return stages.profile_logs(run, job, inputs.roles, stages.split_logs(run, inputs))


def rows_by_time(counts):
    times = np.repeat(np.arange(len(counts)), counts)
    return np.bincount(np.searchsorted(time_cuts(times, SHARES, "t"), times, "right")).tolist()


def test_whole_days_of_a_short_log_are_near_enough():
    assert rows_by_time([1_000] * 8) == [6_000, 1_000, 1_000]
    assert rows_by_time([1_000] * 4) == [2_000, 1_000, 1_000]


@pytest.mark.parametrize(
    "counts", [[1] * 300 + [39_700], [39_700] + [1] * 300, [1] * 300 + [39_400] + [1] * 300]
)
def test_one_huge_tie_is_refused_wherever_it_lies(counts):
    with pytest.raises(UnevenSplit, match=r"UTC in 9\d.\d% of the rows"):
        rows_by_time(counts)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([100, 300, 1_000, 20_000]), min_size=3, max_size=30))
def test_a_split_by_time_is_near_its_shares_unless_a_large_tie_forbids_it(counts):
    try:
        train, *held_out = np.array(rows_by_time(np.array(counts) * 3)) / 3 / sum(counts)
    except UnevenSplit:
        assert max(counts) > 0.075 * sum(counts)
    else:
        assert train >= 0.4
        assert min(held_out) >= 0.025


@pytest.mark.parametrize(
    ("columns", "data", "message"),
    [
        ({"ts": TIED}, {"time": "ts"}, r'"ts" is 2026-01-01T00:01:00 UTC in 99.2% of the rows'),
        ({"ad": np.minimum(np.arange(ROWS), 300)}, {}, "too many rows are alike"),
    ],
)
def test_run_and_check_refuse_a_far_split_with_its_cause(job_on, run, columns, data, message):
    job = job_on(columns, **data)
    for _ in range(2):  # nothing that was saved lets a second try through
        with pytest.raises(UserError, match=message):
            profile(run, job)
    with pytest.raises(UserError, match=message):
        check_job(job)


@pytest.mark.parametrize(
    ("times", "by"), [(TIMES, "time"), (TIED, "hash"), (TIMES[:1].repeat(ROWS), "hash")]
)
def test_a_nights_day_is_cut_by_hash_where_its_times_tie(job_on, run, times, by):
    inputs = open_inputs(job_on({"ts": times}, time="ts"))
    assert stages.cut(run, inputs.logs["train"], SHARES, inputs.roles)["valid"].by == by


@pytest.mark.parametrize(
    ("name", "link"),
    [
        ("latest", lambda path: path.symlink_to("logs")),
        ("b.parquet", lambda path: path.symlink_to("logs/a.parquet")),
        ("b.parquet", lambda path: path.hardlink_to("logs/a.parquet")),
    ],
)
def test_a_file_is_in_one_split_only_by_any_name(job_on, tmp_path, name, link):
    job_on()
    link(tmp_path / name)
    pq.write_table(pq.read_table("logs/a.parquet")[:100], "other.parquet")
    assert open_inputs(job_on(train="other.parquet", test=name)).logs["test"].rows == ROWS
    with pytest.raises(UserError, match=r"both data.train \(as .*a.parquet\) and data.test"):
        open_inputs(job_on(test=name))
    with pytest.raises(UserError, match=r"both data.valid .*and data.test"):
        open_inputs(job_on(train="other.parquet", valid="logs", test=name))


def test_the_output_cannot_reach_the_logs_through_a_link(job_on, tmp_path):
    (tmp_path / "models").symlink_to("logs")
    with pytest.raises(UserError, match=r"would go into data\.train"):
        open_inputs(job_on(output="models"))


def test_domains_are_described_by_the_traffic_before_sampling(job_on, run):
    # Site 0 has 1 click in 2 logged rows, and site 1 has 1 in 10, each of which counts thrice.
    row = np.arange(ROWS)
    site = row % 2
    columns = {"site": site, "click": row // 2 % np.where(site, 10, 2) == 0, "w": 1.0 + 2 * site}
    data = {"time": "ts", "weight": "w", "negative_sampling_rate": 0.25}
    job = job_on(columns | {"ts": TIMES}, domains={"column": "site"}, **data)
    traffic = np.array([0.5 + 0.5 * 4, 3 * (0.1 + 0.9 * 4)])
    for logs in (profile(run, job), profile(run, job)):  # as computed, and as loaded again
        found = stages.find_domains(logs, job)
        kept = describe(found.partition, logs.profile.sample, logs.roles.metadata)
        for domains in (found.domains, kept.domains):
            assert [one["click_rate"] for one in domains] == pytest.approx([1 / 5, 1 / 37])
            assert [one["share"] for one in domains] == pytest.approx(traffic / traffic.sum())
