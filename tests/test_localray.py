"""The private Ray, in a process of its own."""

import subprocess
import sys

SCRIPT = """
import os, pathlib, sys
import psutil, ray
from pipeline.localray import private_ray

sys.path.append(pathlib.Path("notebooks"))


@ray.remote(num_cpus=0)
class Probe:
    def origin(self):
        return os.getppid(), "torch" in sys.modules


for _ in range(2):
    with private_ray(cpus=1):
        children = psutil.Process().children()
        assert not any("dashboard.py" in " ".join(child.cmdline()) for child in children)
        (server,) = (child for child in children if "serve" in child.cmdline())
        forked = Probe.remote()
        assert ray.get(forked.origin.remote(), timeout=60) == (server.pid, True)
        server.kill()
        plain = Probe.remote()
        assert ray.get(plain.origin.remote(), timeout=60)[1] is False
        assert ray.get(forked.origin.remote(), timeout=60)[1] is True
"""


def test_workers_are_forks_and_still_start_when_the_server_is_killed():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
