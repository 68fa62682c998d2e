"""An exported model, ready to score. It needs no Ray, TorchRec or process group."""

import math
import warnings
from contextlib import nullcontext
from functools import lru_cache
from os import PathLike
from typing import Any

import numpy as np
import torch

from pipeline.artifacts.model import CURE, ModelFiles
from pipeline.data.convert.canonical import Canonical, converted
from pipeline.features.encoded import Encoded
from pipeline.features.statistics import Counts, count
from pipeline.inference.fork import make_fork_safe
from pipeline.inference.inputs import scoring_columns, statistics_of
from pipeline.inference.local_copy import local_copy
from pipeline.metrics.formulas import sigmoid
from pipeline.models.lookup import LocalTables, Lookup
from pipeline.models.network import Network, as_tensors
from pipeline.models.spec import ModelSpec
from pipeline.storage import Location
from pipeline.storage.checksums import CheckedRows
from pipeline.storage.documents import parsing
from pipeline.towers.tower import EVALUATION_ROWS

make_fork_safe()


class Model:
    """Scores rows.

    Example:
        >>> model = Model.load("s3://bucket/models/ads")
        >>> model.predict(frame)
        array([0.031, 0.112, ...])
    """

    def __init__(self, files: ModelFiles, copy: bool = True) -> None:
        """Without a `copy` on this machine, a remote model's blocks are fetched when used."""
        self.location, spec = str(files.folder), files.spec
        self._partition = files.partition
        self._correction = math.log(files.manifest["negative_sampling_rate"])
        with (
            local_copy(files) if copy else nullcontext(files) as local,
            parsing(f"{files.folder}/*", CURE),
        ):
            self._encoder = local.encoder(for_scoring=True)
            self._statistics = statistics_of(files, self._encoder)
            self._columns = scoring_columns(files, self._statistics)
            self._lookup = _lookup(spec, local.embeddings.map()["embeddings"])
            self._network = _network(spec, local.network_weights())
            if files.is_old:  # with no checksums, this is all that can show its parts to agree
                self.predict({name: [None, 1] for name in self.columns})

    @classmethod
    def load(cls, location: str | PathLike[str]) -> Model:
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
        encoded = encoded.adding(domain=domains)
        if len(rows) <= EVALUATION_ROWS:
            return self._logits(encoded), domains
        order = np.argsort(domains.astype(np.uint8), kind="stable")  # few domains in each batch
        logits = np.empty(len(rows))
        for start in range(0, len(rows), EVALUATION_ROWS):
            batch = order[start : start + EVALUATION_ROWS]
            logits[batch] = self._logits(encoded[batch])
        return logits, domains

    @torch.inference_mode()
    def _logits(self, rows: Encoded) -> np.ndarray:
        """Of the first task."""
        if not len(rows):
            return np.zeros(0)
        logits = self._network(as_tensors(rows), self._lookup).numpy()
        return logits[:, 0].astype(np.float64) + self._correction


def _lookup(spec: ModelSpec, embeddings: CheckedRows) -> Lookup:
    local = LocalTables(spec.tables)
    if embeddings.unchecked.shape != (local.rows, spec.settings.embedding_dim):
        raise ValueError("the embeddings are not those of the tables")
    with warnings.catch_warnings(action="ignore"):  # torch warns that the map is read-only
        matrix = torch.from_numpy(embeddings.unchecked)
    if embeddings.file.is_checked:
        return Lookup(local, matrix)
    return Lookup(local, matrix, before_reading=lambda rows: embeddings.require(rows.numpy()))


def _network(spec: ModelSpec, weights: dict[str, np.ndarray]) -> Network:
    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random state alone
        network = Network(spec)
    try:
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    except RuntimeError:
        raise ValueError("the weights are not those of the network") from None
    return network.eval().requires_grad_(False)


@lru_cache(maxsize=2)
def shared_model(folder: Location, model_id: str) -> Model:
    """For tasks: a process loads each model once. The id tells apart models of one folder."""
    return Model(ModelFiles.at(folder))
