"""LightGBM with native categoricals. An epoch stands for 100 boosting rounds."""

import os
from argparse import Namespace

import lightgbm
import numpy as np
from command import Fitted, run
from encoding import FIRST_ID, Log, Split

EPOCH_ROUNDS = 100
PATIENCE = 50  # rounds without a better validation AUC
LIST_VALUES = 64  # the commonest values of a list column, which get a 0/1 column each
MODELS = {
    "gbdt": {"learning_rate": 0.1, "num_leaves": 63},
    # What its tuning guide advises against overfitting, at the cost of more rounds.
    "regularised": {
        "learning_rate": 0.05,
        "num_leaves": 63,
        "min_data_in_leaf": 100,
        "feature_fraction": 0.7,
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "lambda_l2": 10,
        "cat_smooth": 50,
    },
}


def matrix(log: Log, split: Split) -> np.ndarray:
    """[rows, ids + numbers + list values], by columns, which LightGBM reads without a copy."""
    plain = [*log.ids, *log.numeric]
    marks = [
        (name, code)
        for name, size in log.lists.items()
        for code in range(FIRST_ID, size)[:LIST_VALUES]
    ]
    values = np.zeros((len(split), len(plain) + len(marks)), np.float32, order="F")
    for place, name in enumerate(plain):
        values[:, place] = split.columns[name]
    for place, (name, code) in enumerate(marks, len(plain)):
        lists = split.columns[name]
        values[np.flatnonzero(lists == code) // lists.shape[1], place] = 1
    return values


def fit(log: Log, options: Namespace) -> Fitted:
    settings = MODELS[options.model] | {
        "objective": "binary",
        "metric": "auc",
        "seed": options.seed,
        "num_threads": len(os.sched_getaffinity(os.getppid())),
        "verbosity": -1,
    }
    categorical = list(range(len(log.ids)))
    train = lightgbm.Dataset(
        matrix(log, log.train), log.train.labels, categorical_feature=categorical
    )
    valid = train.create_valid(matrix(log, log.valid), log.valid.labels)
    history: dict[str, dict[str, list[float]]] = {}
    booster = lightgbm.train(
        settings,
        train,
        options.epochs * EPOCH_ROUNDS,
        valid_sets=[valid],
        valid_names=["valid"],
        callbacks=[lightgbm.early_stopping(PATIENCE), lightgbm.record_evaluation(history)],
    )
    aucs = history["valid"]["auc"]
    return Fitted(
        lambda split: booster.predict(matrix(log, split)), max(aucs), len(aucs) / EPOCH_ROUNDS
    )


if __name__ == "__main__":
    run("LightGBM", list(MODELS), fit)
