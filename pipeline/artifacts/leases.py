"""Leases, which keep retention from deleting a run while a command uses its model.

A reader writes its lease and then looks for retention's mark. Retention writes its mark and then
looks for leases. So if the two overlap, at least one of them sees the other.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pipeline import progress
from pipeline.errors import RunError, UserError
from pipeline.storage import Location

LEASE_SECONDS = 3600  # after which the lease of a killed command lapses
RENEWALS = 12  # in that time
_FOLDER, _MARK = "leases", "deleting"


@contextmanager
def leased(run: Location) -> Iterator[None]:
    """`run` is a run's folder. Any other folder is not retention's, and is left alone."""
    if run.parent.name != "runs":
        yield
        return
    lease, ended = run / _FOLDER / f"{uuid.uuid4().hex}.json", threading.Event()

    def write() -> None:
        lease.write_json({"until": time.time() + LEASE_SECONDS})

    def renew() -> None:
        while not ended.wait(LEASE_SECONDS / RENEWALS):
            with suppress(RunError):  # the next renewal may find the store back
                write()

    try:
        write()
    except UserError:
        progress.note(
            f"{lease.parent} may not be written to, so retention cannot see that this model is in "
            "use. If it deletes the model, this command stops."
        )
        yield
        return
    threading.Thread(target=renew, daemon=True).start()
    try:
        if (run / _FOLDER / _MARK).is_file():
            raise UserError(f"{run}: retention is deleting this run. Choose a newer one.")
        yield
    finally:
        ended.set()
        lease.remove()


@contextmanager
def deleting(run: Location) -> Iterator[bool]:
    """Yields whether the run is free of leases. If it is, none can be taken during the block."""
    folder = run / _FOLDER
    (folder / _MARK).write_bytes(b"")
    try:
        leases = [file for file in folder.children() if file.name != _MARK]
        yield not [file for file in leases if _still_holds(file)]
    finally:
        (folder / _MARK).remove()


def _still_holds(lease: Location) -> bool:
    """A lease that has lapsed or is damaged is removed; a living command writes its own again."""
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        if lease.is_draft or lease.read_json()["until"] > time.time():
            return not lease.is_draft
    lease.remove()
    return False
