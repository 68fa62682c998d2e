"""A private Ray on this machine: on loopback, behind a token, and gone when the command ends.

This is the only module that uses Ray's private names, and none of them touches a cluster that is
joined. tests/runtime/test_ray_api.py lists them, and says which one a new release has changed.
"""

import logging
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from functools import partial
from importlib import metadata
from typing import Any

from pipeline import progress
from pipeline.errors import RunError
from pipeline.runtime import forkserver, reaper

STORE_SHARE = 0.2  # of memory; Ray spills to disk beyond it
BUDGET_SECONDS = 0.05
# TorchRec is not among these, as a process that has touched CUDA cannot fork.
PRELOADED_WITHOUT_RAY = ("pipeline.inference.model",)
PRELOADED = (
    "ray.data",
    "pipeline.training.launch",
    "pipeline.training.ray_train",
    *PRELOADED_WITHOUT_RAY,
)

PRIVATE_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means loopback only
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",  # other users of the machine can reach loopback too
    "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "GOMP_SPINCOUNT": "10000",  # between a step's products, a waiting thread lets a reader run
    "RAY_worker_niceness": "0",  # a reader that interrupts one training thread stalls them all
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
_ONE_NODE = {
    "RAY_enable_worker_prestart": "0",  # such workers would be no forks
    "RAY_prestart_worker_first_driver": "0",
    "RAY_process_group_cleanup_enabled": "0",  # or each worker would leave the cluster's group
    "RAY_raylet_report_resources_period_milliseconds": "1000",
}


@contextmanager
def private_ray(cpus: int, gpus: int = 0) -> Iterator[str]:
    """Yields the cluster's folder, which goes when it does."""
    with ExitStack() as cleanup:
        scratch = cleanup.enter_context(_scratch())
        cleanup.enter_context(_environment(PRIVATE_ENVIRONMENT | _ONE_NODE))
        group, python = cleanup.enter_context(_fork_server(f"{scratch}/forks"))
        cleanup.enter_context(_reaped(group, scratch))

        import ray
        from ray._private import node, ray_constants, services

        if ray_constants.ENABLE_RAY_CLUSTER:  # read once, if Ray was imported earlier
            cleanup.enter_context(_replaced(ray_constants, "ENABLE_RAY_CLUSTER", False))
        ray._config.initialize("")  # and so is the mode of authentication, before Ray 2.61
        cleanup.callback(ray.shutdown)
        in_group = partial(services.ConsolePopen, process_group=group)
        # One machine needs no autoscaler. With the dashboard off, its process would still start,
        # only to ask the clouds' metadata addresses where it runs.
        with (
            _replaced(node.Node, "start_monitor", _skip),
            _replaced(node.Node, "start_api_server", _skip),
            _replaced(services, "ConsolePopen", in_group),
        ):
            try:
                init_ray(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    object_store_memory=_store_bytes(),
                    include_dashboard=False,
                    runtime_env={"py_executable": python},
                    _temp_dir=scratch,
                )
            except Exception as error:  # which is all that Ray raises when a node times out
                raise RunError(f"Ray did not start on this machine. {error}") from error
        cleanup.enter_context(quick_ray_data())
        yield scratch


def init_ray(**options: Any) -> None:
    """`ray.init`, without its changes to what workers import and to how this process stops."""
    import ray

    on_terminate = signal.getsignal(signal.SIGTERM)
    # Ray puts the working directory first on the workers' path, where a user's `profile.py` would
    # hide Python's.
    with chdir(sysconfig.get_path("stdlib")):
        ray.init(logging_level=logging.WARNING, log_to_driver=progress.is_chatter_kept, **options)
    if callable(on_terminate) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_terminate)


@contextmanager
def quick_ray_data() -> Iterator[None]:
    """An execution runs one task at a time until it looks up its budget again, after a second."""
    from ray.data._internal.execution.resource_manager import ResourceManager

    with _replaced(ResourceManager, "GLOBAL_LIMITS_UPDATE_INTERVAL_S", BUDGET_SECONDS):
        yield


def is_private() -> bool:
    """Whether this process is connected to a private Ray, even one that another command started."""
    import ray

    return forkserver.__file__ in ray.get_runtime_context().runtime_env.get("py_executable", "")


def private_trainer() -> type:
    """Without the cleaner of placement groups, which searches the machine for a dashboard."""
    from ray.train.torch import TorchTrainer
    from ray.train.v2._internal.callbacks.placement_group_callback import (
        PlacementGroupCleanerCallback,
    )

    class PrivateTrainer(TorchTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            usual = super()._create_default_callbacks()  # type: ignore[misc]
            return [one for one in usual if not isinstance(one, PlacementGroupCleanerCallback)]

    return PrivateTrainer


def memory_limit() -> int:
    """The machine's memory, or its container's if that is less."""
    from ray._common.utils import get_system_memory

    return get_system_memory()


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _skip(*_: object, **__: object) -> None:
    """Stands in for a method that would start a process."""


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    original = os.environ.copy()
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - original.keys():  # Ray adds some of its own
            del os.environ[name]
        os.environ.update(original)


@contextmanager
def _fork_server(address: str) -> Iterator[tuple[int, str]]:
    """Yields the server's new process group, and the command that Ray should start workers with."""
    environment = {
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "OMP_NUM_THREADS": "1",  # pools do not survive a fork; a training worker makes its own
    }
    with socket.create_server(address, family=socket.AF_UNIX, backlog=1024) as listener:
        server = subprocess.Popen(
            [
                sys.executable,
                "-P",
                # The only other thread is Arrow's jemalloc's, which is made to survive a fork.
                "-Wignore:This process:DeprecationWarning",
                forkserver.__file__,
                "serve",
                str(listener.fileno()),
                *(PRELOADED if _can_fork_ray() else PRELOADED_WITHOUT_RAY),
            ],
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            env=os.environ | environment,
            process_group=0,
        )
    with server:
        try:
            yield server.pid, shlex.join([sys.executable, "-IS", forkserver.__file__, address])
        finally:
            server.kill()


def _can_fork_ray() -> bool:
    """Forks of an earlier release have no job id, and all draw the same random ids for tasks."""
    return tuple(map(int, metadata.version("ray").split(".")[:2])) >= (2, 61)


@contextmanager
def _reaped(group: int, folder: str) -> Iterator[None]:
    """The process group and the folder go when the block ends, or when this process dies."""
    command = [sys.executable, "-IS", reaper.__file__, str(os.getpid()), str(group), folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watcher:
        try:
            yield
        finally:
            reaper.reap(group, folder)
            watcher.kill()


def _scratch() -> tempfile.TemporaryDirectory[str]:
    # Ray's sockets go in here, and a socket's path may have only 107 bytes, all of them ASCII.
    usual = tempfile.gettempdir()
    suits = len(usual) < 20 and usual.isascii()
    return tempfile.TemporaryDirectory(
        prefix="mdctr-", dir=usual if suits else "/tmp", ignore_cleanup_errors=True
    )


def _store_bytes() -> int:
    """Within a container's limit. Ray refuses 10 GB or more unless shared memory can hold it."""
    from ray._private.utils import estimate_available_memory

    room = max(shutil.disk_usage("/dev/shm").free * 0.9, 9e9)
    return int(min(estimate_available_memory() * STORE_SHARE, room, 16e9))
