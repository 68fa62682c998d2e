"""The size rule: which embedding tables are replicated, and how the others are cut."""

from collections.abc import Sequence

from pipeline.models.spec import TableSpec

SHARD_BYTES = 256 << 20
AVERAGED_BYTES = 64 << 20  # a larger table holds mostly rare ids, and is not worth a second copy
_NARROWEST = 4  # FBGEMM's columns come in fours


def is_averaged(table: TableSpec) -> bool:
    return table.bytes <= AVERAGED_BYTES


def column_shards(table: TableSpec, replicate_rows: int) -> int:
    """0 for a replicated table. It follows from the size, never from the number of workers."""
    if table.rows <= replicate_rows:
        return 0
    cuts = [n for n in range(1, table.dim // _NARROWEST + 1) if table.dim // _NARROWEST % n == 0]
    return next((n for n in cuts if table.bytes <= n * SHARD_BYTES), cuts[-1])


def bytes_per_worker(tables: Sequence[TableSpec], replicate_rows: int, workers: int) -> int:
    """What the fullest worker holds, optimizer state included, when shards are spread evenly."""
    shards, replicated = [], 0
    for table in tables:
        held, accumulator = table.bytes * (1 + is_averaged(table)), 4 * table.rows
        if cuts := column_shards(table, replicate_rows):
            shards += [held // cuts + accumulator] * cuts
        else:
            replicated += held + accumulator + table.bytes  # the last is its gradient
    loads = [0] * workers
    for size in sorted(shards, reverse=True):
        loads[loads.index(min(loads))] += size
    return max(loads) + replicated
