"""What the driver hands to the training workers. Plain values, so the driver needs no TorchRec."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.config import job
from pipeline.features.encoded import Encoded
from pipeline.training.placement import Table
from pipeline.storage import Location
from pipeline.training.hyperparameters import Hyperparameters


@dataclass(frozen=True)
class ModelSpec:
    tables: tuple[Table, ...]
    numbers: int
    domains: int
    network: job.ModelSettings


@dataclass(frozen=True)
class WarmStart:
    """The exported model to begin from, and the parts of it that begin anew."""

    model: Location
    reassigned: dict[str, np.ndarray]  # by table: slots that now stand for other ids
    new_domains: Sequence[int]


@dataclass(frozen=True)
class TrainSpec:
    model_spec: ModelSpec
    hyperparameters: Hyperparameters
    valid: Encoded
    checkpoints: Location
    checkpoint_seconds: float
    checkpoint_steps: int | None
    curves: Location
    warm: WarmStart | None
