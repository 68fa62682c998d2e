"""The part of a night that needs the cluster."""

from dataclasses import dataclass

from pipeline import progress, stages
from pipeline.artifacts.lineage import signature
from pipeline.artifacts.model import ModelFiles
from pipeline.artifacts.registry import Entry, Registry
from pipeline.artifacts.run import RunFolder, run_id
from pipeline.config.job import Job
from pipeline.data.inputs import Inputs
from pipeline.data.io.scan import scan
from pipeline.data.splits import slices
from pipeline.publishing import rules
from pipeline.publishing.live import unusable
from pipeline.retraining import plan
from pipeline.retraining.candidate import Challenger
from pipeline.retraining.screening import check_days
from pipeline.retraining.window import Day
from pipeline.runtime.passes import map_tasks
from pipeline.storage import Location
from pipeline.storage.documents import DamagedFile
from pipeline.training.launch import Workers


@dataclass(frozen=True)
class RetrainRun:
    job: Job
    days: list[Day]
    inputs: Inputs
    registry: Registry
    live: ModelFiles | None
    key: str  # of the job and the window's files
    damaged: str | None = None  # the live run, if its model cannot score

    def work(
        self, workers: Workers, cold: bool, accept: bool, seconds: dict[str, float]
    ) -> Entry | None:
        """The entry that the night has earned; None if the live model leaves it nothing to do."""
        today = self.days[-1].date
        faults = self._check_days(accept, seconds)
        if faults[today]:
            return Entry("quarantine", None, today, faults[today], {"night": self.key})
        left_out = [f"Day {d} is quarantined: {'; '.join(f)}." for d, f in faults.items() if f]
        good = [day for day in self.days if not faults[day.date]]
        run = self._make_model(good, cold, left_out, workers, seconds)
        if run is None:
            return None
        metrics = run.metrics()
        verdict = metrics["gate"]
        details = {
            "night": self.key,
            "start": metrics["night"]["start"],
            "auc": metrics["holdout"]["auc"],
            "against": verdict.get("against"),
        }
        if not verdict["passed"]:
            return Entry("reject", run.id, today, verdict["reasons"], details)
        holds = verdict.get("holds", [])
        return Entry("hold" if holds else "publish", run.id, today, holds, details)

    def _check_days(self, accept: bool, seconds: dict[str, float]) -> dict[str, list[str]]:
        with progress.stage("screen") as stage:
            own = rules.own_metrics(self.live.folder.parent) if self.live else None
            is_judge = own is None or not rules.at_chance(own)  # of the days' labels
            live_auc = rules.expected_auc(own) if own and is_judge else None
            folder, roles = self.registry.root / "days", self.inputs.roles
            live = self.live if is_judge else None
            faults = check_days(folder, self.days, roles, live, live_auc, accept)
            sound = sum(not found for found in faults.values())
            stage.outcome = f"{sound} of {progress.counted(len(faults), 'day')} sound"
            seconds["screen"] = stage.seconds
        return faults

    def _make_model(
        self,
        days: list[Day],
        cold: bool,
        notes: list[str],
        workers: Workers,
        seconds: dict[str, float],
    ) -> RunFolder | None:
        job, roles, live, today = self.job, self.inputs.roles, self.live, days[-1]
        wanted = signature(job, roles)
        colds = (e.date or "" for e in self.registry.entries() if e.details.get("start") == "cold")
        if live is None or cold:
            why = "it was asked for" if cold else "there is no live model yet"
        else:
            tried = max((date for date in colds if date < today.date), default="")
            why = plan.why_cold(live.lineage, wanted, self.days, job.retrain, tried) or ""
            why = why or plan.why_unfit(live, job) or next(map_tasks(_damage, [live.folder]))
        notes = [*notes, f"This is a cold start: {why}."] if why else notes
        files = {"train": [file for day in days for file in day.files]}
        name = f"{today.date}-{run_id(job, files, live and live.manifest['id'], bool(why))}"
        run = RunFolder.open(self.registry.root / "runs", name, job)
        if run.has_finished("export") and next(map_tasks(_damage, [run / "model"])):
            run = RunFolder.open(self.registry.root / "runs", name, job, fresh=True)
        run.seconds.update(seconds)
        if run.is_finished:
            return run

        last = scan(today.files)
        held = {"valid": job.data.valid_share, "holdout": job.data.test_share}
        ranges = stages.cut(run, last, {"train": 1 - sum(held.values()), **held}, roles)
        clear = plan.beyond_seen(ranges, today, live.lineage, wanted) if live else ranges
        if clear is None:
            return None
        train = plan.unseen_rows(days, clear["train"], live.lineage if live and not why else None)
        if not train:
            return None
        for note in notes:
            progress.note(note)
        splits = {"train": train} | {name: slices(last, clear[name]) for name in held}
        night = {"date": today.date, "start": "cold" if why else "warm", "notes": notes}
        damaged = self.registry.run_folder(self.damaged) if self.damaged else None
        Challenger(run, job, self.inputs, live, not why, damaged).make(splits, workers, night)
        return run


def open_live(run: Location, is_optional: bool) -> ModelFiles | None:
    """The live model, whose scores can be trusted. None if they cannot, and it `is_optional`."""
    try:
        list(map_tasks(_verify_for_a_night, [run / "model"]))
    except DamagedFile as damage:
        if not is_optional:
            raise unusable(damage) from None
        progress.note(f"{damage.cause} So there is no live model to compare with.")
        return None
    return ModelFiles.at(run / "model")


def _verify_for_a_night(folder: Location) -> None:
    model = ModelFiles.at(folder)
    for file in model.scoring_files:
        file.verify()
    model.lineage  # noqa: B018


def _damage(model: Location) -> str:
    try:
        ModelFiles.at(model).verify()
    except DamagedFile as damage:
        return damage.cause.removesuffix(".")
    return ""
