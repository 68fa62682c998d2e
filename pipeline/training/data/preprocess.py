"""What a reader task does: a chunk of the log becomes each worker's encoded rows."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipeline.data.splits import Reader, Slice
from pipeline.domains.partition import Partition
from pipeline.features.encoded import Encoded
from pipeline.features.encoder import Encoder
from pipeline.training.data.order import Window, deal


@dataclass(frozen=True)
class Preprocessor:
    """Turns the log into what the model trains on."""

    reader: Reader
    encoder: Encoder
    partition: Partition
    mean_weight: float

    def examples(self, rows: pa.Table) -> Encoded:
        weight = rows["weight"].to_numpy() / self.mean_weight if self.reader.columns.weight else 1
        return self.encoder.encode(rows).adding(
            domain=self.partition.assign(rows).astype(np.uint8),
            labels=rows["label"].to_numpy()[:, None],
            weight=np.broadcast_to(weight, len(rows)).astype(np.float32),
        )

    def __call__(self, task: tuple[Slice, int, Window, int, int, int]) -> list[Encoded]:
        part, first_row, window, member, batch_size, workers = task
        rows = self.examples(self.reader.read(part))
        rows = rows.adding(row=np.arange(first_row, first_row + len(rows)))
        return deal(rows, window.positions(member, len(rows)), batch_size, workers)


@dataclass(frozen=True)
class TrainingData:
    preprocessor: Preprocessor
    slices: list[tuple[Slice, int]]  # of the training split, each with its rows
