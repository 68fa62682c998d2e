from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.commands.init import survey
from pipeline.commands.init.draft import draft_job
from pipeline.config.loader import load_job
from pipeline.errors import UserError

ROWS = 4000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def infer(tmp_path, rng):
    """Infers a job from columns added to a minimal log. Gives the job and its text."""

    def from_columns(columns=None, files=("part.parquet",)):
        minimal = {"click": rng.random(ROWS) < 0.2, "site": rng.choice(["a", "b", "c"], ROWS)}
        table = pa.table(minimal | (columns or {}))
        for index, name in enumerate(files):
            path = tmp_path / "ad logs" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(table.slice(index * ROWS // len(files), ROWS // len(files)), path)
        text = draft_job([str(tmp_path / "ad logs")], "click")
        (tmp_path / "job.yaml").write_text(text)
        return load_job(tmp_path / "job.yaml"), text

    return from_columns


def test_columns_get_their_kinds_and_roles(infer, rng):
    jagged = rng.permutation(200)[rng.zipf(1.3, ROWS) % 200].astype(float)
    vocabulary = [f"w{index}" for index in range(50)]
    job, _ = infer(
        {
            "userId": rng.integers(0, 500, ROWS),
            "agent": np.where(rng.random(ROWS) < 0.1, np.nan, jagged),
            "tags": [[index % 7, index % 5] for index in range(ROWS)],
            "geo": [{"country": f"c{index % 9}"} for index in range(ROWS)],
            "waited": rng.geometric(0.03, ROWS),
            "price": rng.random(ROWS),
            "title": [" ".join(words) for words in rng.choice(vocabulary, (ROWS, 6))],
            "sample_weight": rng.random(ROWS),
        }
    )
    assert job.name == "ad-logs"
    assert set(job.features.categorical) == {"site", "userId", "agent", "tags", "geo.country"}
    assert (job.features.numeric, job.features.text) == (("waited", "price"), ("title",))
    assert (job.data.group, job.data.weight, job.data.time) == ("userId", "sample_weight", None)
    assert set(job.domains.metadata) == {"site", "geo.country", "price", "waited"}


def test_what_cannot_help_is_left_out_with_the_reason(infer, rng):
    click = rng.random(ROWS) < 0.2
    columns = {
        "row": (np.arange(ROWS), "a row id"),
        "token": ([f"t{index}" for index in range(ROWS)], "a row id"),
        "request_id": (np.arange(ROWS) // 4, "a row id"),
        "version": (["v1"] * ROWS, "always the same"),
        "unused": (pa.nulls(ROWS), "always null"),
        "outcome": (np.where(click, "opened", "ignored"), "gives the label away"),
        "posterior": (click + rng.normal(0, 0.2, ROWS), "gives the label away"),
        "bought": (click & (rng.random(ROWS) < 0.1), "gives the label away"),
        "clicked_at": ([date(2026, 3, 4) if it else None for it in click], "gives the label away"),
        "embedding": (list(rng.random((ROWS, 2))), "neither ids nor single numbers"),
        "extras": (pa.nulls(ROWS, pa.map_(pa.string(), pa.int8())), "neither ids nor single"),
    }
    job, text = infer({"click": click} | {name: values for name, (values, _) in columns.items()})
    assert job.features.names == ("site",)
    for name, (_, reason) in columns.items():
        assert f"#   {name}: {reason}" in text


@pytest.mark.parametrize(
    ("store", "unit"),
    [
        (lambda moments: moments, None),
        (lambda moments: moments.cast(pa.string()), None),
        (lambda moments: moments.cast(pa.int64()), "ms"),
    ],
)
def test_the_time_is_found_and_its_echoes_are_left_out(infer, rng, store, unit):
    moments = pa.array(1_770_000_000_000 + np.arange(ROWS) * 10**6, pa.timestamp("ms"))
    birthdays = pa.array(rng.integers(0, 10**12, ROWS), pa.timestamp("ms"))
    week = np.arange(ROWS) // 300
    job, _ = infer({"birth_date": birthdays, "shown_at": store(moments), "week": week})
    assert (job.data.time, job.data.time_unit, job.features.names) == ("shown_at", unit, ("site",))


@pytest.mark.parametrize(("days", "time"), [(20, "date"), (2, None)])
def test_date_folders_are_the_time_when_there_are_enough_to_split_by(infer, days, time):
    job, _ = infer(files=[f"date=2026-03-{day + 1:02}/part" for day in range(days)])
    assert job.data.time == time


@pytest.mark.parametrize("form", ["{}.parquet", "{}/part-0", "{}-00000-of-00001.parquet"])
def test_a_folder_of_splits(infer, form):
    job, _ = infer(files=[form.format(split) for split in ("train", "validation", "test")])
    places = (*job.data.train, *job.data.valid, *job.data.test)
    assert [place.rpartition("/")[2][:4] for place in places] == ["trai", "vali", "test"]


def test_odd_names_stay_text(infer, rng):
    names = [
        "on",
        "null",
        "2024",
        "a: b",
        "# c",
        "d\nname: e",
        " f",
        "g\u2028h",
        "città",
        "~",
        "<<",
    ]
    constant = {"x\noutput: elsewhere": [1] * ROWS, "": rng.integers(0, 3, ROWS)}
    job, _ = infer({name: rng.integers(0, 3, ROWS) for name in names} | constant)
    assert (job.features.names, job.output) == (("site", *names), "output")


def test_the_sample_is_bounded_and_spread_over_a_sorted_log(infer, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 200)
    region = pa.array(np.arange(ROWS) * 4 // ROWS).cast(pa.string()).cast(pa.string_view())
    job, text = infer({"region": region}, [f"part-{index}" for index in range(20)])
    assert "region" in job.domains.metadata
    assert "4 values" in text
    assert int(text.split()[3]) < 300


def test_a_wrong_label_and_a_log_without_features_are_refused(tmp_path):
    pq.write_table(pa.table({"click": [0, 1], "same": [1, 1]}), tmp_path / "a.parquet")
    with pytest.raises(UserError, match='Did you mean "click"'):
        draft_job([str(tmp_path)], "clik")
    with pytest.raises(UserError, match=r"no column can be a feature(.|\n)*same: always the same"):
        draft_job([str(tmp_path)], "click")


def test_a_time_that_cannot_give_the_shares_is_not_chosen(infer):
    times = np.datetime64("2026-01-01T00:00:00") + np.arange(ROWS).astype("m8[s]")
    assert infer({"ts": times})[0].data.time == "ts"
    assert infer({"ts": np.minimum(times, times[30])})[0].data.time is None


def test_control_characters_in_names_are_written_as_escapes(infer, rng):
    names = ["a\x1b[2Jb", "c\x9b2J", "d\u202eé\U000e0001"]
    job, text = infer({name: rng.choice(["x", "y"], ROWS) for name in names})
    assert text.replace("\n", "").isprintable()
    assert set(job.features.categorical) == {"site", *names}
