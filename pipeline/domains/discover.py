"""Domain discovery, from a sample of training rows to an explained partition.

`sample` is a canonical table in log order. It has `label`, the columns of `features` and
`metadata`, `name:` columns for `metadata.ids`, and `sample_weight`: the number of training rows
that each sampled row represents. It may have `traffic_weight`: what each of those counts for in
shares and click rates, given the job's weights and negative sampling.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from pipeline.config.job import MAX_DOMAINS, Domains
from pipeline.data.columns import Columns
from pipeline.domains.axes import Axis
from pipeline.domains.data import FOLDS, OverBlocks, in_memory, prepare_data
from pipeline.domains.explain.description import Discovery, describe
from pipeline.domains.partition import Partition
from pipeline.domains.selection.columns import usable_axes
from pipeline.domains.selection.search import (
    ONE_DOMAIN,
    TRIED_COLUMNS,
    Candidate,
    Search,
    by_value,
    choose,
)
from pipeline.domains.transfer.rare_values import SumOverLog, place_rare_values, sum_over_table

__all__ = [
    "Discovery",
    "OverBlocks",
    "SumOverLog",
    "best_column",
    "describe",
    "discover",
    "in_memory",
    "is_better",
    "partitions_by_count",
    "sum_over_table",
]

METRICS = ("transfer", "mmc")
LEAST_LABEL_ROWS = 50
LEAST_COLUMN_ROWS = 20


@threadpool_limits.wrap(1, "blas")  # on these small matrices, more threads only get in the way
def discover(
    sample: pa.Table,
    features: Columns,
    metadata: Columns,
    settings: Domains,
    seed: int,
    over_blocks: OverBlocks = in_memory,
    over_log: SumOverLog | None = None,
) -> Discovery:
    """The partition that `settings` asks for, with its explanation and the candidates' scores.

    With `over_log`, the rare values of a column are placed by all their training rows.
    """
    axes, notes = usable_axes(sample, metadata)
    partition = Partition.single()
    candidates: list[Candidate] = []
    if axes and settings.column:
        sizes = np.bincount(axes[0].levels(axes[0].values(sample)), minlength=axes[0].size)
        partition = by_value(axes[0], sizes, LEAST_COLUMN_ROWS)
        notes += _merged_values(partition, axes[0], sample)
    elif axes and settings.count != 1:
        search = _search(sample, features, axes, seed, settings.loss, over_blocks)
        if search is None:
            notes += ("There are too few clicks or frequent features to tell domains apart.",)
        else:
            partition, candidates = _select(search, settings)
            if partition.method == "transfer":
                partition = place_rare_values(partition, search.data, sample, over_log)
            notes += _remarks(partition, settings)
    described = describe(partition, sample, metadata)
    return replace(described, candidates=tuple(map(_as_json, candidates)), notes=notes)


def best_column(sample: pa.Table, features: Columns, metadata: Columns, seed: int) -> Partition:
    """The paper's 1-Best: the categorical column that cross-validates best, even if it loses."""
    search = _search(sample, features, usable_axes(sample, metadata)[0], seed)
    if search is None:
        return Partition.single()
    return search.partition(max(search.columns(), key=lambda c: c.score.gain, default=ONE_DOMAIN))


def partitions_by_count(
    sample: pa.Table,
    features: Columns,
    metadata: Columns,
    method: str,
    counts: list[int],
    seed: int,
    loss: str = "logloss",
) -> list[Partition]:
    """A partition for each count, or as near as the metadata allows, from one fitted metric."""
    search = _search(sample, features, usable_axes(sample, metadata)[0], seed, loss)
    if search is None:
        return [Partition.single() for _ in counts]
    metric = search.metric(method, max(counts))
    return [metric.partition(count) for count in counts]


def is_better(
    new: Partition,
    old: Partition,
    sample: pa.Table,
    features: Columns,
    metadata: Columns,
    seed: int,
) -> bool:
    """Whether `new` beats `old` beyond noise.

    A learned `new` has seen these rows. So its method and count must also win when they are
    fitted again without the rows that validate them.
    """
    search = _search(sample, features, usable_axes(sample, metadata)[0], seed)
    if search is None:
        return False
    validated = search.validator.rows.ordinals
    new_score, old_score = (
        search.validator.score([p.assign(sample)[validated]] * FOLDS, len(set(p.domains)))
        for p in (new, old)
    )
    if not (new_score - old_score).is_real:
        return False
    if new.method not in METRICS:
        return True
    (refitted,) = search.curve(new.method, len(set(new.domains)))
    return (refitted.score - old_score).is_real


def _search(
    sample: pa.Table,
    features: Columns,
    axes: tuple[Axis, ...],
    seed: int,
    loss: str = "logloss",
    over_blocks: OverBlocks = in_memory,
) -> Search | None:
    """None where there is nothing to learn from."""
    if not axes or np.bincount(sample["label"].to_numpy(), minlength=2).min() < LEAST_LABEL_ROWS:
        return None
    data = prepare_data(sample, features, axes, seed, over_blocks)
    return Search(data, loss) if data.rows.x.nnz else None


def _select(search: Search, settings: Domains) -> tuple[Partition, list[Candidate]]:
    count = None if settings.count == "auto" else settings.count
    methods = METRICS if settings.metric == "auto" else (settings.metric,)
    candidates = [candidate for method in methods for candidate in search.curve(method, count)]
    if settings.metric == "auto":
        candidates += search.columns(TRIED_COLUMNS)
    if count is None:
        partition = search.partition(choose(candidates))
    else:
        ranked = sorted((c for c in candidates if c.count == count), key=lambda c: -c.score.gain)
        partition = Partition.single()
        for candidate in ranked:
            if partition.count < count:
                found = search.partition(candidate, insist=True)
                partition = max(partition, found, key=lambda p: p.count)
    return partition, [ONE_DOMAIN, *candidates]


def _merged_values(partition: Partition, axis: Axis, sample: pa.Table) -> tuple[str, ...]:
    """A note if some values of a given column have no domain of their own."""
    keys, counts = np.unique(axis.values(sample), return_counts=True)
    merged = counts[~np.isin(keys, partition.axes[0].points if partition.axes else [])]
    if not len(merged):
        return ()
    start = f'Column "{axis.column}" has {len(keys):,} values in the sampled rows'
    if partition.count == 1:
        return (f"{start}, but too few with {LEAST_COLUMN_ROWS} rows, so there is one domain.",)
    why = f"a domain needs {LEAST_COLUMN_ROWS} of those rows"
    if merged.max() >= LEAST_COLUMN_ROWS:
        why = f"there can be {MAX_DOMAINS} domains"
    rarest = "the rarest is" if len(merged) == 1 else f"the {len(merged):,} rarest are"
    return (f"{start}, and {why}, so {rarest} merged into domain {partition.domains[-1]}.",)


def _remarks(partition: Partition, settings: Domains) -> tuple[str, ...]:
    if settings.count == "auto":
        none = "No partition did better than one domain on held-out rows."
        return (none,) if partition.count == 1 else ()
    fewer = f"The metadata allows only {partition.count} of the {settings.count} domains asked for."
    return (fewer,) if partition.count < settings.count else ()


def _as_json(candidate: Candidate) -> dict[str, Any]:
    return {
        "method": candidate.method,
        **({"column": candidate.column} if candidate.column else {}),
        "count": candidate.count,
        "gain": round(candidate.score.gain, 6),
        "error": round(candidate.score.error, 6),
    }
