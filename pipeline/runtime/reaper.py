"""Ends a private Ray's process group and removes its folder, even if the driver was killed.

Ray's processes end themselves when they notice that the cluster is gone. One that is stuck, as in
its own shutdown, never notices. So this runs in a process of its own, and sends SIGKILL.
"""

import os
import select
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

EXIT_SECONDS = 30  # a process in an uninterruptible system call ends only when that returns


def reap(group: int, folder: str) -> None:
    deadline = time.monotonic() + EXIT_SECONDS
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    while _has_members(group) and time.monotonic() < deadline:
        time.sleep(0.01)
    shutil.rmtree(folder, ignore_errors=True)


def _has_members(group: int) -> bool:
    """Zombies do not count: a container may have no init process to collect them."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if os.getpgid(int(pid)) == group:
                fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                state, threads = fields[0], int(fields[17])
                if state != b"Z" or threads > 1:
                    return True
    return False


def _wait_for_driver(driver: int) -> None:
    """Its death does not close standard input while a fork of it lives, so the parent is polled."""
    while os.getppid() == driver and not select.select([sys.stdin], [], [], 0.2)[0]:
        pass


if __name__ == "__main__":
    _wait_for_driver(int(sys.argv[1]))
    reap(int(sys.argv[2]), sys.argv[3])
