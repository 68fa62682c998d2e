"""The train stage, seen from the driver: starts Ray Train, shows its progress, and waits."""

import os
import tempfile
import time
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pipeline.cluster import Crew
from pipeline.errors import RunError
from pipeline.logs.splits import Slice
from pipeline.passes import STALL_SECONDS, in_background, stalled
from pipeline.training.assignment import Assignment
from pipeline.training.fbgemm import require_fbgemm
from pipeline.training.feed import Feed, Preparer
from pipeline.training.watch import Watch

WIND_DOWN_SECONDS = 30

_WORKER_ENVIRONMENT = {
    # Otherwise glibc returns each step's activations to the system, and faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


def train(
    assignment: Assignment,
    preparer: Preparer,
    slices: list[tuple[Slice, int]],
    crew: Crew,
    retries: int,
    watch: Watch,
) -> dict[str, Any]:
    """Trains to the end, from the newest checkpoint if there is one, and returns the final state."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor: Any = Feed
    for _ in range(retries + 1):  # Ray Train replaces workers; this replaces the feed and itself
        feed = actor.options(scheduling_strategy=here).remote(preparer, slices, assignment.recipe)
        fitting = in_background(partial(_fit, assignment, feed, crew, retries))
        try:
            result = _follow(feed, fitting, watch)
            wait([fitting], timeout=WIND_DOWN_SECONDS)
            return result
        except ray.exceptions.RayActorError:
            progress.note("A process that training needs was lost, and is started again.")
        finally:
            ray.kill(feed)  # workers that are still running find it gone, and stop
    raise _gave_up("a process was lost")


def _gave_up(cause: str) -> RunError:
    return RunError(
        f"Training failed more often than train.retries allows. The last cause: {cause}\n"
        "The same command resumes from the last checkpoint."
    )


def _follow(feed: Any, fitting: Future[None], watch: Watch) -> dict[str, Any]:
    last, moved_at = None, time.monotonic()
    while True:
        ended = bool(wait([fitting], timeout=0.1).done)
        news = ray.get(feed.tell.remote())
        watch.show(news)
        if "failure" in news:
            raise news["failure"]
        if "result" in news:
            return news["result"]
        if ended:
            error = fitting.exception()
            if isinstance(error, ray.exceptions.RayActorError):
                raise error
            raise _gave_up(str(error).strip().splitlines()[-1]) from error
        if news != last:
            last, moved_at = news, time.monotonic()
        elif time.monotonic() - moved_at > STALL_SECONDS:
            raise stalled()


def _fit(assignment: Assignment, feed: Any, crew: Crew, retries: int) -> None:
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    scaling = ScalingConfig(
        num_workers=crew.most if crew.least == crew.most else (crew.least, crew.most),
        use_gpu=crew.use_gpu,
        # A token of memory, because Ray refuses to place a worker that reserves nothing.
        resources_per_worker={"CPU": crew.cpus, "memory": 1 << 20, "GPU": int(crew.use_gpu)},
    )
    failures = FailureConfig(
        retries, controller_failure_limit=5, max_preemption_failures=10 * retries
    )
    environment = _WORKER_ENVIRONMENT | {"OMP_NUM_THREADS": str(crew.threads)}
    config = {"assignment": ray.put(assignment), "feed": feed, "use_gpu": crew.use_gpu}
    # Checkpoints are written by the workers themselves, so Ray Train keeps only its notes here.
    with tempfile.TemporaryDirectory(prefix="mdctr-", ignore_cleanup_errors=True) as notes:
        run = RunConfig(
            storage_path=notes,
            failure_config=failures,
            worker_runtime_env={"env_vars": environment},
        )
        TorchTrainer(_work, train_loop_config=config, scaling_config=scaling, run_config=run).fit()


def _work(config: dict[str, Any]) -> None:
    """Ray Train retries any error. Those that a retry cannot cure go to the driver instead."""
    import torch
    from ray.train.torch import get_device

    feed = config["feed"]
    try:
        if "failure" in ray.get(feed.tell.remote()):
            return
    except ray.exceptions.ActorDiedError:
        return
    torch.set_flush_denormal(True)  # decayed weights otherwise slow a CPU many times over
    try:
        require_fbgemm(config["use_gpu"])
        from pipeline.training.loop import Loop

        feed.forget.remote()
        result = Loop(ray.get(config["assignment"]), feed, get_device()).run()
    except RunError as error:
        ray.get(feed.tell.remote(failure=error))
        raise  # so that workers waiting for this one are stopped; the retry ends above
    ray.get(feed.tell.remote(result=result))
