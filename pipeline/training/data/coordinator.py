"""The stream of training rows, and the workers' line back to the driver.

One actor starts a Ray Data pass for each window and hands out references to the results. The rows
themselves go from the readers straight to the workers.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray.data import TaskPoolStrategy

from pipeline.data.splits import Reader, Slice
from pipeline.domains.partition import Partition
from pipeline.features.encoded import Encoded
from pipeline.features.encoder import Encoder
from pipeline.runtime.passes import in_background, map_to_refs, unpack
from pipeline.training.data.order import Window, deal, epoch_windows, local_batches
from pipeline.training.hyperparameters import Hyperparameters
from pipeline.training.spec import TrainSpec

POLL_SECONDS = 5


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
            label=rows["label"].to_numpy(),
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


class DataCoordinator:
    def __init__(self, worker_cpus: int) -> None:
        self._worker_cpus = worker_cpus
        self._changed = threading.Condition()
        self._ticket, self._is_closed = 0, False
        self._status: dict[str, Any] = {}
        self._passes: dict[tuple[int, int, int], Future[list[list[ray.ObjectRef]]]] = {}

    def assign(self, spec: TrainSpec, data: TrainingData) -> None:
        with self._changed:
            self._spec, self._preprocessor = spec, ray.put(data.preprocessor)
            self._slices, self._counts = zip(*data.slices, strict=True)
            self._first_rows = np.cumsum([0, *self._counts]).tolist()
            self._ticket, self._status = self._ticket + 1, {}
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed, self._passes = True, {}
            self._changed.notify_all()

    def next_task(self, finished: int) -> tuple[int, TrainSpec] | None:
        """An open assignment later than the ticket `finished`. None ends the worker.

        Raises TimeoutError while there is none, lest a dead worker's call hold a thread for ever.
        """

        def is_open() -> bool:
            return self._ticket > finished and not self._status.keys() & {"result", "failure"}

        with self._changed:
            if not self._changed.wait_for(lambda: self._is_closed or is_open(), POLL_SECONDS):
                raise TimeoutError
            self._passes = {}  # what an earlier attempt read may have been lost with a node
            return None if self._is_closed else (self._ticket, self._spec)

    def report(self, **status: Any) -> dict[str, Any]:
        """Adds to what is known of the assignment, and returns all of it."""
        with self._changed:
            self._status = self._status | status
            return self._status

    def windows(self, epoch: int) -> list[Window]:
        hyperparameters = self._spec.hyperparameters
        return epoch_windows(self._counts, hyperparameters.batch_size, hyperparameters.seed, epoch)

    def shares(self, epoch: int, index: int, workers: int, rank: int) -> list[ray.ObjectRef]:
        """Parcels of one worker's rows of a window. Whoever asks first starts the pass."""
        key = (epoch, index, workers)
        with self._changed:
            if key not in self._passes:
                # Workers move in step, so none still waits for anything older than the last.
                self._passes = dict(list(self._passes.items())[-1:])
                self._passes[key] = in_background(partial(self._read, *key))
            reading = self._passes[key]
        return [refs[rank] for refs in reading.result()]

    def _read(self, epoch: int, index: int, workers: int) -> list[list[ray.ObjectRef]]:
        window, batch_size = self.windows(epoch)[index], self._spec.hyperparameters.batch_size
        tasks = [
            (self._slices[number], self._first_rows[number], window, member, batch_size, workers)
            for member, number in enumerate(window.members)
        ]
        # After a node is lost the workers may hold every CPU, and readers would wait for ever.
        is_full = ray.cluster_resources().get("CPU", 0) - workers * self._worker_cpus < 1
        options = {"num_cpus": 0, "compute": TaskPoolStrategy(workers)} if is_full else {}
        return list(map_to_refs(self._preprocessor, tasks, workers, **options))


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
        """Waits for a fetch that early stopping left unused, lest it meet the next assignment."""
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
            yield window, [unpack(refs.pop(), in_place=True) for _ in window.members]

    def _fetch(self, epoch: int, index: int) -> list[ray.ObjectRef]:
        refs = ray.get(self._coordinator.shares.remote(epoch, index, self._workers, self._rank))
        ray.wait(refs, num_returns=len(refs))  # brings them to this node
        return refs
