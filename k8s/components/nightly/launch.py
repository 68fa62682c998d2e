"""Runs a copy of a suspended RayJob, and ends when it ends, with mdctr's own exit status.

The copy always has the same name, so there is never a second one, even from a Job started by hand.
"""

import argparse
import json
import os
import re
import signal
import ssl
import sys
import time
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any

ENDED = ("Complete", "Failed", "ValidationFailed")
ATTEMPTS = 30  # of one request, a poll apart, to outlast a restart of the API server
GRACE_POLLS = 6  # for another launcher to read its own RayJob's outcome

RayJob = dict[str, Any]


class RayJobs:
    """The RayJobs of the pod's namespace."""

    def __init__(self, account: Path, poll_seconds: float) -> None:
        self.account, self.poll_seconds = account, poll_seconds
        self.path = f"/apis/ray.io/v1/namespaces/{(account / 'namespace').read_text()}/rayjobs"

    def get(self, name: str) -> RayJob | None:
        return self._request("GET", f"/{name}")

    def create(self, rayjob: RayJob) -> None:
        self._request("POST", "", rayjob)

    def delete(self, rayjob: RayJob) -> None:
        """Deletes this very RayJob with its cluster, and not a later one of the same name."""
        name, uid = rayjob["metadata"]["name"], rayjob["metadata"]["uid"]
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        self._request("DELETE", f"/{name}", options)

    def pause(self, polls: int = 1) -> None:
        time.sleep(polls * self.poll_seconds)

    def _request(self, method: str, suffix: str, body: object = None) -> RayJob | None:
        """None means that the object is absent, or that another request came first."""
        for _ in range(ATTEMPTS):
            try:
                status, text = self._send(method, self.path + suffix, body)
            except (OSError, HTTPException) as error:
                status, text = 503, repr(error)
            if status < 300:
                return json.loads(text)
            if status in (404, 409):
                return None
            if status < 500 and status != 429:
                break
            self.pause()
        sys.exit(f"{method} {self.path}{suffix}: {text}")

    def _send(self, method: str, path: str, body: object) -> tuple[int, str]:
        connection = HTTPSConnection(
            os.environ["KUBERNETES_SERVICE_HOST"],
            int(os.environ["KUBERNETES_SERVICE_PORT"]),
            timeout=10,
            context=ssl.create_default_context(cafile=self.account / "ca.crt"),
        )
        token = (self.account / "token").read_text()  # it is replaced while a long run waits
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        try:
            connection.request(method, path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()


def copy_of(template: RayJob, name: str) -> RayJob:
    """The Job owns it, so Kubernetes deletes it with the Job if no launcher lives to do so."""
    owner = {"name": os.environ["JOB_NAME"], "uid": os.environ["JOB_UID"]}
    owners = [{"apiVersion": "batch/v1", "kind": "Job", **owner}]
    return {
        "apiVersion": template["apiVersion"],
        "kind": template["kind"],
        "metadata": {"name": name, "ownerReferences": owners},
        "spec": template["spec"] | {"suspend": False},
    }


def is_ours(rayjob: RayJob) -> bool:
    """True also of one that a killed pod of the same Job left running."""
    metadata = rayjob["metadata"]
    owners = [owner["uid"] for owner in metadata.get("ownerReferences", [])]
    return os.environ["JOB_UID"] in owners and "deletionTimestamp" not in metadata


def phase_of(rayjob: RayJob) -> str:
    return rayjob.get("status", {}).get("jobDeploymentStatus") or "New"


def start(rayjobs: RayJobs, wanted: RayJob) -> None:
    name, announced = wanted["metadata"]["name"], False
    while not ((found := rayjobs.get(name)) and is_ours(found)):
        if found is None:
            rayjobs.create(wanted)
        elif phase_of(found) in ENDED:
            rayjobs.pause(GRACE_POLLS)
            rayjobs.delete(found)
        elif not announced:
            print(f"{name}: waiting for an earlier run to end")
            announced = True
        rayjobs.pause()


def follow(rayjobs: RayJobs, name: str) -> dict[str, Any]:
    """The RayJob's last status."""
    phase = None
    while (rayjob := rayjobs.get(name)) and is_ours(rayjob):
        if phase != phase_of(rayjob):
            phase = phase_of(rayjob)
            print(f"{name}: {phase}")
        if phase in ENDED:
            return rayjob["status"]
        rayjobs.pause()
    sys.exit(f"{name} was deleted before it ended.")


def exit_status(status: dict[str, Any]) -> int:
    if status["jobDeploymentStatus"] == "ValidationFailed":
        return 2
    # A job that was stopped is Complete too.
    if (status["jobDeploymentStatus"], status.get("jobStatus")) == ("Complete", "SUCCEEDED"):
        return 0
    # The entrypoint's status reaches a RayJob only in the text of Ray's message.
    said = re.match(
        r"Job entrypoint command failed with exit code (\d+)", status.get("message", "")
    )
    return int(said[1]) if said else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--template", required=True, help="the suspended RayJob")
    parser.add_argument("--name", required=True, help="the name of its copy")
    parser.add_argument(
        "--account", type=Path, default="/var/run/secrets/kubernetes.io/serviceaccount"
    )
    parser.add_argument("--poll-seconds", type=float, default=10)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    rayjobs = RayJobs(options.account, options.poll_seconds)
    template = rayjobs.get(options.template)
    if template is None:
        sys.exit(f"There is no RayJob {options.template}. Apply the nightly overlay again.")
    try:
        start(rayjobs, copy_of(template, options.name))
        status = follow(rayjobs, options.name)
        print(*filter(None, (status.get("reason"), status.get("message"))), sep=": ")
        return exit_status(status)
    finally:
        if (rayjob := rayjobs.get(options.name)) and is_ours(rayjob):
            rayjobs.delete(rayjob)


if __name__ == "__main__":
    sys.exit(main())
