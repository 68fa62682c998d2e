"""One worker's part of a step, as the tensors that the sharded model takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torchrec import KeyedJaggedTensor
from torchrec.streamable import Pipelineable

from pipeline.features.encoded import Encoded
from pipeline.training.placement import Table


@dataclass
class Batch(Pipelineable):
    sparse: KeyedJaggedTensor | None  # the sharded tables' slots
    dense: dict[str, Tensor]

    def to(self, device: torch.device, non_blocking: bool = False) -> "Batch":
        if device.type == "cpu":
            return self
        # From pinned memory the copy overlaps the step before, on the pipeline's own stream.
        sparse = self.sparse and self.sparse.pin_memory().to(device, non_blocking=non_blocking)
        dense = tree_map_only(
            Tensor, lambda t: t.pin_memory().to(device, non_blocking=non_blocking), self.dense
        )
        return Batch(sparse, dense)

    def record_stream(self, stream: torch.Stream) -> None:
        for part in [*self.dense.values(), *([self.sparse] if self.sparse else [])]:
            part.record_stream(stream)


class Batcher:
    """Knows where each table's slots go: into the one replicated matrix, or to TorchRec."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self.replicated = [table for table in tables if not table.column_shards]
        self.sharded = [table for table in tables if table.column_shards]
        *starts, self.replicated_rows = np.cumsum([0, *(t.rows for t in self.replicated)]).tolist()
        self.starts = dict(zip(self.replicated, starts, strict=True))
        self._singles = sum(not table.is_bag for table in tables)
        self._columns = [table.index for table in self.replicated if not table.is_bag]
        self._column_starts = np.array(starts[: len(self._columns)], np.int64)

    def __call__(self, rows: Encoded) -> Batch:
        arrays = {
            "slots": rows.slots.take(self._columns, axis=1) + self._column_starts,
            "numbers": rows.numbers,
            "domain": rows.extra["domain"].astype(np.int64),
            "label": rows.extra["label"].astype(np.float32),
            "weight": rows.extra["weight"],
            "real": rows.extra["real"],
        }
        for table in self.replicated[len(self._columns) :]:
            bag = rows.bags[table.index - self._singles]
            arrays[f"{table.name}.slots"] = bag.slots + np.int64(self.starts[table])
            arrays[f"{table.name}.offsets"] = bag.offsets
        slots, lengths = [], []
        for table in self.sharded:
            if table.is_bag:
                bag = rows.bags[table.index - self._singles]
                slots.append(bag.slots)
                lengths.append(bag.lengths)
                arrays[f"{table.name}.lengths"] = np.maximum(bag.lengths, 1, dtype=np.float32)
            else:
                slots.append(rows.slots[:, table.index])
                lengths.append(np.ones(len(rows), np.int64))
        dense = {name: torch.from_numpy(array) for name, array in arrays.items()}
        if not self.sharded:
            return Batch(None, dense)
        sparse = KeyedJaggedTensor(
            keys=[table.name for table in self.sharded],
            values=torch.from_numpy(np.concatenate(slots, dtype=np.int64)),
            lengths=torch.from_numpy(np.concatenate(lengths)),
            stride=len(rows),
            length_per_key=[len(part) for part in slots],
        )
        return Batch(sparse, dense)
