"""The jobs that benchmarks run, and how a whole command is measured."""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import psutil
import yaml

from benchmarks.services import family
from pipeline.data import synthetic
from pipeline.storage import Location

ROOT = Path(__file__).parent.parent
MDCTR = [sys.executable, "-m", "pipeline"]
LARGE = replace(synthetic.DESIGNS["demo"], users=2_000_000, ads=50_000)
# Training workers bind their threads to cores, so other processes that are timed do too.
THREADS_APART = {"OMP_PROC_BIND": "true"}
REAL = {
    "kuairand": "kuairand-pure",
    "criteo": "criteo-sample",
    "hillstrom": "hillstrom-email",
    "movielens": "movielens-1m",
    "flights": "flights-2013",
    "hotel": "hotel-bookings",
}


@dataclass(frozen=True)
class Bench:
    work: Path  # logs, jobs and models are made here
    data: Path | None  # the real data sets

    def job(self, name: str, settings: dict[str, Any]) -> str:
        file = self.work / f"{name}.yaml"
        file.write_text(
            yaml.safe_dump({"output": str(self.work / "output")} | settings | {"name": name})
        )
        return str(file)

    def log(self, name: str, rows: int, design: synthetic.Design, days: int = 10) -> Path:
        folder = self.work / "logs" / name
        if not (folder / "_SUCCESS").exists():
            synthetic.write_log(Location.of(folder), rows, design, days)
            (folder / "_SUCCESS").touch()
        return folder

    def synthetic_job(self, name: str, rows: int, design: synthetic.Design = LARGE) -> str:
        """Eight days train, one validates and one tests, so that peers get the same splits."""
        days = sorted(map(str, self.log(name, rows, design).glob("date=*")))
        data = {"train": days[:8], "valid": days[8], "test": days[9]}
        return self.job(name, synthetic_settings(data))

    def real_job(self, name: str, **sections: Any) -> str:
        assert self.data, "give --data"
        settings = yaml.safe_load((ROOT / "jobs" / f"{name}.yaml").read_text())
        for split in ("train", "valid", "test"):
            settings["data"][split] = str(self.data / REAL[name] / f"{split}.parquet")
        return self.job(name, settings | sections)


def synthetic_settings(data: dict[str, Any]) -> dict[str, Any]:
    return {
        "data": data | {"label": "click"},
        "features": synthetic.FEATURES,
        "domains": {"metadata": synthetic.METADATA},
    }


@dataclass
class Measured:
    seconds: float = 0.0
    status: int = 0
    result: Any = None  # the JSON that the command printed
    messages: str = ""
    peak_mb: float = 0.0  # of all its processes together, shared pages counted once
    process_mb: dict[str, float] = field(default_factory=dict)  # private memory, by kind


def timed(command: Sequence[object], watch_memory: bool = False, check: bool = True) -> Measured:
    measured = Measured()
    with TemporaryFile("w+") as out, TemporaryFile("w+") as err:
        started = time.monotonic()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err)
        while watch_memory and process.poll() is None:
            _sample_memory(process.pid, measured)
            time.sleep(0.5)
        measured.status = process.wait()
        measured.seconds = round(time.monotonic() - started, 2)
        printed, measured.messages = ((file.seek(0), file.read())[1] for file in (out, err))
    assert not (check and measured.status), f"{command} failed:\n{measured.messages[-3000:]}"
    with suppress(ValueError, IndexError):
        measured.result = json.loads(printed if printed[0] == "{" else printed.splitlines()[-1])
    return measured


def mdctr(*arguments: object, **options: bool) -> Measured:
    return timed([*MDCTR, *arguments, "--json"], **options)


def _sample_memory(pid: int, measured: Measured) -> None:
    total = 0
    for process in family(pid):
        with suppress(psutil.Error, OSError, IndexError, KeyError):
            lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()[1:]
            sizes = {line.split()[0]: int(line.split()[1]) / 1000 for line in lines}
            total += sizes["Pss:"]
            title = process.cmdline()[0].split()[0]
            kind = "driver" if process.pid == pid else title if "::" in title else "ray"
            measured.process_mb[kind] = max(measured.process_mb.get(kind, 0), sizes["Anonymous:"])
    measured.peak_mb = max(measured.peak_mb, total)
