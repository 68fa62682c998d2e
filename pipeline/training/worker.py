"""A Ray Train worker: joins the process group, then serves assignments until there are no more."""

import gc
import os
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
import torch
import torch.distributed as dist
from ray.train import get_context
from ray.train.torch import TorchConfig, get_device
from ray.train.torch.config import _set_torch_distributed_env_vars

from pipeline.errors import RunError
from pipeline.training.fbgemm import require_fbgemm


def serve(config: dict[str, Any]) -> None:
    feed = config["feed"]
    torch.set_flush_denormal(True)  # decayed weights otherwise slow a CPU many times over
    with suppress(RunError):  # met again below, when there is an assignment to fail
        _loop_class(config["use_gpu"])
    torch.set_num_threads(min(torch.get_num_threads(), len(os.sched_getaffinity(0))))
    _calm_gloo()
    finished = 0
    while offer := _next_offer(feed, finished):
        finished, assignment = offer
        try:
            result = _loop_class(config["use_gpu"])(assignment, feed, get_device()).run()
        except RunError as error:
            # Ray Train retries any error. Once the driver knows of one that no retry can cure,
            # the assignment is offered no more; raising only stops the other workers.
            ray.get(feed.tell.remote(failure=error))
            raise
        if dist.get_rank() == 0:
            ray.get(feed.tell.remote(result=result))
        gc.collect()  # TorchRec's modules hold the tables in cycles


def _next_offer(feed: Any, finished: int) -> Any:
    """Only here may a worker leave quietly. In the middle of a step, others would wait for it."""
    try:
        return ray.get(feed.offer.remote(finished))
    except ray.exceptions.ActorDiedError:  # the driver has given up on these workers
        return None


def _calm_gloo() -> None:
    """Gloo's socket thread wakes, pushes aside the thread that holds its lock, and then spins.

    As a batch thread it waits its turn, which makes collectives three times as fast on busy cores.
    """
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # the thread has ended
            if (thread / "comm").read_text().startswith("gloo_tcp"):
                os.sched_setscheduler(int(thread.name), os.SCHED_BATCH, os.sched_param(0))


def _loop_class(use_gpu: bool) -> Any:
    require_fbgemm(use_gpu)
    from pipeline.training.loop import Loop

    return Loop


@dataclass
class OneMachineConfig(TorchConfig):
    """Workers meet through a file: torch's own meeting point listens on every interface."""

    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _OneMachineBackend


class _OneMachineBackend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: OneMachineConfig) -> None:
        meeting = {
            "backend": "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo",
            "init_method": f"file://{backend_config.folder}/{uuid.uuid4().hex}",
            "world_size": len(worker_group),
            "timeout": timedelta(seconds=backend_config.timeout_s),
        }
        worker_group.execute(_join, meeting)


def _join(meeting: dict[str, Any]) -> None:
    _set_torch_distributed_env_vars()
    dist.init_process_group(rank=get_context().get_world_rank(), **meeting)
