"""Training seen from the driver: Ray Train workers that take one assignment at a time."""

import time
from concurrent.futures import Future, wait
from typing import Any, Self

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, WorkerCrashedError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pipeline import progress
from pipeline.errors import RunError
from pipeline.runtime.cluster import Crew
from pipeline.runtime.passes import STALL_SECONDS, stalled
from pipeline.training.data.coordinator import Feed, Supply
from pipeline.training.reporter import Watch
from pipeline.training.spec import Assignment

WIND_DOWN_SECONDS = 60
_LOST = (RayActorError, WorkerCrashedError, OutOfMemoryError)


class Workers:
    """Starting workers takes seconds, so they start early and serve many assignments."""

    def __init__(self, crew: Crew, retries: int) -> None:
        self.crew, self._retries = crew, retries
        self._feed: Any = None
        self._fitting: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._fitting and kind is None and not self.crew.is_private:  # which is about to end
            self.release()
            wait([self._fitting], timeout=WIND_DOWN_SECONDS)
        self._abandon()

    def warm_up(self) -> None:
        """Starts the workers now, unless they would hold CPUs that earlier stages can use."""
        if self.crew.is_private or self.crew.use_gpu:
            self._start()

    def release(self) -> None:
        """Lets the workers go, without waiting for them."""
        if self._feed:
            self._feed.close.remote()

    def train(self, assignment: Assignment, supply: Supply, watch: Watch) -> dict[str, Any]:
        """Trains to the end, from the newest checkpoint if any, and returns the final state."""
        for _ in range(self._retries + 1):  # Ray Train replaces workers, and this loop the rest
            fitting = self._start()
            try:
                ray.get(self._feed.assign.remote(assignment, supply))
                return self._follow(fitting, watch)
            except _LOST:
                progress.note("A process that training needs was lost, and is started again.")
                self._abandon()
                wait([fitting], timeout=WIND_DOWN_SECONDS)  # for the CPUs that its workers hold
        raise _gave_up("a process was lost")

    def _start(self) -> Future[None]:
        if self._fitting is None:
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False)
            actor = ray.remote(Feed).options(
                num_cpus=0, max_concurrency=8 + 4 * self.crew.most, scheduling_strategy=here
            )
            self._feed = actor.remote(self.crew.cpus)
            # As a task, which spares the driver the import of torch.
            fit = ray.remote(_fit).options(num_cpus=0, max_retries=0, scheduling_strategy=here)
            self._fitting = fit.remote(self._feed, self.crew, self._retries).future()
        return self._fitting

    def _abandon(self) -> None:
        if self._feed:
            ray.kill(self._feed)  # workers that are still running find it gone, and stop
        self._feed = self._fitting = None

    def _follow(self, fitting: Future[None], watch: Watch) -> dict[str, Any]:
        last, moved_at = None, time.monotonic()
        while True:
            ended = bool(wait([fitting], timeout=0.1).done)
            news = ray.get(self._feed.tell.remote())
            watch.show(news)
            if "failure" in news:
                raise news["failure"]
            if "result" in news:
                return news["result"]
            if ended:
                error = fitting.exception()
                if isinstance(error, _LOST):
                    raise error
                raise _gave_up(str(error).strip().splitlines()[-1]) from error
            if news != last:
                last, moved_at = news, time.monotonic()
            elif time.monotonic() - moved_at > STALL_SECONDS:
                raise stalled()


def _gave_up(cause: str) -> RunError:
    return RunError(
        f"Training failed more often than train.retries allows. The last cause: {cause}\n"
        "The same command resumes from the last checkpoint."
    )


def _fit(feed: Any, crew: Crew, retries: int) -> None:
    from pipeline.training.ray_train import fit

    fit(feed, crew, retries)
