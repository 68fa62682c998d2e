"""Which rows train, validate and test: a split is a list of slices of the logs' chunks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

import numpy as np
import pyarrow as pa

from pipeline.data.columns import Columns
from pipeline.data.hashing import row_hash, uniform
from pipeline.data.io.chunks import Chunk
from pipeline.data.io.reading import read
from pipeline.data.io.scan import Log
from pipeline.errors import UserError

_SPLIT_SALT = 1
_SAMPLE_SALT = 2

# Of the rows asked for. Whole days of a short log stay within these; one huge tie does not.
LEAST_TRAINING = 1 / 2
LEAST_HELD_OUT = 1 / 4


@dataclass(frozen=True)
class Range:
    """Rows whose time, or whose hash in [0, 1), is at least `low` and below `high`."""

    by: Literal["time", "hash"] = "hash"
    low: float = -math.inf
    high: float = math.inf
    share: float = 1.0  # roughly how many of the rows that is

    @property
    def is_everything(self) -> bool:
        return math.isinf(self.low) and math.isinf(self.high)


@dataclass(frozen=True)
class Slice:
    chunk: Chunk
    keep: Range


Splits = Mapping[str, Sequence[Slice]]
Visit = tuple[Chunk, list[tuple[str, int, Range]]]  # a chunk, and (split, index in it, range)s


@dataclass(frozen=True)
class Reader:
    """Reads `columns` for slices. `hashed` are the columns that a split by hash depends on."""

    columns: Columns
    hashed: Columns

    def read(self, part: Slice) -> pa.Table:
        return next(self.visit((part.chunk, [("", 0, part.keep)])))[2]

    def visit(self, visit: Visit) -> Iterator[tuple[str, int, pa.Table, np.ndarray]]:
        """Reads a chunk once: each slice's split, index, rows and their ordinals in the log."""
        chunk, wanted = visit
        rows = read(chunk, self.columns)
        ordinals = np.arange(chunk.start, chunk.start + len(rows))
        positions = cache(partial(self._positions, rows))
        for split, index, keep in wanted:
            if keep.is_everything:
                yield split, index, rows, ordinals
                continue
            kept = (positions(keep.by) >= keep.low) & (positions(keep.by) < keep.high)
            yield split, index, rows if kept.all() else rows.filter(kept), ordinals[kept]

    def _positions(self, rows: pa.Table, by: str) -> np.ndarray:
        if by == "time":
            return rows["time"].to_numpy()
        return uniform(row_hash(rows, self.hashed), _SPLIT_SALT)


def slices(log: Log, keep: Range) -> list[Slice]:
    return [Slice(chunk, keep) for chunk in log.chunks]


