"""One training step on one worker: lookup, network, loss, gradients and the optimizers."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torchrec import KeyedTensor
from torchrec.distributed import TrainPipelineSparseDist

from pipeline.features.encoded import Encoded
from pipeline.models.lookup import LocalTables, Lookup
from pipeline.models.network import Network, summed_loss
from pipeline.models.spec import ModelSpec, TableSpec
from pipeline.training.hyperparameters import Hyperparameters
from pipeline.training.optimizer import ReplicaOptimizer
from pipeline.training.placement import is_averaged
from pipeline.training.sharding import Batch, ShardedTables, SumOverWorkers
from pipeline.training.tables import TablePart, initialise, shrink, sweep_period


class Replica(nn.Module):
    """All that every worker has a copy of: the small tables, as one matrix, and the network."""

    def __init__(self, spec: ModelSpec, loss_scale: float = 1.0, use_bf16: bool = False) -> None:
        super().__init__()
        self.network, self.sharded = Network(spec), ShardedTables(spec)
        self.local = LocalTables(self.sharded.replicated)
        start = torch.zeros(self.local.rows, spec.settings.embedding_dim)
        self.tables = nn.Parameter(start, requires_grad=self.local.rows > 0)
        self.loss_scale, self.use_bf16 = loss_scale, use_bf16

    def forward(self, batch: dict[str, Tensor], found: KeyedTensor | None) -> tuple[Tensor, Tensor]:
        """The loss and the logits, given what TorchRec has `found` in the sharded tables."""
        lookup = Lookup(self.local, self.tables, self.sharded.by_feature(found))
        with torch.autocast(
            self.tables.device.type, torch.bfloat16, self.use_bf16 and self.training
        ):
            logits = self.network(batch, lookup)
        loss = summed_loss(logits, batch["labels"], batch["weight"], self.network.tasks)
        return loss * self.loss_scale + self.network.tower.penalty(), logits.detach()


class TrainModel(nn.Module):
    """Kept this small because TorchRec traces it to find the lookup that it can overlap."""

    def __init__(self, replica: Replica) -> None:
        super().__init__()
        self.replica, self.sharded = replica, replica.sharded.collection()

    def forward(self, batch: Batch) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        found = None if self.sharded is None else self.sharded(batch.sparse)
        return _untraced(self.replica, batch.dense, found)


@torch.fx.wrap
def _untraced(
    replica: Replica, batch: dict[str, Tensor], found: KeyedTensor | None
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    loss, logits = replica(batch, found)
    return loss, (loss.detach(), logits)


@dataclass(frozen=True)
class View:
    """A live tensor, and where it lies within the whole tensor of that name."""

    name: str
    tensor: Tensor
    row: int = 0
    column: int = 0
    is_shard: bool = False  # otherwise every worker has the same


class TrainStep:
    def __init__(self, spec: ModelSpec, settings: Hyperparameters, device: torch.device) -> None:
        self.hyperparameters, self.device = settings, device
        self.step = 0  # over all epochs
        workers = dist.get_world_size()
        torch.manual_seed(settings.seed)
        loss_scale = workers / settings.batch_size  # gradients are averaged over the workers
        self.replica = Replica(spec, loss_scale, _use_bf16(settings.precision, device)).to(device)
        self.network, self.sharded = self.replica.network, self.replica.sharded
        self.network.prior.fill_(math.log(settings.click_rate / (1 - settings.click_rate)))
        if workers > 1:
            self.network.tower.sum_over_workers = SumOverWorkers.apply
        rows, rate = -(-settings.batch_size // workers), settings.sharded_learning_rate
        self.model = self.sharded.distribute(TrainModel(self.replica), rows, rate, device)
        self._optimizer = ReplicaOptimizer(self.network, self.replica.tables, settings)
        optimizer: Any = self._optimizer  # the pipeline only calls `zero_grad` and `step`
        self._pipeline = TrainPipelineSparseDist(self.model, optimizer, device)
        # Buffers are averaged too: averaged weights need the moments that went with them.
        self._named: dict[str, Tensor] = self.network.state_dict(keep_vars=True)
        floats = {name: one for name, one in self._named.items() if one.is_floating_point()}
        self._averages = {name: weight.detach().clone() for name, weight in floats.items()}
        self._weights = [*floats.values()]
        self._parts = [*self._table_parts()]
        for part in self._parts:
            initialise(part, settings.seed)
        self._period = sweep_period(spec.tables, settings.batch_size)

    def train(self, batches: Iterable[Encoded]) -> Iterator[Tensor]:
        """Takes a step for each batch, and yields this worker's loss after it."""
        settings, averages = self.hyperparameters, [*self._averages.values()]
        self.model.train()
        self.network.tower.set_progress(settings.progress(self.step))
        for loss, _ in self._run(batches):
            self.step += 1
            with torch.no_grad():
                torch._foreach_lerp_(averages, self._weights, settings.average_rate(self.step))
            into = (self.step - 1) % settings.steps_per_epoch + 1
            if into % self._period == 0 or into == settings.steps_per_epoch:
                self._sweep_tables(steps=(into - 1) % self._period + 1)
            self.network.tower.set_progress(settings.progress(self.step))
            yield loss

    @torch.no_grad()
    def score(self, batches: Iterable[Encoded]) -> Tensor:
        """Logits of the model as it would be exported. Every worker passes as many batches."""
        self.model.eval()
        with self._averaged():
            return torch.cat([logits for _, logits in self._run(batches)])

    def views(self) -> Iterator[View]:
        """Every tensor that a checkpoint needs."""
        for name, weight in self._named.items():
            kinds = {"weights": weight.detach(), **self._optimizer.adam.state.get(weight, {})}
            if name in self._averages:
                kinds["average"] = self._averages[name]
            yield from (View(f"{kind}.{name}", tensor) for kind, tensor in kinds.items())
        for part in self._parts:
            for kind in ("weights", "accumulator", "average"):
                if (tensor := getattr(part, kind)) is not None:
                    name = f"{kind}.{part.table.key}"
                    yield View(name, tensor, part.row, part.column, part.is_shard)

    def _table_parts(self) -> Iterator[TablePart]:
        def part(table: TableSpec, weights: Tensor, sums: Tensor, *place: Any) -> TablePart:
            average = weights.clone() if is_averaged(table) else None
            return TablePart(table, weights, sums, average, *place)

        matrix, accumulator = self.replica.tables.detach(), self._optimizer.accumulator
        for table in self.sharded.replicated:
            rows = slice(start := self.replica.local.starts[table.name], start + table.rows)
            yield part(table, matrix[rows], accumulator[rows])
        for table, offsets, weights, sums in self.sharded.local_shards(self.model):
            yield part(table, weights, sums, *offsets, True)

    def _sweep_tables(self, steps: int) -> None:
        """The penalty and the averaging of the last `steps` steps, at once."""
        settings = self.hyperparameters
        rate, penalty = settings.sharded_learning_rate, steps * settings.embedding_decay
        share = 1 - (1 - settings.average_rate(self.step)) ** steps
        for part in self._parts:
            shrink(part.weights, part.accumulator, rate, penalty)
            if part.average is not None:
                part.average.lerp_(part.weights, share)

    def _run(self, batches: Iterable[Encoded]) -> Iterator[tuple[Tensor, Tensor]]:
        """TorchRec's pipeline runs forward and, in training, backward and the optimizers."""
        tensors = map(self.sharded.batch, batches)
        return iter(lambda: self._pipeline.progress(tensors), None)  # ends on StopIteration

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        pairs = [*zip(self._weights, self._averages.values(), strict=True)]
        pairs += [(part.weights, part.average) for part in self._parts if part.average is not None]

        def swap() -> None:
            for weight, average in pairs:
                current = weight.clone()
                weight.copy_(average)
                average.copy_(current)

        swap()
        yield
        swap()


def _use_bf16(precision: str, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
