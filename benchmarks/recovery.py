"""How well discovery recovers the domains planted in synthetic logs, and finds none in the rest.

python -m benchmarks.recovery [--seeds N] [DESIGN ...]
"""

import argparse
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.metrics import adjusted_mutual_info_score

from pipeline.config.job import Domains
from pipeline.data import synthetic
from pipeline.data.columns import Columns, id_of, number_of
from pipeline.data.convert.canonical import canonical
from pipeline.data.splits import class_rates
from pipeline.data.synthetic import DESIGNS, METADATA, Design, Metadata, generate
from pipeline.domains.discover import discover, sum_over_table
from pipeline.features.profile import SAMPLE_CELLS
from pipeline.metrics.formulas import log_loss


def _held_back(m: Metadata) -> np.ndarray:
    """Written after discovery was finished, and never used to change it."""
    abroad = np.isin(m.country, (1, 4, 5, 8))
    return np.select(
        [(m.device == 1) & (m.price < 13.5), abroad & (m.site % 4 == 0), abroad], [1, 2, 3], 0
    )


ALL_DESIGNS = DESIGNS | {
    "held_back": Design(_held_back, 4),
    "wide": DESIGNS["demo"],
    "wide_rate_shift": DESIGNS["rate_shift"],
}
NOISE = {"wide": 200, "wide_rate_shift": 200}  # features that mean nothing; half are ids
NOISE_ID_VALUES = (2, 10, 30, 200, 1_000, 20_000)
FRESH_ROWS = 50_000
ROWS = 400_000
MORE_ROWS = {"rare_clicks": 1_000_000, "many_values": 4_000_000}
FEATURES = Columns(
    ids=("user_id", "ad_id", "ad_category", "user_segment", "site", "device", "country"),
    lists=("tags",),
    numbers=("position", "price"),
)
KINDS = Columns(ids=("site", "device", "country"), numbers=("price",))
READ = replace(FEATURES, names=KINDS.ids, label="click")


def sample_of(log: pa.Table, noise: int) -> tuple[pa.Table, Columns]:
    """A log's discovery sample as in a run, with `noise` more features, and all its features."""
    rng, clicks = np.random.default_rng(0), log["label"].to_numpy()
    size = min(Domains().sample_rows, SAMPLE_CELLS // (len(FEATURES.all) + noise))
    rates = class_rates(np.bincount(clicks), size)[clicks]
    kept = rng.random(len(log)) < rates
    sample = log.filter(kept).append_column("sample_weight", [1 / rates[kept]])
    names = tuple(f"noise{number}" for number in range(noise))
    added = Columns(ids=names[::2], numbers=names[1::2])
    for name, values in zip(added.ids, cycle(NOISE_ID_VALUES)):
        sample = sample.append_column(id_of(name), [rng.integers(values, size=len(sample))])
    for name in added.numbers:
        sample = sample.append_column(number_of(name), [rng.normal(size=len(sample))])
    return sample, FEATURES | added


def recover(design: Design, log: pa.Table, noise: int, metric: str) -> dict[str, float]:
    """Discovers domains in a canonical log, and scores them on fresh rows."""
    settings = Domains.model_validate({"metadata": METADATA, "metric": metric})
    (sample, features), over_log = sample_of(log, noise), partial(sum_over_table, log)
    start = time.process_time()
    found = discover(sample, features, KINDS, settings, design.seed, over_log=over_log)
    seconds = time.process_time() - start
    fresh = generate(design, FRESH_ROWS, part=1)
    domains = found.partition.assign(canonical(fresh, READ))
    ami = adjusted_mutual_info_score(fresh["true_domain"].to_numpy(), domains)
    return {"ami": float(ami), "count": found.partition.count, "cpu_seconds": seconds}


def oracle(design: Design, log: pa.Table) -> float:
    """The AMI that the log's clicks allow, where the site alone decides the domain.

    The oracle knows every planted effect, and lacks only each site's domain. It takes the one under
    which the site's clicks in the whole log are likeliest, which is the Bayes classifier.
    """

    def redrawn(rows: int, part: int) -> Any:  # the draws that `generate` makes
        return synthetic._draw(design, rows, 0, np.random.default_rng([design.seed, 1, 0, part]))

    draw, fresh, clicks = redrawn(len(log), 0), redrawn(FRESH_ROWS, 1), log["label"].to_numpy()
    assert np.array_equal(draw.user, log[id_of("user_id")])
    losses = []
    for domain in range(design.domains):
        logits = synthetic._logits(design, draw._replace(domain=np.full(len(log), domain)), 0)
        loss = log_loss(logits + synthetic._intercept(design), clicks)
        losses.append(np.bincount(draw.metadata.site, loss, design.sites))
    return float(
        adjusted_mutual_info_score(fresh.domain, np.argmin(losses, 0)[fresh.metadata.site])
    )


def measure(designs: Mapping[str, Design] = ALL_DESIGNS, seeds: int = 5) -> dict[str, Any]:
    """Each design with domains gets `seeds` logs, and each without gets twice as many."""
    planted: dict[str, Any] = {}
    counts = []
    for name, design in designs.items():
        rows, noise, metrics = MORE_ROWS.get(name, ROWS), NOISE.get(name, 0), ("auto", "mmc")
        if design.domains > 1:
            planted[name] = {"rows": rows, "domains": design.domains} | {m: [] for m in metrics}
        for seed in range(seeds if design.domains > 1 else 2 * seeds):
            seeded = replace(design, seed=seed)
            log = canonical(generate(seeded, rows), READ)
            if design.domains == 1:
                counts.append(recover(seeded, log, noise, "auto")["count"])
                continue
            for metric in metrics:
                planted[name][metric].append(recover(seeded, log, noise, metric))
            if name == "many_values":
                planted[name].setdefault("oracle", []).append(oracle(seeded, log))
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
        if ami := result.get("oracle"):
            print(f"| {name} | | | oracle | {np.mean(ami):.3f} | {min(ami):.3f} | | |")
    print("\nOne domain in {one_domain} of {logs} logs that have none.".format(**results["none"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(ALL_DESIGNS))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    show(measure({name: ALL_DESIGNS[name] for name in arguments.designs}, arguments.seeds))
