"""The demo job on whichever Ray is first on the path. CI runs it on the oldest supported too."""

import json
import os
from contextlib import ExitStack

import pytest

from benchmarks.services import ray_nodes


@pytest.mark.slow
@pytest.mark.parametrize("start", ["joined the Ray cluster", "a private Ray"])
def test_the_demo_trains_and_predicts(start, mdctr, tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit('the working directory is on the path')")
    (tmp_path / "torchrec.py").write_text((tmp_path / "numpy.py").read_text())
    with ExitStack() as cleanup:
        cluster = cleanup.enter_context(ray_nodes()).environment if "joined" in start else {}
        options = {"cwd": tmp_path, "env": os.environ | cluster | {"PYTHONSAFEPATH": "1"}}
        settings = f"output={tmp_path}", "train.workers=2", "train.epochs=1", "train.retries=0"
        done = mdctr("demo", "--rows=100000", *settings, "--json", **options)
        assert done.returncode == 0, done.stderr
        assert start in done.stderr
        metrics = json.loads(done.stdout)
        assert metrics["train"]["epochs"][0]["rows"] == metrics["train"]["rows"]
        assert metrics["test"]["auc"] > 0.58
        assert metrics["test"]["gauc"] > 0.5
        logs = tmp_path / "demo/synthetic-100000"
        done = mdctr("predict", metrics["model"], logs, "--output=scores", "--json", **options)
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout)["rows_compared"] == 100_000
