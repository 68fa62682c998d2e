import os
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import s3fs
import safetensors.numpy

from pipeline import UserError, storage
from pipeline.storage import Location, StorageError, require_writable
from pipeline.tensorfile import Streamed, TensorFile


@pytest.fixture(params=["local", "s3"])
def folder(request, tmp_path):
    if request.param == "local":
        return Location.of(tmp_path)
    return Location.of(request.getfixturevalue("s3").bucket) / uuid.uuid4().hex


def test_a_write_that_fails_leaves_the_old_file(folder):
    def chunks():
        yield bytes(40 << 20)  # more than one part of an upload
        raise RuntimeError

    (folder / "file").write_bytes(b"old")
    with pytest.raises(RuntimeError):
        (folder / "file").write_chunks(chunks, 80 << 20)
    assert [file.read_bytes() for file in folder.children()] == [b"old"]


def test_of_many_creators_exactly_one_wins(folder):
    with ThreadPoolExecutor(8) as threads:
        won = list(threads.map((folder / "entry.json").create_json, range(8)))
    assert [n for n in range(8) if won[n]] == [(folder / "entry.json").read_json()]


def test_removal_takes_a_name_literally(folder):
    for name in ("a[1]/x", "a1/x", "a[1]b/x"):
        (folder / name).write_bytes(b"x")
    (folder / "a[1]").remove()
    assert sorted(folder.files()) == ["a1/x", "a[1]b/x"]


def test_tensor_files_are_safetensors_and_read_by_rows(folder):
    matrix = np.arange(60, dtype=np.float32).reshape(20, 3)
    tensors = {"odd": np.arange(3, dtype=np.int32), "wide": np.arange(2), "none": np.zeros((0, 4))}
    file = TensorFile(folder / "tensors")
    file.write(tensors | {"matrix": Streamed((20, 3), lambda: np.split(matrix, 4), matrix.dtype)})
    for loaded in (safetensors.numpy.load(file.location.read_bytes()), file.load()):
        np.testing.assert_equal(loaded, tensors | {"matrix": matrix})
    np.testing.assert_equal(file.read_rows("matrix", 7, 11), matrix[7:11])


def test_a_short_outage_is_ridden_out_and_a_long_one_is_named(s3, monkeypatch):
    file = Location.of(s3.bucket) / "outage"
    s3.stop()
    with monkeypatch.context() as impatient:
        impatient.setattr(storage, "OUTAGE_SECONDS", 0)
        with pytest.raises(StorageError, match="s3://bucket/outage: the store has failed"):
            file.write_bytes(b"lost")
    returning = threading.Timer(2, s3.start)
    returning.start()
    file.write_bytes(b"kept")
    returning.join()
    assert file.read_bytes() == b"kept"


def test_bad_credentials_are_named_and_not_quoted(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    s3fs.S3FileSystem.clear_instance_cache()
    try:
        with pytest.raises(UserError, match="access was refused") as caught:
            require_writable(Location.of(s3.bucket) / "models")
    finally:
        s3fs.S3FileSystem.clear_instance_cache()
    assert os.environ["AWS_ACCESS_KEY_ID"] not in str(caught.value)


def test_a_full_disk_is_named():
    def fill():
        with open("/dev/full", "wb", buffering=0) as full:
            full.write(b"x")

    with pytest.raises(StorageError, match="the disk is full"):
        storage.patiently("checkpoints", fill)


def test_a_file_in_the_way_makes_the_output_unwritable(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot write here"):
        require_writable(Location.of(tmp_path / "file" / "models"))
