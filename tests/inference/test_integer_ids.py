"""Ids that have become "7.0" in part of a log train and evaluate as 7."""

import shutil
from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import load_job, stages
from pipeline.artifacts.model import ModelFiles
from pipeline.artifacts.run import RunFolder
from pipeline.commands.retrain import retrain
from pipeline.data import synthetic
from pipeline.data.inputs import open_inputs
from pipeline.storage import Location
from tests.formats.make import DESIGN
from tests.inference.test_rows import RELEASE

pytestmark = pytest.mark.usefixtures("cluster")
ROWS = synthetic.generate(DESIGN, 20_000, 1)
USERS = set(ROWS["user_id"].to_pylist())
(JOB,) = RELEASE.glob("ads/runs/*/job.yaml")


def spelt(rows, form="{}.0"):
    texts = pa.array(map(form.format, rows["user_id"].to_pylist()))
    return rows.set_column(rows.schema.get_field_index("user_id"), "user_id", texts)


def profiled(folder, *tables):
    (folder / "logs").mkdir(parents=True)
    for number, table in enumerate(tables):
        pq.write_table(table, folder / "logs" / str(number))
    job = load_job(JOB, [f"output={folder}", f"data.train={folder}/logs"])
    inputs, run = open_inputs(job), RunFolder(Location.of(folder / "run"))
    return run, stages.profile_logs(run, job, inputs.roles, stages.split_logs(run, inputs))


def test_files_of_integers_and_of_their_floats_texts_share_one_vocabulary(tmp_path):
    _, logs = profiled(tmp_path, ROWS[:8_000], spelt(ROWS[8_000:]))
    assert set(logs.profile.encoder.vocabularies.by_table["user_id"].keys.tolist()) == USERS


def test_held_out_rows_are_evaluated_as_the_model_reads_them(tmp_path):
    model = ModelFiles.open(Location.of(RELEASE / "ads"))
    digits = spelt(ROWS[:16_000], "{}")
    clean, changed = (
        stages.evaluate_model(*profiled(tmp_path / name, digits, spelt(ROWS[16_000:], form)), model)
        for name, form in {"clean": "{}", "changed": "{}.0"}.items()
    )
    assert changed == clean


@pytest.mark.slow
def test_a_night_goes_on_from_the_live_models_integers(tmp_path):
    shutil.copytree(RELEASE / "ads", tmp_path / "ads")
    job = load_job(JOB, [f"output={tmp_path}", f"data.train={tmp_path}/logs", "train.workers=1"])
    day = synthetic.FIRST_DAY + timedelta(1)
    synthetic.write_day(Location.of(tmp_path / "logs"), [spelt(ROWS)], day)
    night = retrain(job, day)
    assert (night["night"]["start"], night["promoted"]) == ("warm", True)
    encoder = ModelFiles.open(Location.of(tmp_path / "ads")).encoder()
    assert set(encoder.vocabularies.by_table["user_id"].keys.tolist()) == USERS
