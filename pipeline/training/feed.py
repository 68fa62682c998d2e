"""The stream of training rows, and the workers' line back to the driver.

One actor starts a Ray Data pass for each window and hands out references to the results. The rows
themselves go from the readers straight to the workers.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from pipeline.domains.partition import Partition
from pipeline.features.encoded import Encoded
from pipeline.features.encoder import Encoder
from pipeline.logs.splits import Reader, Slice
from pipeline.passes import in_background, scatter, unpack
from pipeline.training.order import Window, arrange, deal, epoch_windows, local_batches
from pipeline.training.recipe import Recipe


@dataclass(frozen=True)
class Preparer:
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


@ray.remote(num_cpus=0, max_concurrency=1024)
class Feed:
    def __init__(self, preparer: Preparer, slices: list[tuple[Slice, int]], recipe: Recipe) -> None:
        self._preparer, self._recipe = ray.put(preparer), recipe
        self._slices, self._counts = zip(*slices, strict=True)
        self._first_rows = np.cumsum([0, *self._counts]).tolist()
        self._passes: dict[tuple[int, int, int], Future[list[list[ray.ObjectRef]]]] = {}
        self._lock = threading.Lock()
        self._news: dict[str, Any] = {}

    def windows(self, epoch: int) -> list[Window]:
        return epoch_windows(self._counts, self._recipe.batch_size, self._recipe.seed, epoch)

    def shares(self, epoch: int, index: int, workers: int, rank: int) -> list[ray.ObjectRef]:
        """Parcels of one worker's rows of a window. Whoever asks first starts the pass."""
        key = (epoch, index, workers)
        with self._lock:
            if key not in self._passes:
                # Workers move in step, so none still waits for anything older than the last.
                self._passes = dict(list(self._passes.items())[-1:])
                self._passes[key] = in_background(partial(self._read, *key))
            reading = self._passes[key]
        return [parcels[rank] for parcels in reading.result()]

    def forget(self) -> None:
        """Drops what an earlier attempt read: it may have been lost with a node."""
        with self._lock:
            self._passes = {}

    def tell(self, **news: Any) -> dict[str, Any]:
        """Adds to what is known of the run, and returns all of it."""
        with self._lock:
            self._news = self._news | news
            return self._news

    def _read(self, epoch: int, index: int, workers: int) -> list[list[ray.ObjectRef]]:
        window, batch_size = self.windows(epoch)[index], self._recipe.batch_size
        tasks = [
            (self._slices[number], self._first_rows[number], window, member, batch_size, workers)
            for member, number in enumerate(window.members)
        ]
        return list(scatter(self._preparer, tasks, workers))


class Stream:
    """One worker's batches. The next window is fetched while this one trains."""

    def __init__(self, feed: Any, recipe: Recipe, rank: int, workers: int) -> None:
        self._feed, self._recipe, self._rank, self._workers = feed, recipe, rank, workers
        self._ahead: dict[tuple[int, int], Future[Encoded]] = {}

    def epoch(self, epoch: int, first_step: int) -> Iterator[Encoded]:
        recipe = self._recipe
        arranged = self._arranged(epoch, first_step * recipe.batch_size)
        return local_batches(arranged, first_step, recipe.rows, recipe.batch_size, self._workers)

    def _arranged(self, epoch: int, position: int) -> Iterator[tuple[Window, Encoded]]:
        windows = ray.get(self._feed.windows.remote(epoch))
        for index, window in enumerate(windows):
            if window.start + window.rows <= position:
                continue
            ahead = self._ahead.pop((epoch, index), None)
            rows = ahead.result() if ahead else self._fetch(epoch, index)
            following = (epoch, index + 1) if index + 1 < len(windows) else (epoch + 1, 0)
            if following[0] < self._recipe.epochs:
                self._ahead[following] = in_background(partial(self._fetch, *following))
            yield window, rows

    def _fetch(self, epoch: int, index: int) -> Encoded:
        parcels = ray.get(self._feed.shares.remote(epoch, index, self._workers, self._rank))
        return arrange([unpack(parcel) for parcel in parcels], self._recipe.batch_size)
