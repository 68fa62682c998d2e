"""scikit-learn's logistic regression, on one-hot ids and numbers in quantile bins."""

from argparse import Namespace

import numpy as np
from command import Fitted, run
from encoding import Log, Split, matrix
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

BINS = 16


def fit(log: Log, options: Namespace) -> Fitted:
    shares = np.linspace(0, 1, BINS + 1)[1:-1]
    edges = [np.nanquantile(log.train.columns[name], shares) for name in log.numeric]

    def codes(split: Split) -> np.ndarray:
        values = matrix(log, split)
        for column, cuts in zip(values.T[len(log.ids) :], edges, strict=False):
            column[:] = np.where(np.isnan(column), -1, np.searchsorted(cuts, column))
        return values.astype(np.int32)

    model = make_pipeline(
        OneHotEncoder(handle_unknown="ignore"),
        LogisticRegression(solver="newton-cg", **options.settings),
    ).fit(codes(log.train), log.train.labels)

    def predict(split: Split) -> np.ndarray:
        return model.predict_proba(codes(split))[:, 1]

    return Fitted(predict, roc_auc_score(log.valid.labels, predict(log.valid)), 1)


if __name__ == "__main__":
    run("scikit-learn", ["logistic"], fit, min_count=1)
