"""Deletes old nightly runs, file by file, so that nothing else in their folders goes with them."""

import fnmatch
import os
from contextlib import suppress

from pipeline.artifacts import model, run
from pipeline.artifacts.leases import deleting
from pipeline.artifacts.registry import Registry, is_nightly, succession
from pipeline.features import profile
from pipeline.storage import Location
from pipeline.training.checkpoint import store

# As each module names the files that it writes. The marks of a finished run and model are first.
_OURS = (
    run.METRICS,
    *(f"model/{name}" for name in model.FILES),
    *run.FILES,
    *(f"profile/{name}" for name in profile.FILES),
    *(f"checkpoints/{name}" for name in store.FILES),
)


def retire_old_runs(registry: Registry, keep: int) -> None:
    """Spares the newest runs, the live one, its rollback target, and any under way or in use."""
    for folder in _expired(registry, keep):
        with deleting(folder) as is_free:
            if is_free and folder in _expired(registry, keep):  # it may have just been published
                _remove_ours(folder)
        for path, _, _ in os.walk(folder.url, topdown=False) if folder.is_local else ():
            with suppress(OSError):  # not empty
                os.rmdir(path)


def _expired(registry: Registry, keep: int) -> list[Location]:
    history = registry.entries()
    recent = [entry.run for entry in history if entry.run and is_nightly(entry.run)]
    recent = list(dict.fromkeys(reversed(recent)))[:keep]
    spared = {*recent, *(entry.run for entry in succession(history)[-2:])}
    decided, oldest = {entry.run for entry in history}, min(recent, default="")[:10]
    return [
        folder
        for folder in (registry.root / "runs").children()
        if is_nightly(folder.name)
        and (folder.name in decided or folder.name[:10] < oldest)
        and folder.name not in spared
    ]


def _remove_ours(folder: Location) -> None:
    names = folder.files()
    for name in dict.fromkeys(name for ours in _OURS for name in fnmatch.filter(names, ours)):
        (folder / name).remove()
