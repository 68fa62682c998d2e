"""Kills parts of a run at seeded random moments, on S3 and two nodes, and checks what comes out."""

import json
import os
import random
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from benchmarks.services import Nodes, family, kill, ray_nodes, s3_server, wait_until
from benchmarks.workloads import MDCTR, Bench, synthetic_settings
from pipeline.data import synthetic
from pipeline.data.hashing import mix
from pipeline.storage import Location

ROWS = 200_000
EPOCHS = 2
# Each moment, in the order that a run meets them, and what may be killed in it.
VICTIMS = {
    "profile": ("reader", "node", "driver"),
    "partition": ("reader", "driver"),
    "upload": ("worker", "node", "driver"),
    "train": ("worker", "node", "coordinator", "controller", "driver", "cluster"),
    "export": ("driver",),
    "evaluate": ("reader", "node", "driver"),
}
TITLES = {
    "reader": ("ray::ReadLogs", "ray::_map_task", "ray::IDLE"),
    "worker": ("ray::RayTrainWorker",),
    "coordinator": ("ray::DataCoordinator",),
    "controller": ("ray::TrainController",),
}


class Command:
    """A command on the cluster that is given again whenever it has been killed."""

    def __init__(self, nodes: Nodes, arguments: Sequence[object], log: Path) -> None:
        self.nodes, self._arguments, self._log = nodes, [*map(str, arguments), "--json"], log
        log.write_text("")
        self.give()

    def give(self) -> None:
        with open(self._log, "a") as log:
            self._process = subprocess.Popen(
                [*MDCTR, *self._arguments],
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | self.nodes.environment,
            )

    def has_said(self, words: str) -> bool:
        return words in self._log.read_text()

    def wait_for(self, condition: Callable[[], object]) -> bool:
        """False if the command ends first."""
        wait_until(lambda: condition() or self._process.poll() is not None, 600, every=0.01)
        return self._process.poll() is None

    def strike(self, victim: str, chance: random.Random) -> bool:
        """Whether there was something to kill."""
        nodes = self.nodes
        if victim in ("driver", "cluster"):
            kill(family(self._process.pid))
            killed = self._process.wait() < 0
            if victim == "cluster":
                nodes.stop()
                nodes.start()
            self.give()
            return killed
        if victim == "node":
            nodes.lose(chance.choice(nodes.raylets))
            nodes.add()
            return True
        found = next(filter(None, map(nodes.titled, TITLES[victim])), [])
        kill(chance.sample(found, min(1, len(found))))
        return bool(found)

    def result(self) -> dict[str, Any]:
        printed, _ = self._process.communicate(timeout=600)
        assert self._process.returncode == 0, self._log.read_text()
        return json.loads(printed)


def measure(bench: Bench, trials: int = 4) -> dict[str, Any]:
    with s3_server() as s3, ray_nodes() as nodes:
        job = write_job(bench, Location.of(s3.bucket))
        calm = Command(nodes, ["run", job], bench.work / "faults.log").result()
        results = [
            disturbed(bench, nodes, job, Location.of(s3.bucket), seed) for seed in range(trials)
        ]
    for result in results:
        result["auc_gap"] = abs(result["auc"] - calm["test"]["auc"])
    kills = sum(len(result["kills"]) for result in results)
    return {"undisturbed_auc": calm["test"]["auc"], "kills": kills, "trials": results}


