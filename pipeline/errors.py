"""Failures that are reported as one message, with no traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class RunError(Exception):
    """The run cannot go on, and trying again at once would not help."""

    exit_status = 1


class UserError(RunError, ValueError):
    """The job file or the data is at fault. The message names the place, the cause and the cure."""

    exit_status = 2


def without_password(place: str) -> str:
    """Locations are printed and saved, so one that holds a password is refused, and not quoted."""
    if re.search(r"://[^/@]*:(?!\d+/)[^@]*@", place):
        raise UserError("a URL holds a password; give credentials in the environment instead")
    return place


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest known name; or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    near = get_close_matches(name.casefold(), by_folded, n=1)
    return f' Did you mean "{by_folded[near[0]]}"?' if near else ""
