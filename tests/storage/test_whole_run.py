import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import Model
from pipeline.data import synthetic
from pipeline.storage import Location


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gcs", "azure"])
def test_a_job_runs_and_scores_with_everything_in_the_store(request, mdctr, name):
    root = Location.of(request.getfixturevalue(name).bucket) / "whole"
    synthetic.write_log(root / "logs", 20_000, replace(synthetic.DESIGNS["demo"], click_rate=0.12))
    job = {
        "name": "ads",
        "output": str(root / "models"),
        "data": {"train": str(root / "logs"), "label": "click"},
        "features": synthetic.FEATURES,
        "model": {"layers": [16]},
        "train": {"epochs": 2, "batch_size": 500, "workers": 1},
    }
    (root / "job.yaml").write_json(job)
    done = mdctr("run", root / "job.yaml", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["test"]["auc"] > 0.55

    done = mdctr("predict", root / "models/ads", root / "logs", "--output", root / "scores")
    assert done.returncode == 0, done.stderr
    success, *parts = (root / "scores").children()
    scored = pa.concat_tables(pq.read_table(pa.BufferReader(part.read_bytes())) for part in parts)
    assert (success.name, len(scored)) == ("_SUCCESS", 20_000)
    scores = Model.load(str(root / "models/ads")).predict(scored)
    np.testing.assert_allclose(scores, scored["score"], atol=1e-5)
