"""Joins the Ray cluster that was given, or starts a private one, and fits the job to it."""

import logging
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import psutil

from pipeline import progress
from pipeline.errors import RunError, UserError
from pipeline.job import Train
from pipeline.storage import Location

WORKER_BYTES = 1 << 30  # a training process before it holds any table
LOCAL_STORE_SHARE = 0.2  # of memory; Ray spills to disk beyond it

# Otherwise glibc returns each batch's arrays to the system, and faults them in again.
KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 27),
}
PRIVATE_ENVIRONMENT = KEEP_FREED_MEMORY | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means loopback only
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",  # other users of the machine can reach loopback too
    "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_worker_niceness": "0",  # a reader that interrupts one training thread stalls them all
    "RAY_enable_metrics_collection": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: int


@dataclass(frozen=True)
class Crew:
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
) -> Iterator[Crew]:
    """Runs the block on Ray. Every node must see the `shared` places that are local paths."""
    settings = settings or Train()
    with ExitStack() as cleanup:
        with progress.stage("start") as stage:
            if is_given():
                crew = _join(settings, shared, cleanup)
                stage.outcome = "joined the Ray cluster"
            else:
                crew = replace(local_crew(settings), scratch=cleanup.enter_context(_scratch()))
                _start(crew, cleanup)
                stage.outcome = "a private Ray on this machine"
        if seconds is not None:
            seconds["start"] = stage.seconds
        yield crew


def local_crew(settings: Train) -> Crew:
    """Workers on this machine. They share its cores with the readers, and reserve none."""
    cores = len(os.sched_getaffinity(0))
    node = Node(2 * cores + 1, _local_gpus(), psutil.virtual_memory().total)
    crew = fit_crew(settings, [node])
    threads = max(1, cores // crew.now)
    return Crew(crew.now, crew.now, crew.now, crew.use_gpu, 0, threads, crew.memory)


def fit_crew(settings: Train, nodes: Sequence[Node]) -> Crew:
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
    return Crew(
        least, most, now, use_gpu, each, each, min(memory, max(node.memory for node in hosts))
    )


def _local_gpus() -> int:
    if not Path("/proc/driver/nvidia").exists() and not Path("/dev/dxg").exists():
        return 0  # spares a machine without the driver the import of torch
    import torch

    return torch.cuda.device_count()


def sheltered_home(scratch: Path) -> Path:
    """Ray asks the clouds' metadata addresses where it runs, unless its HOME holds a certain file.

    Links to everything in the real home keep credentials and user packages within reach.
    """
    home = scratch / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    for entry in Path.home().glob("*"):
        if entry.name not in ("ray_bootstrap_config.yaml", ".ray"):
            (home / entry.name).symlink_to(entry)
    return home


def _start(crew: Crew, cleanup: ExitStack) -> None:
    scratch = Path(str(crew.scratch))
    cleanup.enter_context(patch.dict(os.environ, PRIVATE_ENVIRONMENT))

    import ray

    if ray._private.ray_constants.ENABLE_RAY_CLUSTER:  # read once, if Ray was imported earlier
        cleanup.enter_context(patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False))
    cleanup.callback(ray.shutdown)
    with patch.dict(os.environ, HOME=str(sheltered_home(scratch))):
        ray.init(
            address="local",
            num_cpus=len(os.sched_getaffinity(0)),
            num_gpus=crew.most * crew.use_gpu,
            object_store_memory=_store_bytes(),
            include_dashboard=False,
            logging_level=logging.WARNING,
            log_to_driver=progress.is_chatter_kept,
            _temp_dir=str(scratch),
        )


def _scratch() -> tempfile.TemporaryDirectory[str]:
    # Ray's sockets go in here, and a socket's path may have only 107 bytes.
    short = len(tempfile.gettempdir()) < 20
    return tempfile.TemporaryDirectory(
        prefix="mdctr-", dir=None if short else "/tmp", ignore_cleanup_errors=True
    )


def _store_bytes() -> int:
    """Within a container's limit. Ray refuses 10 GB or more unless shared memory can hold it."""
    from ray._private.utils import estimate_available_memory

    room = max(shutil.disk_usage("/dev/shm").free * 0.9, 9e9)
    return int(min(estimate_available_memory() * LOCAL_STORE_SHARE, room, 16e9))


def _join(settings: Train, shared: Sequence[Location], cleanup: ExitStack) -> Crew:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    if not ray.is_initialized():
        try:
            ray.init(logging_level=logging.WARNING, log_to_driver=progress.is_chatter_kept)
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
        unseen = ray.remote(num_cpus=0)(lambda: [p for p in paths if not os.path.exists(p)])
        on = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in alive]
        for missing in ray.get([unseen.options(scheduling_strategy=one).remote() for one in on]):
            if missing:
                raise UserError(
                    f"{missing[0]}: some nodes of the cluster cannot see this path. "
                    "Use object storage, such as s3://bucket/folder."
                )
    amounts = [[int(node["Resources"].get(key, 0)) for key in _RESOURCES] for node in alive]
    return fit_crew(settings, [Node(*amount) for amount in amounts])


_RESOURCES = ("CPU", "GPU", "memory")
