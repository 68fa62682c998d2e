"""A run's folder: its identity, and the saved result of each finished stage."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from pipeline import __version__, progress
from pipeline.config.job import Job
from pipeline.config.loader import dump_job
from pipeline.data.io.listing import LogFile
from pipeline.storage import Location, require_writable
from pipeline.storage.documents import DamagedFile, parsing, read_document, with_checksum

FORMAT = 1  # of metrics.json and comparison.json
STAGE_FORMAT = 2
METRICS, REPORT, JOB = "metrics.json", "report.html", "job.yaml"
CURVES, _STAGE = "tensorboard/events.out.tfevents.0.mdctr", "stages/{}.json"
FILES = (METRICS, REPORT, JOB, CURVES, _STAGE.format("*"))

# These change how a run is carried out, and not what it computes.
_NOT_IDENTITY: dict[str, Any] = {
    "output": True,
    "data": {"train", "valid", "test"},  # the files that they match count in their place
    "train": {"workers", "device", "checkpoint_seconds", "checkpoint_steps", "retries"},
    "retrain": True,
}


def model_root(job: Job) -> Location:
    return Location.of(job.output) / job.name


def fingerprint(settings: object, files: Iterable[LogFile] = ()) -> str:
    listing = [(file.location.url, file.size, file.strong_version) for file in files]
    return hashlib.sha256(json.dumps([settings, listing]).encode()).hexdigest()[:12]


def run_id(job: Job, files: Mapping[str, Iterable[LogFile]], *more: object) -> str:
    listings = {split: fingerprint(None, found) for split, found in files.items()}
    settings = job.model_dump(mode="json", exclude=_NOT_IDENTITY)
    for section in (settings["features"], settings["domains"]):  # their lists are sets of columns
        section |= {key: sorted(names) for key, names in section.items() if isinstance(names, list)}
    return fingerprint([settings, listings, more, __version__])


@dataclass(frozen=True)
class RunFolder:
    location: Location
    seconds: dict[str, float] = field(default_factory=dict)  # by stage, as first computed

    @classmethod
    def open(cls, parent: Location, name: str, job: Job, fresh: bool = False) -> RunFolder:
        """The latest take of a run, or with `fresh` a new one. A take with a model may be live, so
        it is left alone, and the next is called NAME-2."""
        require_writable(parent)
        takes = (parent / (name if take == 1 else f"{name}-{take}") for take in count(1))
        folder = following = next(takes)
        while (following / JOB).is_file():
            folder, following = following, next(takes)
        if fresh and ((folder / METRICS).is_file() or (folder / "model").children()):
            folder = following
        elif fresh:
            folder.remove()
        if not (folder / JOB).is_file():
            (folder / JOB).write_bytes(dump_job(job).encode())
        run = cls(folder)
        if run.is_finished and run._is_damaged(run.metrics, "It is written again."):
            (run / METRICS).remove()
        return run

    def __truediv__(self, name: str) -> Location:
        return self.location / name

    @property
    def id(self) -> str:
        return self.location.name

    @property
    def is_finished(self) -> bool:
        return (self / METRICS).is_file()

    def metrics(self) -> dict[str, Any]:
        file = self / METRICS
        with parsing(file):
            metrics = read_document(file, FORMAT)
            float(metrics["valid"]["rows"] + metrics["domains"]["count"])
        return metrics

    def once(self, name: str, compute: Callable[[], Any], outcome: Callable[[Any], str]) -> Any:
        """Runs a stage unless it has finished before. Its result is JSON. Of two overlapping runs
        the first to finish a stage decides its result, so both go on from the same."""
        file = self._record(name)
        with progress.stage(name) as stage:
            if not (earlier := self.has_finished(name)):
                result = {"result": compute(), "seconds": stage.seconds}
                file.create_json(with_checksum({"format": STAGE_FORMAT, **result}))
            saved = self._saved(name)
            stage.outcome = outcome(saved["result"]) + " (done before)" * earlier
        self.seconds[name] = saved["seconds"]
        return saved["result"]

    def has_finished(self, stage: str) -> bool:
        """A damaged record is forgotten."""
        if not self._record(stage).is_file():
            return False
        if is_damaged := self._is_damaged(lambda: self._saved(stage), "The stage runs again."):
            self.forget(stage)
        return not is_damaged

    def forget(self, name: str) -> None:
        self._record(name).remove()

    def _saved(self, stage: str) -> dict[str, Any]:
        file = self._record(stage)
        with parsing(file):
            saved = read_document(file, STAGE_FORMAT)
            return {key: saved[key] for key in ("result", "seconds")}

    @staticmethod
    def _is_damaged(read: Callable[[], object], consequence: str) -> bool:
        try:
            read()
        except DamagedFile as damage:
            progress.note(f"{damage} {consequence}")
            return True
        return False

    def _record(self, name: str) -> Location:
        return self / _STAGE.format(name)
