import os
from collections import Counter

import pytest
from torchrec.distributed.planner import Topology

from pipeline import UserError
from pipeline.config import job
from pipeline.data.columns import Columns
from pipeline.features.kinds import features_of
from pipeline.models.spec import ModelSpec, TaskSpec, tables_of
from pipeline.runtime.cluster import Node, fit_resources, local_resources
from pipeline.training.placement import column_shards
from pipeline.training.step import Replica, TrainModel

GB = 10**9


def plan(rows, workers, dim=128):
    settings = job.ModelSettings(embedding_dim=dim)
    by_name = {f"user.{index}": count for index, count in enumerate(rows)}
    features = features_of(Columns(ids=tuple(by_name)))
    tables = tables_of(features, by_name, dim)
    replica = Replica(ModelSpec(features, tables, (TaskSpec("click"),), 4, settings))
    topology = Topology(workers, "cuda", hbm_cap=80 * 2**30, local_world_size=min(workers, 8))
    return tables, replica.sharded.placed(
        replica.sharded.plan(TrainModel(replica), topology, 4_096)
    )


def test_a_terabyte_of_tables_is_spread_over_sixteen_gpus():
    rows = [900_000_000, 600_000_000, *[100_000_000] * 4, *[5_000_000] * 12, 50_000, 100]
    tables, placed = plan(rows, 16)
    assert sum(table.bytes for table in tables) > 1_000 * GB
    cuts = [placed[table.name].sharding_type for table in tables[:-1]]
    assert cuts == ["row_wise"] * 2 + ["column_wise"] * 16 + ["table_wise"]
    assert tables[-1].name not in placed  # replicated
    held = Counter()
    for table in placed.values():
        for shard in table.sharding_spec.shards:
            held[shard.placement.rank()] += 4 * shard.shard_sizes[0] * shard.shard_sizes[1]
    assert len(held) == 16
    assert sum(held.values()) == sum(table.bytes for table in tables[:-1])
    assert max(held.values()) < 72 * GB


def test_a_table_has_as_many_column_shards_on_any_number_of_workers():
    for workers in (1, 2, 3, 16):
        (table,), placed = plan([2_000_000], workers)
        assert len(placed[table.name].ranks) == column_shards(table, 0) == 4


def test_tables_that_cannot_fit_are_refused():
    with pytest.raises(UserError, match="do not fit on 2 workers"):
        plan([900_000_000], 2)


@pytest.mark.parametrize(
    ("train", "nodes", "expected"),
    [
        ({}, [(0, 0), (16, 0), (16, 0)], (1, 2, False, 12)),
        ({}, [(4, 0), (32, 4), (32, 4)], (1, 8, True, 1)),
        ({"device": "cpu", "workers": 3}, [(8, 1), (8, 1)], (3, 3, False, 4)),
        ({"workers": (2, 64)}, [(2, 0), (2, 0)], (2, 64, False, 1)),
    ],
)
def test_workers_fit_the_cluster_and_leave_cpus_for_reading(train, nodes, expected):
    resources = fit_resources(job.Train(**train), [Node(*node, 64 * GB) for node in nodes])
    assert (resources.least, resources.most, resources.use_gpu, resources.cpus) == expected


@pytest.mark.parametrize(
    ("train", "message"),
    [({"workers": 4}, "needs 4 workers.*room for 3"), ({"device": "gpu"}, "1 GPU.*has 0 GPUs")],
)
def test_more_than_the_cluster_has_is_refused(train, message):
    with pytest.raises(UserError, match=message):
        fit_resources(job.Train(**train), [Node(4, 0, 8 * GB)])


def test_memory_and_a_local_range_count_the_workers_that_will_start():
    fit_resources(job.Train(), [Node(8, 0, 16 * GB)] * 8).require_memory(3 * GB)
    assert local_resources(job.Train(workers=(1, 9_999), device="cpu")).most <= 2 * os.cpu_count()


def test_more_memory_than_the_cluster_has_is_refused():
    resources = fit_resources(job.Train(workers=2), [Node(4, 0, 8 * GB)])
    resources.require_memory(2 * GB)
    with pytest.raises(UserError, match=r"needs 6\.1 GB.*can give 4\.0 GB"):
        resources.require_memory(5 * GB)
