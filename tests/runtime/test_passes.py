"""Plain tasks and Ray Data executions on the shared Ray cluster."""

import os
import time

import numpy as np
import pyarrow as pa
import pytest
import ray

from pipeline import UserError
from pipeline.features.encoded import Bag, Encoded
from pipeline.runtime import datasets, passes
from pipeline.training.data.blocks import from_block, read_block, split_by_rank

pytestmark = pytest.mark.usefixtures("cluster")


def as_tasks(work, items):
    return list(passes.map_tasks(work, items))


def as_reads(work, items):
    dataset = datasets.read_blocks(lambda item: pa.table({"x": [work(item)]}), items)
    return [ray.get(ref)["x"][0].as_py() for ref in datasets.stream(dataset)]


def as_transforms(work, items):
    dataset = datasets.read_blocks(lambda item: pa.table({"x": [item]}), items)
    dataset = datasets.map_blocks(
        dataset, lambda rows: pa.table({"x": [work(rows["x"][0].as_py())]})
    )
    return [ray.get(ref)["x"][0].as_py() for ref in datasets.stream(dataset)]


each_way = pytest.mark.parametrize("run", [as_tasks, as_reads, as_transforms])


@each_way
def test_results_keep_the_order_of_the_items(run):
    assert run(lambda n: time.sleep(0.3 * (n == 0)) or n * n, range(20)) == [
        n * n for n in range(20)
    ]


@each_way
def test_a_user_error_arrives_as_it_is_after_one_attempt(run, tmp_path):
    def fail(name):
        with open(tmp_path / name, "a") as file:
            file.write("tried")
        raise UserError("logs: wrong")

    with pytest.raises(UserError) as caught:
        run(fail, ["attempts"])
    assert (type(caught.value), str(caught.value)) == (UserError, "logs: wrong")
    assert (tmp_path / "attempts").read_text() == "tried"


@each_way
def test_a_task_whose_process_dies_runs_again(run, tmp_path):
    def die_once(name):
        if not (tmp_path / name).exists():
            (tmp_path / name).touch()
            os._exit(1)
        return name

    assert run(die_once, ["a"]) == ["a"]


@pytest.mark.parametrize("run", [as_tasks, as_reads])
def test_tasks_run_side_by_side(run, tmp_path):
    def meet(name):
        (tmp_path / name).touch()
        deadline = time.monotonic() + 60
        while len(list(tmp_path.iterdir())) < 3 and time.monotonic() < deadline:
            time.sleep(0.01)
        return len(list(tmp_path.iterdir()))

    assert run(meet, "abc") == [3, 3, 3]


def test_results_are_the_callers_own_to_change():
    (found,) = passes.map_tasks(np.arange, [100_000])
    found += 1
    assert found[-1] == 100_000


def test_tasks_wait_for_a_slow_consumer():
    calls = ([n] for n in range(1_000))
    assert ray.get(next(passes.map_to_refs(lambda n: [n], calls))) == [0]
    assert next(calls) == [passes.TASKS_IN_FLIGHT * ray.cluster_resources()["CPU"]]


def test_reads_wait_for_a_slow_consumer(tmp_path):
    def read(n):
        (tmp_path / str(n)).touch()
        return pa.table({"x": np.zeros(1 << 17)})  # 1 MiB

    dataset = datasets.read_blocks(read, range(60))
    options = dataset.context.execution_options
    options.resource_limits = options.resource_limits.copy(object_store_memory=8 << 20)
    blocks = datasets.stream(dataset)
    next(blocks)
    time.sleep(3)
    assert len(list(tmp_path.iterdir())) < 30
    assert sum(1 for _ in blocks) == 59


@pytest.mark.parametrize("sizes", [[20_000], [0, 20_000, 3, 0], [1, 0, 7]])
def test_each_worker_gets_its_encoded_rows_unchanged_and_in_place(sizes):
    def share(rows):
        random = np.random.default_rng(rows)
        offsets = np.append(0, np.cumsum(random.integers(3, size=rows)))
        return Encoded(
            {
                "ids": random.integers(99, size=(rows, 3), dtype=np.int32),
                "none": np.zeros((rows, 0), np.float32),
                "numbers": np.asfortranarray(random.random((rows, 2), np.float32)),
                "bag": Bag(random.integers(99, size=offsets[-1], dtype=np.int32), offsets),
                "weight": np.full(rows, np.nan),
                "real": random.random(rows) < 0.5,
            }
        )

    def arrays(rows):
        for values in rows.arrays.values():
            yield from vars(values).values() if isinstance(values, Bag) else [values]

    dataset = datasets.read_blocks(lambda _: read_block(lambda n: list(map(share, n)), sizes), [0])
    calls = ([ref, len(sizes)] for ref in datasets.stream(dataset))
    (refs,) = passes.map_to_refs(split_by_rank, calls, outputs=len(sizes))
    for rows, ref in zip(sizes, refs, strict=True):
        found = from_block(ray.get(ref))
        for ours, theirs in zip(arrays(found), arrays(share(rows)), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
        if rows > 10_000:
            assert np.shares_memory(found.arrays["ids"], from_block(ray.get(ref)).arrays["ids"])
