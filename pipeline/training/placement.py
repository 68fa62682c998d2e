"""The size rule: which embedding tables are replicated, and how the others are cut."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.config import job

SHARD_BYTES = 256 << 20
_NARROWEST = 4  # FBGEMM's columns come in fours
_DENSE_COPIES = 5  # weights, gradient, two Adam moments and the running average


@dataclass(frozen=True)
class Table:
    index: int
    rows: int
    dim: int
    is_bag: bool
    column_shards: int  # 0 when replicated; it follows from the size, never from the worker count

    @property
    def name(self) -> str:
        return f"table_{self.index}"

    @property
    def bytes(self) -> int:
        return 4 * self.rows * self.dim


def plan_tables(
    rows: Sequence[int], singles: int, settings: job.ModelSettings
) -> tuple[Table, ...]:
    """`rows` lists the tables of `singles` single ids, then those of bags."""
    dim = settings.embedding_dim
    cuts = [n for n in range(1, dim // _NARROWEST + 1) if dim // _NARROWEST % n == 0]

    def shards(count: int) -> int:
        if count <= settings.replicate_rows:
            return 0
        return next((n for n in cuts if 4 * count * dim <= n * SHARD_BYTES), cuts[-1])

    return tuple(Table(i, count, dim, i >= singles, shards(count)) for i, count in enumerate(rows))


def bytes_per_worker(tables: Sequence[Table], workers: int) -> int:
    """What the fullest worker holds, optimizer state included, when shards are spread evenly."""
    loads = [0] * workers
    shards = [
        t.bytes // t.column_shards + 4 * t.rows for t in tables for _ in range(t.column_shards)
    ]
    for size in sorted(shards, reverse=True):
        loads[loads.index(min(loads))] += size
    return max(loads) + _DENSE_COPIES * sum(t.bytes for t in tables if not t.column_shards)
