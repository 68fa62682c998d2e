"""A Ray Train worker: joins the process group, then trains one spec after another."""

import gc
from contextlib import suppress
from typing import Any

import ray
import torch.distributed as dist
from ray.train.torch import get_device

from pipeline.errors import RunError
from pipeline.runtime.allocator import keep_freed_memory
from pipeline.runtime.fbgemm import load_fbgemm
from pipeline.runtime.process_group import join_process_group
from pipeline.runtime.threads import tune_threads


def serve(config: dict[str, Any]) -> None:
    coordinator, resources = config["coordinator"], config["resources"]
    keep_freed_memory()
    join_process_group(resources.use_gpu, resources.scratch)
    with suppress(RunError):  # met again below, when there is a task to fail
        _loop_class(resources.use_gpu)
    finished = 0
    while next_task := _next_task(coordinator, finished):
        finished, spec = next_task
        tune_threads(
            1 if resources.use_gpu else resources.threads,
            spec.hyperparameters.batch_size // dist.get_world_size(),
        )
        try:
            result = _loop_class(resources.use_gpu)(spec, coordinator, get_device()).run()
        except RunError as error:
            # Ray Train retries any error. Once the driver knows of one that no retry can cure,
            # the task is handed out no more; raising only stops the other workers.
            ray.get(coordinator.report.remote(failure=error))
            raise
        if dist.get_rank() == 0:
            ray.get(coordinator.report.remote(result=result))
        gc.collect()  # TorchRec's modules hold the tables in cycles
    dist.destroy_process_group()


def _next_task(coordinator: Any, finished: int) -> Any:
    """Only here may a worker leave quietly. In the middle of a step, others would wait for it."""
    while True:
        try:
            return ray.get(coordinator.next_task.remote(finished))
        except TimeoutError:
            continue
        except ray.exceptions.ActorDiedError:  # the driver has given up on these workers
            return None


def _loop_class(use_gpu: bool) -> Any:
    load_fbgemm(use_gpu)
    from pipeline.training.loop import Loop

    return Loop
