"""Rows as a Ray Data dataset: an Arrow block for each chunk, streamed under Ray's backpressure."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from functools import partial, update_wrapper
from typing import Any

import pyarrow as pa
import ray
from ray.data import Dataset, Datasource, ReadTask, read_datasource
from ray.data.block import BlockMetadata

from pipeline import progress
from pipeline.runtime.passes import (
    STALL_SECONDS,
    in_background,
    original_errors,
    prepare_process,
    stalled,
)

# It would announce every execution, and print a traceback for each error that it also raises.
logging.getLogger("ray.data").setLevel(logging.CRITICAL)


def read_blocks[Item](
    read: Callable[[Item], pa.Table] | ray.ObjectRef, items: Sequence[Item], **options: Any
) -> Dataset:
    """The tables `read(item)`, in order. The `options` are those of `read_datasource`."""
    shared = read if isinstance(read, ray.ObjectRef) else ray.put(read)
    dataset = read_datasource(_Logs(shared, items), override_num_blocks=len(items), **options)
    context = dataset.context
    context.target_max_block_size = None  # chunks are of a good size already, and stay whole
    context.execution_options.preserve_order = True
    context.raise_original_map_exception = True
    context.enable_progress_bars = context.print_on_execution_start = False
    return dataset


def map_blocks(dataset: Dataset, transform: Callable[[pa.Table], pa.Table]) -> Dataset:
    """Ray fuses this with the read, so a block is not copied on its way. It skips empty blocks."""
    return dataset.map_batches(transform, batch_size=None, batch_format="pyarrow")


def stream(dataset: Dataset, blocks: int | None = None) -> Iterator[ray.ObjectRef]:
    """Runs the dataset. Its blocks stay on the cluster. Given their number, it shows progress."""
    with original_errors():
        bundles, done = dataset.iter_internal_ref_bundles(), 0
        while True:
            following = in_background(partial(next, bundles, None))
            if not wait([following], STALL_SECONDS).done:
                raise stalled()
            if (bundle := following.result()) is None:
                return
            done += len(bundle.block_refs)
            if blocks:
                progress.update(f"{done / blocks:.0%}")
            yield from bundle.block_refs


class _Logs(Datasource):
    """Ray's own parquet source reads whole row groups, and needs one schema for all files."""

    def __init__(self, read: ray.ObjectRef, items: Sequence[Any]) -> None:
        super().__init__()
        self._reads = [update_wrapper(partial(_read, read, item), _read) for item in items]

    def get_name(self) -> str:
        return "Logs"

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None, input_files=None)
        return [ReadTask(read, unknown) for read in self._reads]


def _read(read: ray.ObjectRef, item: Any) -> Iterator[pa.Table]:
    prepare_process()
    yield ray.get(read)(item)
