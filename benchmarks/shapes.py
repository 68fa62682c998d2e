"""Every command on logs of shapes that nothing was tuned on, and a very large table."""

import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.workloads import LARGE, MDCTR, Bench, Measured, mdctr, timed
from pipeline.data import synthetic


def _string_ids(log: pa.Table) -> pa.Table:
    for name in ("user_id", "ad_id"):
        text = pc.binary_join_element_wise(
            "7f3a9c1e-5b2d-4e8f-a6c0-", log[name].cast(pa.string()), ""
        )
        log = log.set_column(log.schema.get_field_index(name), name, text)
    return log


def _long_lists(log: pa.Table) -> pa.Table:
    items = np.random.default_rng(0).zipf(1.2, 100 * len(log)) % 200_000
    history = pa.ListArray.from_arrays(np.arange(0, len(items) + 1, 100, np.int32), items)
    return log.append_column("history", history)


def _many_features(log: pa.Table) -> pa.Table:
    random = np.random.default_rng(0)
    for number in range(95):
        log = log.append_column(f"kind_{number}_id", [random.integers(50, size=len(log))])
        log = log.append_column(f"measure_{number}", [random.random(len(log), np.float32)])
    return log


def _unchanged(log: pa.Table) -> pa.Table:
    return log


@dataclass(frozen=True)
class Shape:
    change: Callable[[pa.Table], pa.Table] = _unchanged
    design: str = "demo"
    rows: int = 500_000
    file_rows: int = 125_000


SHAPES = {
    "20,000 rows": Shape(rows=20_000),
    "plain": Shape(),
    "string ids": Shape(_string_ids),
    "lists of 100": Shape(_long_lists),
    "200 features": Shape(_many_features),
    "skewed domains": Shape(design="unequal"),
    "2,500 files": Shape(file_rows=200),
    "4 million rows": Shape(rows=4_000_000),
}
DAYS = ("2026-01-01", "2026-01-02")


def measure(bench: Bench, names: Iterable[str] = SHAPES) -> dict[str, Any]:
    figures = {}
    for name in names:
        folder = _emptied(bench, "shape")
        _write(SHAPES[name], folder / "logs")
        figures[name] = _commands(folder)
        print(f"{name}: {figures[name]}", file=sys.stderr)
        shutil.rmtree(folder)
    return figures


def _write(shape: Shape, logs: Path) -> None:
    design = replace(synthetic.DESIGNS[shape.design], users=LARGE.users)
    for number, day in enumerate(DAYS):
        (logs / f"date={day}").mkdir()
        rows = synthetic.generate(design, shape.rows // len(DAYS), number)
        log = shape.change(rows.drop_columns("true_domain"))
        for start in range(0, len(log), shape.file_rows):
            file = logs / f"date={day}" / f"{start}.parquet"
            pq.write_table(log.slice(start, shape.file_rows), file)


def _commands(folder: Path) -> dict[str, Any]:
    """Seconds for each whole command, with the job that `init` writes and one epoch."""
    logs, file = folder / "logs", folder / "job.yaml"
    init = timed(["sh", "-c", '"$@" > "$0"', file, *MDCTR, "init", logs, "--label", "click"])
    job = file, f"output={folder / 'output'}", "train.epochs=1", "retrain.window_days=1"
    runs = {"init": init, "check": mdctr("check", *job), "run": mdctr("run", *job)}
    metrics = runs["run"].result
    runs["predict"] = mdctr("predict", metrics["model"], logs, "--output", folder / "scores")
    runs["resume"] = _resume(job, Path(metrics["model"]).parent)
    runs["partition"] = mdctr("partition", *job, "name=domains")
    runs["compare"] = mdctr("compare", *job, "--seeds=1", "--partition=auto", "--tower=star")
    mdctr("retrain", *job, "name=nightly", "--date", DAYS[0])
    runs["retrain"] = mdctr("retrain", *job, "name=nightly", "--date", DAYS[1], check=False)
    assert runs["retrain"].result["night"]["start"] == "warm", runs["retrain"].messages
    return {name: run.seconds for name, run in runs.items()} | {
        "stages": metrics["seconds"],
        "features": len(metrics["data"]["features"]),
        "train_rows_per_second": metrics["train"]["rows_per_second"],
    }


def _resume(job: Sequence[object], run: Path) -> Measured:
    """Goes on from the last checkpoint, as if the driver had been killed just after it."""
    shutil.rmtree(run / "model")
    for name in ("metrics", "stages/train", "stages/export", "stages/evaluate"):
        (run / f"{name}.json").unlink()
    return mdctr("run", *job)


def large_tables(bench: Bench, ids: int = 2_200_000, dim: int = 512) -> dict[str, Any]:
    """One table of 4.5 GB, cut by columns over two workers. Figures are private memory in MB."""
    folder = _emptied(bench, "tables")
    random = np.random.default_rng(0)
    for split, rows in {"train": ids, "valid": 20_000, "test": 200_000}.items():
        log = {"user": random.permutation(ids)[:rows], "click": random.random(rows) < 0.1}
        pq.write_table(pa.table(log), folder / "logs" / split, row_group_size=131_072)
    data = {split: str(folder / "logs" / split) for split in ("train", "valid", "test")}
    settings = {
        "output": str(folder),
        "data": data | {"label": "click"},
        "features": {"categorical": ["user"], "min_count": 1},
        "model": {"tower": "mlp", "embedding_dim": dim, "layers": [16]},
        "train": {"workers": 2, "epochs": 1, "batch_size": 16_384},
    }
    run = mdctr("run", bench.job("tables", settings), watch_memory=True)
    model = run.result["model"]
    predict = mdctr(
        "predict", model, data["test"], "--output", folder / "scores", watch_memory=True
    )
    size = (bench.work / model / "embeddings.safetensors").stat().st_size
    shutil.rmtree(folder)
    return {
        "embeddings_mb": size / 1e6,
        "sharded": run.result["train"]["sharded"],
        "stages": run.result["seconds"],
        "run": run.process_mb,
        "predict": predict.process_mb,
    }


def _emptied(bench: Bench, name: str) -> Path:
    shutil.rmtree(bench.work / name, ignore_errors=True)
    (bench.work / name / "logs").mkdir(parents=True)
    return bench.work / name
