"""A run of nights on the shared cluster. Each test goes on from the one before it."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pyarrow.parquet as pq
import pytest

from pipeline import Model
from pipeline.artifacts.registry import Entry, Registry
from pipeline.artifacts.run import model_root
from pipeline.commands.history import list_runs, publish, rollback
from pipeline.commands.retrain import retrain
from pipeline.data import synthetic
from pipeline.retraining import run as night_module
from pipeline.retraining.retention import retire_old_runs
from pipeline.storage import Location

pytestmark = pytest.mark.slow
ROWS = 30_000
DESIGN = replace(synthetic.DESIGNS["thresholds"], click_rate=0.2, new_ids=0.1)
PROBE = synthetic.generate(DESIGN, 5_000, part=9)


class Nights:
    def __init__(self, job, folder):
        self.logs = folder / "logs"
        settings = f"data.train={self.logs}", f"output={folder}", "retrain.window_days=3"
        self.job = lambda *more: job(*settings, "train.batch_size=500", *more)

    def write(self, day, flip=False):
        rows = synthetic.generate(DESIGN, ROWS, day)
        if flip:
            rows = rows.drop_columns("click").append_column("click", [1 - rows["click"].to_numpy()])
        synthetic.write_day(Location.of(self.logs), [rows], self.date(day))

    def date(self, day):
        return synthetic.FIRST_DAY + timedelta(day)

    def run(self, day, *overrides):
        return retrain(self.job(*overrides), self.date(day))

    @property
    def live(self):
        return list_runs(self.job())["live"]


@pytest.fixture(scope="module")
def nights(cluster, job, tmp_path_factory):
    nights = Nights(job, tmp_path_factory.mktemp("nights"))
    for day in range(10):
        nights.write(day, flip=day == 4)
    nights.first = nights.run(2)
    return nights


def test_the_first_night_is_cold_and_the_same_date_again_does_nothing(nights):
    first = nights.first
    assert (first["promoted"], first["night"]["start"], first["domains"]["count"]) == (
        True,
        "cold",
        3,
    )
    assert first["data"]["rows"] == {"train": 84_000, "valid": 3_000, "holdout": 3_000}
    assert nights.run(2) == first
    assert len(list_runs(nights.job())["runs"]) == 1


def test_a_warm_night_trains_on_just_the_unseen_rows_late_files_included(nights):
    late = synthetic.generate(DESIGN, 1_000, 1, part=5)
    pq.write_table(late, nights.logs / f"date={nights.date(1)}" / "late.parquet")
    warm = nights.run(3)
    assert (warm["promoted"], warm["night"]["start"]) == (True, "warm")
    assert warm["train"]["epochs"][0]["rows"] == 6_000 + 1_000 + 24_000
    assert len(warm["gate"]["checks"]) == 3 * 4
    ids = [run["data"]["features"]["user_id"]["ids"] for run in (nights.first, warm)]
    assert ids[1] > ids[0]
    old, new = (Model.load(run["model"]) for run in (nights.first, warm))
    np.testing.assert_array_equal(old.predict_domain(PROBE), new.predict_domain(PROBE))
    assert Model.load(str(model_root(nights.job()))).location == warm["model"]


def test_a_night_that_was_rolled_back_is_not_reported_as_live(nights):
    warm = nights.live
    assert rollback(nights.job())["live"] == nights.first["run"]
    again = nights.run(3)
    assert (again["outcome"], again["promoted"], again["run"]) == ("skip", False, warm)
    publish(nights.job(), warm)
    assert nights.run(3)["promoted"]


def test_a_late_run_for_an_old_date_leaves_the_live_model(nights):
    live = nights.live
    assert (nights.run(2)["outcome"], nights.live) == ("skip", live)


def test_a_broken_day_is_quarantined_and_a_missed_night_is_caught_up(nights):
    live, broken = nights.live, nights.run(4)
    assert (broken["outcome"], broken["promoted"], nights.live) == ("quarantine", False, live)
    assert "click rate" in broken["reasons"][0]
    after = nights.run(6)
    assert (after["promoted"], after["night"]["start"]) == (True, "warm")
    assert after["train"]["rows"] == ROWS + 24_000


def test_a_worse_model_is_rejected_until_an_operator_publishes_it(nights):
    live = nights.live
    worse = nights.run(7, "model.layers=[4]", "train.learning_rate=1e-6")
    assert worse["night"]["start"] == "cold"
    assert "the model section has changed" in worse["night"]["notes"][0]
    assert (worse["outcome"], nights.live) == ("reject", live)
    assert "overall: logloss" in list_runs(nights.job())["runs"][-1]["reasons"][0]
    assert publish(nights.job(), worse["run"])["live"] == worse["run"]
    publish(nights.job(), live)


def test_a_rewritten_day_or_the_schedule_makes_a_cold_start(nights):
    from pipeline.artifacts.model import ModelFiles
    from pipeline.retraining.plan import why_cold
    from pipeline.retraining.window import list_window

    lineage = ModelFiles.open(model_root(nights.job())).lineage

    def why(*overrides):
        job = nights.job(*overrides)
        return why_cold(
            lineage, lineage["signature"], list_window(job, nights.date(7)), job.retrain
        )

    assert why() is why("retrain.cold_every_days=6") is None
    assert why("retrain.cold_every_days=5") == "the last cold start was on 2026-01-03"
    nights.write(6)
    assert why().startswith("day 2026-01-07 was rewritten")


def test_a_run_that_was_overtaken_decides_again_against_the_new_live_model(nights, monkeypatch):
    registry, seen = Registry(model_root(nights.job())), []

    def work(night, *_):
        seen.append(night.live.folder.parent.name)
        if len(seen) == 1:
            publish(nights.job(), nights.first["run"])
        return Entry("reject", None, "2026-01-09", [seen[-1]], {"night": night.key})

    monkeypatch.setattr(night_module.RetrainRun, "work", work)
    live, before = nights.live, len(registry.entries())
    assert nights.run(8)["reasons"] == [nights.first["run"]]
    assert (seen, len(registry.entries())) == ([live, nights.first["run"]], before + 2)


def test_a_changed_feature_a_malformed_day_and_one_of_shuffled_labels(nights, capsys):
    """The live model is the first night's again, and reads `ad_category` as an id."""
    (nights.logs / f"date={nights.date(7)}" / "part-9.parquet").write_bytes(b"PAR1 cut short")
    shuffled = synthetic.generate(DESIGN, ROWS, 8)
    shuffled = shuffled.drop_columns("click").append_column("click", shuffled["click"][::-1])
    synthetic.write_day(Location.of(nights.logs), [shuffled], nights.date(8))
    changed = (
        "features.categorical=[user_id, ad_id, tags, user_segment]",
        "features.text=ad_category",
    )
    night = nights.run(9, *changed)
    assert f"Day {nights.date(7)} is left out" in capsys.readouterr().err
    assert f"Day {nights.date(8)} is quarantined: the live model's" in night["night"]["notes"][0]
    assert (night["night"]["start"], night["train"]["rows"]) == ("cold", 24_000)
    assert night["gate"]["rows"] == 3_000


def test_retention_leaves_nothing_of_a_real_night(nights):
    registry = Registry(model_root(nights.job()))
    before = {folder.name for folder in (registry.root / "runs").children()}
    retire_old_runs(registry, keep=1)
    after = {folder.name for folder in (registry.root / "runs").children()}
    assert nights.live in after < before
    assert after == set(registry.finished_runs())
