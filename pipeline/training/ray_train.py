"""Ray Train's trainer. It places the workers, watches them and replaces those that are lost."""

import os
import tempfile
from typing import Any

from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer

from pipeline.runtime.cluster import WorkerResources
from pipeline.runtime.private_ray import is_private, private_trainer
from pipeline.training.worker import serve


def fit(coordinator: Any, resources: WorkerResources, retries: int) -> None:
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    least, most = resources.least, resources.most
    # mypy takes these classes for the ones of Ray Train's first version, which have the same names.
    scaling = ScalingConfig(
        num_workers=most if least == most else (least, most),  # type: ignore[arg-type]
        use_gpu=resources.use_gpu,
        placement_strategy="PACK" if resources.use_gpu else "SPREAD",  # as CPU workers fill memory
        # A token of memory, because Ray refuses to place a worker that reserves nothing.
        resources_per_worker={
            "CPU": resources.cpus,
            "memory": 1 << 20,
            "GPU": int(resources.use_gpu),
        },
    )
    failures = FailureConfig(  # type: ignore[call-arg]
        retries, controller_failure_limit=5, max_preemption_failures=100
    )
    # The workers write checkpoints themselves, so Ray Train keeps only its own state here.
    with tempfile.TemporaryDirectory(dir=resources.scratch, ignore_cleanup_errors=True) as folder:
        (private_trainer() if is_private() else TorchTrainer)(
            serve,
            train_loop_config={"coordinator": coordinator, "resources": resources},
            torch_config=NoProcessGroupConfig(),
            scaling_config=scaling,
            run_config=RunConfig(storage_path=folder, failure_config=failures),
        ).fit()


class NoProcessGroupConfig(TorchConfig):
    """Leaves the process group to `join_process_group`, which chooses where it listens."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoProcessGroupBackend


class _NoProcessGroupBackend(Backend):
    share_cuda_visible_devices = True  # NCCL reaches a node's other GPUs directly
