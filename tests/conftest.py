"""One Ray cluster for the tests that need one, a small synthetic log, and a run to look at."""

import json
import shutil
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from dataclasses import replace

import psutil
import pytest

from benchmarks.services import kill, wait_until


@contextmanager
def marking():
    """Yields a function that lists the living processes started in the block, orphans included."""
    mark = f"MDCTR_TEST_{uuid.uuid4().hex}"

    def living():
        found = {}
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if mark in process.environ():
                    found[process] = " ".join(process.cmdline()).strip()
        # Python's multiprocessing keeps this one until the interpreter ends.
        return {one: title for one, title in found.items() if "resource_tracker" not in title}

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(mark, "1")
        patch.setenv("SPT_NOENV", "1")  # or a title such as ray::IDLE overwrites the environment
        try:
            yield living
        finally:
            kill(list(living()))


@pytest.fixture(scope="session", autouse=True)
def no_process_outlives_the_tests():
    with marking() as living:
        yield
        with suppress(TimeoutError):
            wait_until(lambda: not living(), seconds=20)
        assert not living()


@pytest.fixture
def living():
    """Lists the processes that this test started."""
    with marking() as living:
        yield living


@pytest.fixture(scope="session")
def cluster():
    """Commands called in this process join it. It has CPUs enough for three workers."""
    from pipeline.runtime.private_ray import private_ray

    with private_ray(cpus=4):
        yield


@pytest.fixture(scope="session")
def log(tmp_path_factory):
    from pipeline.data import synthetic
    from pipeline.storage import Location

    folder = tmp_path_factory.mktemp("log")
    design = replace(synthetic.DESIGNS["demo"], click_rate=0.12)
    synthetic.write_log(Location.of(folder), 120_000, design)
    return folder


@pytest.fixture(scope="session")
def settings(log, tmp_path_factory):
    """A quick job on that log, in which two tables are sharded and the rest replicated."""
    from pipeline.data import synthetic

    return {
        "name": "ads",
        "output": str(tmp_path_factory.mktemp("output")),
        "data": {"train": str(log), "label": "click", "time": "shown_at", "group": "user_id"},
        "features": synthetic.FEATURES,
        "domains": {"metadata": synthetic.METADATA},
        "model": {"layers": [32, 16], "replicate_rows": 1_000},
        "train": {"epochs": 1, "batch_size": 1_000, "workers": 1, "precision": "fp32"},
    }


@pytest.fixture(scope="session")
def job(settings):
    """Builds that job, with overrides."""
    from pipeline.config.loader import build_job

    return lambda *overrides: build_job(json.loads(json.dumps(settings)), overrides, "job")


@pytest.fixture(scope="session")
def job_file(settings, tmp_path_factory):
    file = tmp_path_factory.mktemp("job") / "job.yaml"
    file.write_text(json.dumps(settings))
    return file


@pytest.fixture(scope="session")
def finished(cluster, job):
    """The metrics of that job, run on two workers."""
    from pipeline import run_job

    return run_job(job("train.workers=2", "train.checkpoint_steps=40"))


@pytest.fixture(scope="session")
def mdctr():
    """Runs the real command in a process of its own."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "pipeline", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)

    return run


@pytest.fixture(scope="session")
def s3():
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on PATH, as the S3 server")
    from benchmarks.services import s3_server

    with s3_server() as server:
        yield server
