"""The registry: numbered entries under OUTPUT/NAME/registry, each written once and never changed.

Every entry names the live run after it, so a reader needs only the last. Two writers that reach for
the same number cannot both get it; the loser reads the winner's entry and decides again.
"""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import UTC, datetime
from typing import Any, Literal

from pipeline.storage import Location
from pipeline.storage.documents import DamagedFile, parsing, read_document, with_checksum

FORMAT = 2
_NAME = re.compile(r"\d{8}\.json")
_NIGHTLY_RUN = re.compile(r"\d{4}-\d\d-\d\d-[0-9a-f]{12}(-\d+)?")
_RUN = re.compile(r"\w[\w.-]*")


@dataclass(frozen=True)
class Entry:
    action: Literal["publish", "reject", "hold", "quarantine", "rollback", "damaged"]
    run: str | None = None  # published, kept back, or gone back to
    date: str | None = None  # the last day of a nightly run's window
    reasons: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    # Set when the entry is written:
    number: int = 0
    at: str = ""
    live: str | None = None
    was_live: str | None = None  # which says what a damaged entry before this one did

    @property
    def goes_live(self) -> bool:
        return self.action in ("publish", "rollback")


@dataclass(frozen=True)
class Registry:
    root: Location  # OUTPUT/NAME

    def run_folder(self, run: str) -> Location:
        return self.root / "runs" / run

    def live_run(self) -> Location | None:
        files = self._files()
        last = [_read(file) for file in files[-1:]]
        live = live_in(self.entries() if last and last[0].action == "damaged" else last)
        return self.run_folder(live) if live else None

    def entries(self) -> list[Entry]:
        """A file that cannot be read is an entry of the action `damaged`, which names it."""
        with ThreadPoolExecutor(16) as threads:
            return list(threads.map(_read, self._files()))

    def finished_runs(self) -> list[str]:
        folders = (self.root / "runs").children()
        return [folder.name for folder in folders if (folder / "metrics.json").is_file()]

    def append(self, decide: Callable[[list[Entry]], Entry | None]) -> Entry | None:
        """For `publishing.live.record` alone, which checks a model before it goes live."""
        while True:
            history = self.entries()
            if (entry := decide(history)) is None:
                return None
            entry = replace(
                entry,
                number=history[-1].number + 1 if history else 1,
                at=datetime.now(UTC).isoformat(timespec="microseconds"),
                live=entry.run if entry.goes_live else live_in(history),
                was_live=history[-1].live if history else None,
            )
            file = self.root / "registry" / f"{entry.number:08d}.json"
            if file.create_json(with_checksum({"format": FORMAT, **asdict(entry)})):
                return entry

    def _files(self) -> list[Location]:
        return [file for file in (self.root / "registry").children() if _NAME.fullmatch(file.name)]


def live_in(history: list[Entry]) -> str | None:
    if history and history[-1].action == "damaged":
        before = next((entry.live for entry in reversed(history) if entry.live), None)
        raise DamagedFile(
            f"{history[-1].reasons[0]} It says which model is live. Say so again with "
            f"`mdctr publish JOB --run RUN_ID`{f'; before it, {before} was' * bool(before)}."
        )
    return history[-1].live if history else None


def is_nightly(run: str | None) -> bool:
    return bool(run and _NIGHTLY_RUN.fullmatch(run))


def succession(history: list[Entry]) -> list[Entry]:
    """The publications that stand, oldest first: the live one is last, its rollback target next.

    A damaged entry stands among them where no later one says what it left live.
    """
    standing: list[Entry] = []

    def go_to(run: str) -> None:
        if run not in (entry.run for entry in standing):
            standing.append(Entry("publish", run, run[:10] if is_nightly(run) else None))
        while standing[-1].run != run:
            standing.pop()

    for before, entry in zip([None, *history], history, strict=False):
        if before and before.action == "damaged":
            if left_live := entry.was_live if entry.goes_live else entry.live:
                go_to(left_live)
            elif entry.action == "publish":
                standing.append(before)
        if entry.action == "publish":
            standing.append(entry)
        elif entry.action == "rollback" and entry.run:
            go_to(entry.run)
    return standing


def _read(file: Location) -> Entry:
    number = int(file.name.removesuffix(".json"))
    try:
        with parsing(file):
            saved = read_document(file, FORMAT)
            saved.setdefault("was_live", None)  # format 1 has none
            entry = Entry(**{key.name: saved[key.name] for key in fields(Entry)})
            datetime.fromisoformat(entry.at)
            runs = filter(None, (entry.run, entry.live, entry.was_live))
            if entry.number != number or not all(map(_RUN.fullmatch, runs)):
                raise ValueError
            return replace(entry, reasons=[*map(str, entry.reasons)], details={**entry.details})
    except DamagedFile as damage:
        return Entry("damaged", reasons=[str(damage)], number=number)
