"""Which rows a training row's counts come from. They never include the row, nor a copy of it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipeline.data.columns import Columns
from pipeline.data.hashing import row_hash, uniform

FOLDS = 10
LARGEST_PERIOD = 0.25  # of the rows; the first period's have no counts
_SALT = 5


@dataclass(frozen=True)
class Folds:
    """With `cuts`, folds are periods, and a row sees the earlier ones, as it will when served.
    Without, they follow a hash of the row's inputs, and a row sees all the others."""

    inputs: Columns
    cuts: tuple[int, ...] = ()

    @classmethod
    def of(cls, inputs: Columns, times: np.ndarray | None) -> Folds:
        """`times` is a sample's. Too coarse ones are not used."""
        if times is None:
            return cls(inputs)
        cuts = np.unique(np.quantile(times, np.arange(1, FOLDS) / FOLDS, method="nearest"))
        largest = np.bincount(np.searchsorted(cuts, times, "right")).max()
        return cls(inputs, tuple(cuts.tolist()) if largest <= LARGEST_PERIOD * len(times) else ())

    def assign(self, rows: pa.Table) -> np.ndarray:
        if self.cuts:
            return np.searchsorted(self.cuts, rows["time"].to_numpy(), "right")
        return (uniform(row_hash(rows, self.inputs), _SALT) * FOLDS).astype(np.int64)

    @property
    def visible(self) -> np.ndarray:
        """[FOLDS + 1, FOLDS + 1]: the weight of each fold's rows, and last of earlier models',
        in the counts of each fold, and last in those of scoring."""
        seen = np.tri(FOLDS + 1, k=-1) if self.cuts else 1 - np.eye(FOLDS + 1)
        if not self.cuts:
            seen[FOLDS] = 1 - 1 / FOLDS  # so that counts are as large as they were in training
        seen[:, FOLDS] = 1
        return seen.astype(np.float32)
