"""What a person sees while a command works: a live line on a terminal, plain lines in a log."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.live import Live
from rich.segment import Segment
from rich.spinner import Spinner
from rich.text import Text

LOG_EVERY_SECONDS = 10


def printable(text: str) -> str:
    """Names and values come from the users' logs, and must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class PlainConsole(Console):
    """Prints text as it is: it reads no markup, and spells out control characters but newlines."""

    def __init__(self, **options: Any) -> None:
        super().__init__(highlight=False, markup=False, emoji=False, soft_wrap=True, **options)

    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            if segment.control or segment.text.isprintable():
                yield segment
            else:
                yield Segment("\n".join(map(printable, segment.text.split("\n"))), segment.style)


console = PlainConsole(stderr=True)
is_chatter_kept = False  # whether libraries print into a log file, and not beside these lines
_open_stages: list[Stage] = []


class Stage:
    """One step of a command. `outcome` is printed beside its name when it ends."""

    def __init__(self, name: str, is_shown: bool = True, hides_inner: bool = False) -> None:
        self.name, self.hides_inner = name, hides_inner
        self.outcome = ""
        self._started = self._logged = time.monotonic()
        self._spinner = Spinner("dots", Text(name), style="green")
        self._live = None
        if is_shown and console.is_terminal:
            # By default rich would bring all that libraries print back onto the terminal.
            quiet: dict[str, Any] = {"redirect_stdout": False, "redirect_stderr": False}
            self._live = Live(self._spinner, console=console, transient=True, **quiet)

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self._started, 2)

    def update(self, text: str) -> None:
        if self._live:
            self._spinner.update(text=Text(f"{self.name:<10}{self.seconds:6.0f} s  {text}"))
        elif time.monotonic() - self._logged >= LOG_EVERY_SECONDS:
            self._logged = time.monotonic()
            console.print(f"  {self.name:<10}{self.seconds:6.0f} s  {text}")


@contextmanager
def stage(name: str, hide_inner: bool = False) -> Iterator[Stage]:
    """With `hide_inner`, stages within this one only update its line."""
    if _open_stages and _open_stages[-1].hides_inner:
        yield Stage(name, is_shown=False)
        return
    current = Stage(name, hides_inner=hide_inner)
    _open_stages.append(current)
    try:
        with current._live or nullcontext():
            yield current
    finally:
        _open_stages.pop()
    line = f" {name:<10}{current.seconds:6.1f} s  {current.outcome}".rstrip()
    console.print(Text.assemble(("✓", "green"), line))


def update(text: str) -> None:
    """Says how far the current stage has come."""
    if _open_stages:
        _open_stages[-1].update(text)


def note(text: str) -> None:
    console.print(Text.assemble(("!", "yellow"), f" {text}"))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
