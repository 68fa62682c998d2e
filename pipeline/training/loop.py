"""What each training worker runs: resume, then epochs of steps, validations and checkpoints."""

import math
import time
import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import ray
import torch
import torch.distributed as dist

from pipeline.data.hashing import mix
from pipeline.errors import RunError
from pipeline.features.encoded import Encoded
from pipeline.metrics.accumulator import MetricAccumulator
from pipeline.runtime.passes import in_background
from pipeline.training.checkpoint import store
from pipeline.training.checkpoint.restore import newest_usable, restore, snapshot, warm_start
from pipeline.training.curves import write_curves
from pipeline.training.data.loader import DataLoader
from pipeline.training.data.order import padded
from pipeline.training.spec import TrainSpec
from pipeline.training.step import TrainStep

AGREE_EVERY_STEPS = 32  # workers compare notes this often; in between, none waits for the host
CURVE_POINTS = 8  # validations in a run that is long enough to afford them
KEEP_CHECKPOINTS = 2


@dataclass
class State:
    """The same on every worker. Only row order is random, and it follows from seed and `step`."""

    step: int = 0  # over all epochs
    epochs: list[dict[str, int]] = field(default_factory=list)  # `rows` seen, and their `checksum`
    history: list[dict[str, Any]] = field(default_factory=list)
    loss_sum: float = 0.0  # since the last validation
    seconds: float = 0.0  # spent in steps
    best: str | None = None
    best_epoch: int = 0
    best_loss: float | None = None
    statistics: dict[str, Any] = field(default_factory=dict)  # the best tower's


