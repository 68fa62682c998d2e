"""The train and export stages: from profiled logs and a partition to a model's folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from pipeline import progress
from pipeline.cluster import connect
from pipeline.domains.partition import Partition
from pipeline.errors import RunError
from pipeline.job import Job
from pipeline.lineage import next_lineage
from pipeline.modelfiles import MANIFEST, ModelFiles
from pipeline.runfolder import RunFolder
from pipeline.stages import Profiled
from pipeline.storage import Location
from pipeline.training import checkpoint
from pipeline.training.assignment import Assignment, Blueprint, WarmStart
from pipeline.training.export import export
from pipeline.training.feed import Preparer, Supply
from pipeline.training.launch import Workers
from pipeline.training.recipe import cold_recipe, warm_recipe
from pipeline.training.tables import bytes_per_worker, plan_tables
from pipeline.training.watch import Watch


@contextmanager
def hire(job: Job, shared: Sequence[Location], seconds: dict[str, float]) -> Iterator[Workers]:
    """Ray, and the workers that `fit` trains on."""
    with (
        connect(job.train, shared, seconds) as crew,
        Workers(crew, job.train.retries) as workers,
    ):
        yield workers


@dataclass(frozen=True)
class Fitted:
    model: ModelFiles
    training: dict[str, Any]  # for metrics.json


class _BestIsDamaged(RunError):
    pass


def fit(
    run: RunFolder,
    job: Job,
    logs: Profiled,
    partition: Partition,
    workers: Workers,
    warm: WarmStart | None = None,
) -> Fitted:
    parent = ModelFiles.open(warm.model) if warm else None
    preparer, assignment = _assign(run, job, logs, partition, warm, parent)
    recipe = assignment.recipe
    crew = workers.crew
    crew.require_memory(bytes_per_worker(assignment.blueprint.tables, crew.now))

    def train() -> dict[str, Any]:
        watch = Watch(recipe, run / "tensorboard" / "events.out.tfevents.0.mdctr")
        state = workers.train(assignment, Supply(preparer, logs.slices("train")), watch)
        speed = sum(epoch["rows"] for epoch in state["epochs"]) / state["seconds"]
        return state | {"recipe": asdict(recipe), "rows": recipe.rows, "rows_per_second": speed}

    def train_and_export() -> dict[str, Any]:
        training = run.once("train", train, _training_outcome)
        run.once("export", lambda: write_model(training["best"], training["settled"]), str)
        return training

    def write_model(name: str, settled: dict[str, Any]) -> str:
        if not (run / "model" / MANIFEST).is_file():
            best = checkpoint.open_checkpoint(assignment.checkpoints / name)
            if best is None or not best.is_intact():
                raise _BestIsDamaged(f"Checkpoint {name} is damaged.")
            export(
                best.saved(),
                preparer.encoder,
                partition,
                assignment.blueprint.network.model_copy(update=settled),
                run / "model",
                job.data.negative_sampling_rate,
                next_lineage(
                    parent, job, logs.roles, [part for part, _ in logs.slices("train")], recipe
                ),
            )
        size = sum(table.bytes for table in assignment.blueprint.tables)
        return f"{size / 1e6:,.1f} MB of embeddings"

    try:
        training = train_and_export()
    except _BestIsDamaged as damage:
        progress.note(f"{damage} Training goes back to an earlier one.")
        run.forget("train")
        training = train_and_export()
    checkpoint.prune(assignment.checkpoints, keep=1, also=training["best"])
    return Fitted(ModelFiles.open(run / "model"), training)


def _assign(
    run: RunFolder,
    job: Job,
    logs: Profiled,
    partition: Partition,
    warm: WarmStart | None,
    parent: ModelFiles | None,
) -> tuple[Preparer, Assignment]:
    encoder, counts = logs.profile.encoder, logs.profile.facts["splits"]["train"]
    recipe = cold_recipe(job.train, counts["rows"], counts["clicks"])
    if parent:
        recipe = warm_recipe(recipe, parent.lineage["recipe"])
    network = parent.network if parent else job.model
    rows = [vocabulary.rows for vocabulary in encoder.vocabularies]
    tables = plan_tables(rows, len(encoder.inputs.ids), network)
    preparer = Preparer(logs.roles.reader, encoder, partition, counts["weight"] / counts["rows"])
    return preparer, Assignment(
        Blueprint(tables, len(encoder.knots), partition.count, network),
        recipe,
        preparer.examples(logs.profile.valid),
        run / "checkpoints",
        job.train.checkpoint_seconds,
        job.train.checkpoint_steps,
        warm,
    )


def _training_outcome(training: dict[str, Any]) -> str:
    epochs = len(training["epochs"])
    kept = f" (best: {training['best_epoch']})" * (epochs > 1)
    workers = progress.counted(training["workers"], f"{training['device']} worker")
    speed = training["rows_per_second"]
    return f"{progress.counted(epochs, 'epoch')}{kept} on {workers}, {speed:,.0f} rows/s"
