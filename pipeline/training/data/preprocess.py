"""What a reader task does: a chunk of the log becomes each worker's encoded rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from pipeline.data.splits import Reader, Slice
from pipeline.domains.partition import Partition
from pipeline.features.counts.table import TrainingCounts
from pipeline.features.encoded import Encoded
from pipeline.features.encoder import Encoder
from pipeline.features.new_ids import drop_ids
from pipeline.training.data.order import Window, deal


@dataclass(frozen=True)
class Preprocessor:
    """Turns the log into what the model trains on."""

    reader: Reader
    encoder: Encoder
    partition: Partition
    mean_weight: float
    dropout: Mapping[str, float] = field(default_factory=dict)  # of ids, by column
    counts: TrainingCounts | None = None

    def examples(self, rows: pa.Table, positions: np.ndarray | None = None) -> Encoded:
        """As scoring encodes the rows; or, given their `positions` in an epoch, for training."""
        weight = rows["weight"].to_numpy() / self.mean_weight if self.reader.columns.weight else 1
        encoder, inputs = self.encoder, rows
        if positions is not None:
            encoder = self.counts.encoder_for(rows, encoder) if self.counts else encoder
            inputs = drop_ids(rows, self.dropout, positions)
        return encoder.encode(inputs).adding(
            domain=self.partition.assign(rows).astype(np.uint8),
            labels=rows["label"].to_numpy()[:, None],
            weight=np.broadcast_to(weight, len(rows)).astype(np.float32),
        )

    def __call__(self, task: tuple[Slice, int, Window, int, int, int]) -> list[Encoded]:
        part, first_row, window, member, batch_size, workers = task
        rows = self.reader.read(part)
        positions, numbers = window.positions(member, len(rows)), first_row + np.arange(len(rows))
        encoded = self.examples(rows, positions).adding(row=numbers)
        return deal(encoded, positions, batch_size, workers)


@dataclass(frozen=True)
class TrainingData:
    preprocessor: Preprocessor
    slices: list[tuple[Slice, int]]  # of the training split, each with its rows
