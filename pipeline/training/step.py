"""One training step on one worker: lookup, network, loss, gradients and the optimizers."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torchrec import KeyedTensor
from torchrec.distributed import TrainPipelineSparseDist

from pipeline.features.encoded import Encoded
from pipeline.features.kinds.base import EMBEDDING_SCALE
from pipeline.models.lookup import LocalTables, Lookup
from pipeline.models.network import Network, summed_loss
from pipeline.models.spec import ModelSpec
from pipeline.training.hyperparameters import Hyperparameters
from pipeline.training.optimizer import FIRST_GRADIENT, dense_optimizer
from pipeline.training.sharding import Batch, ShardedTables, SumOverWorkers


class Replica(nn.Module):
    """All that every worker has a copy of: the small tables, as one matrix, and the network."""

    def __init__(self, spec: ModelSpec, loss_scale: float = 1.0, use_bf16: bool = False) -> None:
        super().__init__()
        self.network, self.sharded = Network(spec), ShardedTables(spec)
        self.local = LocalTables(self.sharded.replicated)
        start = torch.randn(self.local.rows, spec.settings.embedding_dim) * EMBEDDING_SCALE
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
        for *_, sums in self.sharded.local_shards(self.model):
            sums.fill_((FIRST_GRADIENT / settings.batch_size) ** 2)
        self._optimizer = dense_optimizer(self.network, self.replica.tables, settings)
        self._pipeline = TrainPipelineSparseDist(self.model, self._optimizer, device)
        # Buffers are averaged too: averaged weights need the moments that went with them.
        self._named: dict[str, Tensor] = self.replica.state_dict(keep_vars=True)
        floats = {name: one for name, one in self._named.items() if one.is_floating_point()}
        self._averages = {name: weight.detach().clone() for name, weight in floats.items()}
        self._weights = [*floats.values()]

    def train(self, batches: Iterable[Encoded]) -> Iterator[Tensor]:
        """Takes a step for each batch, and yields this worker's loss after it."""
        settings, averages = self.hyperparameters, [*self._averages.values()]
        self.model.train()
        self.network.tower.set_progress(settings.progress(self.step))
        for loss, _ in self._run(batches):
            self.step += 1
            with torch.no_grad():
                torch._foreach_lerp_(averages, self._weights, settings.average_rate(self.step))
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
            kinds = {"weights": weight.detach(), **self._optimizer.state.get(weight, {})}
            if name in self._averages:
                kinds["average"] = self._averages[name]
            for kind, tensor in kinds.items():
                if weight is not self.replica.tables:
                    yield View(f"{kind}.{name.removeprefix('network.')}", tensor)
                    continue
                for table in self.sharded.replicated:
                    start = self.replica.local.starts[table.name]
                    part = tensor[start : start + table.rows] if tensor.ndim else tensor
                    yield View(f"{kind}.{table.key}", part)
        for table, (row, column), weights, sums in self.sharded.local_shards(self.model):
            yield View(f"weights.{table.key}", weights, row, column, True)
            yield View(f"accumulator.{table.key}", sums, row, column, True)

    def _run(self, batches: Iterable[Encoded]) -> Iterator[tuple[Tensor, Tensor]]:
        """TorchRec's pipeline runs forward and, in training, backward and the optimizers."""
        tensors = map(self.sharded.batch, batches)
        return iter(lambda: self._pipeline.progress(tensors), None)  # ends on StopIteration

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        current = [weight.clone() for weight in self._weights]
        torch._foreach_copy_(self._weights, [*self._averages.values()])
        yield
        torch._foreach_copy_(self._weights, current)


def _use_bf16(precision: str, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
