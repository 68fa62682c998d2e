"""Refuses a place that cannot take a command's output."""

import uuid

from pipeline.errors import UserError
from pipeline.storage import stores
from pipeline.storage.failures import is_missing
from pipeline.storage.location import Location

_SUPPORTED = "a local folder, S3 (s3://), Google Cloud Storage (gs://) or Azure (az://, abfss://)"


def require_writable(folder: Location, create_only: bool = True) -> None:
    """With `create_only`, the place must also refuse to create a file that exists. The registry
    and the stages of a run rely on that when two commands overlap."""
    if "/runtime_resources/working_dir_files/" in folder.url:
        raise UserError(
            f"{folder}: this is in Ray's copy of the working directory, which it deletes. Write to "
            "object storage, such as s3://bucket/models, or give an absolute path."
        )
    if not folder.is_local and stores.split(folder.url)[0] not in stores.OUTPUT_SCHEMES:
        raise UserError(f"{folder}: mdctr cannot write to this kind of store. Use {_SUPPORTED}.")
    probe = folder / f".probe-{uuid.uuid4().hex}"
    try:
        probe.write_bytes(b"")
    except Exception as error:
        if is_missing(error) and not folder.is_local:
            cause = "there is no such bucket"
        elif isinstance(error, OSError):
            cause = error.strerror or type(error).__name__
        else:
            raise
        raise UserError(f"{folder}: cannot write here ({cause}). Choose another place.") from None
    probe.remove()
    if create_only and not _creates_only_once(probe):
        lacks = "hard links" if folder.is_local else "conditional writes"
        raise UserError(
            f"{folder}: {lacks} do not work here, so two commands could overwrite each other's "
            f"results. Choose a place that has them: {_SUPPORTED}."
        )


def _creates_only_once(probe: Location) -> bool:
    try:
        works = probe.create_json("first") and not probe.create_json("second")
    except OSError, UserError:  # a plain write has just worked, so the condition is why
        works = False
    probe.remove()
    return works
