"""Google Cloud Storage and Azure Blob Storage on loopback, for tests.

The clients get an endpoint and anonymous or made-up credentials, so they look for no others.
"""

import base64
import io
import json
import os
import secrets
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.server import HTTPServer
from pathlib import Path
from typing import Any
from unittest.mock import patch

import fsspec.config

from benchmarks.services import free_ports, wait_until


class GcsEmulator:
    """gcp-storage-emulator, with what it lacks: create-only writes and cancelled uploads."""

    bucket = "gs://bucket"

    def __init__(self) -> None:
        from gcp_storage_emulator.handlers.buckets import create_bucket
        from gcp_storage_emulator.storage import Storage

        self._storage = Storage(use_memory_fs=True)
        create_bucket("bucket", self._storage)
        (self._port,) = free_ports(1)
        self.honours_conditions = True
        self.environment = {
            "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{self._port}",
            "FSSPEC_GS_TOKEN": "anon",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # asks for the bucket's kind over gRPC
        }

    def start(self) -> None:
        from gcp_storage_emulator.exceptions import NotFound
        from gcp_storage_emulator.server import RequestHandler

        emulator = self

        class Conditional(RequestHandler):
            def do_POST(self) -> None:
                if not (emulator.honours_conditions and "ifGenerationMatch=0" in self.path):
                    return super().do_POST()
                body = self.rfile.read(int(self.headers["Content-Length"]))
                try:
                    self.storage.get_file_obj("bucket", json.loads(body.split(b"\n")[3])["name"])
                except NotFound:
                    self.rfile = io.BytesIO(body)
                    return super().do_POST()
                self.send_error(412)

            def do_DELETE(self) -> None:
                if "upload_id=" not in self.path:
                    return super().do_DELETE()
                self.send_error(499)  # as GCS answers when an upload is cancelled

        class Server(HTTPServer):  # one request at a time, so checking and writing are one step
            request_queue_size = 128

        self._server = Server(("127.0.0.1", self._port), partial(Conditional, self._storage))
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()


class Azurite:
    bucket = "abfss://bucket@mdctr.dfs.core.windows.net"

    def __init__(self, folder: Path) -> None:
        self._folder, (self._port,) = folder, free_ports(1)
        self._key = base64.b64encode(secrets.token_bytes(32)).decode()
        self.environment = self.environment_for(self._key, self._port)

    @staticmethod
    def environment_for(key: str, port: int) -> dict[str, str]:
        endpoint = f"BlobEndpoint=http://127.0.0.1:{port}/mdctr"
        return {"AZURE_STORAGE_CONNECTION_STRING": f"AccountName=mdctr;AccountKey={key};{endpoint}"}

    def start(self) -> None:
        from azure.core.exceptions import ResourceExistsError
        from azure.storage.blob import BlobServiceClient

        self._process = subprocess.Popen(
            [
                *("azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(self._port)),
                *("--location", str(self._folder), "--silent", "--disableTelemetry"),
                "--skipApiVersionCheck",
            ],
            env=os.environ | {"AZURITE_ACCOUNTS": f"mdctr:{self._key}"},
            stdout=subprocess.DEVNULL,
        )

        def listens() -> bool:
            assert self._process.poll() is None, "Azurite has ended"
            with suppress(OSError), socket.create_connection(("127.0.0.1", self._port)):
                return True
            return False

        wait_until(listens)
        with suppress(ResourceExistsError):
            service = BlobServiceClient.from_connection_string(*self.environment.values())
            service.create_container("bucket")

    def stop(self) -> None:
        self._process.terminate()  # it saves its state first
        self._process.wait()


@contextmanager
def running[Emulator: (GcsEmulator, Azurite)](emulator: Emulator) -> Iterator[Emulator]:
    """Meanwhile, this process and those it starts use the emulator."""
    settings: dict[str, Any] = {}
    fsspec.config.set_conf_env(settings, emulator.environment)
    with patch.dict(os.environ, emulator.environment), patch.dict(fsspec.config.conf, settings):
        try:
            emulator.start()
            yield emulator
        finally:
            emulator.stop()
