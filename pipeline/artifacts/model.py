"""The exported model's folder. `model.json` is written last, and only with it is there a model."""

import json
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from pipeline.artifacts.registry import Registry
from pipeline.config import job
from pipeline.data.columns import Columns
from pipeline.domains.partition import Partition
from pipeline.errors import UserError
from pipeline.features.encoder import Encoder
from pipeline.storage import Location
from pipeline.storage.checksums import CheckedFile
from pipeline.storage.documents import damaged, parsing, read_document
from pipeline.storage.tensorfile import TensorFile

FORMAT = 3
MANIFEST = "model.json"
LINEAGE = "lineage.json"
_LINEAGE_KEYS = {"generation", "date", "cold_date", "signature", "recipe", "since", "seen"}
CURE = (
    "Restore it from a copy, make another run live with `mdctr rollback` or `mdctr publish`, or "
    "train again with --fresh."
)


@dataclass(frozen=True)
class ModelFiles:
    folder: Location
    manifest: dict[str, Any]
    cure: str = CURE  # for a damaged file

    @classmethod
    def open(cls, place: Location) -> "ModelFiles":
        """`place` is a model's folder, a run's folder, or OUTPUT/NAME for the published model."""
        folder = next((f for f in (place, place / "model") if (f / MANIFEST).is_file()), None)
        if folder is None and (live := Registry(place).live_run()):
            folder = live / "model"
        if folder is None:
            models = (child for child in place.children()[:20] if (child / "registry").children())
            inside = next((f" such as {model}," for model in models), "")
            raise UserError(
                f"{place}: no finished model is here. Give OUTPUT/NAME,{inside} or a run's model "
                "folder."
            )
        return cls.at(folder)

    @classmethod
    def at(cls, folder: Location) -> "ModelFiles":
        """The model that should be in this very folder."""
        model = cls(folder, read_document(folder / MANIFEST, FORMAT, CURE))
        with parsing(folder / MANIFEST, CURE):
            manifest, inputs = model.manifest, model.inputs
            is_sound = (
                int(manifest["id"], 16) >= 0
                and 0 < manifest["negative_sampling_rate"] <= 1
                and len(model.table_starts) == len(inputs.ids + inputs.bags)
                and all(isinstance(name, str) for name in model.columns.all)
                and model.network
                and (manifest["format"] < 3 or manifest["files"])
            )
        if not is_sound:
            raise damaged(folder / MANIFEST, CURE)
        return model

    def verify(self) -> None:
        """Reads and checks every byte of the model."""
        for file in (*self.scoring_files, self.state):
            file.verify()
        self.lineage  # noqa: B018

    @property
    def scoring_files(self) -> tuple[TensorFile, ...]:
        return self.encoder_file, self.dense, self.embeddings

    @cached_property
    def encoder_file(self) -> TensorFile:
        return self._tensors("encoder")

    @cached_property
    def dense(self) -> TensorFile:
        return self._tensors("network")

    @cached_property
    def embeddings(self) -> TensorFile:
        """All tables, one below the other, as the one tensor `embeddings`."""
        return self._tensors("embeddings")

    @cached_property
    def state(self) -> TensorFile:
        """Optimizer state and unaveraged weights, which only a warm start reads."""
        return self._tensors("state")

    def _tensors(self, stem: str) -> TensorFile:
        name = f"{stem}.safetensors"
        return TensorFile(self.folder / name, self.manifest.get("files", {}).get(name), self.cure)

    @property
    def inputs(self) -> Columns:
        return Columns.from_json(self.manifest["inputs"])

    @property
    def columns(self) -> Columns:
        """All that scoring reads."""
        return self.inputs | self.partition.columns

    @property
    def network(self) -> job.ModelSettings:
        return job.ModelSettings.model_validate(self.manifest["network"])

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
        file = self.folder / LINEAGE
        checked = CheckedFile(file, self.manifest.get("files", {}).get(LINEAGE), self.cure)
        with parsing(file, self.cure):
            lineage = json.loads(checked.read_checked())
            if not lineage.keys() >= _LINEAGE_KEYS:
                raise damaged(file, self.cure)
            if self.manifest["format"] == 1:
                lineage["recipe"]["tower_decay"] = 0.01
        return lineage

    def network_weights(self) -> dict[str, np.ndarray]:
        weights = self.dense.load()
        if self.manifest["format"] == 1 and "numbers.steps" in weights:  # they are the whole curve
            weights["numbers.line"] = np.zeros_like(weights["numbers.steps"][:, :2])
        return weights

    def encoder(self) -> Encoder:
        with parsing(self.encoder_file.location, self.cure):
            return Encoder.from_tensors(self.inputs, self.encoder_file.load())
