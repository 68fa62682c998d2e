"""The overlays as an API server sees them, and the nightly launcher with the test as operator."""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
import yaml

from pipeline.config.loader import load_job

ROOT = Path(__file__).parents[2]
OVERLAYS = sorted(folder.name for folder in (ROOT / "k8s/overlays").iterdir())
RUN = "mdctr-nightly-run"
SUCCESS = {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("kubectl"), reason="needs kubectl on PATH"),
]


@cache
def render(folder: Path) -> str:
    return subprocess.check_output(["kubectl", "kustomize", folder], text=True)


def build(overlay: str, k8s: Path = ROOT / "k8s") -> list[dict]:
    return list(yaml.safe_load_all(render(k8s / "overlays" / overlay)))


def only(objects: list[dict], kind: str) -> dict:
    (found,) = (one for one in objects if one["kind"] == kind)
    return found


def pod_specs(objects: list[dict]) -> dict[str, dict]:
    job = only(objects, "RayJob")["spec"]
    templates = {
        "head": job["rayClusterSpec"]["headGroupSpec"]["template"],
        "worker": job["rayClusterSpec"]["workerGroupSpecs"][0]["template"],
        "submitter": job["submitterPodTemplate"],
    }
    for one in objects:
        if one["kind"] == "CronJob":
            templates["launcher"] = one["spec"]["jobTemplate"]["spec"]["template"]
    return {role: template["spec"] for role, template in templates.items()}


def pods(objects: list[dict]) -> list[dict]:
    return [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": role}, "spec": spec}
        for role, spec in pod_specs(objects).items()
    ]


def mounted_files(objects: list[dict], role: str) -> dict[str, str]:
    """The text of each file that ConfigMaps put in a pod, by its path there."""
    spec = pod_specs(objects)[role]
    maps = {one["metadata"]["name"]: one["data"] for one in objects if one["kind"] == "ConfigMap"}
    places = {mount["name"]: mount["mountPath"] for mount in spec["containers"][0]["volumeMounts"]}
    return {
        f"{places[volume['name']]}/{name}": text
        for volume in spec["volumes"]
        if "configMap" in volume
        for name, text in maps[volume["configMap"]["name"]].items()
    }


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_settings_folder_alone_sets_the_image_and_the_job(overlay, tmp_path):
    k8s = shutil.copytree(ROOT / "k8s", tmp_path / "k8s")
    for file in (k8s / "settings").iterdir():
        file.write_text(re.sub("your-registry|your-tag|BUCKET", "mine", file.read_text()))
    objects = build(overlay, k8s)

    images = {spec["containers"][0]["image"] for spec in pod_specs(objects).values()}
    assert images == {"mine/mdctr:mine"}
    program, command, path = only(objects, "RayJob")["spec"]["entrypoint"].split()
    assert (program, command) == ("mdctr", "retrain" if "nightly" in overlay else "run")
    (tmp_path / "job.yaml").write_text(mounted_files(objects, "head")[path])
    job = load_job(tmp_path / "job.yaml")
    assert (job.output, job.data.train) == ("s3://mine/models", ("s3://mine/logs",))


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_only_the_gpu_overlays_workers_ask_for_gpus(overlay):
    specs = pod_specs(build(overlay))
    asking = [role for role, spec in specs.items() if "nvidia.com/gpu" in json.dumps(spec)]
    assert asking == ["worker"] * overlay.endswith("gpu")


def test_the_manifests_follow_the_images_ray():
    pins = dict(re.findall(r"^(\S+)==(\S+)$", (ROOT / "k8s/requirements.txt").read_text(), re.M))
    assert only(build("run-cpu"), "RayJob")["spec"]["rayClusterSpec"]["rayVersion"] == pins["ray"]


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_server_accepts_the_overlay_and_its_pods_at_the_restricted_level(overlay, apiserver):
    objects = build(overlay)
    strictly = ("-n", apiserver.restricted_namespace(), "--validate=strict", "--warnings-as-errors")
    apiserver.kubectl("apply", *strictly, objects=objects)
    created = apiserver.kubectl("create", *strictly, objects=pods(objects))
    assert created.count("created") == (4 if "nightly" in overlay else 3)


