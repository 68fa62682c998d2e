"""The partition stage: the domains, found on the profile's sample."""

from collections.abc import Callable, Sequence
from typing import Any

from pipeline.artifacts.run import RunFolder
from pipeline.config.job import Job
from pipeline.domains.discover import Discovery, discover
from pipeline.progress import counted
from pipeline.runtime.passes import map_tasks
from pipeline.stages.profile import Profiled


def find_domains(logs: Profiled, job: Job) -> Discovery:
    sample, roles = logs.profile.sample, logs.roles
    return discover(sample, roles.features, roles.metadata, job.domains, job.train.seed, on_ray)


def partition_logs(run: RunFolder, find: Callable[[], Discovery]) -> Discovery:
    def outcome(found: dict[str, Any]) -> str:
        axes = found["partition"]["axes"]
        how = {"none": "", "column": axes and f", by the values of {axes[0]['column']!r}"}
        method = how.get(found["method"], f", by the {found['method']} metric")
        return f"{counted(found['count'], 'domain')}{method}"

    return Discovery.from_json(run.once("partition", lambda: find().to_json(), outcome))


def explanation(found: Discovery) -> dict[str, Any]:
    """What people are told of the domains."""
    return {key: value for key, value in found.to_json().items() if key != "partition"}


def on_ray(work: Callable[[Any], Any], blocks: Sequence[Any]) -> list[Any]:
    return list(map_tasks(work, blocks))
