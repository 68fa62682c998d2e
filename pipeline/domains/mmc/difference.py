"""The paper's empirical domain difference test: Domain Model Loss with Naive Bayes.

Naive Bayes needs only counts, so every dimension and every fold shares two passes over the
blocks: one that counts, and one that scores.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pipeline.domains.data import FOLDS, EncodedRows, OverBlocks
from pipeline.metrics.formulas import log_loss

# TRAINS[t, j, f] says whether fold f trains the model that is tested on fold j, in the trial that
# holds fold t out altogether. The last trial holds nothing out.
_FOLD = np.arange(FOLDS)
TESTS = np.arange(FOLDS + 1)[:, None] != _FOLD
TRAINS = TESTS[:, None, :] & (_FOLD[:, None] != _FOLD)


@dataclass(frozen=True)
class Dimension:
    """One dimension of the encoded metadata, and the two equal groups that 0.5 cuts it into."""

    place: int
    values: np.ndarray  # [levels], in [0, 1]
    kept: np.ndarray  # [2]: the share of each side's rows that is in its group

    def groups(self, rows: EncodedRows) -> tuple[np.ndarray, np.ndarray]:
        """The rows that are in a group, and their sides."""
        sides = (self.values > 0.5).astype(np.intp).take(rows.levels[self.place])
        members = (rows.draws < self.kept.take(sides)).nonzero()[0]
        return members, sides[members]


def naive_bayes(counts: np.ndarray) -> np.ndarray:
    """Multinomial Naive Bayes with add-one smoothing, as a linear model.

    counts: [..., labels, tokens + 1], the last being rows, gives [..., tokens + 1], the last
    being the intercept.
    """
    smoothed = counts + 1.0
    logs = np.log(smoothed)
    logs[..., :-1] -= np.log(smoothed[..., :-1].sum(-1, keepdims=True))
    return logs[..., 1, :] - logs[..., 0, :]


def domain_model_loss(losses: np.ndarray) -> np.ndarray:
    """DML(G₁, G₂), where losses[..., a, b] is the loss of group a's model on group b."""
    own = np.maximum(np.diagonal(losses, axis1=-2, axis2=-1), 1e-9)
    other = np.stack([losses[..., 0, 1], losses[..., 1, 0]], axis=-1)
    return ((other - own) / own).mean(-1)


def group_counts(dimensions: Sequence[Dimension], rows: EncodedRows) -> np.ndarray:
    """[dimensions, sides, folds, labels, tokens + 1]"""
    width, cells = rows.x.shape[1] + 1, 2 * FOLDS * 2
    counts = np.empty((len(dimensions), cells, width), np.int32)
    for total, (group, sides) in zip(counts, _groups(dimensions, rows), strict=True):
        cell = (sides * FOLDS + group.folds) * 2 + group.labels.astype(np.intp)
        entries = np.repeat(cell * width, np.diff(group.x.indptr)) + group.x.indices
        total[:] = np.bincount(entries, minlength=cells * width).reshape(cells, width)
        total[:, -1] = np.bincount(cell, minlength=cells)
    return counts.reshape(len(dimensions), 2, FOLDS, 2, width)


def group_losses(
    dimensions: Sequence[Dimension], models: np.ndarray, loss: str, rows: EncodedRows
) -> np.ndarray:
    """Summed losses, [dimensions, trials, folds, model's side, rows' side].

    models: [dimensions, trials, folds, sides, tokens + 1]
    """
    totals = np.zeros((*models.shape[:-1], 2))
    for total, model, (group, sides) in zip(totals, models, _groups(dimensions, rows), strict=True):
        weights = model.reshape(-1, model.shape[-1]).T
        logits = (group.x @ weights[:-1] + weights[-1]).reshape(-1, *model.shape[:-1])
        logits = logits[np.arange(len(group)), :, group.folds]  # [rows, trials, sides]
        labels = group.labels[:, None, None]
        losses = (logits > 0) != labels if loss == "error" else log_loss(logits, labels)
        cells = np.eye(FOLDS * 2)[group.folds * 2 + sides]
        by_cell = np.tensordot(cells, losses, (0, 0)).reshape(FOLDS, 2, FOLDS + 1, 2)
        total[:] = by_cell.transpose(2, 0, 3, 1)
    return totals


def _groups(
    dimensions: Sequence[Dimension], rows: EncodedRows
) -> Iterator[tuple[EncodedRows, np.ndarray]]:
    for dimension in dimensions:
        members, sides = dimension.groups(rows)
        yield rows[members], sides


def difference_scores(
    dimensions: Sequence[Dimension],
    counts: np.ndarray,
    blocks: Sequence[EncodedRows],
    loss: str,
    over_blocks: OverBlocks,
) -> np.ndarray:
    """Each dimension's DML in each trial, given the summed `group_counts`: [trials, dimensions]."""
    models = naive_bayes(np.einsum("tjf,dsflx->dtjslx", TRAINS.astype(np.int64), counts))
    work = partial(group_losses, dimensions, models.astype(np.float32), loss)
    losses = np.einsum("tj,dtjab->tdab", TESTS, np.sum(over_blocks(work, blocks), axis=0))
    sizes = np.einsum("tj,dbjl->tdb", TESTS, counts[..., -1])
    # Rounding removes what the order of summation adds, so that ties fall the same way.
    return domain_model_loss(losses / np.maximum(sizes, 1)[:, :, None, :]).round(8)
