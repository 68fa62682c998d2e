"""The profile stage: one pass gives the encoder, row counts and bounded samples."""

from dataclasses import dataclass, replace
from typing import Any

from pipeline.artifacts.run import RunFolder
from pipeline.config.job import Job
from pipeline.data.inputs import Roles
from pipeline.data.splits import (
    Slice,
    Splits,
    traffic_weights,
)
from pipeline.features.counts.table import TrainingCounts
from pipeline.features.encoder import Encoder
from pipeline.features.profile import Profile, build_profile
from pipeline.progress import counted
from pipeline.storage.documents import DamagedFile


@dataclass(frozen=True)
class Profiled:
    """The logs, split and summarised."""

    roles: Roles
    splits: Splits
    profile: Profile
    counts: TrainingCounts | None = None  # from the count stage

    def slices(self, split: str) -> list[tuple[Slice, int]]:
        return self.profile.counted(self.splits, split)


def profile_logs(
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
        made.append(build_profile(splits, roles, job.features, size, earlier, generation))
        made[0].save(run / "profile")
        return made[0].facts

    def outcome(facts: dict[str, Any]) -> str:
        rows = ", ".join(f"{one['rows']:,} {name}" for name, one in facts["splits"].items())
        ids = sum(feature.get("ids", 0) for feature in facts["features"].values())
        return f"{rows} rows; {counted(ids, 'id')}"

    facts = run.once("profile", compute, outcome)
    try:
        found = made[0] if made else Profile.load(run / "profile", facts)
    except DamagedFile:  # or removed, by an overlapping run that has finished
        compute()
        found = made[0]
    weights = traffic_weights(found.sample, job.data.negative_sampling_rate)
    sample = found.sample.append_column("traffic_weight", [weights])
    return Profiled(roles, splits, replace(found, sample=sample))
