"""Joins the Ray cluster that was given, or starts a private one, and fits the job to it."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import psutil
from joblib import cpu_count

from pipeline import progress
from pipeline.config.job import Train
from pipeline.errors import RunError, UserError
from pipeline.runtime.private_ray import init_ray, memory_limit, private_ray
from pipeline.storage import Location

WORKER_BYTES = 1 << 30  # a training process before it holds any table


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: int


@dataclass(frozen=True)
class WorkerResources:
    """The training workers that a cluster can give a job."""

    least: int
    most: int
    now: int  # that the cluster has room for at present
    use_gpu: bool
    cpus: int  # that each reserves
    threads: int  # that each computes with
    memory: int  # bytes that each can count on
    scratch: str | None = None  # a private cluster's folder, which goes when it does

    @property
    def is_private(self) -> bool:
        return self.scratch is not None

    def require_memory(self, table_bytes: int) -> None:
        """`table_bytes` is what one of the workers would hold."""
        if not self.use_gpu and table_bytes + WORKER_BYTES > self.memory:
            raise UserError(
                f"Each worker needs {(table_bytes + WORKER_BYTES) / 1e9:.1f} GB with its "
                f"embeddings, and the cluster can give {self.memory / 1e9:.1f} GB. Add nodes and "
                "workers, or lower features.max_ids or model.embedding_dim."
            )


def is_given() -> bool:
    """Whether there is a cluster to join. `ray job submit` sets this variable too."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return True
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


@contextmanager
def connect(
    settings: Train | None = None,
    shared: Sequence[Location] = (),
    seconds: dict[str, float] | None = None,
) -> Iterator[WorkerResources]:
    """Runs the block on Ray. Every node must see the `shared` places that are local paths."""
    settings = settings or Train()
    with ExitStack() as cleanup:
        with progress.stage("start") as stage:
            if is_given():
                resources = _join(settings, shared, cleanup)
                stage.outcome = "joined the Ray cluster"
            else:
                resources = local_resources(settings)
                scratch = cleanup.enter_context(
                    private_ray(cpu_count(), resources.most * resources.use_gpu)
                )
                resources = replace(within_container(resources), scratch=scratch)
                stage.outcome = "a private Ray on this machine"
        if seconds is not None:
            seconds["start"] = stage.seconds
        yield resources


def local_resources(settings: Train) -> WorkerResources:
    """Workers on this machine. They share its cores with the readers, and reserve none."""
    cores = cpu_count()  # within a container's quota
    node = Node(2 * cores + 1, _local_gpus(), psutil.virtual_memory().total)
    resources = fit_resources(settings, [node])
    threads = max(1, cores // resources.now)
    return WorkerResources(
        resources.now, resources.now, resources.now, resources.use_gpu, 0, threads, resources.memory
    )


def within_container(resources: WorkerResources) -> WorkerResources:
    """Local workers, with no more memory than their container may use. This imports Ray."""
    return replace(resources, memory=memory_limit() // resources.now)


def fit_resources(settings: Train, nodes: Sequence[Node]) -> WorkerResources:
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    use_gpu = settings.device == "gpu" or (settings.device == "auto" and gpus > 0)
    hosts = [node for node in nodes if (node.gpus if use_gpu else node.cpus)]
    room = min(gpus, cpus - 1) if use_gpu else cpus - 1  # without a free CPU, nothing is read
    if settings.workers == "auto":
        least, most = 1, gpus if use_gpu else len(hosts)
    elif isinstance(settings.workers, tuple):
        least, most = settings.workers
    else:
        least = most = settings.workers
    if least > room:
        has = f"room for {max(room, 0)}, as one CPU must stay free to read"
        has = progress.counted(gpus, "GPU") if use_gpu and gpus < least else has
        needs = progress.counted(least, "GPU" if use_gpu else "worker")
        raise UserError(
            f"train.workers: the job needs {needs}, and the cluster has {has}. Lower "
            f"train.workers{', set train.device=cpu' * use_gpu}, or add nodes."
        )
    now = min(most, room)
    each = 1 if use_gpu else max(1, (cpus - max(1, cpus // 4)) // now)
    while each > 1 and sum(node.cpus // each for node in hosts) < now:
        each -= 1
    if settings.workers == "auto":
        most = now
    memory = sum(node.memory for node in hosts) // now
    return WorkerResources(
        least, most, now, use_gpu, each, each, min(memory, max(node.memory for node in hosts))
    )


def _local_gpus() -> int:
    if not Path("/proc/driver/nvidia").exists() and not Path("/dev/dxg").exists():
        return 0  # spares a machine without the driver the import of torch
    import torch

    return torch.cuda.device_count()


def on_nodes(check: Callable[[], None], having: str = "memory") -> None:
    """Runs `check` on each node that has the resource, and raises the first RunError as it is."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    from pipeline.runtime.passes import fetch

    task = ray.remote(num_cpus=0)(lambda: check())
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get(having)]
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes]
    fetch([task.options(scheduling_strategy=place).remote() for place in places])


def _require_visible(paths: Sequence[str]) -> None:
    for path in paths:
        if not os.path.exists(path):
            raise UserError(
                f"{path}: some nodes of the cluster cannot see this path. "
                "Use object storage, such as s3://bucket/folder."
            )


def _join(settings: Train, shared: Sequence[Location], cleanup: ExitStack) -> WorkerResources:
    import ray

    if not ray.is_initialized():
        if os.environ["RAY_ADDRESS"].startswith("http"):
            raise UserError(
                "RAY_ADDRESS is a dashboard's address. Use `ray job submit -- mdctr ...` with it, "
                "or set it to the head's own, such as HEAD:6379."
            )
        try:
            init_ray()
        except (ConnectionError, ray.exceptions.AuthenticationError) as error:
            raise RunError(
                f"The Ray cluster at RAY_ADDRESS did not let this command in "
                f"({type(error).__name__}). Check the address and RAY_AUTH_TOKEN, or unset "
                "RAY_ADDRESS to run on this machine."
            ) from None
        cleanup.callback(ray.shutdown)
    alive = [node for node in ray.nodes() if node["Alive"]]
    paths = [place.path for place in shared if place.is_local]
    if paths and len(alive) > 1:
        on_nodes(partial(_require_visible, paths))
    amounts = [[int(node["Resources"].get(key, 0)) for key in _RESOURCES] for node in alive]
    return fit_resources(settings, [Node(*amount) for amount in amounts])


_RESOURCES = ("CPU", "GPU", "memory")
