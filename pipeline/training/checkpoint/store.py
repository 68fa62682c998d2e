"""Checkpoints: a folder in which each worker writes one tensor file and then its receipt.

A checkpoint counts once every worker's receipt is there, and is loaded only if the files match the
receipts' checksums. No worker waits for another to write.
"""

import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import xxhash

from pipeline.runtime.passes import in_background
from pipeline.storage import CHUNK_BYTES, Location, with_retries
from pipeline.storage.documents import DamagedFile, json_checksum, parsing, read_document
from pipeline.storage.tensorfile import TensorFile, serialise
from pipeline.training.checkpoint.state import Saved

FORMAT = 1
_TENSORS, _RECEIPT = "worker-{}.safetensors", "worker-{}.json"
FILES = tuple(f"step-*/{name.format('*')}" for name in (_RECEIPT, _TENSORS))
_NAME = re.compile(r"step-\d{10}-[0-9a-f]{8}")


@dataclass(frozen=True)
class Checkpoint:
    folder: Location
    receipts: tuple[dict[str, Any], ...]  # by worker

    @property
    def state(self) -> dict[str, Any]:
        """The position in the data, the history, and the name of the `best` checkpoint so far."""
        return self.receipts[0]["state"]

    def saved(self) -> Saved:
        return Saved(TensorFile(_tensors(self.folder, rank)) for rank in range(len(self.receipts)))

    def is_intact(self, part: int = 0, parts: int = 1) -> bool:
        """Checks one of `parts` shares of the files."""
        for rank in range(part, len(self.receipts), parts):
            file = _tensors(self.folder, rank)
            try:
                found = with_retries(file, lambda file=file: _checksum(file.chunks()))  # type: ignore[misc]
            except FileNotFoundError:
                return False
            if found != self.receipts[rank]["checksum"]:
                return False
        return True


def checkpoint_name(step: int, attempt: str) -> str:
    """With the attempt in it, a retry never mixes its files with those of a lost worker."""
    return f"step-{step:010d}-{attempt}"


def open_checkpoint(folder: Location) -> Checkpoint | None:
    """None if a receipt is missing or damaged."""
    receipts: list[dict[str, Any]] = []
    while not receipts or len(receipts) < receipts[0]["workers"]:
        try:
            with parsing(file := _receipt(folder, len(receipts))):
                sealed = read_document(file, FORMAT)
                if sealed["seal"] != json_checksum(receipt := sealed["receipt"]):
                    return None
        except DamagedFile:
            return None
        receipts.append(receipt)
    return Checkpoint(folder, tuple(receipts))


def complete_checkpoints(root: Location) -> list[Checkpoint]:
    """The newest first."""
    return [found for folder in reversed(_folders(root)) if (found := open_checkpoint(folder))]


def write_checkpoint(
    folder: Location,
    rank: int,
    workers: int,
    tensors: Mapping[str, np.ndarray],
    state: dict[str, Any],
) -> Future[None]:
    """Returns once the tensors are on local disk, which costs no memory; the upload goes on."""
    receipt = json.loads(json.dumps({"workers": workers, "state": state if rank == 0 else None}))
    spool = with_retries(tempfile.gettempdir(), lambda: _spool(tensors))
    size = spool.tell()

    def chunks() -> Iterator[bytes]:
        spool.seek(0)
        return iter(lambda: spool.read(CHUNK_BYTES), b"")

    def upload() -> None:
        with spool:
            receipt["checksum"] = _checksum(chunks())
            _tensors(folder, rank).write_chunks(chunks, size)
        sealed = {"format": FORMAT, "seal": json_checksum(receipt), "receipt": receipt}
        _receipt(folder, rank).write_json(sealed)

    return in_background(upload)


def prune(root: Location, keep: int, also: str | None = None) -> None:
    """Keeps the newest complete checkpoints, the best that they name, and uploads under way."""
    newest = complete_checkpoints(root)[:keep]
    wanted = {also} | {name for one in newest for name in (one.folder.name, one.state["best"])}
    for folder in _folders(root) if newest else []:
        if folder.name not in wanted and folder.name < newest[0].folder.name:
            discard(folder)


def discard(folder: Location) -> None:
    _receipt(folder, 0).remove()  # first, so that what an interruption leaves does not count
    folder.remove()


def _spool(tensors: Mapping[str, np.ndarray]) -> IO[bytes]:
    spool = tempfile.TemporaryFile()  # noqa: SIM115 (the upload closes it)
    spool.writelines(serialise(tensors))
    spool.flush()
    return spool


def _folders(root: Location) -> list[Location]:
    return [folder for folder in root.children() if _NAME.fullmatch(folder.name)]


def _tensors(folder: Location, rank: int) -> Location:
    return folder / _TENSORS.format(rank)


def _receipt(folder: Location, rank: int) -> Location:
    return folder / _RECEIPT.format(rank)


def _checksum(chunks: Iterable[bytes]) -> str:
    digest = xxhash.xxh3_128()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