def test_the_server_rejects_a_misspelt_field_and_a_root_container(apiserver):
    objects = build("run-cpu")
    container = pod_specs(objects)["worker"]["containers"][0]
    strictly = ("-n", apiserver.restricted_namespace(), "--validate=strict")
    container["volumeMount"] = container.pop("volumeMounts")
    refusal = apiserver.attempt("apply", *strictly, objects=objects)
    assert refusal.returncode and re.search(r'unknown field ".*volumeMount"', refusal.stderr)

    del container["volumeMount"]
    container["securityContext"] = {"runAsUser": 0}
    refusal = apiserver.attempt("create", *strictly, objects=pods(objects))
    assert 'pods "worker" is forbidden: violates PodSecurity' in refusal.stderr


class Nightly:
    """The nightly overlay, applied, with the files that the launcher's pod would hold."""

    def __init__(self, apiserver, folder: Path) -> None:
        self.server, self.folder, self.processes = apiserver, folder, ExitStack()
        self.namespace, self.objects = apiserver.restricted_namespace(), build("nightly-cpu")
        self.kubectl("apply", objects=self.objects)
        pod = pod_specs(self.objects)["launcher"]
        self.container = pod["containers"][0]
        self.token = self.kubectl("create", "token", pod["serviceAccountName"]).strip()
        script = mounted_files(self.objects, "launcher")[self.container["command"][-1]]
        (folder / "launch.py").write_text(script)
        (folder / "token").write_text(self.token)
        (folder / "namespace").write_text(self.namespace)
        shutil.copy(apiserver.certificate, folder / "ca.crt")

    def kubectl(self, *arguments: str, objects: list[dict] | None = None) -> str:
        return self.server.kubectl("-n", self.namespace, *arguments, objects=objects)

    def launch(self, job: str, until: str) -> subprocess.Popen[str]:
        """Starts a pod of the named Job, and reads its first line, which must hold `until`."""
        labels = {"job-name": job, "controller-uid": f"uid-of-{job}"}
        fields = {f"metadata.labels['batch.kubernetes.io/{k}']": v for k, v in labels.items()}
        environment = {
            variable["name"]: fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
            for variable in self.container["env"]
        }
        environment["KUBERNETES_SERVICE_HOST"] = "127.0.0.1"
        environment["KUBERNETES_SERVICE_PORT"] = str(self.server.port)
        command = [sys.executable, *self.container["command"][1:-1], self.folder / "launch.py"]
        command += [*self.container["args"], f"--account={self.folder}", "--poll-seconds=0.1"]
        process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        self.processes.enter_context(process)
        self.processes.callback(process.kill)
        assert until in process.stdout.readline()
        return process

    def run(self) -> dict | None:
        return json.loads(
            self.kubectl("get", "rayjob", RUN, "-ojson", "--ignore-not-found") or "null"
        )

    def owner(self) -> str:
        return self.run()["metadata"]["ownerReferences"][0]["name"]

    def report(self, status: dict) -> None:
        patch = json.dumps({"status": status})
        self.kubectl("patch", "rayjob", RUN, "--subresource=status", "--type=merge", "-p", patch)


@pytest.fixture(scope="module")
def applied(apiserver, tmp_path_factory) -> Nightly:
    return Nightly(apiserver, tmp_path_factory.mktemp("launcher"))


@pytest.fixture
def nightly(applied) -> Iterator[Nightly]:
    with applied.processes:
        yield applied
    applied.kubectl("delete", "rayjob", RUN, "--ignore-not-found")


def test_the_launcher_runs_the_template_and_lives_until_it_succeeds(nightly):
    launcher = nightly.launch("tonight", until="New")
    template = json.loads(nightly.kubectl("get", "rayjob", "mdctr-nightly-template", "-ojson"))
    assert template["spec"]["suspend"]
    run = nightly.run()
    assert run["spec"] == template["spec"] | {"suspend": False}
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "tonight", "uid": "uid-of-tonight"}
    assert run["metadata"]["ownerReferences"] == [owner]

    nightly.report({"jobDeploymentStatus": "Running", "jobStatus": "RUNNING"})
    assert "Running" in launcher.stdout.readline()
    assert launcher.poll() is None
    nightly.report(SUCCESS)
    assert launcher.wait(60) == 0
    assert nightly.run() is None


