"""Plain Ray tasks, for results that are summaries and not rows. Rows go through `datasets`."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import ray
from ray.exceptions import RayTaskError

from pipeline import progress
from pipeline.errors import RunError
from pipeline.runtime.allocator import keep_freed_memory

STALL_SECONDS = 1800
MAX_TASKS = 512
TASKS_IN_FLIGHT = 4  # for each CPU; this bounds the results that wait for a slow consumer
READER_NICENESS = 15  # Ray's own default, which a private cluster lifts for the training workers


def map_tasks[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """`work(item)` for each item, computed on the cluster, in the order of the items."""
    calls = ([item] for item in items)
    for done, (ref,) in enumerate(map_to_refs(lambda item: [work(item)], calls), 1):
        progress.update(f"{done / len(items):.0%}")
        yield deepcopy(fetch(ref))  # arrays in the object store are read-only, and pin it


def map_to_refs(
    work: Callable[..., Sequence[Any]],
    calls: Iterable[Sequence[Any]],
    outputs: int = 1,
    cpus: int = 1,
) -> Iterator[list[ray.ObjectRef]]:
    """References to the `outputs` results of each `work(*call)`, in order, once they are ready.

    An argument that is a reference arrives as its value. A task that is lost runs again.
    """
    task = ray.remote(num_cpus=cpus, num_returns=outputs, max_retries=-1)(_map_task)
    most = TASKS_IN_FLIGHT * max(2, int(ray.cluster_resources().get("CPU", 0)))
    shared = ray.put(work)
    in_flight: deque[list[ray.ObjectRef]] = deque()
    for arguments in calls:
        refs = task.remote(shared, outputs, *arguments)
        in_flight.append(refs if outputs > 1 else [refs])
        if len(in_flight) == most:
            yield _when_ready(in_flight.popleft())
    while in_flight:
        yield _when_ready(in_flight.popleft())


def _map_task(work: Callable[..., Sequence[Any]], outputs: int, *arguments: Any) -> Any:
    prepare_process()
    results = work(*arguments)
    return results if outputs > 1 else results[0]


def _when_ready(refs: list[ray.ObjectRef]) -> list[ray.ObjectRef]:
    if not ray.wait(refs[:1], timeout=STALL_SECONDS, fetch_local=False)[0]:
        raise stalled()
    return refs


def prepare_process() -> None:
    """For a process that runs one task after another beside the training workers."""
    keep_freed_memory()
    os.nice(max(0, READER_NICENESS - os.nice(0)))


def fetch(refs: ray.ObjectRef | list[ray.ObjectRef]) -> Any:
    with original_errors():
        return ray.get(refs)


@contextmanager
def original_errors() -> Iterator[None]:
    """Raises a task's RunError as it was, without the traceback that Ray adds to its message."""
    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, RunError):
            raise error.cause from None
        raise


def bundled[Item](items: Sequence[Item]) -> list[Sequence[Item]]:
    """Runs of items for one task each, so that the driver merges few summaries."""
    size = bundle_size(len(items))
    return [items[start : start + size] for start in range(0, len(items), size)]


def bundle_size(items: int) -> int:
    return max(1, min(4, items // 16), -(-items // MAX_TASKS))


def in_background[Result](action: Callable[[], Result]) -> Future[Result]:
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
