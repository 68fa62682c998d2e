"""Locations on a local disk or in object storage, with whole-or-nothing writes and retries."""

from pipeline.storage.checks import require_writable
from pipeline.storage.failures import StorageError, with_retries
from pipeline.storage.location import CHUNK_BYTES, Location

__all__ = [
    "CHUNK_BYTES",
    "Location",
    "StorageError",
    "require_writable",
    "with_retries",
]
