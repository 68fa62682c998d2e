"""Training seen from the driver: Ray Train workers that train one spec at a time."""

import time
from concurrent.futures import Future, wait
from typing import Any, Self

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, WorkerCrashedError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pipeline import progress
from pipeline.errors import RunError
from pipeline.runtime.cluster import WorkerResources
from pipeline.runtime.passes import STALL_SECONDS, stalled
from pipeline.training.data.coordinator import DataCoordinator
from pipeline.training.data.preprocess import TrainingData
from pipeline.training.reporter import ProgressReporter
from pipeline.training.spec import TrainSpec

WIND_DOWN_SECONDS = 60
_LOST = (RayActorError, WorkerCrashedError, OutOfMemoryError)


class Workers:
    """Starting workers takes seconds, so they start early and train many specs."""

    def __init__(self, resources: WorkerResources, retries: int) -> None:
        self.resources, self._retries = resources, retries
        self._coordinator: Any = None
        self._fitting: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A private Ray is about to end, and takes its workers with it.
        if self._fitting and kind is None and not self.resources.is_private:
            self.release()
            wait([self._fitting], timeout=WIND_DOWN_SECONDS)
        self._abandon()

    def warm_up(self) -> None:
        """Starts the workers now, unless they would hold CPUs that earlier stages can use."""
        if self.resources.is_private or self.resources.use_gpu:
            self._start()

    def release(self) -> None:
        """Lets the workers go, without waiting for them."""
        if self._coordinator:
            self._coordinator.close.remote()

    def train(
        self, spec: TrainSpec, data: TrainingData, reporter: ProgressReporter
    ) -> dict[str, Any]:
        """Trains to the end, from the newest checkpoint if any, and returns the final state."""
        for _ in range(self._retries + 1):  # Ray Train replaces workers, and this loop the rest
            fitting = self._start()
            try:
                ray.get(self._coordinator.assign.remote(spec, data))
                return self._follow(fitting, reporter)
            except _LOST:
                progress.note("A process that training needs was lost, and is started again.")
                self._abandon()
                wait([fitting], timeout=WIND_DOWN_SECONDS)  # for the CPUs that its workers hold
        raise _gave_up("a process was lost")

    def _start(self) -> Future[None]:
        if self._fitting is None:
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False)
            actor = ray.remote(DataCoordinator).options(
                num_cpus=0, max_concurrency=8 + 4 * self.resources.most, scheduling_strategy=here
            )
            self._coordinator = actor.remote(self.resources)
            # As a task, which spares the driver the import of torch.
            fit = ray.remote(_fit).options(num_cpus=0, max_retries=0, scheduling_strategy=here)
            self._fitting = fit.remote(self._coordinator, self.resources, self._retries).future()
        return self._fitting

    def _abandon(self) -> None:
        if self._coordinator:
            ray.kill(self._coordinator)  # workers that are still running find it gone, and stop
        self._coordinator = self._fitting = None

    def _follow(self, fitting: Future[None], reporter: ProgressReporter) -> dict[str, Any]:
        last, moved_at = None, time.monotonic()
        while True:
            ended = bool(wait([fitting], timeout=0.1).done)
            status = ray.get(self._coordinator.report.remote())
            reporter.show(status)
            if "failure" in status:
                raise status["failure"]
            if "result" in status:
                return status["result"]
            if ended:
                error = fitting.exception()
                if isinstance(error, _LOST):
                    raise error
                raise _gave_up(str(error).strip().splitlines()[-1]) from error
            if status != last:
                last, moved_at = status, time.monotonic()
            elif time.monotonic() - moved_at > STALL_SECONDS:
                raise stalled()


def _gave_up(cause: str) -> RunError:
    return RunError(
        f"Training failed more often than train.retries allows. The last cause: {cause}\n"
        "The same command resumes from the last checkpoint."
    )


def _fit(coordinator: Any, resources: WorkerResources, retries: int) -> None:
    from pipeline.training.ray_train import fit

    fit(coordinator, resources, retries)
