"""The stages that commands are made of. Each saves its result, and is not run twice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pipeline.documents import DamagedFile
from pipeline.domains.discover import Discovery, discover
from pipeline.features.encoder import Encoder
from pipeline.features.profile import Profile, profile_logs
from pipeline.inputs import Inputs, Roles
from pipeline.job import Job
from pipeline.logs import splits as splitting
from pipeline.logs.scan import Log
from pipeline.logs.splits import Range, Slice, Splits
from pipeline.modelfiles import ModelFiles
from pipeline.passes import bundled, gather
from pipeline.progress import counted
from pipeline.runfolder import RunFolder
from pipeline.scoring import evaluate as evaluation
from pipeline.scoring.handle import Scorer

TIME_SAMPLE_ROWS = 1_000_000


@dataclass(frozen=True)
class Profiled:
    """The logs, split and summarised."""

    roles: Roles
    splits: Splits
    profile: Profile

    def slices(self, split: str) -> list[tuple[Slice, int]]:
        return self.profile.counted(self.splits, split)


def cut(
    run: RunFolder, log: Log, shares: dict[str, float], roles: Roles, or_by_hash: bool = True
) -> dict[str, Range]:
    """The named shares of a log: by time if the job has one, and else by hash.

    Times that cannot give about those shares are refused, unless `or_by_hash`.
    """

    def find_cuts() -> list[int] | None:
        rate = TIME_SAMPLE_ROWS / log.rows
        work = partial(splitting.sample_times, columns=roles.reader.columns, rate=rate)
        times = np.concatenate(list(gather(work, bundled(log.pieces))))
        try:
            return splitting.time_cuts(times, shares, f'{log.place}: column "{roles.data.time}"')
        except splitting.UnevenSplit:
            if or_by_hash:
                return None
            raise

    def outcome(cuts: list[int] | None) -> str:
        first = cuts and np.datetime64(cuts[0], "us").astype("M8[m]")
        return f"rows from {first} UTC are held out" if cuts else "by hash, as too many times tie"

    by_time = roles.data.time and len(shares) > 1
    return splitting.ranges(shares, run.once("split", find_cuts, outcome) if by_time else None)


def split(run: RunFolder, inputs: Inputs) -> Splits:
    train = inputs.logs["train"]
    ranges = cut(run, train, inputs.shares, inputs.roles, or_by_hash=False)
    given = {name: splitting.slices(log, Range()) for name, log in inputs.logs.items()}
    splits = given | {name: splitting.slices(train, keep) for name, keep in ranges.items()}
    return {name: splits[name] for name in ("train", "valid", "test")}


def profile(
    run: RunFolder,
    job: Job,
    roles: Roles,
    splits: Splits,
    earlier: Encoder | None = None,
    generation: int = 0,
) -> Profiled:
    made: list[Profile] = []

    def compute() -> dict[str, Any]:
        size = job.domains.sample_rows
        made.append(profile_logs(splits, roles, job.features, size, earlier, generation))
        made[0].save(run / "profile")
        return made[0].facts

    def outcome(facts: dict[str, Any]) -> str:
        rows = ", ".join(f"{one['rows']:,} {name}" for name, one in facts["splits"].items())
        ids = sum(feature.get("ids", 0) for feature in facts["features"].values())
        return f"{rows} rows; {counted(ids, 'id')}"

    facts = run.once("profile", compute, outcome)
    try:
        found = made[0] if made else Profile.load(run / "profile", roles.inputs, facts)
    except (
        FileNotFoundError,
        DamagedFile,
    ):  # an overlapping run has finished, and removed the samples
        compute()
        found = made[0]
    weights = splitting.traffic_weights(found.sample, job.data.negative_sampling_rate)
    sample = found.sample.append_column("traffic_weight", [weights])
    return Profiled(roles, splits, replace(found, sample=sample))


def find_domains(logs: Profiled, job: Job) -> Discovery:
    sample, roles = logs.profile.sample, logs.roles
    return discover(sample, roles.features, roles.metadata, job.domains, job.train.seed, on_ray)


def partition(run: RunFolder, find: Callable[[], Discovery]) -> Discovery:
    def outcome(found: dict[str, Any]) -> str:
        axes = found["partition"]["axes"]
        how = {"none": "", "column": axes and f", by the values of {axes[0]['column']!r}"}
        method = how.get(found["method"], f", by the {found['method']} metric")
        return f"{counted(found['count'], 'domain')}{method}"

    return Discovery.from_json(run.once("partition", lambda: find().to_json(), outcome))


def explanation(found: Discovery) -> dict[str, Any]:
    """What people are told of the domains."""
    return {key: value for key, value in found.to_json().items() if key != "partition"}


def evaluate(
    run: RunFolder, logs: Profiled, model: ModelFiles, splits: Sequence[str] = ("valid", "test")
) -> dict[str, Any]:
    def compute() -> dict[str, Any]:
        slices = {name: logs.slices(name) for name in splits}
        roles = replace(logs.roles, integers=logs.profile.integers)  # as the model reads them
        return evaluation.evaluate(Scorer.of(model), roles.reader, slices, roles.data.group)

    def outcome(metrics: dict[str, Any]) -> str:
        return counted(sum(one["rows"] for one in metrics.values()), "row")

    return run.once("evaluate", compute, outcome)


def on_ray(work: Callable[[Any], Any], blocks: Sequence[Any]) -> list[Any]:
    return list(gather(work, blocks))
