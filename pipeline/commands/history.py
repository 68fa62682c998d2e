"""What operators do with the registry: look at it, go back, and publish by hand."""

from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from pipeline import progress
from pipeline.artifacts.registry import Entry, Registry, is_nightly, live_in, succession
from pipeline.artifacts.run import model_root
from pipeline.config.job import Job
from pipeline.errors import UserError, did_you_mean
from pipeline.publishing.live import record, require_usable
from pipeline.storage.documents import DamagedFile


def list_runs(job: Job, max_age_hours: float | None = None) -> dict[str, Any]:
    """A model's age counts from when it was made, also if it went live later or again."""
    registry = Registry(model_root(job))
    history = registry.entries()
    try:
        live = live_in(history)
    except DamagedFile as damage:
        progress.note(str(damage))
        live = None
    made = next((entry.at for entry in history if live and live in (entry.run, entry.live)), None)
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
        live = live_in(history)
        for target in reversed(succession(history)):
            if target.run != live:
                return Entry("rollback", target.run, target.date)
        raise UserError(f"{registry.root}: there is no earlier model to go back to.")

    return _changing(job, registry, go_back)


def publish(job: Job, run: str) -> dict[str, Any]:
    registry = Registry(model_root(job))
    known = [folder.name for folder in (registry.root / "runs").children()]
    if run not in known or not (registry.run_folder(run) / "metrics.json").is_file():
        hint = did_you_mean(run, set(known) - {run}) or " `mdctr runs` lists them."
        raise UserError(f'{registry.root}: there is no finished run "{run}".{hint}')

    def by_hand(history: list[Entry]) -> Entry | None:
        if history and history[-1].live == run:
            require_usable(registry.run_folder(run) / "model")
            return None
        date = run[:10] if is_nightly(run) else None
        return Entry("publish", run, date, ["published by hand"])

    return _changing(job, registry, by_hand)


def _changing(
    job: Job, registry: Registry, decide: Callable[[list[Entry]], Entry | None]
) -> dict[str, Any]:
    before = next((entry.live for entry in registry.entries()[-1:]), None)
    try:
        entry = record(registry, decide)
    except DamagedFile as damage:
        cure = "`mdctr publish JOB --run RUN_ID` can make another run live." if damage.cure else ""
        raise DamagedFile(f"Nothing was changed. {damage.cause}", cure) from None
    if entry and before:
        progress.note(f"The live model was {before}, and is now {entry.run}.")
    return list_runs(job)
