"""Runs the trials of a comparison."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pipeline import progress, stages
from pipeline.artifacts.run import RunFolder, fingerprint
from pipeline.config.job import Domains, Job
from pipeline.data.columns import Columns
from pipeline.data.inputs import Inputs
from pipeline.domains.discover import best_column, discover
from pipeline.domains.partition import Partition
from pipeline.errors import UserError
from pipeline.stages import Profiled
from pipeline.stages.partition import sum_over_log
from pipeline.training.launch import Workers
from pipeline.training.start import start_workers


def run_trials(
    run: RunFolder,
    job: Job,
    inputs: Inputs,
    pairs: Sequence[tuple[str, str]],
    seeds: Sequence[int],
    column: str | None,
) -> dict[tuple[str, str], list[dict[str, Any]]]:
    """For each (partition, tower), a result per seed."""
    results: dict[tuple[str, str], list[dict[str, Any]]] = {pair: [] for pair in pairs}
    with start_workers(job.train, [run.location, *inputs.places], run.seconds) as workers:
        logs = stages.profile_logs(run, job, inputs.roles, stages.split_logs(run, inputs))
        for split, counts in logs.profile.facts["splits"].items():
            if counts["clicks"] in (0, counts["rows"]):
                raise UserError(
                    f"The {split} rows are all of one class, so they have no AUC. Add rows."
                )
        logs = stages.count_logs(run, job, logs)
        trials = [(seed, *pair) for seed in seeds for pair in pairs]
        for number, (seed, method, tower) in enumerate(trials, 1):
            with progress.stage(f"{number}/{len(trials)}", hide_inner=True) as stage:
                partition = _partition(run, logs, job, method, seed, column)
                result = _trial(run, _variant(job, tower, seed), logs, partition, workers)
                domains = progress.counted(result["domains"], "domain")
                stage.outcome = (
                    f"seed {seed}, {method} ({domains}), {tower}: AUC {result['auc']:.4f}"
                )
            results[method, tower].append(result)
    (run / "profile").remove()
    return results


def _partition(
    run: RunFolder, logs: Profiled, job: Job, method: str, seed: int, column: str | None
) -> Partition:
    sample, features, read = logs.profile.sample, logs.roles.features, logs.roles.metadata
    ids = tuple(
        name for name in read.ids if name in job.domains.metadata and name not in read.numbers
    )
    metadata = replace(read, ids=ids, names=ids)

    def find() -> Partition:
        if method == "none":
            return Partition.single()
        if method == "1-best":
            return best_column(sample, features, metadata, seed)
        if method == "random":  # as in the paper, with as many domains as its rival
            rival = _partition(run, logs, job, "1-best" if ids else "column", seed, column)
            return Partition.random(max(2, rival.count), logs.roles.inputs, seed)
        if method == "column":
            given = Columns(ids=(column,) if column else ())
            return discover(sample, features, given, Domains(column=column), seed).partition
        settings = job.domains.model_copy(update={"metric": method})
        on_cluster = stages.on_ray, partial(sum_over_log, logs)
        return discover(sample, features, metadata, settings, seed, *on_cluster).partition

    return Partition.from_json(run.once(f"{method}-{seed}", lambda: find().to_json(), lambda _: ""))


def _variant(job: Job, tower: str, seed: int) -> Job:
    model, train = (
        job.model.model_copy(update={"tower": tower}),
        job.train.model_copy(update={"seed": seed}),
    )
    return job.model_copy(update={"model": model, "train": train})


def _trial(
    run: RunFolder, job: Job, logs: Profiled, partition: Partition, workers: Workers
) -> dict[str, Any]:
    partition = partition if partition.count > 1 else Partition.single()
    name = f"{job.model.tower}-{job.train.seed}-{fingerprint(partition.to_json())}"
    trial = RunFolder(run / "trials" / name)
    result = run.once(
        name, partial(_train_and_score, trial, job, logs, partition, workers), lambda _: ""
    )
    trial.location.remove()  # dozens of models would be kept for their figures alone
    return result


def _train_and_score(
    trial: RunFolder, job: Job, logs: Profiled, partition: Partition, workers: Workers
) -> dict[str, Any]:
    metrics = stages.evaluate_model(
        trial, logs, stages.train_model(trial, job, logs, partition, workers).model
    )
    test = {key: metrics["test"][key] for key in ("rows", "auc", "logloss")}
    return test | {"valid_auc": metrics["valid"]["auc"], "domains": partition.count}
