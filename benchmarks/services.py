"""Real services on loopback, for benchmarks and tests: an S3 server and a Ray cluster of nodes."""

import json
import multiprocessing
import os
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

from pipeline.runtime.private_ray import PRIVATE_ENVIRONMENT


def sheltered_home(folder: Path) -> Path:
    """Ray's dashboard asks the clouds' metadata addresses, unless its HOME holds a certain file."""
    home = folder / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return home


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


def wait_until(
    condition: Callable[[], object], seconds: float = 120, every: float = 0.05
) -> object:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {condition}")
        time.sleep(every)
    return found


def family(pid: int) -> list[psutil.Process]:
    """A process and its living descendants."""
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


class S3Server:
    """SeaweedFS. Stopping it and starting it again makes an outage."""

    bucket = "s3://bucket"

    def __init__(self, folder: Path) -> None:
        key, secret = f"KEY{secrets.token_hex(8)}", secrets.token_hex(20)
        identity = {
            "name": "mdctr",
            "credentials": [{"accessKey": key, "secretKey": secret}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
        services = ("master", "volume", "filer", "s3")
        ports = iter(free_ports(2 * len(services)))
        self._ports = {f"{s}.port{kind}": next(ports) for s in services for kind in ("", ".grpc")}
        self._folder = folder
        self.environment = {
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3.port']}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self) -> None:
        import s3fs

        options = [f"-{name}={port}" for name, port in self._ports.items()]
        with open(self._folder / "server.log", "a") as log:
            self._process = subprocess.Popen(
                [
                    *("weed", "server", f"-dir={self._folder}", "-ip=127.0.0.1", "-s3", *options),
                    *("-s3.port.iceberg=0", f"-s3.config={self._folder / 'keys.json'}"),
                    *(
                        "-master.volumeSizeLimitMB=1024",
                        "-volume.max=100",
                        "-master.telemetry=false",
                    ),
                ],
                stdout=log,
                stderr=log,
                cwd=self._folder,
            )

        def accepts_writes() -> bool:
            assert self._process.poll() is None, (self._folder / "server.log").read_text()[-2000:]
            with suppress(OSError), socket.create_connection(("127.0.0.1", self._ports["s3.port"])):
                store = s3fs.S3FileSystem(skip_instance_cache=True)
                store.makedirs(self.bucket, exist_ok=True)
                store.pipe_file(f"{self.bucket}/ready", b"yes")
                return True
            return False

        with patch.dict(os.environ, self.environment):
            wait_until(accepts_writes, every=0.3)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()


@contextmanager
def s3_server() -> Iterator[S3Server]:
    """While it runs, this process and those it starts have its credentials."""
    import s3fs

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        server = S3Server(Path(folder))
        try:
            server.start()
            with patch.dict(os.environ, server.environment):
                s3fs.S3FileSystem.clear_instance_cache()
                yield server
        finally:
            server.stop()


class Nodes:
    """A Ray cluster with token authentication: a head with no CPUs, as on Kubernetes, and nodes.

    Ray reads its settings once for each process, so the cluster is run from a process of its own.
    """

    def __init__(self, folder: Path) -> None:
        self._home = sheltered_home(folder)
        self._private = PRIVATE_ENVIRONMENT | {"RAY_USAGE_STATS_REPORT_URL": "nowhere:"}
        self._private |= {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_TMPDIR": str(folder)}

    def start(self, count: int = 2) -> None:
        (port,) = free_ports(1)
        self._keeper = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with patch.dict(os.environ, self._private | {"HOME": str(self._home)}):
            self.pid = self._keeper.submit(os.getpid).result()
        address = self._keeper.submit(_start_head, port).result()
        self.environment = self._private | {"RAY_ADDRESS": address}
        self.dashboard = f"http://127.0.0.1:{port}"
        self.raylets: list[int] = []
        for _ in range(count):
            self.add()

    def add(self) -> None:
        self.raylets.append(self._keeper.submit(_add_node).result())

    def lose(self, raylet: int) -> None:
        self.raylets.remove(raylet)
        kill(family(raylet))

    def titled(self, title: str) -> list[psutil.Process]:
        """The cluster's processes whose title begins so, such as `ray::RayTrainWorker`."""
        found = []
        for process in family(self.pid):
            with suppress(psutil.Error, IndexError):
                found += [process] * process.cmdline()[0].startswith(title)
        return found

    def stop(self) -> None:
        kill(family(self.pid))
        self._keeper.shutdown()


@contextmanager
def ray_nodes(count: int = 2) -> Iterator[Nodes]:
    with tempfile.TemporaryDirectory(prefix="mdctr-", ignore_cleanup_errors=True) as folder:
        nodes = Nodes(Path(folder))
        try:
            nodes.start(count)
            yield nodes
        finally:
            nodes.stop()


_clusters = []  # in the keeper's process


def _start_head(port: int) -> str:
    from ray.cluster_utils import Cluster

    head = {"num_cpus": 0, "object_store_memory": 200_000_000}
    head |= {"include_dashboard": True, "dashboard_port": port}
    # Jobs are submitted through this agent, and any other Ray here would hold its usual port.
    head |= {"dashboard_agent_listen_port": free_ports(1)[0]}
    _clusters.append(Cluster(initialize_head=True, head_node_args=head))
    return _clusters[0].address


def _add_node() -> int:
    node = _clusters[0].add_node(num_cpus=2, object_store_memory=500_000_000)
    return node.all_processes["raylet"][0].process.pid
