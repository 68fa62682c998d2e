"""The private Ray, in a process of its own."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import ray

from benchmarks.services import wait_until

SCRIPT = """
import os, pathlib, sys
import psutil, ray
from pipeline.runtime.private_ray import private_ray

sys.path.append(pathlib.Path("notebooks"))


@ray.remote(num_cpus=0)
class Probe:
    def origin(self):
        return os.getppid(), "torch" in sys.modules


for _ in range(2):
    with private_ray(cpus=1):
        children = psutil.Process().children()
        (server,) = (child for child in children if "serve" in child.cmdline())
        forked = Probe.remote()
        assert ray.get(forked.origin.remote(), timeout=60) == (server.pid, True)
        server.kill()
        plain = Probe.remote()
        assert ray.get(plain.origin.remote(), timeout=60)[1] is False
        assert ray.get(forked.origin.remote(), timeout=60)[1] is True
"""


@pytest.mark.slow
def test_workers_are_forks_and_still_start_when_the_server_is_killed():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_it_listens_on_loopback_behind_a_token_and_starts_no_dashboard(cluster):
    (server,) = (one for one in psutil.Process().children() if "serve" in one.cmdline())
    commands, sockets = [], []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, ProcessLookupError):
            if os.getpgid(process.pid) == server.pid:
                commands += process.cmdline()[:3]
                sockets += process.net_connections()
    programs = {Path(command).name for command in commands}
    assert {"gcs_server", "raylet"} <= programs, "Ray has left the process group"
    assert not {"dashboard.py", "monitor.py"} & programs
    hosts = {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN}
    assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
    script = f"import ray; ray.init({ray.get_runtime_context().gcs_address!r})"
    environment = os.environ | {"RAY_AUTH_TOKEN": "another"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode
    assert "Authentication" in done.stderr


STUCK = '''
import ctypes, os, pathlib, signal, subprocess, sys, time
import psutil, ray
from pipeline.runtime import private_ray

signal.signal(signal.SIGINT, signal.default_int_handler)  # a runner may ignore it
private_ray.PRELOADED = ("ray",)  # for speed


@ray.remote(num_cpus=0)
def stick(flag):
    """Holds the GIL for ever, is deaf to all but SIGKILL, and has a child."""
    subprocess.Popen(["sleep", "600"])
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    flag.touch()
    while True:
        ctypes.PyDLL(None).pause()


@ray.remote(num_cpus=0)
class Leaver:
    """Hangs in its exit, when Ray has let go of it and no Python thread can run any longer."""

    def leave(self):
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc.pause, None, None)
        ray.actor.exit_actor()


def start_stuck_worker(flag):
    stick.remote(flag)
    while not flag.exists():
        time.sleep(0.05)


with private_ray.private_ray(cpus=1) as folder:
    leaver = Leaver.remote()
    ray.wait([leaver.leave.remote()])
    start_stuck_worker(pathlib.Path(folder, "forked"))
    family = {one.cmdline()[0].strip(): one for one in psutil.Process().children(recursive=True)}
    if sys.argv[1] == "killed server":
        family["ray::stick"].parent().kill()
        start_stuck_worker(pathlib.Path(folder, "plain"))
    if sys.argv[1] == "forked driver" and not os.fork():
        sys.stdin.read()
        os._exit(0)
    family["ray::RuntimeEnvAgent"].suspend()
    print(folder, flush=True)
    if sys.stdin.readline() == "fail\\n":
        raise ValueError
assert not psutil.Process().children()
'''


@pytest.mark.parametrize(
    ("ending", "status", "mishap"),
    [
        (signal.SIGKILL, -signal.SIGKILL, ""),
        pytest.param("end", 0, "", marks=pytest.mark.slow),
        pytest.param(signal.SIGKILL, -signal.SIGKILL, "forked driver", marks=pytest.mark.slow),
        pytest.param("fail", 1, "killed server", marks=pytest.mark.slow),
        pytest.param(signal.SIGINT, -signal.SIGINT, "", marks=pytest.mark.slow),
        pytest.param(signal.SIGTERM, signal.SIGTERM, "", marks=pytest.mark.slow),
        pytest.param(signal.SIGKILL, -signal.SIGKILL, "killed server", marks=pytest.mark.slow),
    ],
)
def test_nothing_outlives_the_driver_however_stuck(living, ending, status, mishap):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", STUCK, mishap]
    with subprocess.Popen(command, start_new_session=True, **pipes) as driver:
        folder = Path(driver.stdout.readline().strip())
        assert {"ray::Leaver", "ray::stick", "sleep 600"} <= set(living().values())
        is_forked = mishap == "forked driver"
        if isinstance(ending, str):
            print(ending, file=driver.stdin, flush=True)
        else:  # a terminal or `timeout` signals the whole group
            (os.kill if is_forked else os.killpg)(driver.pid, ending)
        assert driver.wait(timeout=120) == status
        if ending == signal.SIGKILL:
            wait_until(lambda: len(living()) == is_forked, seconds=20)
        assert [mishap in title for title in living().values()] == [True] * is_forked
        assert not folder.exists()
