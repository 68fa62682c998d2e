"""The size rule: which embedding tables are replicated, and how the others are cut."""

from collections.abc import Sequence

from pipeline.models.spec import TableSpec

SHARD_BYTES = 256 << 20
_NARROWEST = 4  # FBGEMM's columns come in fours
_DENSE_COPIES = 5  # weights, gradient, two Adam moments and the running average


def column_shards(table: TableSpec, replicate_rows: int) -> int:
    """0 for a replicated table. It follows from the size, never from the number of workers."""
    if table.rows <= replicate_rows:
        return 0
    cuts = [n for n in range(1, table.dim // _NARROWEST + 1) if table.dim // _NARROWEST % n == 0]
    return next((n for n in cuts if table.bytes <= n * SHARD_BYTES), cuts[-1])


def bytes_per_worker(tables: Sequence[TableSpec], replicate_rows: int, workers: int) -> int:
    """What the fullest worker holds, optimizer state included, when shards are spread evenly."""
    cuts = {table: column_shards(table, replicate_rows) for table in tables}
    shards = [table.bytes // n + 4 * table.rows for table, n in cuts.items() for _ in range(n)]
    loads = [0] * workers
    for size in sorted(shards, reverse=True):
        loads[loads.index(min(loads))] += size
    return max(loads) + _DENSE_COPIES * sum(table.bytes for table, n in cuts.items() if not n)
