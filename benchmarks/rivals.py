"""Against peers: whole commands from parquet to test AUC, and the metric's solver."""

import json
import os
import time
from math import ceil
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.workloads import ROOT, THREADS_APART, Bench, mdctr, timed
from pipeline import load_job
from pipeline.domains.mmc.xing import scatter_matrix, xing_metric

PEERS = ROOT / "benchmarks" / "peers"
PEER_PYTHON = ROOT / "benchmarks" / ".peers" / "bin" / "python"
NEURAL = [("fuxictr", "DNN"), ("rechub", "DCN")]
TREES = [("lightgbm", "gbdt"), ("lightgbm", "regularised")]
# Each peer's own loaders follow batches cut from memory, which are ours.
LOADERS = {"fuxictr": ("memory", "npz", "parquet"), "rechub": ("memory", "rows", "parquet")}


def race(bench: Bench) -> dict[str, Any]:
    """On the large log each network makes one pass, and LightGBM up to 200 rounds."""
    large = bench.synthetic_job("large", 10_000_000)
    figures = {"large": {"mdctr": ours(large)} | _networks(large, "--epochs", 1)}
    figures["large"]["lightgbm regularised"] = theirs(*TREES[1], large, "--epochs", 2)
    bar = max(one["valid_auc"] for name, one in figures["large"].items() if name != "mdctr")
    figures["large"] |= fewest_days(large, bar)
    if bench.data:
        job = bench.real_job("movielens")
        figures["movielens"] = {"mdctr": ours(job)} | _networks(job)
        figures["movielens"]["lightgbm regularised"] = theirs(*TREES[1], job)
        # The fewest epochs that match the best peer on validation rows.
        own, *others = figures["movielens"].values()
        bar = max(peer["valid_auc"] for peer in others)
        if epochs := next((n for n, auc in own["curve"].items() if auc >= bar), None):
            figures["movielens"][f"mdctr, {epochs} epochs"] = ours(job, f"train.epochs={epochs}")
    return figures


def fewest_days(job: str, valid_auc: float) -> dict[str, Any]:
    """mdctr on the fewest of the log's days with which it matches that AUC on validation rows."""
    days = load_job(job).data.train
    for count in (1, 2, 4):
        run = ours(job, f"data.train={json.dumps(days[-count:])}", "train.epochs=1")
        if run["valid_auc"] >= valid_auc:
            return {f"mdctr, {count} of {len(days)} days": run}
    return {}


def solver(bench: Bench, pairs: int = 20_000, dimensions: int = 64) -> dict[str, Any]:
    """Differences of one-hot metadata; similar pairs agree on the first two of eight columns."""
    random = np.random.default_rng(0)
    ends = random.integers(9, size=(2, 2, pairs // 2, dimensions // 8))
    ends[0, 1, :, :2] = np.where(
        random.random((pairs // 2, 2)) < 0.9, ends[0, 0, :, :2], ends[0, 1, :, :2]
    )
    # One value of each column has no dimension: metric-learn diverges on singular scatter.
    hot = np.eye(9, 8)[ends].reshape(2, 2, pairs // 2, dimensions)
    similar, different = hot[:, 0] - hot[:, 1]
    np.savez(bench.work / "pairs.npz", similar=similar, different=different)

    def objective(metric: np.ndarray) -> float:
        lengths = np.sqrt(np.maximum(((different @ metric) * different).sum(1), 0))
        return float(lengths.sum() / np.sqrt((scatter_matrix(similar, ridge=0) * metric).sum()))

    started = time.perf_counter()
    factor = xing_metric(similar, different)
    seconds = time.perf_counter() - started
    peer = timed([PEER_PYTHON, PEERS / "run_mmc.py", bench.work / "pairs.npz"]).result
    return {
        "mdctr": {"seconds": seconds, "objective": objective(factor @ factor.T)},
        "metric-learn": {
            "seconds": peer["seconds"],
            "objective": objective(np.array(peer["matrix"])),
        },
    }


def ours(job: str, *overrides: str) -> dict[str, Any]:
    run = mdctr("run", job, "--fresh", *overrides)
    metrics = run.result
    return {
        "seconds": run.seconds,
        "valid_auc": metrics["valid"]["auc"],
        "test_auc": metrics["test"]["auc"],
        "test_logloss": metrics["test"]["logloss"],
        "domains": metrics["domains"]["count"],
        "stages": metrics["seconds"],
        "curve": {ceil(one["epoch"]): one["valid_auc"] for one in metrics["train"]["history"]},
    }


def _networks(job: str, *options: object) -> dict[str, Any]:
    return {
        f"{peer} {model}, {loader}": theirs(peer, model, job, "--loader", loader, *options)
        for peer, model in NEURAL
        for loader in LOADERS[peer]
    }


def theirs(peer: str, model: str, job: str, *options: object) -> dict[str, Any]:
    with patch.dict(os.environ, THREADS_APART):
        run = timed([PEER_PYTHON, PEERS / f"run_{peer}.py", job, "--model", model, *options])
    return {"seconds": run.seconds} | {
        key: run.result[key] for key in ("valid_auc", "test_auc", "test_logloss", "epochs")
    }
