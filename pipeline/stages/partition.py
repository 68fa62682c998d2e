"""The partition stage: the domains, found on the profile's sample."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.artifacts.run import RunFolder
from pipeline.config.job import Job
from pipeline.data.splits import Reader, Slice
from pipeline.domains.discover import Discovery, discover
from pipeline.progress import counted
from pipeline.runtime.passes import bundled, map_tasks
from pipeline.stages.profile import Profiled


def find_domains(logs: Profiled, job: Job) -> Discovery:
    sample, roles = logs.profile.sample, logs.roles
    features, metadata, over_log = roles.features, roles.metadata, partial(sum_over_log, logs)
    return discover(sample, features, metadata, job.domains, job.train.seed, on_ray, over_log)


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


def sum_over_log(logs: Profiled, work: Callable[[pa.Table], np.ndarray]) -> np.ndarray:
    """The sum of `work` over all the training rows, in one pass."""
    slices = bundled([part for part, _ in logs.slices("train")])
    return reduce(np.add, map_tasks(partial(_sum_over_slices, logs.roles.reader, work), slices))


def _sum_over_slices(
    reader: Reader, work: Callable[[pa.Table], np.ndarray], slices: Sequence[Slice]
) -> np.ndarray:
    return reduce(np.add, (work(reader.read(part)) for part in slices))
