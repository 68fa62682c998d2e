"""An exported model, ready to score. It needs no Ray, TorchRec or process group."""

import math
import warnings
from functools import lru_cache
from os import PathLike
from typing import Any

import numpy as np
import torch

from pipeline.artifacts.model import ModelFiles
from pipeline.data.convert.canonical import Canonical, converted
from pipeline.features.encoded import Encoded
from pipeline.features.statistics import Counts, count
from pipeline.inference.fork import make_fork_safe
from pipeline.inference.inputs import columns_of, statistics_of
from pipeline.inference.local_copy import local_copy
from pipeline.metrics.formulas import sigmoid
from pipeline.models.network import BagTensors, Network, pool
from pipeline.storage import Location
from pipeline.towers.tower import EVALUATION_ROWS

make_fork_safe()


class Model:
    """Scores rows.

    Example:
        >>> model = Model.load("s3://bucket/models/ads")
        >>> model.predict(frame)
        array([0.031, 0.112, ...])
    """

    def __init__(self, files: ModelFiles) -> None:
        self.location = str(files.folder)
        self._partition = files.partition
        self._correction = math.log(files.manifest["negative_sampling_rate"])
        with local_copy(files) as local:
            self._encoder = local.encoder()
            self._embeddings = local.embeddings.load()["embeddings"]
            weights = {name: torch.tensor(array) for name, array in local.network_weights().items()}
        with warnings.catch_warnings(action="ignore"):  # torch warns that the map is read-only
            self._matrix = torch.from_numpy(self._embeddings)
        inputs = self._encoder.inputs
        self._statistics = statistics_of(files, self._encoder)
        self._columns = columns_of(files, self._statistics)
        self._single_starts, self._bag_starts = np.split(
            np.array(files.table_starts, np.int64), [len(inputs.ids)]
        )
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random state alone
            self._network = Network(
                len(files.table_rows), len(inputs.numbers), self._partition.count, files.network
            )
        self._network.load_state_dict(weights)
        self._network.eval().requires_grad_(False)

    @classmethod
    def load(cls, location: str | PathLike[str]) -> "Model":
        """Opens a model's folder, or `OUTPUT/NAME` for the published model; local or a URL."""
        return cls(ModelFiles.open(Location.of(location)))

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that rows must have."""
        return tuple(dict.fromkeys(self._columns.all))

    def predict(self, data: Any) -> np.ndarray:
        """The click probability of each row of an Arrow table, a data frame or a dict of lists."""
        return sigmoid(self.score(converted(data, self._columns))[0])

    def predict_domain(self, data: Any) -> np.ndarray:
        """The domain of each row."""
        return self._partition.assign(converted(data, self._columns))

    def score(self, rows: Canonical) -> tuple[np.ndarray, np.ndarray]:
        """Logits and domains for a canonical table."""
        return self._score(rows, self._encoder.encode(rows))

    def score_and_count(self, rows: Canonical) -> tuple[np.ndarray, np.ndarray, Counts]:
        """The same, with the counts that show how far the rows are from training's."""
        encoded = self._encoder.encode(rows)
        return *self._score(rows, encoded), count(self._statistics, self._encoder, rows, encoded)

    def _score(self, rows: Canonical, encoded: Encoded) -> tuple[np.ndarray, np.ndarray]:
        domains = self._partition.assign(rows)
        if len(rows) <= EVALUATION_ROWS:
            return self._logits(encoded, domains), domains
        order = np.argsort(domains.astype(np.uint8), kind="stable")  # few domains in each batch
        logits = np.empty(len(rows))
        for start in range(0, len(rows), EVALUATION_ROWS):
            batch = order[start : start + EVALUATION_ROWS]
            logits[batch] = self._logits(encoded[batch], domains[batch])
        return logits, domains

    @torch.inference_mode()
    def _logits(self, rows: Encoded, domains: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.zeros(0)
        singles = self._embeddings.take(rows.slots + self._single_starts, axis=0)
        ids = [torch.from_numpy(singles.reshape(len(rows), -1))]
        for bag, start in zip(rows.bags, self._bag_starts, strict=True):
            slots, offsets = torch.from_numpy(bag.slots + start), torch.from_numpy(bag.offsets)
            ids.append(pool(self._matrix, BagTensors(slots, offsets)))
        domain = torch.from_numpy(domains.astype(np.int64))
        logits = self._network(ids, torch.from_numpy(rows.numbers), domain)
        return logits.numpy().astype(np.float64) + self._correction


@lru_cache(maxsize=2)
def shared_model(folder: Location, model_id: str) -> Model:
    """For tasks: a process loads each model once. The id tells apart models of one folder."""
    return Model(ModelFiles.open(folder))
