"""The pass that counts: the weight of rows by key, fold and label, in bounded memory.

A cell is one uint64: 51 bits of key, 8 of the feature's number, 4 of the fold and 1 of the label.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipeline.data.splits import Reader, Slice
from pipeline.features.counts.folds import FOLDS, Folds
from pipeline.features.kinds.base import State
from pipeline.features.kinds.counts import KEY_MASK, CountFeatures
from pipeline.metrics.sums import KeyedSums, sum_by_key
from pipeline.runtime.datasets import read_blocks, stream
from pipeline.runtime.passes import bundled, fetch

FADED = 0.05  # of a row; a key that weighs no more is forgotten
ALL_ROWS = np.uint64(0)  # the key that every row has
_FEATURE_SHIFT = np.uint64(5)


@dataclass
class CellSums(KeyedSums):
    """Keeps the `capacity` commonest keys. Labels have no say in which, so rates stay unbiased."""

    least: float = FADED  # keys that weigh no more may have been dropped

    def _bounded(self, keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        owners = _key_numbers(keys)
        weights = np.bincount(owners, values)
        if self.capacity is None or len(weights) <= self.capacity:
            return keys, values
        least = np.partition(weights, -self.capacity - 1)[-self.capacity - 1]
        self.least = max(self.least, float(least))
        kept = (weights > least)[owners] | ((keys & KEY_MASK) == ALL_ROWS)
        return keys[kept], values[kept]


@dataclass(frozen=True)
class FoldSums:
    keys: np.ndarray  # uint64, in order, and so with `ALL_ROWS` first
    features: np.ndarray  # each key's feature
    sums: np.ndarray  # float32 [keys, FOLDS + 1, 2] by label; the last fold is earlier models'
    least: float


@dataclass(frozen=True)
class Counter:
    """Called in a task, with that task's share of the training slices."""

    reader: Reader
    group: CountFeatures
    state: State
    folds: Folds
    mean_weight: float
    capacity: int
    is_numbered: bool = True  # without, all keys are of feature 0, as earlier models' are

    def __call__(self, parts: Sequence[Slice]) -> pa.Table:
        sums = CellSums(self.capacity)
        for part in parts:
            self.add(sums, self.reader.read(part))
        cells, weights = sums.totals()
        least = np.full(len(cells), sums.least, np.float32)
        return pa.table({"cell": cells, "weight": weights, "least": least})

    def add(self, sums: CellSums, rows: pa.Table) -> None:
        tags = (self.folds.assign(rows) * 2 + rows["label"].to_numpy()).astype(np.uint64)
        keys = np.concatenate([*self.group.hashes(rows, self.state)], axis=1)
        numbers = np.arange(len(keys), dtype=np.uint64) * np.uint64(self.is_numbered)
        keys |= numbers[:, None] << _FEATURE_SHIFT
        for cells in (tags, *(some | tags for some in keys)):
            if "weight" in rows.column_names:
                sums.add(*sum_by_key(cells, rows["weight"].to_numpy() / self.mean_weight))
            else:
                distinct, counts = np.unique(cells, return_counts=True)
                sums.add(distinct, counts.astype(np.float64))


def count_slices(counter: Counter, parts: Sequence[Slice], sums: CellSums) -> None:
    bundles = bundled(parts)
    for ref in stream(read_blocks(counter, bundles), len(bundles)):
        block = fetch(ref)
        sums.add(block["cell"].to_numpy().copy(), block["weight"].to_numpy().copy())
        sums.least = max(sums.least, float(block["least"][0].as_py()))


def add_earlier(sums: CellSums, keys: np.ndarray, weights: np.ndarray) -> None:
    """`weights` is [keys, 2]: an earlier model's non-clicks and clicks."""
    kept = weights.sum(1) > FADED
    cells = keys[kept, None] | np.array([2 * FOLDS, 2 * FOLDS + 1], np.uint64)
    sums.add(cells.ravel(), weights[kept].ravel().astype(np.float64))


def by_fold(sums: CellSums) -> FoldSums:
    cells, weights = sums.totals()
    owners = _key_numbers(cells)
    table = np.zeros((owners[-1] + 1, 2 * (FOLDS + 1)), np.float32)
    table[owners, cells & np.uint64(31)] = weights
    firsts = cells[np.flatnonzero(np.diff(owners, prepend=-1))]
    features = (firsts >> _FEATURE_SHIFT).astype(np.uint8)
    return FoldSums(firsts & KEY_MASK, features, table.reshape(len(table), -1, 2), sums.least)


def _key_numbers(cells: np.ndarray) -> np.ndarray:
    """For cells in order: 0 for those of the first key, 1 for the next, and so on."""
    keys = cells >> _FEATURE_SHIFT
    return np.cumsum(np.concatenate([[False], keys[1:] != keys[:-1]]))[: len(cells)]
