"""CatBoost, which counts every id and combinations of ids by itself."""

import os
from argparse import Namespace

import pandas as pd
from catboost import CatBoostClassifier, Pool
from command import Fitted, run
from encoding import Log, Split, matrix
from sklearn.metrics import roc_auc_score

DEFAULTS = {"iterations": 500, "learning_rate": 0.1, "depth": 6, "max_ctr_complexity": 2}
PATIENCE = 50  # rounds without a better validation loss


def pool(log: Log, split: Split) -> Pool:
    ids = list(range(len(log.ids)))
    frame = pd.DataFrame(matrix(log, split)).astype(dict.fromkeys(ids, "int32"))
    return Pool(frame, split.labels, cat_features=ids)


def fit(log: Log, options: Namespace) -> Fitted:
    model = CatBoostClassifier(
        **DEFAULTS | options.settings,
        random_seed=options.seed,
        thread_count=len(os.sched_getaffinity(os.getppid())),
        allow_writing_files=False,
        verbose=False,
    )
    valid = pool(log, log.valid)
    model.fit(pool(log, log.train), eval_set=valid, early_stopping_rounds=PATIENCE)
    return Fitted(
        lambda split: model.predict_proba(pool(log, split))[:, 1],
        roc_auc_score(log.valid.labels, model.predict_proba(valid)[:, 1]),
        len(model.evals_result_["learn"]["Logloss"]) / 100,
    )


if __name__ == "__main__":
    run("CatBoost", ["gbdt"], fit, min_count=1)
