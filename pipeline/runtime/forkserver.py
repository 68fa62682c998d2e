"""Starts a private cluster's workers as forks of one process that has made their imports.

A run needs ten workers or more, and each would spend seconds importing Ray and torch. Ray starts
this file in a worker's place. It passes its arguments to the server, and lives as long as the fork.
"""

import json
import os
import socket
import sys

_STREAMS = (0, 1, 2)


def stand_in(address: str, arguments: list[str]) -> None:
    with socket.socket(socket.AF_UNIX) as line:
        try:
            line.connect(address)
            socket.send_fds(line, [b"."], _STREAMS)
            line.sendall(json.dumps([arguments, dict(os.environ)]).encode() + b"\n")
            is_forked = bool(line.recv(1))
        except OSError:
            is_forked = False
        if not is_forked:  # the server has been killed, so this worker makes its own imports
            os.execv(sys.executable, [sys.executable, *arguments])
        line.recv(1)


def serve(listener: socket.socket, modules: list[str]) -> None:
    """Until standard input is closed, which the driver's death does too."""
    import gc
    import select
    import signal
    from importlib import import_module

    gc.disable()
    for module in modules:
        import_module(module)
    gc.freeze()  # so that no fork's collector copies or walks the modules
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Ray would take a zombie for a living worker
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as line:
            if not os.fork():
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _become_worker(line)
    os._exit(0)


def _become_worker(line: socket.socket) -> None:
    import runpy
    import threading

    def end_with_stand_in() -> None:
        line.recv(1)
        os._exit(1)

    for stream, theirs in zip(_STREAMS, socket.recv_fds(line, 1, len(_STREAMS))[1], strict=True):
        os.dup2(theirs, stream)
        os.close(theirs)
    sys.argv, environment = json.loads(line.makefile("rb").readline())
    os.environ.clear()
    os.environ.update(environment)
    line.sendall(b".")
    threading.Thread(target=end_with_stand_in, daemon=True).start()
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.exit()


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(socket.socket(fileno=int(sys.argv[2])), sys.argv[3:])
    else:
        stand_in(sys.argv[1], sys.argv[2:])
