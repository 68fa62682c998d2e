"""Brings a model in object storage to this machine's disk, once for all processes, to map it."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from pipeline.artifacts.model import ModelFiles
from pipeline.errors import RunError
from pipeline.storage import Location, with_retries
from pipeline.storage.documents import DamagedFile, damaged, parsing
from pipeline.storage.tensorfile import TensorFile

KEEP_MODELS = 3


@contextmanager
def local_copy(model: ModelFiles) -> Iterator[ModelFiles]:
    """Files that are mapped inside the block stay valid after the copy has made way."""
    if model.folder.is_local:
        yield model
        return
    cache = Path(tempfile.gettempdir()) / f"mdctr-models-{os.getuid()}"
    cache.mkdir(mode=0o700, exist_ok=True)
    if cache.lstat().st_uid != os.getuid():
        raise RunError(f"{cache}: this folder is another user's. Set TMPDIR to a folder of yours.")
    with FileLock(cache / "lock"):
        folder = cache / f"model-{int(model.manifest['id'], 16):032x}"
        folder.mkdir(exist_ok=True)
        folder.touch()
        for old in sorted(cache.glob("model-*"), key=os.path.getmtime)[:-KEEP_MODELS]:
            shutil.rmtree(old)
        for file in model.scoring_files:
            _download(file, Location.of(folder) / file.location.name)
        cure = "It is this machine's copy: delete it, and it is downloaded again."
        yield replace(model, folder=Location.of(folder), cure=cure)


def _download(file: TensorFile, target: Location) -> None:
    if not target.is_file():
        source, part = file.location, Location(f"{target}.part")
        with parsing(source, file.cure):
            with_retries(source, lambda: source.fs.get_file(source.path, part.path))
        try:
            replace(file, location=part).verify()
        except DamagedFile:
            part.remove()
            raise damaged(source, file.cure) from None
        os.replace(part.path, target.path)
