"""Every check that needs no full pass, and an estimate of what the job will take."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline import progress
from pipeline.artifacts.run import model_root
from pipeline.config.job import Job
from pipeline.data import splits as splitting
from pipeline.data.columns import id_of
from pipeline.data.hashing import flat_keys
from pipeline.data.inputs import Inputs, open_inputs
from pipeline.data.io.reading import read
from pipeline.features.kinds import features_of
from pipeline.models.spec import tables_of
from pipeline.runtime import cluster
from pipeline.runtime.fbgemm import require_fbgemm
from pipeline.storage import require_writable
from pipeline.training.placement import bytes_per_worker, column_shards
from pipeline.training.start import preflight

SAMPLE_CHUNKS = 4


def check_job(job: Job) -> dict[str, Any]:
    """Ids are counted in a few chunks and scaled up, so tables of a large log are estimates."""
    with progress.stage("scan") as stage:
        inputs = open_inputs(job)
        preflight(job.train)
        require_writable(model_root(job))
        stage.outcome = inputs.summary
    for note in job.notes():
        progress.note(note)
    if cluster.is_given():
        with cluster.connect(job.train, [model_root(job), *inputs.places]) as resources:
            having = "GPU" if resources.use_gpu else "CPU"
            cluster.on_nodes(partial(require_fbgemm, resources.use_gpu), having=having)
    else:
        resources = cluster.within_container(cluster.local_resources(job.train))
    with progress.stage("sample") as stage:
        train, features = inputs.logs["train"], inputs.roles.inputs
        splits = {name: round(share * train.rows) for name, share in inputs.shares.items()}
        splits |= {name: log.rows for name, log in inputs.logs.items() if name != "train"}
        sample = _sample(inputs)
        if len(sample) == train.rows and len(inputs.shares) > 1:
            _require_shares(inputs, sample)
        growth = splits["train"] / len(sample)
        ids = {
            name: _expected_ids(sample, name, growth, job) for name in features.ids + features.bags
        }
        rows = {name: count + 2 for name, count in ids.items()}
        tables = tables_of(features_of(features), rows, job.model.embedding_dim)
        stage.outcome = f"{len(sample):,} rows read and valid"
    needed = bytes_per_worker(tables, job.model.replicate_rows, resources.now)
    resources.require_memory(needed)
    by_time = "time" if job.data.time else "hash"
    return {
        "rows": sum(log.rows for log in inputs.logs.values()),
        "splits": {
            name: {
                "rows": rows,
                "by": by_time if len(inputs.shares) > 1 and name in inputs.shares else "files",
            }
            for name, rows in splits.items()
        },
        "tables": {
            name: {
                "ids": count,
                "bytes": table.bytes,
                "column_shards": column_shards(table, job.model.replicate_rows),
            }
            for (name, count), table in zip(ids.items(), tables, strict=True)
        },
        "rows_lacking": inputs.lacking,
        "workers": resources.now,
        "device": "gpu" if resources.use_gpu else "cpu",
        "embedding_bytes_per_worker": needed,
    }


def _sample(inputs: Inputs) -> pa.Table:
    columns = inputs.roles.reader.columns
    for split in inputs.logs.keys() - {"train"}:
        read(inputs.logs[split].chunks[0], columns)
    chunks = inputs.logs["train"].chunks
    chosen = np.unique(np.linspace(0, len(chunks) - 1, SAMPLE_CHUNKS).astype(int))
    return pa.concat_tables(read(chunks[index], columns) for index in chosen)


def _require_shares(inputs: Inputs, rows: pa.Table) -> None:
    """The run's own checks of the split. They need all `rows`, so only a small log gets them."""
    log, roles = inputs.logs["train"], inputs.roles
    if roles.data.time:
        place = f'{log.place}: column "{roles.data.time}"'
        splitting.time_cuts(rows["time"].to_numpy(), inputs.shares, place)
        return
    for name, keep in splitting.ranges(inputs.shares, None).items():
        parts = splitting.slices(log, keep)
        counts = [len(roles.reader.read(part)) for part in parts]
        splitting.require_hash_share(name, parts, counts, roles.data.train[0])


def _expected_ids(sample: pa.Table, name: str, growth: float, job: Job) -> int:
    """Ids seen once mark the rate at which new ones still appear (Good and Turing; Heaps's law)."""
    column = sample[id_of(name)]
    keys = flat_keys(column)[0] if pa.types.is_large_list(column.type) else column.to_numpy()
    counts = np.unique(keys, return_counts=True)[1]
    frequent = np.count_nonzero(counts * max(growth, 1) >= job.features.min_count)
    exponent = np.count_nonzero(counts == 1) / max(1, len(counts))
    most = min(job.features.max_ids, len(keys) * growth / job.features.min_count)
    return int(min(most, frequent * max(growth, 1) ** exponent))
