"""A model as tasks refer to it. Only the tasks import torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from pipeline.artifacts.model import ModelFiles
from pipeline.data.splits import traffic_weights
from pipeline.storage import Location

if TYPE_CHECKING:
    from pipeline.inference.model import Model


@dataclass(frozen=True)
class Scorer:
    folder: Location
    model_id: str
    negative_sampling_rate: float

    @classmethod
    def of(cls, model: ModelFiles) -> Scorer:
        return cls(model.folder, model.manifest["id"], model.manifest["negative_sampling_rate"])

    @property
    def model(self) -> Model:
        from pipeline.inference.model import shared_model

        return shared_model(self.folder, self.model_id)

    def __call__(self, rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Logits and domains for a canonical table."""
        return self.model.score(rows)

    def outcomes(self, rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Labels, and weights under which the rows stand for the traffic before any sampling."""
        return rows["label"].to_numpy(), traffic_weights(rows, self.negative_sampling_rate)
