import errno
import gc
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

from pipeline import UserError
from pipeline.data.io.listing import list_files
from pipeline.data.io.parquet import with_parquet
from pipeline.storage import Location, require_writable
from pipeline.storage.stores import PART_BYTES
from pipeline.storage.tensorfile import Streamed, TensorFile


@pytest.mark.parametrize(("written", "size"), [(10, 20), (PART_BYTES + 1000, 2 * PART_BYTES)])
def test_a_write_that_is_interrupted_leaves_the_old_file(folder, written, size):
    def chunks():
        yield bytes(written)
        raise KeyboardInterrupt

    (folder / "file").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        (folder / "file").write_chunks(chunks, size)
    gc.collect()  # fsspec closes a file that is dropped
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


def test_a_file_of_several_parts_arrives_whole(folder):
    content = np.random.default_rng(0).bytes(PART_BYTES + 300_001)
    (folder / "file").write_bytes(memoryview(content))
    assert (folder / "file").read_bytes() == content


def test_a_folder_lists_its_own_files_under_its_own_url(folder):
    names = ["logs/date=1/a b.parquet", "logs/date=2/b.parquet"]
    for name in (*names, "logs/date=2/_SUCCESS", "logs2/date=1/c.parquet"):
        (folder / name).write_bytes(b"rows")
    for place in ("logs", "logs/*", "logs/date=?/*.parquet", "logs/**/*.parquet"):
        assert [str(f) for f in list_files([f"{folder}/{place}"])] == [
            f"{folder}/{n}" for n in names
        ]
    assert (folder / "logs").children() == [folder / "logs/date=1", folder / "logs/date=2"]
    assert (folder / names[0]).files() == (folder / "absent").files() == []
    assert (folder / "absent").children() == []


def test_parquet_is_read_by_ranges_and_only_as_it_was_listed(folder, monkeypatch):
    monkeypatch.setattr("pipeline.data.io.parquet.SMALL_FILE_BYTES", 0)
    table, sink = pa.table({"a": np.arange(50_000), "b": np.ones(50_000)}), pa.BufferOutputStream()
    pq.write_table(table, sink, row_group_size=20_000)
    (folder / "part").write_bytes(memoryview(sink.getvalue()))
    (file,) = list_files([str(folder)])
    assert with_parquet(file, pq.ParquetFile.read) == table
    (folder / "part").write_bytes(b"PAR1")
    with pytest.raises(UserError, match="has changed since"):
        with_parquet(file, pq.ParquetFile.read)
    (folder / "part").remove()
    with pytest.raises(UserError, match="has gone since"):
        with_parquet(file, pq.ParquetFile.read)


@pytest.mark.slow
@pytest.mark.parametrize("last", ["success", "failed"])
def test_a_copy_on_azure_is_waited_for(azure, monkeypatch, last):
    from azure.storage.blob.aio import BlobClient

    folder, statuses = Location.of(azure.bucket) / last, [last, "pending", "pending"]
    (folder / "source").write_bytes(b"rows")

    async def properties(_):  # Azurite's copies are done at once
        return Mock(copy=Mock(status=statuses.pop()))

    monkeypatch.setattr(BlobClient, "get_blob_properties", properties)
    with pytest.raises(OSError, match="has failed") if last == "failed" else nullcontext():
        (folder / "source").copy(folder / "target")
    assert not statuses


def test_the_probe_accepts_the_store_and_leaves_nothing(folder):
    require_writable(folder)
    assert folder.files() == []


@pytest.mark.slow
def test_a_store_that_ignores_the_condition_takes_only_plain_output(gcs, monkeypatch):
    monkeypatch.setattr(gcs, "honours_conditions", False)
    folder = Location.of(gcs.bucket) / "unconditional"
    with pytest.raises(UserError, match="conditional writes do not work here"):
        require_writable(folder)
    require_writable(folder, create_only=False)
    assert folder.files() == []


@pytest.mark.parametrize("number", [errno.EPERM, errno.ENOTSUP])
def test_a_disk_without_hard_links_is_refused(tmp_path, monkeypatch, number):
    monkeypatch.setattr(os, "link", Mock(side_effect=OSError(number, os.strerror(number))))
    with pytest.raises(UserError, match="hard links do not work here"):
        require_writable(Location.of(tmp_path))
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("create_only", [True, False])
@pytest.mark.parametrize("url", ["hdfs://127.0.0.1:1/m", "http://127.0.0.1:1/m", "memory://m"])
def test_other_kinds_of_store_take_no_output(url, create_only):
    with pytest.raises(UserError, match="cannot write to this kind of store"):
        require_writable(Location.of(url), create_only)


def test_a_file_in_the_way_makes_the_output_unwritable(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot write here"):
        require_writable(Location.of(tmp_path / "file" / "models"))
