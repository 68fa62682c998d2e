"""Commands on hosts with their own name, disks and network, which leads nowhere else."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from benchmarks.services import family, sheltered_home, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.geteuid() or not shutil.which("ip"), reason="needs root and iproute2, to make the hosts"
    ),
]

# Debian and Ubuntu resolve a machine's own name to a loopback address.
BOOT = """hostname "$0" && echo "127.0.1.1 $0" | cat /etc/hosts - >"$1/hosts" &&
mount --bind "$1/hosts" /etc/hosts && ip link set lo up && touch "$1/up" && exec sleep infinity"""


class Host:
    def __init__(self, name, address, cleanup):
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="mdctr-")))
        apart = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
        machine = cleanup.enter_context(subprocess.Popen([*apart, "sh", "-c", BOOT, name, folder]))
        cleanup.callback(machine.kill)  # and with it every process on the host
        wait_until((folder / "up").exists, seconds=10)
        self.pid, self.address = family(machine.pid)[1].pid, address
        self.environment = os.environ | {
            "HOME": str(sheltered_home(folder)),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_TMPDIR": str(folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "nowhere:",
        }
        for private in ("GLOO_SOCKET_IFNAME", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"):
            self.environment.pop(private, None)

    def run(self, *command, status=0, **variables):
        enter = f"nsenter --target {self.pid} --net --uts --pid --mount".split()
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            done = subprocess.run(
                [*enter, *map(str, command)],
                env=self.environment | variables,
                stdout=out,
                stderr=err,
                timeout=400,
            )
            printed, messages = ((file.seek(0), file.read())[1] for file in (out, err))
        assert done.returncode == status, printed + messages
        return messages if status else printed


@pytest.fixture
def host():
    with ExitStack() as cleanup:
        yield Host("alone", None, cleanup)


def test_a_container_s_quotas_bound_the_private_ray_and_its_workers(host):
    host.run("mount", "-t", "tmpfs", "limits", "/sys/fs/cgroup")
    memory = psutil.virtual_memory().total * 9 // 10  # Ray counts the whole machine's use in it
    for name, value in {"cpu.max": "100000 100000", "memory.max": memory}.items():
        Path(f"/proc/{host.pid}/root/sys/fs/cgroup/{name}").write_text(str(value))
    script = """import ray, pipeline.runtime.cluster
with pipeline.runtime.cluster.connect() as resources:
    print(ray.cluster_resources()["CPU"], resources.threads, resources.memory)"""
    assert host.run("python", "-c", script).split() == ["1.0", "1", str(memory)]


def test_check_refuses_a_job_that_its_container_cannot_hold(host, job_file):
    host.run("mdctr", "check", job_file)
    host.run("mount", "-t", "tmpfs", "limits", "/sys/fs/cgroup")
    Path(f"/proc/{host.pid}/root/sys/fs/cgroup/memory.max").write_text("900000000")
    assert "can give 0.9 GB" in host.run("mdctr", "check", job_file, status=2)


def test_a_full_disk_ends_a_run_with_one_message_and_it_resumes(host, job_file, finished, tmp_path):
    host.run("mount", "-t", "tmpfs", "-o", "size=4m", "small", tmp_path)
    settings = f"output={tmp_path}", "train.checkpoint_steps=10", "domains.sample_rows=10000"
    settings += ("features.max_counts=1000",)  # so that it is a checkpoint that fills the disk
    command = "mdctr", "run", job_file, *settings, "--json"
    said = host.run(*command, status=1)
    assert re.fullmatch(r"mdctr: .*/checkpoints/.*: the disk is full\. .*", said.splitlines()[-1])
    host.run("mount", "-o", "remount,size=100m", tmp_path)
    metrics = json.loads(host.run(*command))
    assert metrics["train"]["epochs"] == finished["train"]["epochs"]
    assert metrics["test"]["auc"] > 0.6


def test_workers_on_two_hosts_train_the_model_that_one_host_does(job_file, finished):
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with ExitStack() as cleanup:
        head, other = Host("head", "192.0.2.1", cleanup), Host("other", "192.0.2.2", cleanup)
        cable = "ip link add eth0 netns {} type veth peer name eth0 netns {}"
        subprocess.run(cable.format(head.pid, other.pid).split(), check=True)
        cluster = f"{head.address}:6379"
        roles = {head: ["--head", "--include-dashboard=false"], other: [f"--address={cluster}"]}
        for host in roles:
            host.run("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
            host.run("ip", "link", "set", "eth0", "up")
        for host, role in roles.items():
            size = "--num-cpus=2", "--object-store-memory=500000000"
            host.run("ray", "start", *role, f"--node-ip-address={host.address}", *size, **token)
        job = job_file, "name=hosts", "train.workers=2", "train.retries=0"
        metrics = json.loads(head.run("mdctr", "run", *job, "--json", RAY_ADDRESS=cluster, **token))
        carried = json.loads(other.run("ip", "-json", "-stats", "link", "show", "eth0"))
    assert carried[0]["stats64"]["tx"]["bytes"] > 5_000_000
    assert metrics["train"]["epochs"] == finished["train"]["epochs"]
    assert metrics["test"]["auc"] == pytest.approx(finished["test"]["auc"], abs=0.002)
