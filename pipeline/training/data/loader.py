"""One worker's batches."""

from collections.abc import Iterator
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

import ray

from pipeline.features.encoded import Encoded
from pipeline.runtime.passes import fetch, in_background
from pipeline.training.data.blocks import from_block
from pipeline.training.data.order import Window, local_batches
from pipeline.training.hyperparameters import Hyperparameters


class DataLoader:
    """One worker's batches. The next window is fetched while this one trains."""

    def __init__(
        self, coordinator: Any, hyperparameters: Hyperparameters, rank: int, workers: int
    ) -> None:
        self._coordinator, self._hyperparameters, self._rank, self._workers = (
            coordinator,
            hyperparameters,
            rank,
            workers,
        )
        self._ahead: dict[tuple[int, int], Future[list[ray.ObjectRef]]] = {}

    def epoch(self, epoch: int, first_step: int) -> Iterator[Encoded]:
        hyperparameters = self._hyperparameters
        windows = self._windows(epoch, first_step * hyperparameters.batch_size)
        return local_batches(
            windows, first_step, hyperparameters.rows, hyperparameters.batch_size, self._workers
        )

    def drain(self) -> None:
        """Waits for a fetch that early stopping left unused, lest it meet the next task."""
        wait(self._ahead.values())

    def _windows(self, epoch: int, position: int) -> Iterator[tuple[Window, list[Encoded]]]:
        windows = ray.get(self._coordinator.windows.remote(epoch))
        for index, window in enumerate(windows):
            if window.start + window.rows <= position:
                continue
            ahead = self._ahead.pop((epoch, index), None)
            refs = ahead.result() if ahead else self._fetch(epoch, index)
            following = (epoch, index + 1) if index + 1 < len(windows) else (epoch + 1, 0)
            if following[0] < self._hyperparameters.epochs:
                self._ahead[following] = in_background(partial(self._fetch, *following))
            yield window, [from_block(fetch(refs.pop())) for _ in window.members]

    def _fetch(self, epoch: int, index: int) -> list[ray.ObjectRef]:
        refs = fetch(self._coordinator.shares.remote(epoch, index, self._workers, self._rank))
        ray.wait(refs, num_returns=len(refs))  # brings them to this node
        return refs
