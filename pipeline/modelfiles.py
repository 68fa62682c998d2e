"""The exported model's folder. `model.json` is written last, and only with it is there a model."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from pipeline import job
from pipeline.domains.partition import Partition
from pipeline.errors import UserError
from pipeline.features.encoder import Encoder
from pipeline.logs.columns import Columns
from pipeline.registry import Registry
from pipeline.storage import Location, require_format
from pipeline.tensorfile import TensorFile

FORMAT = 2
MANIFEST = "model.json"
LINEAGE = "lineage.json"


@dataclass(frozen=True)
class ModelFiles:
    folder: Location
    manifest: dict[str, Any]

    @classmethod
    def open(cls, place: Location) -> "ModelFiles":
        """`place` is a model's folder, a run's folder, or OUTPUT/NAME for the published model."""
        folder = next((f for f in (place, place / "model") if (f / MANIFEST).is_file()), None)
        if folder is None and (live := Registry(place).live_run()):
            folder = live / "model"
        if folder is None:
            models = (child for child in place.children()[:20] if Registry(child).live_run())
            inside = next((f" such as {model}," for model in models), "")
            raise UserError(
                f"{place}: no finished model is here. Give OUTPUT/NAME,{inside} or a run's model "
                "folder."
            )
        return cls(folder, require_format((folder / MANIFEST).read_json(), FORMAT, folder))

    @cached_property
    def encoder_file(self) -> TensorFile:
        return TensorFile(self.folder / "encoder.safetensors")

    @cached_property
    def dense(self) -> TensorFile:
        return TensorFile(self.folder / "network.safetensors")

    @cached_property
    def embeddings(self) -> TensorFile:
        """All tables, one below the other, as the one tensor `embeddings`."""
        return TensorFile(self.folder / "embeddings.safetensors")

    @cached_property
    def state(self) -> TensorFile:
        """Optimizer state and unaveraged weights, which only a warm start reads."""
        return TensorFile(self.folder / "state.safetensors")

    @property
    def inputs(self) -> Columns:
        return Columns.from_json(self.manifest["inputs"])

    @property
    def columns(self) -> Columns:
        """All that scoring reads."""
        return self.inputs | self.partition.columns

    @property
    def network(self) -> job.Network:
        return job.Network.model_validate(self.manifest["network"])

    @cached_property
    def partition(self) -> Partition:
        return Partition.from_json(self.manifest["partition"])

    @property
    def table_rows(self) -> list[int]:
        return self.manifest["table_rows"]

    @property
    def table_starts(self) -> list[int]:
        return list(accumulate(self.table_rows, initial=0))[:-1]

    @cached_property
    def lineage(self) -> dict[str, Any]:
        """What the model has trained on, and how."""
        lineage = (self.folder / LINEAGE).read_json()
        if self.manifest["format"] == 1:
            lineage["recipe"]["tower_decay"] = 0.01
        return lineage

    def network_weights(self) -> dict[str, np.ndarray]:
        weights = self.dense.load()
        if self.manifest["format"] == 1 and "numbers.steps" in weights:  # they are the whole curve
            weights["numbers.line"] = np.zeros_like(weights["numbers.steps"][:, :2])
        return weights

    def encoder(self) -> Encoder:
        return Encoder.from_tensors(self.inputs, self.encoder_file.load())
