"""Deletes old nightly runs, file by file, so that nothing else in their folders goes with them."""

import os
import re
from contextlib import suppress

from pipeline.artifacts.leases import deleting
from pipeline.artifacts.registry import Registry, is_nightly, succession
from pipeline.storage import Location

_OURS = re.compile(
    r"job\.yaml|metrics\.json|report\.html|tensorboard/events\.out\.tfevents\.0\.mdctr"
    r"|stages/(split|profile|partition|train|export|evaluate|gate)\.json"
    r"|profile/(encoder\.safetensors|sample\.arrow|valid\.arrow|checksums\.json)"
    r"|checkpoints/step-\d+-[0-9a-f]+/worker-\d+\.(json|safetensors)"
    r"|model/((model|lineage)\.json|(embeddings|encoder|network|state)\.safetensors)"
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
    ours = [name for name in folder.files() if _OURS.fullmatch(name)]
    # The marks of a finished run and model go first, so that an interruption leaves neither.
    for name in sorted(ours, key=lambda name: name not in ("metrics.json", "model/model.json")):
        (folder / name).remove()
