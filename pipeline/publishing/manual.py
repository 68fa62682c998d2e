"""What becomes of the model of `mdctr run`."""

from dataclasses import dataclass, field
from typing import Any

from pipeline.artifacts.registry import Entry, Registry, is_nightly, live_in
from pipeline.artifacts.run import RunFolder
from pipeline.publishing import rules
from pipeline.publishing.live import Check, record
from pipeline.storage.documents import DamagedFile


@dataclass(frozen=True)
class Outcome:
    outcome: str  # publish, hold or reject
    live: str | None  # afterwards
    reasons: list[str] = field(default_factory=list)
    against: dict[str, Any] | None = None  # the model that was live before


def settle(
    run: RunFolder,
    registry: Registry,
    publish: bool | None,
    against: dict[str, Any] | None,
    check: Check,
) -> Outcome:
    """Publishes the run's model or keeps it back. `publish` is None where it was left open."""
    metrics = run.metrics()
    details = {"auc": rules.held_out_scores(metrics)["auc"], "against": against}
    decided: list[Outcome] = []

    def decide(history: list[Entry]) -> Entry | None:
        live, known = live_in(history), {one.action for one in history if one.run == run.id}
        if live == run.id:
            decided.append(Outcome("publish", live))
            return None
        if reasons := rules.at_chance(metrics):
            entry = Entry("reject", run.id, None, reasons, details)
        elif reason := _reason_to_hold(history, run.id, publish):
            entry = Entry("hold", run.id, None, [reason], details)
        else:
            entry = Entry("publish", run.id, details=details)
        after = run.id if entry.goes_live else live
        decided.append(Outcome(entry.action, after, entry.reasons, against))
        return entry if entry.goes_live or not known else None

    if not record(registry, decide, check) and decided[-1].live == run.id:
        try:
            check(run / "model")
        except DamagedFile as damage:
            raise DamagedFile(
                f"The live model cannot be used. {damage.cause}", damage.cure
            ) from None
    return decided[-1]


def _reason_to_hold(history: list[Entry], run: str, publish: bool | None) -> str | None:
    if publish is not None:
        return None if publish else "--no-publish was given"
    if any(is_nightly(entry.live) for entry in history):
        return "`mdctr retrain` publishes under this name"
    if any(entry.live == run for entry in history):
        return "it was live before, and has been replaced"
    return None
