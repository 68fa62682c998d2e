import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pipeline import UserError
from pipeline.data.io.listing import LogFile, list_files
from pipeline.data.io.parquet import with_parquet
from pipeline.storage import (
    Location,
    StorageError,
    failures,
    require_writable,
    stores,
    with_retries,
)

KEY = "bm90LXRoZS1rZXk="


@pytest.fixture
def new_clients(monkeypatch):
    """They read the environment anew, and leave the retries to mdctr."""

    def renew(store):
        kind = type(Location.of(store.bucket).fs)
        monkeypatch.setattr(kind, "cachable", False)
        monkeypatch.setattr(kind, "_cache", {})
        if store.bucket.startswith("gs"):
            monkeypatch.setattr("gcsfs.retry.is_retriable", lambda error: False)
        if store.bucket.startswith("abfs"):
            policy = "azure.storage.blob._shared.policies.StorageRetryPolicy"
            monkeypatch.setattr(f"{policy}.increment", lambda *_, **__: False)

    return renew


@pytest.fixture(params=["gcs", "azure"])
def failing(request, monkeypatch, new_clients):
    """Gives a folder in a store that answers every request with one status."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_error(server.status, explain=KEY)

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    store = request.getfixturevalue(request.param)
    new_clients(store)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        environment = {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{server.server_port}"}
        if request.param == "azure":
            environment = store.environment_for(KEY, server.server_port)
        for name, value in environment.items():
            monkeypatch.setenv(name, value)

        def folder(status):
            server.status = status
            return Location.of(store.bucket) / "folder"

        yield folder
        server.shutdown()


ACTIONS = [
    require_writable,
    Location.children,
    Location.is_file,
    Location.read_bytes,
    lambda file: file.create_json(1),
    lambda file: file.write_bytes(b"several parts"),
    lambda file: list_files([str(file)]),
    lambda file: with_parquet(LogFile(file, 100, ""), lambda parquet: parquet.metadata),
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Setting block size")
@pytest.mark.parametrize("status", [401, 403, 429, 500, 502, 503])
def test_every_action_tells_a_refusal_from_an_outage(failing, monkeypatch, status):
    monkeypatch.setattr(failures, "OUTAGE_SECONDS", 0)
    monkeypatch.setattr(stores, "PART_BYTES", 5)
    is_refusal = status in (401, 403)
    message = "access was refused" if is_refusal else "the store has failed"
    for action in ACTIONS:
        with pytest.raises(UserError if is_refusal else StorageError, match=message) as caught:
            action(failing(status))
        assert KEY not in str(caught.value)


def test_a_short_outage_is_ridden_out_and_a_long_one_is_named(store, new_clients, monkeypatch):
    new_clients(store)
    file = Location.of(store.bucket) / "outage"
    store.stop()
    returning = threading.Timer(1, store.start)
    try:
        with monkeypatch.context() as impatient:
            impatient.setattr(failures, "OUTAGE_SECONDS", 0)
            with pytest.raises(StorageError, match=f"{file}: the store has failed"):
                file.write_bytes(b"lost")
    finally:
        returning.start()
    file.write_bytes(b"kept")
    returning.join()
    assert file.read_bytes() == b"kept"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["s3", "azure"])
def test_a_wrong_key_is_named_and_not_quoted(request, new_clients, monkeypatch, name):
    store = request.getfixturevalue(name)
    new_clients(store)
    if name == "s3":
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)
    else:
        variable = "AZURE_STORAGE_CONNECTION_STRING"
        monkeypatch.setenv(variable, f"{os.environ[variable]};AccountKey={KEY}")
    with pytest.raises(UserError, match="access was refused") as caught:
        require_writable(Location.of(store.bucket) / "models")
    assert os.environ.get("AWS_ACCESS_KEY_ID", KEY) not in str(caught.value)
    assert KEY not in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "bucket", "message"),
    [
        ("gcs", "absent", "there is no such bucket"),
        ("azure", "absent", "there is no such bucket"),
        ("s3", "127.0.0.1:9000", "no bucket can have this name"),
    ],
)
def test_a_wrong_bucket_is_named(request, name, bucket, message):
    url = request.getfixturevalue(name).bucket.replace("bucket", bucket)
    with pytest.raises(UserError, match=message):
        require_writable(Location.of(url) / "models")


def test_a_full_disk_is_named():
    def fill():
        with open("/dev/full", "wb", buffering=0) as full:
            full.write(b"x")

    with pytest.raises(StorageError, match="the disk is full"):
        with_retries("checkpoints", fill)