def upsets(bench: Bench) -> dict[str, Any]:
    """The store goes down, for moments and then for good, and an elastic job is given a node."""
    with s3_server() as s3, ray_nodes() as nodes:
        bucket = Location.of(s3.bucket)
        job, log = write_job(bench, bucket), bench.work / "upsets.log"
        results = {"calm": Command(nodes, ["run", job], log).result()}

        command = Command(nodes, ["run", job, "name=short"], log)
        for words in ("✓ split", "epoch", "✓ export"):
            assert command.wait_for(partial(command.has_said, words))
            s3.stop()
            time.sleep(10)
            s3.start()
        results["short outages"] = command.result()

        command = Command(nodes, ["run", job, "name=long"], log)
        assert command.wait_for(partial(command.has_said, "epoch"))
        s3.stop()
        command.wait_for(lambda: False)
        assert command.has_said("the store has failed")
        s3.start()
        command.give()
        results["long outage"] = command.result()

        nodes.lose(nodes.raylets[0])
        elastic = ["name=elastic", "train.workers=[1, 3]", "train.epochs=20"]
        command = Command(nodes, ["run", job, *elastic], log)
        assert command.wait_for(partial(command.has_said, "epoch"))
        nodes.add()
        results["node added"] = command.result()
        assert command.has_said("with 3 workers")
    return {
        name: {"auc": one["test"]["auc"], "epochs": one["train"]["epochs"]}
        for name, one in results.items()
    }


def write_job(bench: Bench, bucket: Location) -> str:
    synthetic.write_log(bucket / "faults", ROWS)
    settings = synthetic_settings({"train": str(bucket / "faults"), "time": "shown_at"})
    settings |= {
        "output": str(bucket / "models"),
        "model": {"replicate_rows": 1_000, "layers": [64, 32]},
        "train": {"workers": 2, "epochs": EPOCHS, "batch_size": 1024, "checkpoint_steps": 20},
    }
    return bench.job("faults", settings)


def disturbed(
    bench: Bench,
    nodes: Nodes,
    job: str,
    bucket: Location,
    seed: int,
    victims: dict[str, tuple[str, ...]] = VICTIMS,
) -> dict[str, Any]:
    chance, root = random.Random(seed), bucket / "models" / f"trial-{seed}"
    command = Command(nodes, ["run", job, f"name={root.name}"], bench.work / f"faults-{seed}.log")
    kills = []

    def written(ending: str) -> list[str]:
        with suppress(FileNotFoundError):
            return [name for name in root.files() if name.endswith(ending)]
        return []

    def step() -> int:
        return max(
            (int(name.split("/")[-2].split("-")[1]) for name in written("worker-1.json")), default=0
        )

    def is_uploading() -> bool:
        return len(written("worker-0.safetensors")) > len(written("worker-0.json")) or step() > 100

    target = chance.randrange(120, 260)
    moments = {
        "profile": (lambda: command.has_said("✓ split"), 0.3),
        "partition": (lambda: command.has_said("✓ profile"), 0.7),
        "upload": (is_uploading, 0),
        "train": (lambda: step() >= target, 0.3),
        "export": (lambda: written("embeddings.safetensors"), 0),
        "evaluate": (lambda: command.has_said("✓ export"), 0.2),
    }
    for moment, (has_come, delay) in moments.items():
        victim, pause = chance.choice(victims[moment]), chance.uniform(0, delay)
        if command.wait_for(has_come):
            time.sleep(pause)
            kills += [f"{victim} in {moment}"] * command.strike(victim, chance)
    metrics = command.result()

    scores = root / "scores"
    arguments = ["predict", root, bucket / "faults", "--output", scores]
    command = Command(nodes, arguments, bench.work / "predict.log")
    if command.wait_for(lambda: written(".parquet")) and not (scores / "_SUCCESS").is_file():
        assert (scores / "INCOMPLETE").is_file()
        kills += ["driver in predict"] * command.strike("driver", chance)
    command.result()

    rows = metrics["train"]["rows"]
    once = {"rows": rows, "checksum": int(mix(np.arange(rows)).sum()) % 2**32}
    return {
        "kills": kills,
        "each_row_once": metrics["train"]["epochs"] == [once] * EPOCHS,
        "each_row_scored_once": len(pq.read_table(scores.path, filesystem=scores.fs)) == ROWS,
        "auc": metrics["test"]["auc"],
    }
