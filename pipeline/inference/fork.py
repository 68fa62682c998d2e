"""Lets a forked child score, whatever its parent has computed.

GNU OpenMP, which torch computes with, keeps a pool of threads. A child inherits the pool without
its threads, and waits for them for ever. The pools of Arrow, OpenBLAS and fsspec renew themselves.
"""

import ctypes
import os
from functools import partial

import torch

_PAUSE_SOFT = 1  # of omp.h: ends the threads, and keeps the settings


def make_fork_safe() -> None:
    """Ends the pool before each fork. Parent and child start their own when they next need one."""
    if pause := getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None):
        os.register_at_fork(before=partial(pause, _PAUSE_SOFT))
    else:  # another package has loaded a libgomp from before GCC 9; one thread needs no pool
        os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))
