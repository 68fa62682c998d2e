"""One night: list the window, screen its days, make a model, and record the verdict."""

from contextlib import suppress
from datetime import date
from typing import Any

from pipeline import progress
from pipeline.errors import UserError
from pipeline.inputs import Inputs, inputs_of
from pipeline.job import Job
from pipeline.logs.scan import scan
from pipeline.modelfiles import ModelFiles
from pipeline.registry import Entry, Registry, live_in, succession
from pipeline.retraining.retention import retire_old_runs
from pipeline.retraining.window import Day, default_date, list_window
from pipeline.runfolder import RunFolder, model_root, run_id
from pipeline.storage import require_writable
from pipeline.training.hire import preflight


def retrain(job: Job, day: date | None, cold: bool = False, accept: bool = False) -> dict[str, Any]:
    """The night's `outcome` (publish, reject, quarantine or skip), and any model's metrics."""
    registry = Registry(model_root(job))
    with progress.stage("scan") as stage:
        days, inputs = _readable(job, list_window(job, day or default_date(job.retrain)))
        preflight(job.train)
        require_writable(registry.root)
        stage.outcome = f"{inputs.summary}, from {days[0].date} to {days[-1].date}"
    key = run_id(job, inputs.files, cold, accept)
    while True:  # again only if another command changed the live model meanwhile
        history = registry.entries()
        if done := _entry_for(key, history):
            progress.note(f"The night of {done.date} has run before, on the same files.")
            result = _result(registry, done)
            if result["promoted"] and live_in(history) != done.run:
                since = f"its model has since given way to {live_in(history)}"
                return result | _skipped(days, f"{since}; `mdctr publish` brings it back")
            return result
        live = live_in(history)
        model = ModelFiles.open(registry.run_folder(live)) if live else None
        reached = succession(history)[-1].date if live else None
        if reached and reached > days[-1].date:
            return _skipped(days, f"the live model is of {reached}, a later day")

        from pipeline.retraining.night import Night  # Ray loads only when there is work

        entry = Night(job, days, inputs, registry, model, key).work(cold, accept)
        if entry is None:
            return _skipped(days, "the live model has already trained on this day; try the next")
        if written := _append_unless_overtaken(registry, entry, live):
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


def _append_unless_overtaken(registry: Registry, entry: Entry, live: str | None) -> Entry | None:
    def decide(history: list[Entry]) -> Entry | None:
        is_current = live_in(history) == live
        return entry if is_current and not _entry_for(entry.details["night"], history) else None

    return registry.append(decide)


def _entry_for(key: str, history: list[Entry]) -> Entry | None:
    return next((entry for entry in history if entry.details.get("night") == key), None)


def _result(registry: Registry, entry: Entry) -> dict[str, Any]:
    run = RunFolder(registry.run_folder(entry.run)) if entry.run else None
    metrics = run.metrics() if run and run.is_finished else {}
    verdict = {"outcome": entry.action, "date": entry.date, "reasons": entry.reasons}
    return metrics | verdict | {"promoted": entry.action == "publish"}


def _skipped(days: list[Day], reason: str) -> dict[str, Any]:
    return {"outcome": "skip", "date": days[-1].date, "reasons": [reason], "promoted": False}
