"""What operators do with the registry: look at it, go back, and publish by hand."""

from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from pipeline import progress
from pipeline.errors import UserError, did_you_mean
from pipeline.job import Job
from pipeline.registry import Entry, Registry, live_in, succession
from pipeline.runfolder import RunFolder, model_root


def list_runs(job: Job, max_age_hours: float | None = None) -> dict[str, Any]:
    """A model's age counts from when it was made, also if it went live later or again."""
    registry = Registry(model_root(job))
    history = registry.entries()
    live = live_in(history)
    made = next((entry.at for entry in history if live and entry.run == live), None)
    age = (
        (datetime.now(UTC) - datetime.fromisoformat(made)).total_seconds() / 3600 if made else None
    )
    return {
        "live": live,
        "model": str(registry.run_folder(live) / "model") if live else None,
        "age_hours": age,
        "too_old": max_age_hours is not None and (age is None or age > max_age_hours),
        "runs": [asdict(entry) for entry in history],
    }


def rollback(job: Job) -> dict[str, Any]:
    registry = Registry(model_root(job))

    def go_back(history: list[Entry]) -> Entry:
        standing = succession(history)
        for target in reversed(standing):
            if target.run != standing[-1].run and _is_whole(registry, target.run):
                return Entry("rollback", target.run, target.date)
        raise UserError(f"{registry.root}: there is no earlier model to go back to.")

    return _changing(job, registry, go_back)


def publish(job: Job, run: str) -> dict[str, Any]:
    registry = Registry(model_root(job))
    known = [folder.name for folder in (registry.root / "runs").children()]
    if run not in known or not _is_whole(registry, run):
        hint = did_you_mean(run, set(known) - {run}) or " `mdctr runs` lists them."
        raise UserError(f'{registry.root}: there is no finished run "{run}".{hint}')

    def by_hand(history: list[Entry]) -> Entry | None:
        if live_in(history) == run:
            return None
        date = next((entry.date for entry in history if entry.run == run), None)
        return Entry("publish", run, date, ["published by hand"])

    return _changing(job, registry, by_hand)


def _changing(
    job: Job, registry: Registry, decide: Callable[[list[Entry]], Entry | None]
) -> dict[str, Any]:
    before = registry.live_run()
    if (entry := registry.append(decide)) and before:
        progress.note(f"The live model was {before.name}, and is now {entry.run}.")
    return list_runs(job)


def _is_whole(registry: Registry, run: str | None) -> bool:
    return run is not None and RunFolder(registry.run_folder(run)).is_finished
