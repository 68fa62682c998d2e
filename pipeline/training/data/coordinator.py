"""The stream of training rows, and the workers' line back to the driver.

One actor runs a Ray Data execution for each window and hands out references to the blocks. The rows
themselves never pass through it.
"""

import threading
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import ray
from ray.data import TaskPoolStrategy

from pipeline.runtime.cluster import WorkerResources
from pipeline.runtime.datasets import read_blocks, stream
from pipeline.runtime.passes import in_background, map_to_refs
from pipeline.runtime.private_ray import quick_ray_data
from pipeline.training.data.blocks import read_block, split_by_rank
from pipeline.training.data.order import Window, epoch_windows
from pipeline.training.data.preprocess import TrainingData
from pipeline.training.spec import TrainSpec

POLL_SECONDS = 5


class DataCoordinator:
    def __init__(self, resources: WorkerResources) -> None:
        self._worker_cpus = resources.cpus
        self._lifetime = ExitStack()
        if resources.is_private:
            self._lifetime.enter_context(quick_ray_data())
        self._changed = threading.Condition()
        self._task_id, self._is_closed = 0, False
        self._status: dict[str, Any] = {}
        self._reads: dict[tuple[int, int, int], Future[list[list[ray.ObjectRef]]]] = {}

    def assign(self, spec: TrainSpec, data: TrainingData) -> None:
        with self._changed:
            self._spec, self._reader = spec, ray.put(partial(read_block, data.preprocessor))
            self._slices, self._counts = zip(*data.slices, strict=True)
            self._first_rows = np.cumsum([0, *self._counts]).tolist()
            self._task_id, self._status = self._task_id + 1, {}
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed, self._reads = True, {}
            self._changed.notify_all()

    def next_task(self, finished: int) -> tuple[int, TrainSpec] | None:
        """An open task, and its id, which is above `finished`. None ends the worker.

        Raises TimeoutError while there is none, lest a dead worker's call hold a thread for ever.
        """

        def is_open() -> bool:
            return self._task_id > finished and not self._status.keys() & {"result", "failure"}

        with self._changed:
            if not self._changed.wait_for(lambda: self._is_closed or is_open(), POLL_SECONDS):
                raise TimeoutError
            self._reads = {}  # what an earlier attempt read may have been lost with a node
            return None if self._is_closed else (self._task_id, self._spec)

    def report(self, **status: Any) -> dict[str, Any]:
        """Adds to what is known of the task, and returns all of it."""
        with self._changed:
            self._status = self._status | status
            return self._status

    def windows(self, epoch: int) -> list[Window]:
        hyperparameters = self._spec.hyperparameters
        return epoch_windows(self._counts, hyperparameters.batch_size, hyperparameters.seed, epoch)

    def shares(self, epoch: int, index: int, workers: int, rank: int) -> list[ray.ObjectRef]:
        """Blocks of one worker's rows of a window. Whoever asks first starts the read."""
        key = (epoch, index, workers)
        with self._changed:
            if key not in self._reads:
                # Workers move in step, so none still waits for anything older than the last.
                self._reads = dict(list(self._reads.items())[-1:])
                self._reads[key] = in_background(partial(self._read, *key))
            reading = self._reads[key]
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
        blocks = ([ref] for ref in stream(read_blocks(self._reader, tasks, **options)))
        if workers == 1:
            return list(blocks)
        # Ray Data's own splits choose a row's worker by its place in the stream.
        split = partial(split_by_rank, workers=workers)
        return list(map_to_refs(split, blocks, outputs=workers, cpus=int(not is_full)))
