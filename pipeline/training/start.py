"""Ray, and the workers that train on it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from pipeline.config.job import Train
from pipeline.runtime.cluster import connect, is_given, local_resources, on_nodes
from pipeline.runtime.fbgemm import require_fbgemm
from pipeline.storage import Location

if TYPE_CHECKING:
    from pipeline.training.launch import Workers


def preflight(settings: Train) -> None:
    """What can be checked of the workers before Ray starts."""
    if not is_given():
        require_fbgemm(local_resources(settings).use_gpu)


@contextmanager
def start_workers(
    settings: Train, shared: Sequence[Location], seconds: dict[str, float]
) -> Iterator[Workers]:
    with connect(settings, shared, seconds) as resources:
        if not resources.is_private:
            check = partial(require_fbgemm, resources.use_gpu)
            on_nodes(check, having="GPU" if resources.use_gpu else "CPU")
        from pipeline.training.launch import Workers  # while Ray's own processes start

        with Workers(resources, settings.retries) as workers:
            yield workers
