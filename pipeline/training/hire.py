"""Ray, and the workers that train on it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pipeline.cluster import connect
from pipeline.job import Train
from pipeline.storage import Location

if TYPE_CHECKING:
    from pipeline.training.launch import Workers


@contextmanager
def hire(
    settings: Train, shared: Sequence[Location], seconds: dict[str, float]
) -> Iterator["Workers"]:
    with connect(settings, shared, seconds) as crew:
        from pipeline.training.launch import Workers  # while Ray's own processes start

        with Workers(crew, settings.retries) as workers:
            yield workers
