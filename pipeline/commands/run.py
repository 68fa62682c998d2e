"""A run: the stages in order, from logs to an evaluated and published model."""

from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from pipeline import progress
from pipeline.artifacts.registry import Registry
from pipeline.artifacts.run import RunFolder, model_root, run_id
from pipeline.config.job import Job
from pipeline.data.inputs import Inputs, open_inputs
from pipeline.publishing.live import require_usable, require_usable_on_cluster
from pipeline.publishing.manual import Outcome, settle
from pipeline.report.text import publication_lines
from pipeline.runtime.cluster import connect
from pipeline.training.start import preflight, start_workers

if TYPE_CHECKING:
    from pipeline.training.launch import Workers


def run_job(job: Job, fresh: bool = False, publish: bool | None = None) -> dict[str, Any]:
    """Runs a job, or resumes it, and returns what its `metrics.json` holds.

    A model that ranks no better than chance is never published: `["gate"]["passed"]` is then false.

    Args:
        job: From `load_job`, or built as `Job(name=..., data=..., features=...)`.
        fresh: Start over, even if the same job has run on the same files before.
        publish: Whether to make the model live. By default it is, unless `mdctr retrain` has
            published under the job's name.

    Raises:
        UserError: The job or the data is at fault.
    """
    metrics, outcome = _run(job, fresh, publish)
    for line in publication_lines(metrics | asdict(outcome)):
        progress.note(line)
    return metrics


def run_command(job: Job, fresh: bool = False, publish: bool | None = None) -> dict[str, Any]:
    """The metrics, and what became of the model."""
    metrics, outcome = _run(job, fresh, publish)
    return metrics | asdict(outcome) | {"promoted": outcome.outcome == "publish"}


def _run(job: Job, fresh: bool, publish: bool | None) -> tuple[dict[str, Any], Outcome]:
    registry = Registry(model_root(job))
    with progress.stage("scan") as scan:
        inputs = open_inputs(job)
        preflight(job.train)
        live = registry.live_run()
        run = RunFolder.open(registry.root / "runs", run_id(job, inputs.files), job, fresh)
        scan.outcome, run.seconds["scan"] = inputs.summary, scan.seconds
    for note in job.notes():
        progress.note(note)
    shared = [run.location, *inputs.places]
    if not run.is_finished:
        with start_workers(job.train, shared, run.seconds) as workers:
            _run_stages(run, job, inputs, workers)
            outcome = _compare_and_settle(run, inputs, registry, publish)
        return run.metrics(), outcome
    progress.note(f"Run {run.id} has finished before. Add --fresh to start over.")
    if live in (None, run.location):
        return run.metrics(), settle(run, registry, publish, None, require_usable)
    with connect(shared=shared):
        return run.metrics(), _compare_and_settle(run, inputs, registry, publish)


def _run_stages(run: RunFolder, job: Job, inputs: Inputs, workers: Workers) -> None:
    if not run.has_finished("train"):
        workers.warm_up()
    from pipeline import stages
    from pipeline.publishing import gate, rules

    splits = stages.split_logs(run, inputs)
    logs = stages.profile_logs(run, job, inputs.roles, splits)
    domains = stages.partition_logs(run, partial(stages.find_domains, logs, job))
    logs = stages.count_logs(run, job, logs)
    fitted = stages.train_model(run, job, logs, domains.partition, workers)
    workers.release()
    metrics = stages.evaluate_model(run, logs, fitted.model)
    verdict = gate.verdict(0, [], rules.at_chance(metrics))
    stages.write_results(run, job, inputs, logs, domains, fitted, metrics, gate=verdict)


def _compare_and_settle(
    run: RunFolder, inputs: Inputs, registry: Registry, publish: bool | None
) -> Outcome:
    from pipeline.stages.compare import compare_with_live

    live = registry.live_run()
    against = compare_with_live(run, inputs, live) if live and live != run.location else None
    return settle(run, registry, publish, against, require_usable_on_cluster)
