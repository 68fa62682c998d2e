"""The split stage: which rows train, and which are held out."""

from functools import partial

import numpy as np

from pipeline.artifacts.run import RunFolder
from pipeline.data.inputs import Inputs, Roles
from pipeline.data.io.scan import Log
from pipeline.data.splits import (
    Range,
    Splits,
    UnevenSplit,
    ranges,
    sample_times,
    slices,
    time_cuts,
)
from pipeline.runtime.passes import bundled, map_tasks

TIME_SAMPLE_ROWS = 1_000_000


def cut(
    run: RunFolder, log: Log, shares: dict[str, float], roles: Roles, or_by_hash: bool = True
) -> dict[str, Range]:
    """The named shares of a log: by time if the job has one, and else by hash.

    Times that cannot give about those shares are refused, unless `or_by_hash`.
    """

    def find_cuts() -> list[int] | None:
        rate = TIME_SAMPLE_ROWS / log.rows
        work = partial(sample_times, columns=roles.reader.columns, rate=rate)
        times = np.concatenate(list(map_tasks(work, bundled(log.chunks))))
        try:
            return time_cuts(times, shares, f'{log.place}: column "{roles.data.time}"')
        except UnevenSplit:
            if or_by_hash:
                return None
            raise

    def outcome(cuts: list[int] | None) -> str:
        first = cuts and np.datetime64(cuts[0], "us").astype("M8[m]")
        return f"rows from {first} UTC are held out" if cuts else "by hash, as too many times tie"

    by_time = roles.data.time and len(shares) > 1
    return ranges(shares, run.once("split", find_cuts, outcome) if by_time else None)


def split_logs(run: RunFolder, inputs: Inputs) -> Splits:
    train = inputs.logs["train"]
    kept = cut(run, train, inputs.shares, inputs.roles, or_by_hash=False)
    given = {name: slices(log, Range()) for name, log in inputs.logs.items()}
    splits = given | {name: slices(train, keep) for name, keep in kept.items()}
    return {name: splits[name] for name in ("train", "valid", "test")}
