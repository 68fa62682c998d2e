"""Evaluation on Ray Data, against scikit-learn on the same rows."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from pipeline.data.columns import NULL_KEY
from pipeline.inference import evaluate

CHUNKS, CHUNK_ROWS = 40, 100
SPLITS = ("valid", "test")


@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize("group", ["user", None])
def test_metrics_over_many_blocks_and_buckets_are_exact(group, monkeypatch):
    monkeypatch.setattr(evaluate, "BUCKET_ROWS", 1_500)
    random, rows = np.random.default_rng(0), CHUNKS * CHUNK_ROWS
    logits, weights = random.normal(size=rows).astype(np.float32), random.exponential(size=rows)
    labels = (random.random(rows) < expit(logits)).astype(np.int8)
    users = np.where(random.random(rows) < 0.1, NULL_KEY, random.integers(30, size=rows))
    table = pa.table({"logit": logits, "label": labels, "weight": weights, "id:user": users})
    chunks = np.arange(rows) // CHUNK_ROWS
    splits = np.where(chunks == 7, "neither", random.choice(SPLITS, rows))  # one block is empty

    class Reader:
        def visit(self, visit):
            for split, index, _ in visit[1]:
                yield split, index, table.filter((chunks == visit[0]) & (splits == split)), None

    class Scorer:
        def __call__(self, rows):
            return rows["logit"].to_numpy(), np.zeros(len(rows), np.int64)

        def outcomes(self, rows):
            return rows["label"].to_numpy(), rows["weight"].to_numpy()

    parts = [(SimpleNamespace(chunk=n, keep=None), CHUNK_ROWS // 2) for n in range(CHUNKS)]
    found = evaluate.evaluate(Scorer(), Reader(), dict.fromkeys(SPLITS, parts), group)

    def auc(kept):
        return roc_auc_score(labels[kept], logits[kept], sample_weight=weights[kept])

    for split in SPLITS:
        own = splits == split
        loss = log_loss(labels[own], expit(logits[own]), sample_weight=weights[own])
        each = [own & (users == user) for user in range(30)]
        gauc = np.average([auc(kept) for kept in each], weights=[weights[k].sum() for k in each])
        assert found[split]["rows"] == own.sum()
        assert found[split]["auc"] == pytest.approx(auc(own), abs=1e-4)
        assert found[split]["logloss"] == pytest.approx(loss)
        assert found[split]["gauc"] == (pytest.approx(gauc) if group else None)
