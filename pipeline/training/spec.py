"""What the driver hands to the training workers. Plain values, so the driver needs no TorchRec."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.features.encoded import Encoded
from pipeline.models.spec import ModelSpec
from pipeline.storage import Location
from pipeline.training.hyperparameters import Hyperparameters


@dataclass(frozen=True)
class WarmStart:
    """The exported model to begin from, and the parts of it that begin anew."""

    model: Location
    reassigned: dict[str, np.ndarray]  # by `TableSpec.key`: slots that now stand for other ids
    new_domains: Sequence[int]
    retention: float = 1.0  # the weight that what was learnt before keeps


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
