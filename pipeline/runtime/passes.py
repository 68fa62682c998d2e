"""One pass over the logs with Ray Data: a task for each item, and the results in order.

A task's results are summaries or ready batches, not rows, so each travels as a one-row block, a
parcel. Ray Data then neither merges nor splits them, and their order is that of the items.
"""

import logging
import os
import pickle
import threading
import warnings
from array import array
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial, update_wrapper
from itertools import accumulate
from typing import Any, TypeVar

import pyarrow as pa
import ray
from ray.data import DataContext, Datasource, ReadTask, read_datasource
from ray.data.block import BlockMetadata

from pipeline import progress
from pipeline.errors import RunError
from pipeline.runtime.allocator import keep_freed_memory

STALL_SECONDS = 1800
MAX_TASKS = 512
ROUND_TASKS = 16  # for each CPU
READER_NICENESS = 15  # Ray's own default, which a private cluster lifts for the training workers

# Discovery's blocks are a few megabytes each, and are meant to travel with their tasks.
warnings.filterwarnings("ignore", "The serialized size of your read function")
logging.getLogger("ray.data").setLevel(logging.ERROR)  # it would announce every pass

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_tasks(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`work(item)` for each item, computed on the cluster."""
    for done, (ref,) in enumerate(map_to_refs(partial(_alone, work), items, 1), 1):
        progress.update(f"{done / len(items):.0%}")
        yield unpack(ref)


def map_to_refs(
    work: Callable[[Item], Sequence[Any]] | ray.ObjectRef,
    items: Sequence[Item],
    outputs: int,
    **options: Any,
) -> Iterator[list[ray.ObjectRef]]:
    """For each item, parcels of the `outputs` results of `work`. They stay on the cluster."""
    context = DataContext.get_current().copy()
    context.target_max_block_size = 1
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    # Ray Data's budget starts each pass at one task at a time, and keeps it so for seconds. In
    # its place, rounds bound the results that wait for a slow consumer.
    context.op_resource_reservation_enabled = False
    size = ROUND_TASKS * max(2, int(ray.cluster_resources().get("CPU", 0)))
    shared = work if isinstance(work, ray.ObjectRef) else ray.put(work)
    refs: list[ray.ObjectRef] = []
    for some in (items[start : start + size] for start in range(0, len(items), size)):
        with DataContext.current(context):
            bundles = read_datasource(
                _Tasks(shared, some, outputs), override_num_blocks=len(some), **options
            ).iter_internal_ref_bundles()
        while bundle := _unless_stalled(in_background(partial(next, bundles, None))):
            refs += bundle.block_refs
            while len(refs) >= outputs:
                yield refs[:outputs]
                del refs[:outputs]


def unpack(ref: ray.ObjectRef, in_place: bool = False) -> Any:
    """With `in_place` its arrays are read-only, and any one of them keeps the parcel stored."""
    _, offsets, memory = ray.get(ref)["parcel"].chunk(0).values.buffers()
    ends = memoryview(offsets).cast("q")
    views = (memoryview(memory)[a:b] for a, b in zip(ends[::2], ends[1::2], strict=False))
    pickled, *buffers = views if in_place else map(bytearray, views)
    content = pickle.loads(pickled, buffers=buffers)
    if isinstance(content, RunError):
        raise content
    return content


def _pack(content: Any) -> pa.Table:
    """One row: the pickle and then its arrays' memory, each followed by filler that aligns it."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(content, pickle.HIGHEST_PROTOCOL, buffer_callback=buffers.append)
    parts: list[Any] = []
    for part in (pickled, *(buffer.raw() for buffer in buffers)):
        parts += [part, bytes(-len(part) % 64)]
    offsets = array("q", accumulate(map(len, parts), initial=0))
    memory = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(parts))]
    row = pa.Array.from_buffers(pa.large_binary(), len(parts), memory)
    return pa.table({"parcel": pa.LargeListArray.from_arrays([0, len(parts)], row)})


def bundled(items: Sequence[Item]) -> list[Sequence[Item]]:
    """Runs of items for one task each, so that the driver merges few summaries."""
    size = max(1, min(4, len(items) // 16), -(-len(items) // MAX_TASKS))
    return [items[start : start + size] for start in range(0, len(items), size)]


def in_background(action: Callable[[], Result]) -> Future[Result]:
    """Unlike an executor's threads, this one never keeps a process from ending."""
    future: Future[Result] = Future()

    def run() -> None:
        os.sched_setaffinity(0, os.sched_getaffinity(os.getpid()))  # its starter may be pinned
        try:
            future.set_result(action())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def stalled() -> RunError:
    return RunError(
        f"Nothing has moved for {STALL_SECONDS // 60} minutes. Check that the cluster still has "
        "its nodes and free CPUs, and give the same command again."
    )


def _unless_stalled(future: Future[Result]) -> Result:
    try:
        return future.result(STALL_SECONDS)
    except TimeoutError:
        raise stalled() from None


class _Tasks(Datasource):
    def __init__(self, work: ray.ObjectRef, items: Sequence[Any], outputs: int) -> None:
        super().__init__()
        self._reads = [
            update_wrapper(partial(_perform, work, item, outputs), _perform) for item in items
        ]

    def get_name(self) -> str:
        return "Logs"

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None, input_files=None)
        return [ReadTask(read, unknown) for read in self._reads]


def _perform(work: ray.ObjectRef, item: Any, outputs: int) -> Iterator[pa.Table]:
    keep_freed_memory()
    os.nice(max(0, READER_NICENESS - os.nice(0)))
    try:
        results = ray.get(work)(item)
    except RunError as error:  # sent as a result, so that it arrives as it is and is not retried
        results = [error] * outputs
    assert len(results) == outputs
    yield from map(_pack, results)


def _alone(work: Callable[[Item], Result], item: Item) -> list[Result]:
    return [work(item)]
