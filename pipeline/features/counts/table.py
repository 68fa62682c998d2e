"""Counts as the network's inputs: a table for scoring, and one by fold for training."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from pipeline.features.counts.folds import FOLDS, Folds
from pipeline.features.counts.sums import FoldSums
from pipeline.features.encoder import Encoder
from pipeline.features.index import SlotIndex
from pipeline.features.kinds.base import State
from pipeline.features.kinds.counts import INDEX, INPUTS, ROW_FOLDS, SUMS

PRIOR_EVENTS = 2  # of the rarer label, that a rate is smoothed with
_KEYS_AT_ONCE = 1 << 13


def count_inputs(sums: np.ndarray, totals: np.ndarray, least: float = 0) -> np.ndarray:
    """[..., 2] non-clicks and clicks -> `log(1 + n) / 4`, and the smoothed log odds ratio.

    `totals` are those of all rows. A key of no more than `least` rows counts as unseen.
    """
    prior = (totals + 1) * (PRIOR_EVENTS / (totals + 1).min(-1, keepdims=True))
    others, clicks = sums[..., 0], sums[..., 1]
    rows = others + clicks
    ratio = (1 + clicks / prior[..., 1]) / (1 + others / prior[..., 0])
    return np.stack([np.log1p(rows) / 4, np.log(ratio)], -1) * (rows > least)[..., None]


@dataclass(frozen=True)
class TrainingCounts:
    folds: Folds
    inputs: np.ndarray  # float32 [1 + keys, FOLDS, 2]

    def encoder_for(self, rows: pa.Table, encoder: Encoder) -> Encoder:
        """One that gives each of these training rows the counts that its fold may see."""
        own = {INPUTS: self.inputs, ROW_FOLDS: self.folds.assign(rows)}
        return replace(encoder, state={**encoder.state, **own})


def tabulate(counted: FoldSums, folds: Folds) -> tuple[State, TrainingCounts]:
    """The encoder's state, and what training uses in its place."""
    sums, visible = counted.sums, folds.visible
    training = np.empty((len(sums), FOLDS, 2), np.float32)
    scoring, totals = np.empty((len(sums), 2), np.float32), visible @ sums[0]
    for part in (slice(i, i + _KEYS_AT_ONCE) for i in range(0, len(sums), _KEYS_AT_ONCE)):
        seen = np.tensordot(sums[part], visible, (1, 1)).swapaxes(1, 2)
        inputs = count_inputs(seen, totals, counted.least)
        training[part], scoring[part] = inputs[:, :FOLDS], inputs[:, FOLDS]
    training[0] = scoring[0] = 0
    index = SlotIndex.build(counted.keys[1:], np.arange(len(sums) - 1, dtype=np.int32))
    state = dict(zip(INDEX, vars(index).values(), strict=True))
    return state | {INPUTS: scoring, SUMS: sums.sum(1)}, TrainingCounts(folds, training)
