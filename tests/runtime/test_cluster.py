"""Jobs on a real cluster of two nodes with token authentication, reading and writing real S3."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from benchmarks import faults
from benchmarks.services import ray_nodes
from benchmarks.workloads import Bench
from pipeline import Model
from pipeline.data import synthetic
from pipeline.storage import Location

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def nodes(s3):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        with ray_nodes() as nodes:
            yield nodes


@pytest.fixture(scope="module")
def bucket(s3):
    bucket = Location.of(s3.bucket)
    week_ago = datetime.now(UTC).date() - timedelta(7)
    synthetic.write_log(bucket / "logs", 80_000, days=8, first_day=week_ago)
    return bucket


@pytest.fixture
def submit(nodes, bucket, tmp_path):
    """Runs the README's command in a folder that holds the manifests' job file."""
    job = (ROOT / "k8s/settings/job.yaml").read_text().replace("s3://BUCKET", str(bucket))
    (tmp_path / "job.yaml").write_text(job)
    (line,) = re.findall(r"^ray job submit .*", (ROOT / "README.md").read_text(), re.MULTILINE)

    def submit(*more, entrypoint=None, token=nodes.environment["RAY_AUTH_TOKEN"]):
        command = shlex.split(line.replace("http://HEAD:8265", nodes.dashboard))
        command = [*command[: command.index("--") + 1], *entrypoint] if entrypoint else command
        environment = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
        return subprocess.run(
            [*command, *more],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=600,
        )

    return submit


def entrypoint_of(overlay):
    if not shutil.which("kubectl"):
        pytest.skip("needs kubectl on PATH, to build the manifests")
    built = subprocess.check_output(["kubectl", "kustomize", ROOT / "k8s/overlays" / overlay])
    (job,) = (one for one in yaml.safe_load_all(built) if one["kind"] == "RayJob")
    return shlex.split(job["spec"]["entrypoint"].replace("/etc/mdctr/", ""))


def test_the_readmes_command_trains_from_s3_to_s3_and_leaks_no_credential(
    submit, bucket, s3, nodes
):
    done = submit()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "joined the Ray cluster" in done.stdout
    assert "\x1b[2K" not in done.stdout
    model = Model.load(str(bucket / "models/ads"))
    assert 0.01 < model.predict(synthetic.generate(synthetic.DESIGNS["demo"], 1_000)).mean() < 0.1
    run = Location.of(model.location).parent
    assert (run / "metrics.json").read_json()["train"]["workers"] == 2
    assert {"report.html", "checkpoints", "model"} <= {file.name for file in run.children()}
    kept = [(bucket / "models" / name).read_bytes() for name in (bucket / "models").files()]
    keys = [s3.environment[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")]
    for secret in (*keys, nodes.environment["RAY_AUTH_TOKEN"]):
        assert not any(secret.encode() in content for content in (*kept, done.stdout.encode()))


def test_a_mistake_fails_the_job_and_a_wrong_token_is_turned_away(submit):
    done = submit("name=greedy", "train.workers=9")
    assert done.returncode
    assert "needs 9 workers" in done.stdout
    assert "exit code 2" in done.stdout + done.stderr
    stranger = submit(token="wrong")
    assert stranger.returncode
    assert "✓" not in stranger.stdout


def test_the_manifests_entrypoints_run_with_their_job_file(submit, bucket):
    assert entrypoint_of("run-cpu") == ["mdctr", "run", "job.yaml"]
    done = submit("name=nightly", entrypoint=entrypoint_of("nightly-cpu"))
    assert done.returncode == 0, done.stdout + done.stderr
    assert (bucket / "models/nightly/registry/00000001.json").read_json()["action"] == "publish"


def test_an_elastic_job_goes_on_with_the_node_that_is_left(nodes, bucket, tmp_path):
    """Its two CPUs then go to two workers, and leave the readers none."""
    job = faults.write_job(Bench(tmp_path, None), bucket)
    arguments = ["run", job, "name=elastic", "domains=null", "train.workers=[1, 3]"]
    command = faults.Command(nodes, arguments, tmp_path / "elastic.log")
    root = bucket / "models/elastic"
    assert command.wait_for(lambda: any(name.endswith("worker-2.json") for name in root.files()))
    nodes.lose(nodes.titled("ray::RayTrainWorker")[0].ppid())
    trained = command.result()["train"]
    nodes.add()
    assert command.has_said("The workers were restarted.")
    assert trained["workers"] == 2
    assert [epoch["rows"] for epoch in trained["epochs"]] == [trained["rows"]] * faults.EPOCHS


def test_kills_in_every_stage_change_nothing_in_the_result(nodes, bucket, tmp_path):
    bench = Bench(tmp_path, None)
    job = faults.write_job(bench, bucket)
    calm = faults.Command(nodes, ["run", job], tmp_path / "calm.log").result()
    victims = faults.VICTIMS | {
        "profile": ("reader",),
        "upload": ("coordinator",),
        "train": ("cluster",),
    }
    result = faults.disturbed(bench, nodes, job, bucket, 0, victims)
    assert {"coordinator in upload", "cluster in train", "driver in export"} <= set(result["kills"])
    assert result["each_row_once"]
    assert result["each_row_scored_once"]
    assert result["auc"] == pytest.approx(calm["test"]["auc"], abs=0.002)
