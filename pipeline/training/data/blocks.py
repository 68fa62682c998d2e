"""Encoded rows as Arrow blocks, which workers read in place in the object store."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.features.encoded import Bag, Encoded

RANK = "rank"


def read_block(preprocess: Callable[[Any], Sequence[Encoded]], task: Any) -> pa.Table:
    """Every worker's rows of a chunk, in the order of their ranks."""
    return pa.concat_tables(
        to_block(share.adding(**{RANK: np.full(len(share), rank, np.uint16)}))
        for rank, share in enumerate(preprocess(task))
    )


def split_by_rank(block: pa.Table, workers: int) -> list[pa.Table]:
    """So that a worker on another node fetches only its own rows."""
    edges = np.searchsorted(block[RANK].to_numpy(), np.arange(workers + 1)).tolist()
    return [block.slice(start, stop - start) for start, stop in pairwise(edges)]


def to_block(rows: Encoded) -> pa.Table:
    return pa.table({name: _to_arrow(values) for name, values in rows.arrays.items()})


def from_block(block: pa.Table) -> Encoded:
    """The arrays are read-only, and any one of them keeps the block stored."""
    return Encoded({name: _from_arrow(block[name]) for name in block.column_names if name != RANK})


def _to_arrow(values: np.ndarray | Bag) -> pa.Array:
    if isinstance(values, Bag):
        return pa.LargeListArray.from_arrays(values.offsets, values.slots)
    flat = pa.array(values.ravel())
    if values.ndim == 1:
        return flat
    rows, width = values.shape  # `from_arrays` could not tell the rows of a width of 0
    return pa.Array.from_buffers(pa.list_(flat.type, width), rows, [None], children=[flat])


def _from_arrow(column: pa.ChunkedArray) -> np.ndarray | Bag:
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if not pa.types.is_nested(array.type):
        return array.to_numpy(zero_copy_only=False)
    flat = array.flatten().to_numpy(zero_copy_only=False)
    if pa.types.is_fixed_size_list(array.type):
        return flat.reshape(len(array), array.type.list_size)
    offsets = array.offsets.to_numpy() if len(array) else np.zeros(1, np.int64)
    return Bag(flat, offsets - offsets[0] if offsets[0] else offsets)
