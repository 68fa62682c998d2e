"""The one way to change the registry: no run goes live unless its model is whole and scores."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from pipeline.artifacts.leases import leased
from pipeline.artifacts.model import MANIFEST, ModelFiles
from pipeline.artifacts.registry import Entry, Registry
from pipeline.storage import Location
from pipeline.storage.documents import DamagedFile

Check = Callable[[Location], None]


def require_usable(folder: Location) -> None:
    """Raises `DamagedFile` unless the model in `folder` is whole, loads and scores."""
    from pipeline.inference.model import Model  # which imports torch

    files = ModelFiles.at(folder)
    files.verify()
    model = Model(files, copy=False)
    scores = model.predict({name: [None, 1] for name in model.columns})
    if not np.isfinite(scores).all():
        raise DamagedFile(f"{folder / MANIFEST}: the model's scores are no numbers.", files.cure)


def require_usable_on_cluster(folder: Location) -> None:
    """The same in a task, which spares the driver the model's bytes and the import of torch."""
    from pipeline.runtime.passes import map_tasks

    list(map_tasks(require_usable, [folder]))


def record(
    registry: Registry,
    decide: Callable[[list[Entry]], Entry | None],
    check: Check = require_usable,
) -> Entry | None:
    """Adds the entry that `decide` makes of the history so far, if it makes one."""
    with ExitStack() as leases:

        def checked(history: list[Entry]) -> Entry | None:
            if (entry := decide(history)) and entry.goes_live:
                assert entry.run
                run = registry.run_folder(entry.run)
                leases.enter_context(leased(run))
                check(run / "model")
            return entry

        return registry.append(checked)


def unusable(damage: DamagedFile) -> DamagedFile:
    """For a night that finds the live model damaged."""
    cure = "Go back with `mdctr rollback`, or train without it with `mdctr retrain --fresh`."
    return DamagedFile(f"The live model cannot be used. {damage.cause}", cure)
