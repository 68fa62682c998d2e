"""What operators do with the registry: look at it, go back, and publish by hand."""

from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from pipeline import progress
from pipeline.artifacts.model import ModelFiles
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
    live, damaged = None, None
    try:
        if live := live_in(history):
            for file in ModelFiles.at(registry.run_folder(live) / "model").scoring_files:
                file.shapes  # noqa: B018 (checks the header and the size)
    except DamagedFile as damage:
        damaged = f"{damage}{'' if live else _unnamed_runs(registry, history)}"
        progress.note(damaged)
    made = next((entry.at for entry in history if live and live in (entry.run, entry.live)), None)
    age = (
        (datetime.now(UTC) - datetime.fromisoformat(made)).total_seconds() / 3600 if made else None
    )
    return {
        "live": live,
        "model": str(registry.run_folder(live) / "model") if live else None,
        "age_hours": age,
        "too_old": max_age_hours is not None and (age is None or age > max_age_hours),
        "damaged": damaged,
        "runs": [asdict(entry) for entry in history],
    }


def rollback(job: Job) -> dict[str, Any]:
    registry = Registry(model_root(job))

    def go_back(history: list[Entry]) -> Entry:
        live = live_in(history)
        for target in reversed(succession(history)):
            if target.action == "damaged":
                raise UserError(
                    f"{target.reasons[0]} It says which model was live before. Choose one with "
                    f"`mdctr publish JOB --run RUN_ID`.{_unnamed_runs(registry, history)}"
                )
            if target.run != live:
                return Entry("rollback", target.run, target.date)
        raise UserError(f"{registry.root}: there is no earlier model to go back to.")

    return _changing(job, registry, go_back)


def publish(job: Job, run: str) -> dict[str, Any]:
    registry = Registry(model_root(job))
    if run not in (known := registry.finished_runs()):
        hint = did_you_mean(run, known) or " `mdctr runs` lists them."
        raise UserError(f'{registry.root}: there is no finished run "{run}".{hint}')

    def by_hand(history: list[Entry]) -> Entry | None:
        if history and history[-1].live == run:
            require_usable(registry.run_folder(run) / "model")
            return None
        date = run[:10] if is_nightly(run) else None
        return Entry("publish", run, date, ["published by hand"])

    return _changing(job, registry, by_hand)


def _unnamed_runs(registry: Registry, history: list[Entry]) -> str:
    """What a damaged entry is likely to have named."""
    runs = sorted(set(registry.finished_runs()) - {entry.run for entry in history})
    return f" Finished runs that no other entry names: {', '.join(runs)}." if runs else ""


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
