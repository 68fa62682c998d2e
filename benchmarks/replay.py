"""Replays nights of retraining: a drifting synthetic log on S3, and real flights by month."""

import subprocess
from dataclasses import replace
from datetime import timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

from benchmarks.services import family, kill, s3_server, wait_until
from benchmarks.workloads import MDCTR, REAL, Bench, mdctr, synthetic_settings
from pipeline import Model
from pipeline.data import synthetic
from pipeline.storage import Location

DRIFTING = replace(synthetic.DESIGNS["demo"], drift=0.03, new_ids=0.02)
DAY_ROWS = 100_000
WINDOW, NIGHTS = 7, 14
FLIPPED, NULLED, KILLED = 3, 7, 10  # nights, counted from 0
AGAINST_COLD = (2, 9, 13)


def synthetic_nights(bench: Bench) -> list[dict[str, Any]]:
    """Models are judged on 300,000 clean rows of the next day, which no run ever sees."""
    nights = []
    with s3_server() as s3:
        logs, output = Location.of(s3.bucket) / "logs", Location.of(s3.bucket) / "models"
        settings = synthetic_settings({"train": str(logs), "time": "shown_at"})
        job = bench.job("nights", settings | {"output": str(output)})
        live = None
        for day in range(WINDOW + NIGHTS - 1):
            night, date = day - WINDOW + 1, synthetic.FIRST_DAY + timedelta(day)
            synthetic.write_day(logs, [_day(day, night)], date)
            if night < 0:
                continue
            if night == KILLED:
                _kill_while_training(job, date, output / "nights" / "runs")
            run = mdctr("retrain", job, "--date", date, check=False)
            assert run.result, run.messages
            record, result = _record(run), run.result
            tomorrow = synthetic.generate(DRIFTING, 300_000, day + 1, part=99)
            if "model" in result:
                model = Model.load(result["model"])
                record["auc"] = _auc(model, tomorrow)
                if live:
                    same = model.predict_domain(tomorrow) == live.predict_domain(tomorrow)
                    record |= {"live_auc": _auc(live, tomorrow), "same_domain": float(same.mean())}
                live = model if result["promoted"] else live
            if night in AGAINST_COLD:
                cold = mdctr("retrain", job, "--date", date, f"name=cold-{night}")
                record["cold"] = _record(cold) | {
                    "auc": _auc(Model.load(cold.result["model"]), tomorrow)
                }
            nights.append(record)
    return nights


def flights_by_month(bench: Bench) -> list[dict[str, Any]]:
    folder = bench.data / REAL["flights"]
    flights = pa.concat_tables(
        pq.read_table(folder / f"{s}.parquet") for s in ("train", "valid", "test")
    )
    logs = bench.work / "logs" / "flights"
    for month in range(1, 13):
        (logs / f"date=2013-{month:02}-01").mkdir(parents=True, exist_ok=True)
        rows = flights.filter(pc.field("month") == month)
        pq.write_table(rows, logs / f"date=2013-{month:02}-01" / "part-0.parquet")
    (Location.of(bench.work) / "by-month").remove()
    job = bench.real_job(
        "flights",
        output=str(bench.work / "by-month"),
        data={"train": str(logs), "label": "label", "time": "scheduled_at"},
        retrain={"period": "month", "window_days": 3},
    )
    dates = [f"2013-{month:02}-01" for month in range(3, 13)]
    return [_record(mdctr("retrain", job, "--date", date, check=False)) for date in dates]


def _day(day: int, night: int) -> pa.Table:
    rows = synthetic.generate(DRIFTING, DAY_ROWS, day)
    if night == FLIPPED:
        flipped = pc.subtract(1, rows["click"]).cast(rows["click"].type)
        return rows.set_column(rows.schema.get_field_index("click"), "click", flipped)
    if night == NULLED:
        nulls = pa.nulls(len(rows), rows["ad_category"].type)
        return rows.set_column(rows.schema.get_field_index("ad_category"), "ad_category", nulls)
    return rows


def _kill_while_training(job: str, date: object, runs: Location) -> None:
    arguments = ["retrain", job, "--date", str(date), "train.checkpoint_steps=20"]
    process = subprocess.Popen([*MDCTR, *arguments], stderr=subprocess.DEVNULL)
    wait_until(
        lambda: any(n.startswith(str(date)) and n.endswith("worker-0.json") for n in runs.files())
    )
    kill(family(process.pid))
    assert process.wait() < 0


def _record(run: Any) -> dict[str, Any]:
    result = run.result
    record = {key: result[key] for key in ("date", "outcome", "reasons")} | {"seconds": run.seconds}
    if "model" in result:
        record |= {
            "start": result["night"]["start"],
            "domains": result["domains"]["count"],
            "train_rows": result["train"]["rows"],
            "step_seconds": result["train"]["seconds"],
            "train_stage_seconds": result["seconds"]["train"],
            "holdout_auc": result["holdout"]["auc"],
        }
    return record


def _auc(model: Model, rows: pa.Table) -> float:
    return float(roc_auc_score(rows["click"], model.predict(rows)))
