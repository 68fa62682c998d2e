"""The command line and the last line of output that the click models' runners share."""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import numpy as np
from encoding import Log, Split, read_log
from sklearn.metrics import log_loss, roc_auc_score


@dataclass(frozen=True)
class Fitted:
    """A model at its best on the validation rows."""

    predict: Callable[[Split], np.ndarray]
    valid_auc: float
    epochs: float  # that were run, those after the best included


def run(
    peer: str,
    models: Sequence[str],
    fit: Callable[[Log, argparse.Namespace], Fitted],
    loaders: Sequence[str] = ("memory",),
    min_count: int | None = None,
) -> None:
    parser = argparse.ArgumentParser(description=f"From parquet to test metrics with {peer}.")
    parser.add_argument("job", help="a job file with data.train, data.valid and data.test")
    parser.add_argument("--epochs", type=int, default=30, help="the most; validation stops earlier")
    parser.add_argument("--batch-size", type=int, help="1024, or 4096 from two million rows")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", choices=models, default=models[0])
    parser.add_argument("--loader", choices=loaders, default=loaders[0])
    parser.add_argument("--settings", type=json.loads, default={}, help="the peer's own, as JSON")
    parser.add_argument("--device", default="cpu", help="of the networks")
    parser.add_argument("--scores", help="an .npy file for the test rows' scores")
    options = parser.parse_args()
    log = read_log(options.job, min_count)
    options.batch_size = options.batch_size or (1024 if len(log.train) < 2_000_000 else 4096)
    started = time.perf_counter()
    with TemporaryDirectory() as options.folder:
        fitted = fit(log, options)
        seconds = time.perf_counter() - started
        scores = np.asarray(fitted.predict(log.test), np.float64)
    if options.scores:
        np.save(options.scores, scores.astype(np.float32))
    result = {
        "peer": peer,
        "model": options.model,
        "valid_auc": fitted.valid_auc,
        "test_auc": roc_auc_score(log.test.labels, scores),
        "test_logloss": log_loss(log.test.labels, scores),
        "epochs": fitted.epochs,
        "train_seconds": seconds,
    }
    print(json.dumps(result))
