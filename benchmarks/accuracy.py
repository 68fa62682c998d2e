"""Accuracy on real logs: mdctr with default settings, and each peer after a small search."""

import os
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq

from benchmarks.rivals import PEER_PYTHON, PEERS, ours, theirs
from benchmarks.workloads import REAL, THREADS_APART, Bench, timed
from pipeline import Model, load_job, run_job
from pipeline.metrics.auc import auc_with_influence
from pipeline.metrics.formulas import log_loss
from pipeline.runtime.cluster import connect

SEEDS = (0, 1, 2)
SEARCHED = ("catboost", "logistic", "lightgbm", "fuxictr", "rechub")


def against_peers(bench: Bench) -> dict[str, Any]:
    """Intervals hold 95%, over the test rows (DeLong). mdctr's `lead` is paired by row."""
    figures = {}
    for name in REAL:
        file = bench.real_job(name)
        data = load_job(file).data
        test = pq.read_table(data.test[0])
        labels = test[data.label].to_numpy().astype(np.int8)
        with connect():
            runs = [
                run_job(load_job(file, [f"train.seed={seed}"]), publish=False) for seed in SEEDS
            ]
        scores = [Model.load(run["model"]).predict(test) for run in runs]
        own, own_influence = _judged(scores, labels)
        figures[name] = {"mdctr": own | {"seeds": [run["test"]["auc"] for run in runs]}}
        for peer in SEARCHED:
            with patch.dict(os.environ, THREADS_APART):
                best = timed([PEER_PYTHON, PEERS / "search.py", peer, file, bench.work / "peers"])
            found, influence = _judged([np.load(best.result["scores"])], labels)
            figures[name][peer] = found | {
                "lead": own["auc"] - found["auc"],
                "lead_interval": _interval(own_influence - influence),
                "settings": {"model": best.result["model"], **best.result["settings"]},
            }
    return figures


def against_catboost(bench: Bench) -> dict[str, Any]:
    """Whole commands on KuaiRand, one after the other."""
    job = bench.real_job("kuairand")
    return {"mdctr": ours(job), "catboost": theirs("catboost", "gbdt", job)}


def sharding(bench: Bench) -> dict[str, Any]:
    """Test AUC with every table sharded, and with none."""
    with connect():
        return {
            name: [
                run_job(
                    load_job(bench.real_job(name), [f"model.replicate_rows={rows}"]), publish=False
                )["test"]["auc"]
                for rows in (0, 10**9)
            ]
            for name in REAL
        }


def _judged(scores: list[np.ndarray], labels: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
    """Means over the seeds' scores, and each row's part in the mean AUC's error."""
    chances = np.clip(np.array(scores, float), 1e-9, 1 - 1e-9)
    logits, weights = np.log(chances / (1 - chances)), np.ones(len(labels))
    aucs, influences = zip(
        *(auc_with_influence(one, labels, weights) for one in logits), strict=True
    )
    influence = np.mean(influences, axis=0)
    figures = {"auc": np.mean(aucs), "interval": _interval(influence)}
    return figures | {"logloss": log_loss(logits, labels).mean()}, influence


def _interval(influence: np.ndarray) -> float:
    return 1.96 * float(np.linalg.norm(influence))
