"""LightGBM with native categoricals. An epoch stands for 100 boosting rounds."""

import os
from argparse import Namespace

import lightgbm
from command import Fitted, run
from encoding import Log, matrix

EPOCH_ROUNDS = 100
PATIENCE = 50  # rounds without a better validation AUC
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


def fit(log: Log, options: Namespace) -> Fitted:
    settings = (
        MODELS[options.model]
        | options.settings
        | {
            "objective": "binary",
            "metric": "auc",
            "seed": options.seed,
            "num_threads": len(os.sched_getaffinity(os.getppid())),
            "verbosity": -1,
        }
    )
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
