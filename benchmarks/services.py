"""Real services on loopback, for benchmarks and tests: an S3 server and a Ray cluster of nodes."""

import json
import os
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import psutil

from pipeline.cluster import PRIVATE_ENVIRONMENT, sheltered_home


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


def wait_until(condition: Callable[[], object], seconds: float = 120, every: float = 0.05) -> object:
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
                    *("-master.volumeSizeLimitMB=1024", "-volume.max=100", "-master.telemetry=false"),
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


@dataclass
class Nodes:
    """A head that offers no CPUs, as on Kubernetes, and nodes that can be lost."""

    cluster: object
    environment: dict[str, str]  # with which a command joins
    dashboard: str
    home: Path

    def add(self, cpus: int = 2) -> object:
        with patch.dict(os.environ, self.environment | {"HOME": str(self.home)}):
            return self.cluster.add_node(num_cpus=cpus, object_store_memory=500_000_000, wait=False)

    def lose(self, node: object) -> None:
        kill(family(node.all_processes["raylet"][0].process.pid))
        self.cluster.worker_nodes.discard(node)
        node.kill_all_processes(check_alive=False, allow_graceful=False)

    @property
    def workers(self) -> list[object]:
        return list(self.cluster.worker_nodes)


@contextmanager
def ray_nodes(count: int = 2) -> Iterator[Nodes]:
    """With token authentication on. Ray reads these settings once, so use a process of its own."""
    environment = PRIVATE_ENVIRONMENT | {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_REPORT_URL": "nowhere:",
    }
    with tempfile.TemporaryDirectory(prefix="mdctr-", ignore_cleanup_errors=True) as folder:
        home, (port,) = sheltered_home(Path(folder)), free_ports(1)
        with patch.dict(os.environ, environment | {"HOME": str(home)}):
            from ray.cluster_utils import Cluster

            head = {"num_cpus": 0, "object_store_memory": 200_000_000, "temp_dir": folder}
            head |= {"include_dashboard": True, "dashboard_port": port}
            cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            environment["RAY_ADDRESS"] = cluster.address
            nodes = Nodes(cluster, environment, f"http://127.0.0.1:{port}", home)
            for _ in range(count):
                nodes.add()
            cluster.wait_for_nodes()
            yield nodes
        finally:
            cluster.shutdown()
