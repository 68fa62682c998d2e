"""Stored JSON documents: each has a format number and a checksum, and damage names its file."""

import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import xxhash

from pipeline.errors import RunError, UserError
from pipeline.storage import Location

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, struct.error)


class DamagedFile(UserError):
    """A file that mdctr stored is missing, or is no longer as it was written."""

    def __init__(self, cause: str, cure: str = "") -> None:
        super().__init__(cause, cure)
        self.cause, self.cure = cause, cure

    def __str__(self) -> str:
        return f"{self.cause} {self.cure}".rstrip()


def damaged(file: object, cure: str, cause: str = "is damaged") -> DamagedFile:
    return DamagedFile(f"{file}: the file {cause}.", cure)


@contextmanager
def parsing(file: object, cure: str = "") -> Iterator[None]:
    """Whatever goes wrong in the block while it makes sense of a stored file is damage."""
    try:
        yield
    except RunError:
        raise
    except FileNotFoundError, IsADirectoryError:
        raise damaged(file, cure, "is missing") from None
    except (*_MALFORMED, RecursionError):
        raise damaged(file, cure) from None


def with_checksum(document: dict[str, Any]) -> dict[str, Any]:
    return document | {"checksum": json_checksum(document)}


def read_document(file: Location, newest: int, cure: str = "") -> dict[str, Any]:
    """Documents of the first formats have no checksum. `cure` is the way forward from damage."""
    with parsing(file, cure):
        document = file.read_json()
        stored = document.pop("checksum", None)
        if stored not in (None, json_checksum(document)) or document["format"] < 1:
            raise damaged(file, cure)
        if document["format"] > newest:
            raise UserError(
                f"{file}: a later release of mdctr wrote this. Upgrade mdctr to open it."
            )
    return document


def json_checksum(value: Any) -> str:
    as_read = json.loads(json.dumps(value))  # keys become text, and sort as such
    return xxhash.xxh3_128_hexdigest(json.dumps(as_read, sort_keys=True).encode())
