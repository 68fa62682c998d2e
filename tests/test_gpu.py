"""The whole job on CUDA and NCCL, against the CPU. `make test-gpu` runs it."""

import json

import numpy as np
import pytest
import torch

from pipeline import Model
from pipeline.data import synthetic

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("tower", ["star", "adasparse", "mlp"])
def test_gpus_train_the_model_that_a_cpu_does(mdctr, job_file, tower):
    def run(device, precision, workers):
        options = f"device={device}", f"precision={precision}", f"workers={workers}"
        name = f"name={tower}-{device}-{precision}"
        overrides = (
            name,
            f"model.tower={tower}",
            "model.rank=full",
            *(f"train.{o}" for o in options),
        )
        done = mdctr("run", job_file, *overrides, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    gpus = min(torch.cuda.device_count(), 4)
    cpu, exact, fast = run("cpu", "fp32", 1), run("gpu", "fp32", gpus), run("gpu", "bf16", gpus)
    for gpu, tolerance in ((exact, 0.003), (fast, 0.01)):
        assert (gpu["train"]["device"], gpu["train"]["workers"]) == ("cuda", gpus)
        assert gpu["train"]["epochs"] == cpu["train"]["epochs"]
        assert gpu["test"]["auc"] == pytest.approx(cpu["test"]["auc"], abs=tolerance)
    rows = synthetic.generate(synthetic.DESIGNS["demo"], 5_000, part=7)
    assert (
        np.corrcoef([Model.load(one["model"]).predict(rows) for one in (cpu, exact)])[0, 1] > 0.98
    )
