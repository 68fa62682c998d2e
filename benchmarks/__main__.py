"""Runs the benchmarks, or the named ones, and keeps their figures as JSON in the work folder."""

import argparse
import json
from importlib import import_module
from pathlib import Path

from benchmarks.workloads import ROOT, Bench

BENCHMARKS = {
    "towers": "speed.tower_steps",
    "startup": "speed.startup",
    "race": "rivals.race",
    "loading": "speed.loading_and_predict",
    "latency": "speed.latency",
    "scale": "speed.scale",
    "shapes": "shapes.measure",
    "tables": "shapes.large_tables",
    "accuracy": "accuracy.against_peers",
    "catboost": "accuracy.against_catboost",
    "sharding": "accuracy.sharding",
    "solver": "rivals.solver",
    "recovery": "gains.recovery",
    "gains": "gains.planted",
    "harm": "gains.real",
    "faults": "faults.measure",
    "upsets": "faults.upsets",
    "replay": "replay.synthetic_nights",
    "flights": "replay.flights_by_month",
}
NEED_DATA = {"accuracy", "catboost", "sharding", "harm", "flights"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)}")
    parser.add_argument("--data", type=Path, help="the folder of the real data sets")
    parser.add_argument("--work", type=Path, default=ROOT / "benchmarks" / "work")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    bench = Bench(options.work.resolve(), options.data and options.data.resolve())
    bench.work.mkdir(parents=True, exist_ok=True)
    for name in options.names or BENCHMARKS:
        if name in NEED_DATA and not bench.data:
            print(f"{name}: skipped, because it needs --data")
            continue
        module, function = BENCHMARKS[name].split(".")
        figures = getattr(import_module(f"benchmarks.{module}"), function)(bench)
        (bench.work / f"{name}.json").write_text(json.dumps(figures, indent=1))
        print(f"{name}: {json.dumps(figures)}", flush=True)


if __name__ == "__main__":
    main()
