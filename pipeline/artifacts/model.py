"""The exported model's folder. `model.json` is written last, and only with it is there a model."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pipeline.artifacts import migration
from pipeline.artifacts.registry import Registry
from pipeline.config.job import ModelSettings
from pipeline.data.columns import Columns
from pipeline.domains.partition import Partition
from pipeline.errors import UserError
from pipeline.features.encoder import Encoder
from pipeline.features.kinds import columns_of
from pipeline.features.kinds.counts import SUMS
from pipeline.features.spec import FeatureSpec
from pipeline.models.spec import ModelSpec, TaskSpec, tables_of
from pipeline.storage import Location
from pipeline.storage.checksums import CheckedFile, CheckedRows
from pipeline.storage.documents import damaged, parsing, read_document
from pipeline.storage.tensorfile import TensorFile

FORMAT = 3
MANIFEST = "model.json"
LINEAGE = "lineage.json"
_TENSORS = {stem: f"{stem}.safetensors" for stem in ("encoder", "network", "embeddings", "state")}
FILES = (MANIFEST, LINEAGE, *_TENSORS.values())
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
    def open(cls, place: Location) -> ModelFiles:
        """`place` is a model's folder, a run's folder, or OUTPUT/NAME for the published model."""
        folder = next((f for f in (place, place / "model") if (f / MANIFEST).is_file()), None)
        if folder is None and (live := Registry(place).live_run()):
            folder = live / "model"
        if folder is None:
            models = (child for child in place.children()[:20] if (child / "registry").children())
            inside = next((f" such as {model}," for model in models), "")
            if kept := Registry(place).finished_runs():
                raise UserError(
                    f"{place}: no model is published. Publish one with `mdctr publish JOB --run "
                    f"{kept[-1]}`, or give its folder, {Registry(place).run_folder(kept[-1])}."
                )
            raise UserError(
                f"{place}: no finished model is here. Give OUTPUT/NAME,{inside} or a run's model "
                "folder."
            )
        return cls.at(folder)

    @classmethod
    def at(cls, folder: Location) -> ModelFiles:
        """The model that should be in this very folder."""
        model = cls(folder, read_document(folder / MANIFEST, FORMAT, CURE))
        with parsing(folder / MANIFEST, CURE):
            if model.is_old:
                model = cls(folder, migration.manifest(model.manifest))
            manifest, spec = model.manifest, model.spec
            is_sound = (
                int(manifest["id"], 16) >= 0
                and 0 < manifest["negative_sampling_rate"] <= 1
                and all(isinstance(name, str) for name in model.columns.all)
                and all(isinstance(table.rows, int) for table in spec.tables)
                and (model.is_old or manifest["files"].keys() == set(FILES) - {MANIFEST})
            )
        if not is_sound:
            raise damaged(folder / MANIFEST, CURE)
        return model

    def verify(self) -> None:
        """Reads and checks every byte of the model."""
        for file in (*self.scoring_files, self.state):
            file.verify()
        if self.is_old:
            self.network_weights()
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
        name = _TENSORS[stem]
        return TensorFile(self.folder / name, self.manifest["files"].get(name), self.cure)

    @property
    def is_old(self) -> bool:
        return self.manifest["format"] < migration.NAMED_SINCE

    @cached_property
    def spec(self) -> ModelSpec:
        features = tuple(FeatureSpec(**one) for one in self.manifest["features"])
        settings = ModelSettings.model_validate(self.manifest["network"])
        tables = tables_of(features, self.manifest["tables"], settings.embedding_dim)
        tasks = tuple(TaskSpec(**one) for one in self.manifest["tasks"])
        return ModelSpec(features, tables, tasks, self.partition.count, settings)

    @property
    def columns(self) -> Columns:
        """All that scoring reads."""
        return columns_of(self.spec.features) | self.partition.columns

    @cached_property
    def partition(self) -> Partition:
        return Partition.from_json(self.manifest["partition"])

    @cached_property
    def lineage(self) -> dict[str, Any]:
        """What the model has trained on, and how."""
        file = self.folder / LINEAGE
        checked = CheckedFile(file, self.manifest["files"].get(LINEAGE), self.cure)
        with parsing(file, self.cure):
            lineage = json.loads(checked.read_checked())
            if not lineage.keys() >= _LINEAGE_KEYS:
                raise damaged(file, self.cure)
            if self.manifest["format"] == 1:
                lineage["recipe"]["tower_decay"] = 0.01
            if self.is_old:
                lineage["recipe"]["feature_decay"] = lineage["recipe"]["embedding_decay"]
        return lineage

    def network_weights(self) -> dict[str, np.ndarray]:
        weights = self.dense.load()
        if not self.is_old:
            return weights
        # There are no checksums, but an interrupted copy leaves zeros, as no trained network does.
        if not any(self.dense.read(self.dense.size() * 7 // 8, self.dense.size())):
            raise damaged(self.dense.location, self.cure, "ends in zeros")
        return migration.network_weights(weights, self.spec)

    def weight_name(self, stored: str) -> str:
        """What a parameter, buffer or table of the `state` file is called today."""
        return migration.weight_name(stored, self.spec) if self.is_old else stored

    def encoder(self, for_scoring: bool = False) -> Encoder:
        """One that is only `for_scoring` opens at once, and checks its large arrays as it reads."""

        def opened(name: str, rows: CheckedRows) -> np.ndarray | CheckedRows:
            if not for_scoring or self.is_old or rows.file.is_checked:
                return rows.whole()
            if name.startswith(("keys.", "last_seen.", f"state.{SUMS}")):
                return rows.unchecked  # scoring never reads them
            return rows if name.startswith(("index.", "state.counts.")) else rows.whole()

        with parsing(self.encoder_file.location, self.cure):
            tensors = {name: opened(name, rows) for name, rows in self.encoder_file.map().items()}
            if self.is_old:
                tensors = migration.encoder_tensors(tensors, self.spec.features)
            return Encoder.from_tensors(self.spec.features, tensors)
