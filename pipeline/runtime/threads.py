"""How a training worker's threads use the machine's cores."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import torch

THREAD_ROWS = 1024  # of a batch; a thread with fewer costs more in waiting than it computes


def tune_threads(most: int, batch_rows: int) -> None:
    """Call it on the thread that trains, once the process group has started."""
    cores = sorted(os.sched_getaffinity(os.getpid()))
    count = max(1, min(most, len(cores), batch_rows // THREAD_ROWS))
    torch.set_flush_denormal(True)  # decayed weights otherwise slow a CPU many times over
    torch.set_num_threads(count)
    before = _threads()
    torch.ones(1 << 16).sin_()  # starts the pool
    pool = [0, *(_threads() - before)]
    if len(pool) == len(cores) > 1:
        # Otherwise Linux can leave two of them on one core, where each spins while the other waits.
        for thread, core in zip(pool, cores, strict=True):
            os.sched_setaffinity(thread, [core])
    # This sets the count for all threads but those that have computed already. Were Gloo's to
    # start pools too, OpenMP would count more threads than cores, and sleep after every product.
    with ThreadPoolExecutor(1) as elsewhere:
        elsewhere.submit(torch.set_num_threads, 1).result()
    _calm_gloo()


def _calm_gloo() -> None:
    """Gloo's socket thread wakes, pushes aside the thread that holds its lock, and then spins.

    As a batch thread it waits its turn, which makes collectives three times as fast on busy cores.
    """
    for thread in _threads():
        with suppress(OSError):  # the thread has ended
            if Path(f"/proc/self/task/{thread}/comm").read_text().startswith("gloo_tcp"):
                os.sched_setscheduler(thread, os.SCHED_BATCH, os.sched_param(0))


def _threads() -> set[int]:
    return set(map(int, os.listdir("/proc/self/task")))