class Loop:
    def __init__(self, spec: TrainSpec, coordinator: Any, device: torch.device) -> None:
        self.spec, self.hyperparameters, self.coordinator = spec, spec.hyperparameters, coordinator
        self.rank, self.workers = dist.get_rank(), dist.get_world_size()
        self.train_step = TrainStep(spec.model_spec, self.hyperparameters, device)
        self.state = State()
        self._attempt = _gathered(uuid.uuid4().hex[:8])[0]
        self._upload: Future[None] | None = None
        self._saved_at = self._timed_at = time.monotonic()
        self._unshared = _Unshared(torch.zeros((), device=device))

    def run(self) -> dict[str, Any]:
        self._resume()
        state, hyperparameters = self.state, self.hyperparameters
        loader = DataLoader(self.coordinator, hyperparameters, self.rank, self.workers)
        while not self._is_finished():
            epoch, first = divmod(state.step, hyperparameters.steps_per_epoch)
            if not first:
                state.epochs.append({"rows": 0, "checksum": 0})
            batches = loader.epoch(epoch, first)
            for stop in self._validation_steps(epoch):
                if stop > state.step:
                    self._train(islice(batches, stop - state.step), stop)
                    self._validate()
        self._finish_upload()
        loader.drain()
        dist.barrier()
        placed = self.train_step.sharded.placed(self.train_step.model.plan)
        return asdict(state) | {
            "workers": self.workers,
            "device": self.train_step.device.type,
            "precision": "bf16" if self.train_step.replica.use_bf16 else "fp32",
            "settled": self.train_step.network.tower.settled(),
            "placement": {
                name: {"cut": t.sharding_type, "workers": t.ranks} for name, t in placed.items()
            },
        }

    def _resume(self) -> None:
        found = newest_usable(self.spec.checkpoints, self.train_step.device)
        if found.checkpoint:
            restore(self.train_step, found.checkpoint.saved())
            self.state = State(**found.checkpoint.state)
            self.train_step.step = self.state.step
        elif self.spec.warm:
            warm_start(self.train_step, self.spec.warm)
        start = {"step": self.state.step, "workers": self.workers, "damaged": found.damaged}
        self._report(start=start | {"attempt": self._attempt})

    def _is_finished(self) -> bool:
        epochs, into = divmod(self.state.step, self.hyperparameters.steps_per_epoch)
        stale = epochs - self.state.best_epoch
        return not into and (
            epochs == self.hyperparameters.epochs or stale >= self.hyperparameters.patience
        )

    def _validation_steps(self, epoch: int) -> list[int]:
        steps = self.hyperparameters.steps_per_epoch
        affordable = self.hyperparameters.rows // (16 * len(self.spec.valid))
        points = max(1, min(CURVE_POINTS // self.hyperparameters.epochs, affordable))
        return [epoch * steps + steps * point // points for point in range(1, points + 1)]

    def _train(self, batches: Iterable[Encoded], stop: int) -> None:
        waiting: deque[np.ndarray] = deque()  # the pipeline reads ahead of what it has trained on

        def watched() -> Iterator[Encoded]:
            for batch in batches:
                if not waiting:  # the wait for a first batch is start-up, not training
                    self._timed_at = time.monotonic()
                waiting.append(batch.array("row")[batch.array("real")])
                yield batch

        every = self.spec.checkpoint_steps
        for loss in self.train_step.train(watched()):
            self.state.step += 1
            self._unshared.add(loss, waiting.popleft())
            step = self.state.step
            on_schedule = every is not None and step % every == 0
            if on_schedule or step % AGREE_EVERY_STEPS == 0 or step == stop:
                overdue = self._agree()
                if (overdue or on_schedule) and step != stop:
                    self._save()

    def _agree(self) -> bool:
        """Adds up the workers' losses and rows, and says whether a checkpoint is overdue."""
        state, mine, now = self.state, self._unshared, time.monotonic()
        if self._upload and self._upload.done():
            self._finish_upload()
        overdue = now - self._saved_at >= self.spec.checkpoint_seconds
        notes = [mine.rows, mine.checksum, overdue, self._upload is not None, now - self._timed_at]
        totals = torch.tensor(
            [*notes, mine.loss], dtype=torch.float64, device=self.train_step.device
        )
        dist.all_reduce(totals)
        rows, checksum, overdue, uploading, seconds, loss = totals.tolist()
        self._require_finite(loss)
        seen = state.epochs[-1]
        seen["rows"] += int(rows)
        seen["checksum"] = (seen["checksum"] + int(checksum)) % _Unshared.MODULUS
        state.loss_sum += loss / self.workers
        state.seconds += seconds / self.workers
        self._unshared, self._timed_at = _Unshared(torch.zeros_like(mine.loss)), now
        self._report(step=state.step, seconds=state.seconds)
        return bool(overdue and not uploading)

    def _validate(self) -> None:
        state, steps = self.state, self.hyperparameters.steps_per_epoch
        accumulator = self._validation_metrics()
        self._require_finite(accumulator.loss_total)
        metrics = accumulator.overall()
        since = state.step - (state.history[-1]["step"] if state.history else 0)
        point = {"step": state.step, "epoch": state.step / steps, "loss": state.loss_sum / since}
        point |= {f"valid_{key}": metrics[key] for key in ("auc", "logloss")}
        state.history.append(point | {"at": time.time()})
        state.loss_sum = 0.0
        self._report(history=state.history)
        if self.rank == 0:
            write_curves(self.spec.curves, state.history)
        if state.step % steps == 0:  # only here has the model seen each row equally often
            if state.best_loss is None or metrics["logloss"] < state.best_loss:
                state.best = store.checkpoint_name(state.step, self._attempt)
                state.best_epoch, state.best_loss = state.step // steps, metrics["logloss"]
                state.statistics = self.train_step.network.tower.statistics()
            self._save()

    def _validation_metrics(self) -> MetricAccumulator:
        valid, size = self.spec.valid, -(-self.hyperparameters.batch_size // self.workers)
        mine = valid[np.arange(self.rank, len(valid), self.workers)]
        starts = range(0, -(-len(valid) // self.workers), size)
        batches = [padded([mine[start : start + size]], size) for start in starts]
        real = np.concatenate([batch.array("real") for batch in batches])
        logits = self.train_step.score(batches).cpu().numpy()[real, 0]
        accumulator = MetricAccumulator()
        for part in _gathered(
            MetricAccumulator.of(logits, mine.array("labels")[:, 0], mine.array("weight"))
        ):
            accumulator.merge(part)
        return accumulator

    def _save(self) -> None:
        self._finish_upload()
        root = self.spec.checkpoints
        folder = root / store.checkpoint_name(self.state.step, self._attempt)
        written = store.write_checkpoint(
            folder, self.rank, self.workers, snapshot(self.train_step), asdict(self.state)
        )

        def then_prune() -> None:
            written.result()
            store.prune(root, KEEP_CHECKPOINTS)

        self._upload = in_background(then_prune) if self.rank == 0 else written
        self._saved_at = time.monotonic()

    def _finish_upload(self) -> None:
        upload, self._upload = self._upload, None
        if upload:
            upload.result()

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise RunError(
                f"The loss stopped being a number by step {self.state.step:,}, so training was "
                "stopped. Lower train.learning_rate and train.sharded_learning_rate."
            )

    def _report(self, **status: Any) -> None:
        if self.rank == 0:
            ray.get(self.coordinator.report.remote(**status))


@dataclass
class _Unshared:
    """What one worker has trained on since the workers last agreed."""

    MODULUS = 1 << 32  # sums over workers stay exact as doubles

    loss: torch.Tensor
    rows: int = 0
    checksum: int = 0

    def add(self, loss: torch.Tensor, rows: np.ndarray) -> None:
        self.loss += loss
        self.rows += len(rows)
        self.checksum = (self.checksum + int(mix(rows).sum())) % self.MODULUS


def _gathered(mine: Any) -> list[Any]:
    everyone = [None] * dist.get_world_size()
    dist.all_gather_object(everyone, mine)
    return everyone
