"""mdctr against its floors (bare steps, a bare Ray job, a bare forward pass) and at scale."""

import os
import shutil
import sys
import time
from collections.abc import Callable
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq

from benchmarks.workloads import THREADS_APART, Bench, mdctr, timed

TURNS = 3  # of each side, one after the other, as a virtual machine's speed wanders


def tower_steps(bench: Bench) -> dict[str, Any]:
    code = "import json, benchmarks.towers as t, pipeline.runtime.allocator as a; "
    code += "a.keep_freed_memory(); "
    with patch.dict(os.environ, THREADS_APART):
        return timed([sys.executable, "-c", f"{code}print(json.dumps(t.measure()))"]).result


def startup(bench: Bench) -> dict[str, Any]:
    shutil.rmtree(bench.work / "output" / "demo", ignore_errors=True)
    demo = mdctr("demo", f"output={bench.work / 'output'}")
    floors = {
        name: timed([sys.executable, "-m", "benchmarks.bare", name]).seconds
        for name in ("ray", "forked")
    }
    return {"demo": demo.seconds, "stages": demo.result["seconds"], **floors}


def loading_and_predict(bench: Bench) -> dict[str, Any]:
    job = bench.synthetic_job("large", 10_000_000)
    speeds: dict[str, list[float]] = {"train": [], "in_memory": []}
    for _ in range(TURNS):
        metrics = mdctr("run", job, "--fresh").result
        bare = timed([sys.executable, "-m", "benchmarks.bare", "steps", job, metrics["model"]])
        speeds["train"].append(metrics["train"]["rows_per_second"])
        speeds["in_memory"].append(bare.result["rows_per_second"])
    scores = bench.work / "scores"
    shutil.rmtree(scores, ignore_errors=True)
    predicted = mdctr(
        "predict", metrics["model"], bench.work / "logs" / "large", "--output", scores
    )
    shutil.rmtree(scores)
    return {
        "rows_per_second": speeds,
        "predict_rows_per_second": predicted.result["rows_per_second"],
        "predict_seconds": predicted.seconds,
        "stages": metrics["seconds"],
    }


def latency(bench: Bench) -> dict[str, Any]:
    """The bare pass is the lookups and the network, on rows that are already encoded."""
    import torch

    from pipeline import Model
    from pipeline.data.convert.canonical import converted

    metrics = mdctr("demo", f"output={bench.work / 'output'}").result
    model = Model.load(metrics["model"])
    log = pq.read_table(next((bench.work / "output" / "demo").glob("synthetic-*/*/*.parquet")))
    torch.set_num_threads(1)
    figures = {}
    for size in (1, 500):
        rows = log.take(np.arange(size))
        table = converted(rows, model._columns)
        encoded = model._encoder.encode(table).adding(domain=model._partition.assign(table))
        calls = (lambda r=rows: model.predict(r)), lambda e=encoded: model._logits(e)
        turns = [[_seconds(call) for call in calls] for _ in range(2_000)]
        whole, bare = (1e6 * median(times) for times in zip(*turns, strict=True))
        figures[f"{size} rows"] = {"predict_us": whole, "forward_us": bare}
    return figures


def scale(bench: Bench) -> dict[str, Any]:
    figures = {}
    for rows in (3_000_000, 30_000_000):
        job = bench.synthetic_job(f"scale-{rows}", rows)
        run = mdctr("run", job, "--fresh", "train.epochs=1", watch_memory=True)
        figures[str(rows)] = {
            "seconds": run.seconds,
            "peak_mb": run.peak_mb,
            "process_mb": run.process_mb,
            "stages": run.result["seconds"],
        }
    return figures


def _seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started
