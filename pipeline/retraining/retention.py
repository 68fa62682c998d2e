"""Deletes old nightly runs, file by file, so that nothing else in their folders goes with them."""

import os
import re
from contextlib import suppress

from pipeline.registry import Registry, succession
from pipeline.storage import Location

_NIGHTLY_RUN = re.compile(r"\d{4}-\d\d-\d\d-[0-9a-f]{12}")
_OURS = re.compile(
    r"job\.yaml|metrics\.json|report\.html|tensorboard/events\.out\.tfevents\.0\.mdctr"
    r"|stages/(split|profile|partition|train|export|evaluate|gate)\.json"
    r"|profile/(encoder\.safetensors|sample\.arrow|valid\.arrow)"
    r"|checkpoints/step-\d+-[0-9a-f]+/worker-\d+\.(json|safetensors)"
    r"|model/((model|lineage)\.json|(embeddings|encoder|network|state)\.safetensors)"
)


def retire_old_runs(registry: Registry, keep: int) -> None:
    """Spares the newest runs, the live one, its rollback target, and any that may be under way."""
    history = registry.entries()
    recent = [entry.run for entry in history if entry.run and _NIGHTLY_RUN.fullmatch(entry.run)]
    recent = list(dict.fromkeys(reversed(recent)))[:keep]
    spared = {*recent, *(entry.run for entry in succession(history)[-2:])}
    decided = {entry.run for entry in history}
    for folder in (registry.root / "runs").children():
        is_old = folder.name in decided or folder.name[:10] < min(recent, default="")[:10]
        if _NIGHTLY_RUN.fullmatch(folder.name) and is_old and folder.name not in spared:
            _remove_ours(folder)


def _remove_ours(folder: Location) -> None:
    ours = [name for name in folder.files() if _OURS.fullmatch(name)]
    # The marks of a finished run and model go first, so that an interruption leaves neither.
    for name in sorted(ours, key=lambda name: name not in ("metrics.json", "model/model.json")):
        (folder / name).remove()
    for path, _, _ in os.walk(folder.url, topdown=False) if folder.is_local else ():
        with suppress(OSError):  # not empty
            os.rmdir(path)
