"""Whole runs, on the shared Ray cluster."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from pipeline import Model, run_job
from pipeline.artifacts.run import run_id
from pipeline.commands.check import check_job
from pipeline.commands.compare import compare
from pipeline.commands.init.draft import draft_job
from pipeline.commands.partition import partition_job
from pipeline.config.loader import load_job
from pipeline.data import synthetic
from pipeline.data.hashing import mix
from pipeline.data.inputs import open_inputs
from pipeline.errors import RunError

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture(scope="module")
def rows(log):
    return pq.read_table(log, partitioning=None)


def each_row_once(rows):
    return {"rows": rows, "checksum": int(mix(np.arange(rows)).sum()) % 2**32}


def test_a_run_finds_domains_learns_and_leaves_its_files(finished):
    folder = Path(finished["model"]).parent
    assert json.loads((folder / "metrics.json").read_text()) == finished
    assert finished["domains"]["count"] > 1
    assert finished["test"]["auc"] > 0.6
    assert finished["train"]["epochs"] == [each_row_once(96_000)]
    assert {tuple(one["workers"]) for one in finished["train"]["sharded"].values()} == {(0,), (1,)}
    assert {"profile", "partition", "train", "export", "evaluate"} <= finished["seconds"].keys()
    assert load_job(folder / "job.yaml").train.workers == 2
    assert f"{finished['test']['auc']:.4f}" in (folder / "report.html").read_text()
    assert b"valid_auc" in next((folder / "tensorboard").iterdir()).read_bytes()
    assert len(list((folder / "checkpoints").iterdir())) == 1
    assert not (folder / "profile").exists()


def test_reported_metrics_are_scikit_learns_on_the_exported_model(finished, rows):
    model, test = Model.load(finished["model"]), rows[-12_000:]
    frame = test.to_pandas().assign(score=model.predict(test), domain=model.predict_domain(test))
    by_domain = finished["test"]["by_domain"]
    for found, part in [(finished["test"], frame), (by_domain["0"], frame[frame.domain == 0])]:
        assert found["rows"] == len(part)
        assert found["auc"] == pytest.approx(roc_auc_score(part.click, part.score), abs=5e-5)
        assert found["logloss"] == pytest.approx(log_loss(part.click, part.score), abs=1e-6)
        assert found["calibration"] == pytest.approx(part.score.sum() / part.click.sum())
        users = [user for _, user in part.groupby("user_id") if user.click.nunique() == 2]
        areas = [roc_auc_score(user.click, user.score) for user in users]
        assert found["gauc"] == pytest.approx(np.average(areas, weights=list(map(len, users))))
    trained = finished["train"]["history"][-1]["valid_logloss"]
    assert finished["valid"]["logloss"] == pytest.approx(trained, abs=1e-6)


def test_the_same_command_returns_its_result_and_any_change_is_another_run(
    finished, job, log, tmp_path
):
    assert run_job(job("train.workers=3")) == finished
    copy = shutil.copytree(log, tmp_path / "log")

    def identity(*overrides):
        one = job(f"data.train={copy}", *overrides)
        return run_id(one, open_inputs(one).files)

    before = identity()
    assert (
        identity("train.workers=2", "train.checkpoint_steps=5")
        == before
        != identity("train.seed=1")
    )
    next(copy.glob("*/*.parquet")).touch()
    assert identity() != before


@pytest.mark.slow
def test_a_damaged_checkpoint_gives_way_to_the_one_before_on_another_cluster_size(
    job, rows, capsys
):
    twice = "name=twice", "train.epochs=2", "model.tower=adasparse", "train.checkpoint_steps=90"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pipeline.stages.train.export", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run_job(job(*twice))
    (folder,) = Path(job().output).glob("twice/runs/*")
    whole = json.loads((folder / "stages/train.json").read_text())["result"]
    newest = max((folder / "checkpoints").iterdir())
    (newest / "worker-0.safetensors").write_bytes(b"rot")
    (folder / "stages/train.json").unlink()
    capsys.readouterr()

    resumed = run_job(job(*twice, "train.workers=2"))
    said = capsys.readouterr().err
    assert f"Checkpoint {newest.name} is damaged" in said
    assert "from step 180 with 2 workers" in said
    assert said.count("(done before)") == 4
    assert resumed["train"]["epochs"] == [each_row_once(96_000)] * 2
    losses = [point["valid_logloss"] for point in resumed["train"]["history"]]
    assert losses == pytest.approx([point["valid_logloss"] for point in whole["history"]], abs=1e-4)
    assert resumed["valid"]["logloss"] == pytest.approx(min(losses), abs=1e-6)
    assert np.shape(resumed["train"]["statistics"]["sparsity"]) == (2, resumed["domains"]["count"])


@pytest.mark.slow
def test_a_log_from_many_writers_gives_the_very_same_model(finished, job, rows, tmp_path):
    forms = [
        {"user_id": pa.string(), "click": pa.bool_()},
        {"ad_id": pa.float64(), "site": pa.dictionary(pa.int32(), pa.string())},
        {"ad_id": pa.uint32(), "click": pa.float32(), "shown_at": pa.timestamp("ns", "Asia/Tokyo")},
    ]
    for number in range(60):
        part = rows.slice(2_000 * number, 2_000)
        casts = forms[number % 3]
        part = pa.table(
            {
                name.title(): part[name].cast(casts.get(name, part[name].type))
                for name in part.column_names[::-1]
            }
        )
        pq.write_table(part, tmp_path / f"part {number}")
    (tmp_path / "_SUCCESS").touch()
    other = run_job(job("name=writers", f"data.train={tmp_path}", "train.workers=2"))
    np.testing.assert_array_equal(
        *(Model.load(run["model"]).predict(rows) for run in (finished, other))
    )


def test_weights_and_a_sampling_rate_are_undone_in_the_scores(job, rows, tmp_path):
    """Non-clicks are kept at one in four, and clicks at one in two with twice the weight."""
    clicks = rows["click"].to_numpy().astype(bool)
    kept = np.random.default_rng(0).random(len(rows)) < np.where(clicks, 0.5, 0.25)
    thinned = rows.append_column("w", [np.where(clicks, 2e9, 1e9)]).filter(kept)
    pq.write_table(thinned[:20_000].drop_columns("position"), tmp_path / "1.parquet")
    pq.write_table(thinned[20_000:], tmp_path / "2.parquet")
    overrides = (
        "data.weight=w",
        "data.negative_sampling_rate=0.25",
        "domains=null",
        "model.tower=mlp",
    )
    metrics = run_job(
        job("name=thinned", f"data.train={tmp_path}", "train.batch_size=200", *overrides)
    )
    assert Model.load(metrics["model"]).predict(rows).mean() == pytest.approx(
        clicks.mean(), rel=0.15
    )
    assert metrics["test"]["click_rate"] == pytest.approx(clicks.mean(), rel=0.25)
    assert metrics["data"]["rows_lacking"] == {"position": 20_000}
    assert sum(metrics["data"]["rows"].values()) == len(thinned)


def test_a_loss_that_is_no_number_stops_the_run_without_a_retry(job, capsys):
    with pytest.raises(RunError, match="stopped being a number by step 32"):
        run_job(job("name=nan", "domains=null", "train.learning_rate=1e30", "train.workers=2"))
    assert "restarted" not in capsys.readouterr().err
    assert not list(Path(job().output).glob("nan/runs/*/model"))


@pytest.mark.slow
def test_the_job_that_init_writes_passes_check_and_runs(tmp_path):
    rows = synthetic.generate(synthetic.DESIGNS["demo"], 4_000)
    words = np.where(rows["click"].to_numpy() == (np.arange(4_000) % 10 > 0), "Loved", "Hated")
    text = [f"{word} it, said visitor number {n % 977} of the day" for n, word in enumerate(words)]
    pq.write_table(rows.append_column("review", [text]), tmp_path / "log.parquet")
    (tmp_path / "job.yaml").write_text(draft_job([str(tmp_path / "log.parquet")], "click"))
    job = load_job(tmp_path / "job.yaml", [f"output={tmp_path}/out"])
    assert job.features.text == ("review",)
    checked, metrics = check_job(job), run_job(job)
    assert {name: one["rows"] for name, one in checked["splits"].items()} == metrics["data"]["rows"]
    assert metrics["test"]["auc"] > 0.75


def test_partition_explains_the_runs_domains_and_writes_them_back(finished, job, rows, tmp_path):
    found = partition_job(job(), str(tmp_path / "out"), "domain")
    assert found["domains"] == finished["domains"]
    written = pq.read_table(tmp_path / "out")
    np.testing.assert_array_equal(
        written["domain"], Model.load(finished["model"]).predict_domain(rows)
    )


@pytest.mark.slow
def test_an_interrupted_comparison_goes_on_and_shares_its_trials(job, monkeypatch):
    from pipeline import stages

    fit, fitted = stages.train_model, []

    def counting(run, *rest):
        fitted.append(run.id)
        if len(fitted) == 3:
            raise KeyboardInterrupt
        return fit(run, *rest)

    monkeypatch.setattr(stages, "train_model", counting)
    arguments = job("name=compared", "train.batch_size=2000"), 2, ["transfer", "auto"], ["star"]
    with pytest.raises(KeyboardInterrupt):
        compare(*arguments)
    result = compare(*arguments)
    cells = {(cell["partition"], cell["tower"]): cell for cell in result["cells"]}
    assert list(cells) == [
        ("none", "mlp"),
        ("none", "star"),
        ("transfer", "star"),
        ("auto", "star"),
    ]
    assert cells["auto", "star"]["auc"] == cells["transfer", "star"]["auc"]
    assert len(fitted) == 6 + 1
    assert result["verdict"] in Path(result["report"]).read_text()


def test_the_order_of_a_jobs_columns_changes_nothing(finished, job, rows):
    def backwards(key, names):
        return f"{key}=[{', '.join(reversed(names))}]"

    lists = {f"features.{kind}": names for kind, names in synthetic.FEATURES.items()}
    overrides = [
        backwards(*one) for one in (lists | {"domains.metadata": synthetic.METADATA}).items()
    ]
    assert run_job(job(*overrides))["run"] == finished["run"]
    other = run_job(job(*overrides, "name=backwards", "train.workers=2"))
    np.testing.assert_array_equal(
        *(Model.load(run["model"]).predict(rows) for run in (finished, other))
    )