@pytest.mark.parametrize(
    ("phase", "job_status", "message", "exit_status", "is_retried"),
    [
        ("Failed", "FAILED", "Job entrypoint command failed with exit code 1, last", 1, True),
        ("Failed", "FAILED", "Job entrypoint command failed with exit code 2, last", 2, False),
        ("Failed", "FAILED", "Job entrypoint command failed with exit code 3, last", 3, False),
        ("Failed", "RUNNING", "The RayJob has passed the activeDeadlineSeconds.", 1, True),
        ("Complete", "STOPPED", "Job was intentionally stopped.", 1, True),
        ("ValidationFailed", "", "The RayJob spec is invalid", 2, False),
    ],
)
def test_a_failed_run_fails_the_pod(nightly, phase, job_status, message, exit_status, is_retried):
    launcher = nightly.launch("tonight", until="New")
    nightly.report({"jobDeploymentStatus": phase, "jobStatus": job_status, "message": message})
    assert launcher.wait(60) == exit_status
    assert message in launcher.stdout.read()
    assert nightly.run() is None
    policy = only(nightly.objects, "CronJob")["spec"]["jobTemplate"]["spec"]["podFailurePolicy"]
    (final,) = (rule["onExitCodes"] for rule in policy["rules"] if rule["action"] == "FailJob")
    assert (exit_status not in final["values"]) == is_retried


def test_a_terminated_launcher_deletes_its_run(nightly):
    launcher = nightly.launch("tonight", until="New")
    launcher.terminate()
    assert launcher.wait(60) == 143
    assert nightly.run() is None


def test_a_deleted_run_fails_the_pod(nightly):
    launcher = nightly.launch("tonight", until="New")
    nightly.kubectl("delete", "rayjob", RUN)
    assert launcher.wait(60) == 1


def test_the_next_pod_follows_the_run_of_a_killed_one(nightly):
    nightly.launch("tonight", until="New").kill()
    uid = nightly.run()["metadata"]["uid"]
    replacement = nightly.launch("tonight", until="New")
    assert nightly.run()["metadata"]["uid"] == uid
    nightly.report(SUCCESS)
    assert replacement.wait(60) == 0


def test_another_job_leaves_a_run_alone_and_starts_when_it_has_ended(nightly):
    assert only(nightly.objects, "CronJob")["spec"]["concurrencyPolicy"] == "Forbid"
    nightly.launch("yesterday", until="New").kill()
    by_hand = nightly.launch("by-hand", until="waiting")
    by_hand.terminate()
    by_hand.wait(60)
    tonight = nightly.launch("tonight", until="waiting")
    assert nightly.owner() == "yesterday"
    nightly.report(SUCCESS)
    assert "New" in tonight.stdout.readline()
    assert nightly.owner() == "tonight"


def test_the_accounts_may_do_nothing_more(nightly):
    def rights(account: str) -> set[str]:
        user = f"--as=system:serviceaccount:{nightly.namespace}:{account}"
        table = nightly.kubectl("auth", "can-i", "--list", user)
        return {" ".join(line.split()) for line in table.splitlines()}

    everyones = rights("default")
    assert rights("mdctr") == everyones
    assert rights("mdctr-nightly") - everyones == {
        "rayjobs.ray.io [] [] [create]",
        "rayjobs.ray.io [] [mdctr-nightly-template] [get]",
        f"rayjobs.ray.io [] [{RUN}] [get delete]",
    }
    for request in ("get secrets", "delete rayjob mdctr-nightly-template"):
        done = nightly.server.attempt(
            "-n", nightly.namespace, *request.split(), token=nightly.token
        )
        assert "Forbidden" in done.stderr
