"""One night: list the window, screen its days, make a model, and record the verdict."""

from contextlib import suppress
from datetime import date
from typing import Any

from pipeline import progress
from pipeline.artifacts.model import ModelFiles
from pipeline.artifacts.registry import Entry, Registry, live_in, succession
from pipeline.artifacts.run import RunFolder, fingerprint, model_root, run_id
from pipeline.config.job import Job
from pipeline.data.inputs import Inputs, inputs_of
from pipeline.data.io.scan import scan
from pipeline.errors import UserError
from pipeline.inference.inputs import scoring_columns
from pipeline.publishing.live import record, require_usable_on_cluster, unusable
from pipeline.retraining.retention import retire_old_runs
from pipeline.retraining.window import Day, default_date, list_window
from pipeline.storage import require_writable
from pipeline.storage.documents import DamagedFile
from pipeline.training.start import preflight, start_workers


def retrain(job: Job, day: date | None, cold: bool = False, accept: bool = False) -> dict[str, Any]:
    """The night's `outcome` (publish, hold, reject, quarantine or skip), and any metrics."""
    registry = Registry(model_root(job))
    with progress.stage("scan") as stage:
        days, inputs = _readable(job, list_window(job, day or default_date(job.retrain)))
        preflight(job.train)
        require_writable(registry.root)
        stage.outcome = f"{inputs.summary}, from {days[0].date} to {days[-1].date}"
    for note in job.notes():
        progress.note(note)
    key = run_id(job, inputs.files, cold, accept)
    while True:  # again only if another command changed the live model meanwhile
        history = registry.entries()
        if done := _entry_for(key, history):
            if done.run and done.run == live_in(history):
                try:
                    ModelFiles.at(registry.run_folder(done.run) / "model").verify()
                except DamagedFile as damage:
                    if not cold:
                        raise unusable(damage) from None
                    key = fingerprint([key, done.run])
                    continue
            progress.note(f"The night of {done.date} has run before, on the same files.")
            result = _result(registry, done)
            if result["promoted"] and live_in(history) != done.run:
                since = f"its model has since given way to {live_in(history)}"
                cure = "`mdctr publish` brings it back if it is whole, and --fresh trains another"
                return result | _skipped(days, f"{since}; {cure}")
            if done.run and not done.goes_live and live_in(history) == done.run:
                return result | _skipped(days, "its model has since been published by hand")
            return result
        live = live_in(history)
        reached = succession(history)[-1].date if live else None
        if reached and reached > days[-1].date:
            return _skipped(days, f"the live model is of {reached}, a later day")
        seconds: dict[str, float] = {}
        with start_workers(job.train, [registry.root, *inputs.places], seconds) as workers:
            workers.warm_up()
            from pipeline.retraining.run import (
                RetrainRun,
                open_live,  # while the workers start
            )

            model = open_live(registry.run_folder(live), cold) if live else None
            known = inputs.with_integers(scoring_columns(model).integers if model else ())
            night = RetrainRun(job, days, known, registry, model, key, None if model else live)
            if (entry := night.work(workers, cold, accept, seconds)) is None:
                return _skipped(
                    days, "the live model has already trained on this day; try the next"
                )
            written = _record_unless_overtaken(registry, entry, live)
        if written:
            retire_old_runs(registry, job.retrain.keep)
            return _result(registry, written)
        progress.note("The registry changed during this run, so the night is decided again.")


def _readable(job: Job, days: list[Day]) -> tuple[list[Day], Inputs]:
    """A malformed day is an error on its own night, and is left out of the following ones."""

    def opened(*some: Day) -> Inputs:
        return inputs_of(job, {"train": scan([file for day in some for file in day.files])})

    with suppress(UserError):
        return days, opened(*days)
    opened(days[-1])
    kept = []
    for day in days[:-1]:
        try:
            opened(day, days[-1])
            kept.append(day)
        except UserError as error:
            progress.note(f"Day {day.date} is left out. {error}")
    return [*kept, days[-1]], opened(*kept, days[-1])


def _record_unless_overtaken(registry: Registry, entry: Entry, live: str | None) -> Entry | None:
    def decide(history: list[Entry]) -> Entry | None:
        is_current = live_in(history) == live
        return entry if is_current and not _entry_for(entry.details["night"], history) else None

    return record(registry, decide, require_usable_on_cluster)


def _entry_for(key: str, history: list[Entry]) -> Entry | None:
    return next((entry for entry in history if entry.details.get("night") == key), None)


def _result(registry: Registry, entry: Entry) -> dict[str, Any]:
    run = RunFolder(registry.run_folder(entry.run)) if entry.run else None
    try:
        metrics = run.metrics() if run and run.is_finished else {}
    except DamagedFile as damage:
        progress.note(f"{damage} The night's figures are lost, and its verdict stands.")
        metrics = {}
    verdict: dict[str, Any] = {
        "outcome": entry.action,
        "date": entry.date,
        "reasons": entry.reasons,
    }
    verdict |= {"run": entry.run, "against": entry.details.get("against")}
    return metrics | verdict | {"promoted": entry.action == "publish"}


def _skipped(days: list[Day], reason: str) -> dict[str, Any]:
    return {"outcome": "skip", "date": days[-1].date, "reasons": [reason], "promoted": False}
