"""Ray Train's trainer, set up for a crew of workers."""

import os
import tempfile
import uuid
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psutil
import torch.distributed as dist
from ray.train import get_context
from ray.train.torch import TorchConfig
from ray.train.torch.config import _set_torch_distributed_env_vars
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.torch.torch_trainer import TorchTrainer
from ray.util import get_node_ip_address

from pipeline.runtime.cluster import WorkerResources
from pipeline.training.worker import serve


def fit(coordinator: Any, resources: WorkerResources, retries: int) -> None:
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    scaling = ScalingConfig(
        num_workers=resources.most
        if resources.least == resources.most
        else (resources.least, resources.most),
        use_gpu=resources.use_gpu,
        placement_strategy="PACK" if resources.use_gpu else "SPREAD",  # as CPU workers fill memory
        # A token of memory, because Ray refuses to place a worker that reserves nothing.
        resources_per_worker={
            "CPU": resources.cpus,
            "memory": 1 << 20,
            "GPU": int(resources.use_gpu),
        },
    )
    failures = FailureConfig(retries, controller_failure_limit=5, max_preemption_failures=100)
    # The workers write checkpoints themselves, so Ray Train keeps only its own notes here.
    with tempfile.TemporaryDirectory(dir=resources.scratch, ignore_cleanup_errors=True) as notes:
        (OneMachineTrainer if resources.is_private else TorchTrainer)(
            serve,
            train_loop_config={
                "coordinator": coordinator,
                "use_gpu": resources.use_gpu,
                "threads": resources.threads,
            },
            torch_config=OneMachineConfig(folder=notes)
            if resources.is_private
            else ClusterConfig(),
            scaling_config=scaling,
            run_config=RunConfig(storage_path=notes, failure_config=failures),
        ).fit()


class ClusterConfig(TorchConfig):
    """Gloo would listen where a machine's name resolves, which on Debian and Ubuntu is loopback."""

    @property
    def backend_cls(self) -> type:
        return _ClusterBackend


class _ClusterBackend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: ClusterConfig) -> None:
        worker_group.execute(_use_rays_interface)
        super().on_start(worker_group, backend_config)


def _use_rays_interface() -> None:
    for interface, addresses in psutil.net_if_addrs().items():
        if get_node_ip_address() in (one.address for one in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


class OneMachineTrainer(TorchTrainer):
    """Without the cleaner of placement groups, which searches the machine for a dashboard."""

    def _create_default_callbacks(self) -> list[Any]:
        usual = super()._create_default_callbacks()
        return [one for one in usual if not isinstance(one, PlacementGroupCleanerCallback)]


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
