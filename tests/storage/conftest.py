import shutil
import uuid
from importlib.util import find_spec

import pytest

from benchmarks.emulators import Azurite, GcsEmulator, running
from pipeline.storage import Location

STORES = [pytest.param(name, marks=pytest.mark.slow) for name in ("s3", "gcs", "azure")]


@pytest.fixture(scope="session")
def gcs():
    if not (find_spec("gcsfs") and find_spec("gcp_storage_emulator")):
        pytest.skip("needs the packages gcsfs and gcp-storage-emulator")
    with running(GcsEmulator()) as emulator:
        yield emulator


@pytest.fixture(scope="session")
def azure(tmp_path_factory):
    if not (find_spec("adlfs") and shutil.which("azurite-blob")):
        pytest.skip("needs the package adlfs, and Azurite's `azurite-blob` on PATH")
    with running(Azurite(tmp_path_factory.mktemp("azurite"))) as emulator:
        yield emulator


@pytest.fixture(params=STORES)
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["local", *STORES])
def folder(request, tmp_path):
    if request.param == "local":
        return Location.of(tmp_path)
    return Location.of(request.getfixturevalue(request.param).bucket) / uuid.uuid4().hex
