"""Every command on logs of shapes that nothing was tuned on, and a very large table."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.workloads import LARGE, MDCTR, Bench, mdctr, timed
from pipeline.logs import synthetic

ROWS = 500_000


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


SHAPES: dict[str, tuple[str, Callable[[pa.Table], pa.Table], int]] = {
    # design, change, rows in a file
    "string ids": ("demo", _string_ids, 125_000),
    "lists of 100": ("demo", _long_lists, 125_000),
    "200 features": ("demo", _many_features, 125_000),
    "skewed domains": ("unequal", lambda log: log, 125_000),
    "2,500 files": ("demo", lambda log: log, 200),
}


def measure(bench: Bench) -> dict[str, Any]:
    """Seconds for each whole command, with the job that `init` writes and one epoch."""
    figures = {}
    for number, (name, (design, change, file_rows)) in enumerate(SHAPES.items()):
        folder = _emptied(bench, f"shape-{number}")
        plan = replace(synthetic.DESIGNS[design], users=LARGE.users)
        log = change(synthetic.generate(plan, ROWS).drop_columns("true_domain"))
        for start in range(0, ROWS, file_rows):
            pq.write_table(log.slice(start, file_rows), folder / "logs" / f"{start}.parquet")
        job = folder / "job.yaml"
        init = timed(
            ["sh", "-c", '"$@" > "$0"', job, *MDCTR, "init", folder / "logs", "--label", "click"]
        )
        settings = job, f"output={folder}", "train.epochs=1"
        check, run = mdctr("check", *settings), mdctr("run", *settings)
        predict = mdctr(
            "predict", run.result["model"], folder / "logs", "--output", folder / "scores"
        )
        figures[name] = {
            "init": init.seconds,
            "check": check.seconds,
            "run": run.seconds,
            "run again": mdctr("run", *settings).seconds,
            "predict": predict.seconds,
            "stages": run.result["seconds"],
            "features": len(run.result["data"]["features"]),
            "train_rows_per_second": run.result["train"]["rows_per_second"],
        }
        shutil.rmtree(folder)
    return figures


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


def _emptied(bench: Bench, name: str) -> Any:
    shutil.rmtree(bench.work / name, ignore_errors=True)
    (bench.work / name / "logs").mkdir(parents=True)
    return bench.work / name
