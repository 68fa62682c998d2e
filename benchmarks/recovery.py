"""How well discovery recovers the domains planted in synthetic logs, and finds none in the rest.

python -m benchmarks.recovery [--seeds N] [DESIGN ...]
"""

import argparse
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.metrics import adjusted_mutual_info_score

from pipeline.config.job import Domains
from pipeline.data.columns import Columns
from pipeline.data.convert.canonical import canonical
from pipeline.data.splits import class_rates
from pipeline.data.synthetic import DESIGNS, METADATA, Design, Metadata, generate
from pipeline.domains.discover import discover


def _held_back(m: Metadata) -> np.ndarray:
    """Written after discovery was finished, and never used to change it."""
    abroad = np.isin(m.country, (1, 4, 5, 8))
    return np.select(
        [(m.device == 1) & (m.price < 13.5), abroad & (m.site % 4 == 0), abroad], [1, 2, 3], 0
    )


ALL_DESIGNS = DESIGNS | {"held_back": Design(_held_back, 4)}
ROWS = 400_000
MORE_ROWS = {"rare_clicks": 1_000_000, "many_values": 4_000_000}
FEATURES = Columns(
    ids=("user_id", "ad_id", "ad_category", "user_segment", "site", "device", "country"),
    lists=("tags",),
    numbers=("position", "price"),
)
KINDS = Columns(ids=("site", "device", "country"), numbers=("price",))
READ = replace(FEATURES, names=KINDS.ids, label="click")


def sample_of(design: Design, rows: int) -> pa.Table:
    """A log's discovery sample, in which clicks fill up to half of the rows, as in a run."""
    log = generate(design, rows)
    clicks = log["click"].to_numpy()
    rates = class_rates(np.bincount(clicks), Domains().sample_rows)
    kept = np.random.default_rng(0).random(rows) < rates[clicks]
    sample = canonical(log.filter(kept), READ)
    return sample.append_column("sample_weight", [1 / rates[clicks[kept]]])


def recover(design: Design, sample: pa.Table, metric: str) -> dict[str, float]:
    """Discovers domains in the sample, and scores them on fresh rows."""
    settings = Domains.model_validate({"metadata": METADATA, "metric": metric})
    start = time.process_time()
    found = discover(sample, FEATURES, KINDS, settings, design.seed)
    seconds = time.process_time() - start
    fresh = generate(design, 50_000, part=1)
    domains = found.partition.assign(canonical(fresh, READ))
    ami = adjusted_mutual_info_score(fresh["true_domain"].to_numpy(), domains)
    return {"ami": float(ami), "count": found.partition.count, "cpu_seconds": seconds}


def measure(designs: Mapping[str, Design] = ALL_DESIGNS, seeds: int = 5) -> dict[str, Any]:
    """Each design with domains gets `seeds` logs, and each without gets twice as many."""
    planted: dict[str, Any] = {}
    counts = []
    for name, design in designs.items():
        rows, metrics = MORE_ROWS.get(name, ROWS), ("auto", "mmc")
        if design.domains == 1:
            for seed in range(2 * seeds):
                seeded = replace(design, seed=seed)
                counts.append(recover(seeded, sample_of(seeded, rows), "auto")["count"])
            continue
        planted[name] = {"rows": rows, "domains": design.domains} | {m: [] for m in metrics}
        for seed in range(seeds):
            seeded = replace(design, seed=seed)
            sample = sample_of(seeded, rows)
            for metric in metrics:
                planted[name][metric].append(recover(seeded, sample, metric))
    return {"planted": planted, "none": {"logs": len(counts), "one_domain": counts.count(1)}}


def show(results: dict[str, Any]) -> None:
    print(
        "| Design | Rows | Domains | Metric | Mean AMI | Least AMI | Counts found | CPU seconds |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for name, result in results["planted"].items():
        for metric in ("auto", "mmc"):
            ami, counts, seconds = zip(*(run.values() for run in result[metric]), strict=True)
            print(
                f"| {name} | {result['rows']:,} | {result['domains']} | {metric} "
                f"| {np.mean(ami):.3f} | {min(ami):.3f} | {', '.join(map(str, counts))} "
                f"| {np.mean(seconds):.1f} |"
            )
    print("\nOne domain in {one_domain} of {logs} logs that have none.".format(**results["none"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(ALL_DESIGNS))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    show(measure({name: ALL_DESIGNS[name] for name in arguments.designs}, arguments.seeds))
