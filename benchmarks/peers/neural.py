"""What the neural peers have alike: the model's size, the loader and PyTorch's fast settings."""

import os
from collections.abc import Callable, Iterator
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from encoding import Split

LABEL = "label"
EMBEDDING_DIM = 16
LAYERS = [256, 128, 64]
CROSS_LAYERS = 3
PATIENCE = 2  # epochs without a better validation AUC
SCORING_ROWS = 16_384
# Fused, because both peers update every row of every table in each step.
ADAM = {"lr": 1e-3, "fused": True}
CORES = os.sched_getaffinity(os.getppid())  # this thread is bound to one of them


def prepare_torch(seed: int) -> None:
    torch.set_flush_denormal(True)  # decayed embeddings of rare ids would slow every step
    torch.set_num_threads(len(CORES))
    torch.ones(1 << 20).exp_()  # starts its threads
    threads = map(int, os.listdir("/proc/self/task"))
    bound = {min(cores) for cores in map(os.sched_getaffinity, threads) if len(cores) == 1}
    assert bound in (set(), CORES), f"torch's threads have only the cores {bound}"
    torch.manual_seed(seed)


def arrays(split: Split) -> dict[str, np.ndarray]:
    """The inputs and the label, with missing numbers at their mean."""
    inputs = {name: np.nan_to_num(values, copy=False) for name, values in split.columns.items()}
    return inputs | {LABEL: split.labels}


def write_parquet(
    split: Split, folder: str, shuffle: bool = False, group: int | None = None
) -> str:
    """Encoded rows in a file, which is what both peers' parquet loaders read."""
    order = torch.randperm(len(split)).numpy() if shuffle else slice(None)
    columns = {
        name: pa.FixedSizeListArray.from_arrays(values[order].ravel(), values.shape[1])
        if values.ndim == 2
        else values[order]
        for name, values in arrays(split).items()
    }
    file = f"{folder}/{uuid4()}.parquet"
    pq.write_table(pa.table(columns), file, group, compression="none", use_dictionary=False)
    return file


class Batches:
    """Whole batches cut from tensors in memory.

    Both peers' trainers take any iterable. This one shows what a peer could reach with a loader
    that costs next to nothing.
    """

    def __init__(
        self,
        split: Split,
        size: int,
        shuffle: bool,
        pack: Callable[[dict[str, torch.Tensor]], object] = dict,
    ) -> None:
        self.columns = {name: torch.from_numpy(array) for name, array in arrays(split).items()}
        self.rows, self.pack, self.size, self.shuffle = len(split), pack, size, shuffle

    def __len__(self) -> int:
        return -(-self.rows // self.size)

    def __iter__(self) -> Iterator[object]:
        order = (torch.randperm if self.shuffle else torch.arange)(self.rows)
        for rows in order.tensor_split(len(self)):  # even, as batch norm fails on a last lone row
            yield self.pack({name: values[rows] for name, values in self.columns.items()})
