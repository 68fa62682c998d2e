"""A real Kubernetes API server with KubeRay's schemas. No controller runs, so no pod does."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pytest

PROGRAMS = ("etcd", "kube-apiserver", "kubectl", "openssl")


@dataclass(frozen=True)
class ApiServer:
    port: int
    certificate: Path
    token: str

    def attempt(
        self, *arguments: str, objects: list[dict] | None = None, token: str | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Runs kubectl, as an administrator by default. It never reads the user's kubeconfig."""
        command = [
            "kubectl",
            f"--kubeconfig={os.devnull}",
            f"--cache-dir={self.certificate.parent / 'cache'}",
            f"--server=https://127.0.0.1:{self.port}",
            f"--certificate-authority={self.certificate}",
            f"--token={token or self.token}",
            *arguments,
            *["--filename=-"] * bool(objects),
        ]
        documents = "\n".join(map(json.dumps, objects or []))
        return subprocess.run(command, input=documents, capture_output=True, text=True)

    def kubectl(self, *arguments: str, objects: list[dict] | None = None) -> str:
        done = self.attempt(*arguments, objects=objects)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def restricted_namespace(self) -> str:
        name = f"test-{uuid4().hex[:8]}"
        labels = {f"pod-security.kubernetes.io/{m}": "restricted" for m in ("enforce", "warn")}
        space = {"kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        account = {"kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}}
        self.kubectl("create", objects=[{"apiVersion": "v1", **one} for one in (space, account)])
        return name


def _free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


@pytest.fixture(scope="module")
def apiserver(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ApiServer]:
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)} on PATH")
    schemas = Path(os.environ.get("MDCTR_KUBERAY_CRDS", "")) / "ray.io_rayjobs.yaml"
    if not schemas.is_file():
        pytest.skip("needs MDCTR_KUBERAY_CRDS, a folder of KubeRay's CRDs")

    folder = tmp_path_factory.mktemp("apiserver")
    port, *etcd_ports = _free_ports(3)
    clients, peers = (f"http://127.0.0.1:{number}" for number in etcd_ports)
    server = ApiServer(port, folder / "apiserver.crt", uuid4().hex)
    (folder / "tokens.csv").write_text(f"{server.token},admin,admin,system:masters\n")
    key = folder / "accounts.key"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    etcd = [
        "etcd",
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
    ]
    kube_apiserver = [
        "kube-apiserver",
        f"--etcd-servers={clients}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        f"--cert-dir={folder}",
        f"--token-auth-file={folder / 'tokens.csv'}",
        "--authorization-mode=RBAC",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        "--service-cluster-ip-range=10.0.0.0/24",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-account-issuer=tests",
    ]
    with ExitStack() as cleanup:
        log = cleanup.enter_context((folder / "log").open("w"))
        for command in (etcd, kube_apiserver):
            process = cleanup.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            cleanup.callback(process.kill)

        def wait_for(path: str) -> None:
            give_up = time.monotonic() + 120
            while server.attempt("get", f"--raw={path}").returncode:
                assert process.poll() is None and time.monotonic() < give_up, f"see {log.name}"
                time.sleep(0.5)

        wait_for("/readyz")
        server.kubectl("create", f"--filename={schemas}")
        wait_for("/apis/ray.io/v1")
        yield server
