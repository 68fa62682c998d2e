"""The order of rows in an epoch. It depends on the seed and the log, never on the workers.

The log's slices are dealt into windows, each of which draws on the whole length of the log. Within
a window every row gets a position of its own. Position p is in step p // batch_size, and its seat
p % batch_size picks the worker. So a reader knows by itself where each of its rows goes.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pipeline.config.job import MAX_DOMAINS
from pipeline.features.encoded import Encoded, concatenate

WINDOW_ROWS = 1 << 21
WINDOW_SLICES = 16  # at least, so that a log sorted by site or time is mixed
WINDOW_STEPS = 128  # at least, so that a large batch keeps many readers busy
STRETCH_ROWS = 1 << 15  # that a worker puts in order at a time; so few stay in its cache


@dataclass(frozen=True)
class Window:
    members: tuple[int, ...]  # slices, in log order
    offsets: tuple[int, ...]  # of each member's rows among the window's
    start: int  # the position of the window's first row in the epoch
    rows: int
    stride: int
    shift: int

    def positions(self, member: int, rows: int) -> np.ndarray:
        """A permutation that any reader can compute a part of: neighbours land far apart."""
        ordinals = self.offsets[member] + np.arange(rows)
        return self.start + (ordinals * self.stride + self.shift) % self.rows


def epoch_windows(counts: Sequence[int], batch_size: int, seed: int, epoch: int) -> list[Window]:
    """`counts` are the rows of the log's slices, none of them zero."""
    random = np.random.default_rng([seed, epoch])
    size = max(WINDOW_ROWS, WINDOW_STEPS * batch_size)
    total = max(1, min(-(-sum(counts) // size), len(counts) // WINDOW_SLICES))
    strata = -(-len(counts) // total)
    dealt = random.permuted(np.arange(strata * total).reshape(strata, total), axis=1)
    windows, start = [], 0
    for column in dealt.T:
        members = column[column < len(counts)].tolist()
        *offsets, rows = np.cumsum([0, *(counts[member] for member in members)]).tolist()
        stride, shift = _spreading_stride(rows, random), int(random.integers(rows))
        windows.append(Window(tuple(members), tuple(offsets), start, rows, stride, shift))
        start += rows
    return windows


def deal(rows: Encoded, positions: np.ndarray, batch_size: int, workers: int) -> list[Encoded]:
    """Each worker's share of the rows, in the order of their positions."""
    owners = positions % batch_size % workers
    order = np.argsort(owners * (positions.max() + 1) + positions)
    rows = rows.adding(position=positions)[order]
    ends = np.cumsum(np.bincount(owners, minlength=workers))
    return [rows[start:end] for start, end in pairwise([0, *ends])]


def local_batches(
    windows: Iterable[tuple[Window, Sequence[Encoded]]],
    first_step: int,
    total_rows: int,
    batch_size: int,
    workers: int,
) -> Iterator[Encoded]:
    """One batch for each step, of the same size on every worker, even one that has no rows.

    Each window comes with this worker's shares of it.
    """
    step, size = first_step, -(-batch_size // workers)
    stretch = max(1, STRETCH_ROWS // size) * batch_size
    begun: list[Encoded] = []  # a step's rows from earlier windows
    for window, shares in windows:
        end = window.start + window.rows
        for start in range(step * batch_size, end, stretch):
            rows, steps = _arranged(shares, start, start + stretch, batch_size)
            while step * batch_size < min(end, start + stretch):
                begun.append(rows[slice(*np.searchsorted(steps, [step, step + 1]))])
                if min((step + 1) * batch_size, total_rows) > end:
                    break
                yield padded(begun, size)
                step, begun = step + 1, []


def _arranged(
    shares: Sequence[Encoded], start: int, stop: int, batch_size: int
) -> tuple[Encoded, np.ndarray]:
    """The rows at those positions, and their steps: by step, then by domain as STAR likes them."""
    cuts = (slice(*np.searchsorted(share.array("position"), [start, stop])) for share in shares)
    rows = concatenate([share[cut] for share, cut in zip(shares, cuts, strict=True)])
    steps, seats = np.divmod(rows.array("position"), batch_size)
    order = np.argsort((steps * MAX_DOMAINS + rows.array("domain")) * batch_size + seats)
    return rows[order], steps[order]


def padded(parts: Sequence[Encoded], size: int) -> Encoded:
    """The rows, after as many that are not `real` as bring them to `size`."""
    missing = size - sum(map(len, parts))
    parts = [parts[0].blank(missing), *parts] if missing else parts
    rows = parts[0] if len(parts) == 1 else concatenate(parts)
    return rows.adding(real=np.arange(size) >= missing)


def _spreading_stride(rows: int, random: np.random.Generator) -> int:
    """Coprime to `rows`, and near no simple fraction of it, which would make rows clump."""
    fraction = 0.0
    for term in random.integers(1, 4, size=40):
        fraction = 1 / (term + fraction)
    stride = max(1, round(fraction * rows))
    while math.gcd(stride, rows) != 1:
        stride += 1
    return stride
