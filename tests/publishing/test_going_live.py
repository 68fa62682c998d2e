"""What runs and nights publish, on the shared cluster. Each test goes on from the one before."""

import json
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from pipeline import Model, UserError, run_job
from pipeline.cli import tables
from pipeline.commands.history import list_runs, publish
from pipeline.commands.retrain import retrain
from pipeline.commands.run import run_command
from pipeline.config.loader import build_job
from pipeline.data.synthetic import write_day
from pipeline.storage import Location

USELESS = "features.categorical=noise"


class Team:
    def __init__(self, folder):
        self.folder = folder
        for day in range(1, 13):
            random = np.random.default_rng(day)
            ad, noise, shop = random.integers(20, size=(3, 8_000))
            click = random.random(8_000) < 0.1 + 0.02 * ad
            watched = (
                np.where(click, 1, -1) + random.normal(0, 0.4, 8_000) if day >= 9 else ad * 0.0
            )
            rows = {"ad": ad, "noise": noise, "shop": shop, "watched": watched, "click": click}
            rows["at"] = np.datetime64(f"2026-01-{day:02}") + np.arange(8_000).astype("m8[s]")
            write_day(Location.of(folder / "logs"), [pa.table(rows)], date(2026, 1, day))

    def job(self, *overrides):
        settings = {
            "name": "ads",
            "output": str(self.folder),
            "data": {"train": str(self.folder / "logs"), "label": "click", "time": "at"},
            "features": {"categorical": ["ad"], "numeric": ["watched"]},
            "model": {"layers": [8], "embedding_dim": 4},
            "train": {"epochs": 2, "workers": 1, "learning_rate": 0.02},
            "retrain": {"window_days": 1},
        }
        return build_job(settings, overrides, "job")

    def run(self, *overrides, publish=None):
        logs = f"data.train={self.folder}/logs/date=2026-01-01"
        return run_command(self.job(logs, *overrides), publish=publish)

    def night(self, day, *overrides, fresh=False):
        return retrain(self.job(*overrides), date(2026, 1, day), fresh, accept=day >= 9)

    @property
    def live(self):
        return list_runs(self.job())["live"]


@pytest.fixture(scope="module")
def team(cluster, tmp_path_factory):
    return Team(tmp_path_factory.mktemp("team"))


def test_a_model_at_chance_is_kept_and_never_published(team, mdctr):
    useless = team.run(USELESS)
    assert (useless["outcome"], team.live) == ("reject", None)
    assert Model.load(useless["model"]).columns == ("noise", "watched")
    stored = Path(useless["model"]).with_name("job.yaml")
    done = mdctr("run", stored, "--publish")
    assert (done.returncode, "no better than chance" in done.stdout, team.live) == (3, True, None)
    assert "no better than chance" in Path(useless["report"]).read_text()


def test_a_run_publishes_unless_told_not_to(team):
    held = team.run(publish=False)
    assert (held["outcome"], held["promoted"], team.live) == ("hold", False, None)
    with pytest.raises(UserError, match="no model is published"):
        Model.load(team.folder / "ads")
    assert (team.run()["promoted"], team.live) == (True, held["run"])


def test_once_nights_publish_a_run_only_reports_and_compares(team, capsys):
    night = team.night(2)
    assert (night["outcome"], night["night"]["start"]) == ("publish", "warm")
    logs = f"data.train={team.folder}/logs/date=2026-01-01"
    run_job(team.job(logs))
    said = capsys.readouterr().err
    assert "`mdctr retrain` publishes under this name" in said
    assert "Against the live model, on the same 800 held-out rows: AUC" in said
    assert team.live == night["run"]
    forced = team.run(publish=True)
    assert forced["against"]["auc"] == pytest.approx(forced["test"]["auc"], abs=1e-3)
    assert (forced["against"]["run"], team.live) == (night["run"], forced["run"])


def test_runs_shows_the_paired_change(team):
    listed = list_runs(team.job())
    (change,) = (one["details"]["against"] for one in listed["runs"] if one["date"])
    assert change["auc_gain"] == pytest.approx(change["auc"] - change["live_auc"])
    shown = tables.of_history(listed).renderables[0].columns[5]
    assert f"{change['auc_gain']:+.4f}" in map(str, shown.cells)


def test_a_night_never_starts_from_a_model_at_chance(team):
    publish(team.job(), list_runs(team.job())["runs"][0]["run"])
    night = team.night(3, USELESS)
    assert night["night"]["notes"] == [
        "This is a cold start: the live model ranks no better than chance."
    ]
    assert night["outcome"] == "reject"
    publish(team.job(), next(one["run"] for one in list_runs(team.job())["runs"] if one["date"]))


def test_a_night_that_needs_a_new_column_is_held_until_it_is_published(team):
    live, more = team.live, "features.categorical=[ad, shop]"
    night = team.night(4, more)
    assert (night["outcome"], night["promoted"], team.live) == ("hold", False, live)
    assert night["reasons"] == ['it needs "shop", which callers of the live model do not send']
    assert publish(team.job(), night["run"])["live"] == night["run"]
    assert team.night(4, more)["outcome"] == "skip"


def test_a_damaged_live_model_is_named_and_a_fresh_night_replaces_it(team):
    model = Path(Model.load(team.folder / "ads").location)
    (model / "embeddings.safetensors").write_bytes(b"")
    (team.folder / "ads/days/2026-01-04.json").write_bytes(b"")
    with pytest.raises(UserError, match=r"embeddings\.safetensors.*retrain --fresh"):
        team.night(5)
    night = team.night(5, fresh=True)
    assert (night["outcome"], team.live) == ("publish", night["run"])


def test_settings_and_files_that_a_warm_night_cannot_use_make_it_cold(team):
    from pipeline.artifacts.model import ModelFiles
    from pipeline.retraining.plan import why_unfit

    live = ModelFiles.open(Location.of(team.folder / "ads"))
    assert why_unfit(live, team.job("features.max_ids=20")) is None
    assert "max_ids is below the 20 ids" in why_unfit(live, team.job("features.max_ids=19"))
    assert "batch_size" in why_unfit(live, team.job("train.batch_size=77"))
    state = Path(live.state.location.url)
    state.write_bytes(state.read_bytes()[:-1] + b"?")
    assert "state.safetensors: the file is damaged" in team.night(6)["night"]["notes"][0]


def test_a_column_that_starts_to_give_the_label_away_holds_the_night(team):
    live, night = team.live, team.night(9, fresh=True)
    assert (night["outcome"], team.live) == ("hold", live)
    assert "far more than a night gains" in night["reasons"][0]
    assert json.loads(json.dumps(night))["holdout"]["auc"] > 0.95


def test_a_damaged_live_model_does_not_let_such_a_night_through(team):
    live = team.live
    (Path(Model.load(team.folder / "ads").location) / "network.safetensors").write_bytes(b"")
    night = team.night(10, "features.categorical=[ad, shop]", fresh=True)
    assert (night["outcome"], team.live) == ("hold", live)
    assert ['"shop"' in night["reasons"][0], "far more" in night["reasons"][1]] == [True, True]
