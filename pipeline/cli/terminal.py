"""Keeps the terminal for mdctr's own words, and ends the process with the right status."""

import io
import json
import logging
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from typing import Any, NoReturn, TextIO

from rich.console import RenderableType

from pipeline import progress
from pipeline.errors import RunError
from pipeline.runtime.allocator import keep_freed_memory

REFUSED = 3  # the command worked, and its answer is no
INTERRUPTED = 130


def perform(
    action: Callable[[], Any],
    show: Callable[[Any], RenderableType],
    as_json: bool = False,
    is_refusal: Callable[[Any], bool] = lambda result: False,
) -> NoReturn:
    """Runs a command. Whatever libraries and Ray's processes print goes to a log file."""
    out = os.fdopen(os.dup(1), "w", errors="replace")
    err = io.TextIOWrapper(io.BufferedWriter(_Unwatched(os.dup(2), "w")), errors="replace")
    progress.console, progress.is_chatter_kept = _console(err), True
    descriptor, log = tempfile.mkstemp(prefix="mdctr-", suffix=".log")
    for fd in (1, 2):
        os.dup2(descriptor, fd)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(name)s %(message)s")
    keep_freed_memory()
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, signal.default_int_handler)
    is_log_named = False
    try:
        result = action()
        _answer(f"{json.dumps(result, indent=1)}\n" if as_json else _text(show(result), out), out)
        code = REFUSED if is_refusal(result) else 0
    except RunError as error:
        if is_log_named := error.__cause__ is not None:
            traceback.print_exception(error.__cause__)
        where = f"\nDetails: {log}" if is_log_named else ""
        progress.console.print(f"mdctr: {error}{where}")
        code = error.exit_status
    except KeyboardInterrupt:
        progress.console.print("Stopped. The same command goes on from here.")
        code = INTERRUPTED
    except Exception:
        progress.console.print(f"{traceback.format_exc()}mdctr failed. Ray's output is in {log}")
        code, is_log_named = 1, True
    if code in (1, INTERRUPTED) and "--fresh" in sys.argv:
        progress.console.print("To go on and not start over, leave out --fresh.")
    sys.stdout.flush()
    sys.stderr.flush()
    if not is_log_named:
        os.remove(log)
    os._exit(code)  # everything is saved, and tearing down torch and Ray takes a second


class _Unwatched(io.FileIO):
    """Progress that nobody reads any longer is no reason to stop working."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def _text(shown: RenderableType, out: TextIO) -> str:
    console = _console(out)
    with console.capture() as captured:
        console.print(shown)
    return captured.get()


def _answer(text: str, out: TextIO) -> None:
    try:
        print(text, end="", file=out, flush=True)
    except BrokenPipeError:
        pass  # its reader, such as `head`, has had enough
    except OSError as error:
        raise RunError(f"The result could not be printed: {error.strerror}.") from None


def _console(file: Any) -> progress.PlainConsole:
    try:
        width = os.get_terminal_size(file.fileno()).columns or None
    except OSError:
        width = 160  # a log
    return progress.PlainConsole(file=file, width=width)
