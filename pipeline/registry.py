"""The registry: numbered entries under OUTPUT/NAME/registry, each written once and never changed.

Every entry names the live run after it, so a reader needs only the last. Two writers that reach for
the same number cannot both get it; the loser reads the winner's entry and decides again.
"""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal

from pipeline.storage import Location, require_format

FORMAT = 1
_NAME = re.compile(r"\d{8}\.json")


@dataclass(frozen=True)
class Entry:
    action: Literal["publish", "reject", "quarantine", "rollback"]
    run: str | None = None  # published, rejected, or gone back to
    date: str | None = None  # the last day of a nightly run's window
    reasons: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    # Set when the entry is written:
    number: int = 0
    at: str = ""
    live: str | None = None


@dataclass(frozen=True)
class Registry:
    root: Location  # OUTPUT/NAME

    def run_folder(self, run: str) -> Location:
        return self.root / "runs" / run

    def live_run(self) -> Location | None:
        files = self._files()
        live = _read(files[-1]).live if files else None
        return self.run_folder(live) if live else None

    def entries(self) -> list[Entry]:
        with ThreadPoolExecutor(16) as threads:
            return list(threads.map(_read, self._files()))

    def append(self, decide: Callable[[list[Entry]], Entry | None]) -> Entry | None:
        """Adds the entry that `decide` makes of the history so far, if it makes one."""
        while True:
            history = self.entries()
            if (entry := decide(history)) is None:
                return None
            last = history[-1] if history else Entry("publish")
            entry = replace(
                entry,
                number=last.number + 1,
                at=datetime.now(UTC).isoformat(timespec="microseconds"),
                live=entry.run if entry.action in ("publish", "rollback") else last.live,
            )
            file = self.root / "registry" / f"{entry.number:08d}.json"
            if file.create_json({"format": FORMAT, **asdict(entry)}):
                return entry

    def _files(self) -> list[Location]:
        return [file for file in (self.root / "registry").children() if _NAME.fullmatch(file.name)]


def live_in(history: list[Entry]) -> str | None:
    return history[-1].live if history else None


def succession(history: list[Entry]) -> list[Entry]:
    """The publications that stand, oldest first: the live one is last, its rollback target next."""
    standing: list[Entry] = []
    for entry in history:
        if entry.action == "publish":
            standing.append(entry)
        elif entry.action == "rollback":
            while standing and standing[-1].run != entry.run:
                standing.pop()
    return standing


def _read(file: Location) -> Entry:
    saved = require_format(file.read_json(), FORMAT, file)
    del saved["format"]
    return Entry(**saved)
