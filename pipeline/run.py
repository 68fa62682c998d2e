"""A run: the stages in order, from logs to an evaluated and published model."""

from functools import partial
from typing import Any

from pipeline import progress
from pipeline.inputs import Inputs, open_inputs
from pipeline.job import Job
from pipeline.registry import Entry, Registry, live_in
from pipeline.runfolder import RunFolder, model_root, run_id
from pipeline.training.hire import hire, preflight


def run_job(job: Job, fresh: bool = False) -> dict[str, Any]:
    """Runs a job, or resumes it, and returns what its `metrics.json` holds.

    Args:
        job: From `load_job`, or built as `Job(name=..., data=..., features=...)`.
        fresh: Start over, even if the same job has run on the same files before.

    Raises:
        UserError: The job or the data is at fault.
    """
    with progress.stage("scan") as scan:
        inputs = open_inputs(job)
        preflight(job.train)
        run = RunFolder.open(model_root(job) / "runs", run_id(job, inputs.files), job, fresh)
        scan.outcome, run.seconds["scan"] = inputs.summary, scan.seconds
    if run.is_finished:
        progress.note(f"Run {run.id} has finished before. Add --fresh to start over.")
    else:
        _run_stages(run, job, inputs)
    _publish(run, Registry(model_root(job)))
    return run.metrics()


def _run_stages(run: RunFolder, job: Job, inputs: Inputs) -> None:
    with hire(job.train, [run.location, *inputs.places], run.seconds) as workers:
        if not run.has_finished("train"):
            workers.warm_up()
        from pipeline import fitting, results, stages  # these load while the workers start

        splits = stages.split(run, inputs)
        logs = stages.profile(run, job, inputs.roles, splits)
        domains = stages.partition(run, partial(stages.find_domains, logs, job))
        fitted = fitting.fit(run, job, logs, domains.partition, workers)
        workers.release()
        metrics = stages.evaluate(run, logs, fitted.model)
    results.write(run, job, inputs, logs, domains, fitted, metrics)


def _publish(run: RunFolder, registry: Registry) -> None:
    def unless_known(history: list[Entry]) -> Entry | None:
        if not any(entry.run == run.id for entry in history):
            return Entry("publish", run.id, details={"auc": run.metrics()["test"]["auc"]})
        if live_in(history) != run.id:
            progress.note(f"The live model stays {live_in(history)}. `mdctr publish` changes that.")
        return None

    before = registry.live_run()
    if registry.append(unless_known) and before:
        progress.note(f"This model replaces {before.name} as live. `mdctr rollback` undoes that.")
