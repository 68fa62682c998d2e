"""The train and export stages: from profiled logs and a partition to a model's folder."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from pipeline import progress
from pipeline.artifacts.lineage import next_lineage
from pipeline.artifacts.model import MANIFEST, ModelFiles
from pipeline.artifacts.run import CURVES, RunFolder
from pipeline.config.job import Job
from pipeline.domains.partition import Partition
from pipeline.errors import RunError
from pipeline.models.spec import ModelSpec, TaskSpec, tables_of
from pipeline.stages.profile import Profiled
from pipeline.training.checkpoint import store
from pipeline.training.checkpoint.export import export
from pipeline.training.data.preprocess import Preprocessor, TrainingData
from pipeline.training.hyperparameters import cold_hyperparameters, warm_hyperparameters
from pipeline.training.launch import Workers
from pipeline.training.placement import bytes_per_worker
from pipeline.training.reporter import ProgressReporter
from pipeline.training.spec import TrainSpec, WarmStart


@dataclass(frozen=True)
class Fitted:
    model: ModelFiles
    training: dict[str, Any]  # for metrics.json


class _BestIsDamaged(RunError):
    pass


def train_model(
    run: RunFolder,
    job: Job,
    logs: Profiled,
    partition: Partition,
    workers: Workers,
    warm: WarmStart | None = None,
) -> Fitted:
    fitting = _Fitting(run, job, logs, partition, workers, warm)
    try:
        return fitting.train_and_export()
    except _BestIsDamaged as damage:
        progress.note(f"{damage} Training goes back to an earlier one.")
        run.forget("train")
        return fitting.train_and_export()


class _Fitting:
    def __init__(
        self,
        run: RunFolder,
        job: Job,
        logs: Profiled,
        partition: Partition,
        workers: Workers,
        warm: WarmStart | None,
    ) -> None:
        self.run, self.job, self.logs, self.workers = run, job, logs, workers
        self.parent = parent = ModelFiles.at(warm.model) if warm else None
        encoder, counts = logs.profile.encoder, logs.profile.facts["splits"]["train"]
        hyperparameters = cold_hyperparameters(job.train, counts["rows"], counts["clicks"])
        settings = parent.spec.settings if parent else job.model.sized(counts["rows"])
        tables = tables_of(encoder.features, encoder.vocabularies.rows, settings.embedding_dim)
        resources, tasks = workers.resources, (TaskSpec(job.data.label),)
        resources.require_memory(bytes_per_worker(tables, settings.replicate_rows, resources.now))
        profile = logs.profile
        self.preprocessor = Preprocessor(
            logs.roles.reader, encoder, partition, profile.mean_weight, profile.dropout, logs.counts
        )
        self.spec = TrainSpec(
            ModelSpec(encoder.features, tables, tasks, partition.count, settings),
            warm_hyperparameters(hyperparameters, job.train, parent.lineage["recipe"])
            if parent
            else hyperparameters,
            self.preprocessor.examples(logs.profile.valid),
            run / "checkpoints",
            job.train.checkpoint_seconds,
            job.train.checkpoint_steps,
            run / CURVES,
            warm,
        )

    def train_and_export(self) -> Fitted:
        training = self.run.once("train", self._train, _training_outcome)
        self.run.once("export", lambda: self._export(training), str)
        store.prune(self.spec.checkpoints, keep=1, also=training["best"])
        return Fitted(ModelFiles.at(self.run / "model"), training)

    def _train(self) -> dict[str, Any]:
        hyperparameters = self.spec.hyperparameters
        data = TrainingData(self.preprocessor, self.logs.slices("train"))
        state = self.workers.train(self.spec, data, ProgressReporter(hyperparameters))
        speed = sum(epoch["rows"] for epoch in state["epochs"]) / state["seconds"]
        return state | {
            "recipe": asdict(hyperparameters),
            "rows": hyperparameters.rows,
            "rows_per_second": speed,
        }

    def _export(self, training: dict[str, Any]) -> str:
        folder, model_spec = self.run / "model", self.spec.model_spec
        if not (folder / MANIFEST).is_file():
            best = store.open_checkpoint(self.spec.checkpoints / training["best"])
            if best is None or not best.is_intact():
                raise _BestIsDamaged(f"Checkpoint {training['best']} is damaged.")
            trained = [part for part, _ in self.logs.slices("train")]
            export(
                best.saved(),
                self.preprocessor.encoder,
                self.preprocessor.partition,
                replace(
                    model_spec, settings=model_spec.settings.model_copy(update=training["settled"])
                ),
                folder,
                self.job.data.negative_sampling_rate,
                next_lineage(
                    self.parent,
                    self.job,
                    self.logs.roles,
                    trained,
                    asdict(self.spec.hyperparameters),
                ),
                self.logs.profile.facts.get("statistics"),
            )
        return f"{sum(table.bytes for table in model_spec.tables) / 1e6:,.1f} MB of embeddings"


def _training_outcome(training: dict[str, Any]) -> str:
    epochs = len(training["epochs"])
    kept = f" (best: {training['best_epoch']})" * (epochs > 1)
    workers = progress.counted(training["workers"], f"{training['device']} worker")
    speed = training["rows_per_second"]
    return f"{progress.counted(epochs, 'epoch')}{kept} on {workers}, {speed:,.0f} rows/s"
