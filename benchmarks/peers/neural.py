"""What the neural peers have alike: the model's size, the loader and PyTorch's fast settings."""

import os
import time
from collections.abc import Callable, Iterator

import torch
from command import LOADING
from encoding import Split

EMBEDDING_DIM = 16
LAYERS = [256, 128, 64]
CROSS_LAYERS = 3
PATIENCE = 2  # epochs without a better validation AUC
SCORING_ROWS = 16_384
# Fused, because both peers update every row of every table in each step.
ADAM = {"lr": 1e-3, "fused": True}


def prepare_torch(seed: int) -> None:
    torch.set_flush_denormal(True)  # decayed embeddings of rare ids would slow every step
    torch.set_num_threads(len(os.sched_getaffinity(os.getppid())))
    torch.manual_seed(seed)


class Batches:
    """Whole batches cut from tensors in memory, shuffled when a size is given.

    Both peers' trainers take any iterable. Their own loaders collate row by row or read parquet
    again in each epoch, so this one spares them time.
    """

    def __init__(
        self,
        split: Split,
        pack: Callable[[dict[str, torch.Tensor], torch.Tensor], object],
        size: int | None = None,
    ) -> None:
        self.columns = {name: torch.from_numpy(array) for name, array in split.columns.items()}
        self.labels, self.pack, self.size = torch.from_numpy(split.labels), pack, size

    def __len__(self) -> int:
        return -(-len(self.labels) // (self.size or SCORING_ROWS))

    def __iter__(self) -> Iterator[object]:
        order = (torch.randperm if self.size else torch.arange)(len(self.labels))
        for rows in order.tensor_split(len(self)):  # even, as batch norm fails on a last lone row
            started = time.perf_counter()
            inputs = {name: values[rows].nan_to_num_() for name, values in self.columns.items()}
            batch = self.pack(inputs, self.labels[rows])
            LOADING.append(time.perf_counter() - started)
            yield batch
