"""What each release stored must open whole in this one."""

import json
import shutil
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from pipeline import Model, load_job
from pipeline.commands.history import list_runs
from pipeline.commands.retrain import retrain
from pipeline.data import synthetic
from pipeline.storage import Location
from pipeline.training.checkpoint.store import complete_checkpoints
from pipeline.training.loop import State
from tests.formats.make import DESIGN

RELEASES = [file.parent for file in Path(__file__).parent.glob("*/expected.json")]
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def test_the_model_scores_as_it_did(release):
    expected = json.loads((release / "expected.json").read_text())
    model = Model.load(release / "ads")
    np.testing.assert_allclose(model.predict(expected["rows"]), expected["scores"], atol=1e-6)
    assert model.predict_domain(expected["rows"]).tolist() == expected["domains"]


def test_the_checkpoint_is_intact_and_holds_its_state(release):
    (folder,) = release.glob("ads/runs/*/checkpoints")
    (checkpoint,) = complete_checkpoints(Location.of(folder))
    assert checkpoint.is_intact()
    assert State(**checkpoint.state).epochs[0]["rows"] == 16_000
    assert {"accumulator.table_0", "exp_avg.table_1"} <= checkpoint.saved().blocks.keys()


def test_the_history_goes_on_with_a_warm_night(release, cluster, tmp_path):
    shutil.copytree(release / "ads", tmp_path / "ads")
    (file,) = release.glob("ads/runs/*/job.yaml")
    job = load_job(file, [f"output={tmp_path}", f"data.train={tmp_path}/logs", "train.workers=1"])
    day = synthetic.FIRST_DAY + timedelta(1)
    synthetic.write_day(
        Location.of(tmp_path / "logs"), [synthetic.generate(DESIGN, 20_000, 1)], day
    )
    night = retrain(job, day)
    assert (night["night"]["start"], night["promoted"]) == ("warm", True)
    assert [entry["date"] for entry in list_runs(job)["runs"]] == ["2026-01-01", "2026-01-02"]