def spread(parts: Sequence[Slice], most: int) -> Sequence[Slice]:
    """Some of the slices, from all along the log."""
    return parts[:: -(-len(parts) // most)]


def visits(splits: Splits) -> list[Visit]:
    """Slices by chunk, so that a pass reads each chunk once."""
    by_chunk: dict[int, Visit] = {}
    for split, parts in splits.items():
        for index, part in enumerate(parts):
            visit = by_chunk.setdefault(id(part.chunk), (part.chunk, []))
            visit[1].append((split, index, part.keep))
    return list(by_chunk.values())


def expected_rows(parts: Sequence[Slice]) -> float:
    return max(1.0, sum(part.chunk.rows * part.keep.share for part in parts))


def sampling_draws(ordinals: np.ndarray) -> np.ndarray:
    """A row is in a sample at rate r when its draw is below r."""
    return uniform(ordinals, _SAMPLE_SALT)


def class_rates(counts: np.ndarray, size: int) -> np.ndarray:
    """The share of each label's rows to keep, so that the rarer fills up to half of a sample."""
    return np.minimum(1, np.maximum(size / 2, size - counts[::-1]) / np.maximum(counts, 1))


def traffic_weights(rows: pa.Table, negative_sampling_rate: float) -> np.ndarray:
    """Weights under which logged rows stand for the traffic before any sampling."""
    weights = np.where(rows["label"].to_numpy(), 1.0, 1 / negative_sampling_rate)
    return weights * rows["weight"].to_numpy() if "weight" in rows.column_names else weights


def sample_times(chunks: Sequence[Chunk], columns: Columns, rate: float) -> np.ndarray:
    only_time = Columns(time=columns.time, time_unit=columns.time_unit)
    return np.concatenate(
        [
            read(chunk, only_time)["time"].to_numpy()[
                sampling_draws(np.arange(chunk.start, chunk.start + chunk.rows)) < rate
            ]
            for chunk in chunks
        ]
    )


class UnevenSplit(UserError):
    """The rows cannot be parted into anything near the shares that were asked for."""


def time_cuts(times: np.ndarray, shares: Mapping[str, float], place: str) -> list[int]:
    """The moments that part `times` most nearly into `shares`. Equal times are never parted."""
    moments, counts = np.unique(times, return_counts=True)
    cure = (
        "Set data.time to a finer column, or to null to split by hash, or give data.valid and "
        "data.test."
    )
    if len(moments) < len(shares):
        raise UnevenSplit(
            f"{place} has too few distinct values for {len(shares)} splits, so one would be "
            f"empty. {cure}"
        )
    starts = _nearest_starts(counts, list(shares.values()))
    got = dict(zip(shares, np.add.reduceat(counts, [0, *starts]).tolist(), strict=True))
    if any(_is_far_short(name, got[name], shares[name] * len(times)) for name in shares):
        tie = np.datetime64(int(moments[counts.argmax()]), "us").astype("M8[s]")
        parts = (f"{name} {got[name] / len(times):.2%} for {shares[name]:.2%}" for name in shares)
        raise UnevenSplit(
            f"{place} is {tie} UTC in {counts.max() / len(times):.1%} of the rows. Rows of one "
            f"time stay together, so the split would be far from the shares asked for: "
            f"{', '.join(parts)}. {cure}"
        )
    return moments[starts].tolist()


def _nearest_starts(counts: np.ndarray, shares: Sequence[float]) -> list[int]:
    """Which of the runs of `counts` rows starts each part after the first."""
    before = (np.cumsum(counts) - counts) / counts.sum()
    starts, lowest = [], 1
    for done, target in enumerate(np.cumsum(shares)[:-1], 1):
        highest = len(counts) - (len(shares) - done)
        starts.append(lowest + int(np.abs(before[lowest : highest + 1] - target).argmin()))
        lowest = starts[-1] + 1
    return starts


def require_hash_share(split: str, parts: Sequence[Slice], rows: Sequence[int], place: str) -> None:
    """Refuses a split whose slices by hash hold far fewer `rows` than their ranges should."""
    got = wanted = 0.0
    for part, count in zip(parts, rows, strict=True):
        if part.keep.by == "hash" and not part.keep.is_everything:
            got += count
            wanted += part.chunk.rows * (min(part.keep.high, 1) - max(part.keep.low, 0))
    if _is_far_short(split, got, wanted):
        raise UnevenSplit(
            f"{place}: the {split} split would get {got:,.0f} rows where about {wanted:,.0f} were "
            "asked for. Rows with the same inputs stay together, and too many rows are alike. Add "
            "features, set data.group or a fine data.time, or give data.valid and data.test."
        )


def _is_far_short(split: str, got: float, wanted: float) -> bool:
    """A tiny log may fall short by chance, which four standard deviations allow for."""
    least = LEAST_TRAINING if split == "train" else LEAST_HELD_OUT
    return got < min(least * wanted, wanted - 4 * math.sqrt(wanted))


def ranges(shares: Mapping[str, float], time_cuts: Sequence[int] | None) -> dict[str, Range]:
    """Consecutive ranges for the named shares: at the given times, or else by hash."""
    cuts = np.cumsum(list(shares.values()))[:-1].tolist() if time_cuts is None else time_cuts
    edges = [-math.inf, *cuts, math.inf]
    return {
        name: Range("hash" if time_cuts is None else "time", edges[i], edges[i + 1], share)
        for i, (name, share) in enumerate(shares.items())
    }
