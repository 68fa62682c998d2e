"""One worker's model and optimizers: steps, scores, and every tensor that a checkpoint needs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psutil
import torch
import torch.distributed as dist
from torch import Tensor
from torchrec.distributed import TrainPipelineSparseDist
from torchrec.distributed.comm import get_local_size
from torchrec.distributed.planner import Topology

from pipeline.features.encoded import Encoded
from pipeline.models.network import Network
from pipeline.training.hyperparameters import Hyperparameters
from pipeline.training.sharding import Replica, SumOverWorkers, Trainable, distribute
from pipeline.training.spec import ModelSpec

DOMAIN_RATE = 5  # a domain's own weights see few rows, so they learn this much faster
DOMAIN_DECAY = 0.1
BEND_RATE = 0.1  # of a number's deviations from a straight line
FIRST_GRADIENT = 0.3  # Adagrad starts as if each id had met this gradient, so rare ids move little


@dataclass(frozen=True)
class View:
    """A live tensor, and where it lies within the whole tensor of that name."""

    name: str
    tensor: Tensor
    row: int = 0
    column: int = 0
    is_shard: bool = False  # otherwise every worker has the same


class TrainStep:
    def __init__(
        self, model_spec: ModelSpec, hyperparameters: Hyperparameters, device: torch.device
    ) -> None:
        self.hyperparameters, self.device = hyperparameters, device
        self.step = 0  # over all epochs
        workers = dist.get_world_size()
        torch.manual_seed(hyperparameters.seed)
        tables, settings = model_spec.tables, model_spec.network
        self.network = Network(len(tables), model_spec.numbers, model_spec.domains, settings)
        self.network.prior.fill_(
            math.log(hyperparameters.click_rate / (1 - hyperparameters.click_rate))
        )
        if workers > 1:
            self.network.tower.sum_over_workers = SumOverWorkers.apply
        self.replica = Replica(tables, self.network, settings.embedding_dim)
        self.replica.loss_scale = workers / hyperparameters.batch_size  # gradients are averaged
        self.replica.use_bf16 = _use_bf16(hyperparameters.precision, device)
        self.model = distribute(
            Trainable(self.replica),
            _topology(device, workers),
            -(-hyperparameters.batch_size // workers),
            hyperparameters.sharded_learning_rate,
            device,
        )
        # Buffers are averaged too: averaged weights need the moments that went with them.
        self._named: dict[str, Tensor] = self.replica.state_dict(keep_vars=True)
        self._weights = list(self._named.values())
        self._averages = [weight.detach().clone() for weight in self._weights]
        self._optimizer = self._adam()
        self._pipeline = TrainPipelineSparseDist(self.model, self._optimizer, device)
        for view in self.views():
            if view.name.startswith("accumulator."):
                view.tensor.fill_((FIRST_GRADIENT / hyperparameters.batch_size) ** 2)

    def train(self, batches: Iterable[Encoded]) -> Iterator[Tensor]:
        """Takes a step for each batch, and yields this worker's loss after it."""
        self.model.train()
        self.network.tower.set_progress(self.hyperparameters.progress(self.step))
        for loss, _ in self._run(batches):
            self.step += 1
            with torch.no_grad():
                rate = self.hyperparameters.average_rate(self.step)
                torch._foreach_lerp_(self._averages, self._weights, rate)
            self.network.tower.set_progress(self.hyperparameters.progress(self.step))
            yield loss

    @torch.no_grad()
    def score(self, batches: Iterable[Encoded]) -> Tensor:
        """Logits of the model as it would be exported. Every worker passes as many batches."""
        self.model.eval()
        with self._averaged():
            return torch.cat([logits for _, logits in self._run(batches)])

    def views(self) -> Iterator[View]:
        for (name, weight), average in zip(self._named.items(), self._averages, strict=True):
            kinds = {"weights": weight.detach(), "average": average}
            kinds |= self._optimizer.state.get(weight, {})
            for kind, tensor in kinds.items():
                if weight is not self.replica.tables:
                    yield View(f"{kind}.{name.removeprefix('network.')}", tensor)
                    continue
                for table, start in self.replica.batcher.starts.items():
                    part = tensor[start : start + table.rows] if tensor.ndim else tensor
                    yield View(f"{kind}.{table.name}", part)
        yield from self._shard_views()

    def placement(self) -> dict[str, dict[str, Any]]:
        """How each sharded table is cut, and which worker holds each part."""
        plan: Any = self.model.plan.get_plan_for_module("sharded") or {}
        return {name: {"cut": t.sharding_type, "workers": t.ranks} for name, t in plan.items()}

    def _shard_views(self) -> Iterator[View]:
        weights = self.model.state_dict()
        states = self.model.fused_optimizer.state_dict()["state"]
        for table in self.replica.batcher.sharded:
            key = f"sharded.embedding_bags.{table.name}.weight"
            if not (shards := _in_order(weights[key])):
                continue
            sums = _in_order(states[key][f"{table.name}.momentum1"])
            for shard, accumulator in zip(shards, sums, strict=True):
                row, column = shard.metadata.shard_offsets
                yield View(f"weights.{table.name}", shard.tensor.detach(), row, column, True)
                yield View(f"accumulator.{table.name}", accumulator.tensor, row, column, True)

    def _run(self, batches: Iterable[Encoded]) -> Iterator[tuple[Tensor, Tensor]]:
        tensors = map(self.replica.batcher, batches)
        return iter(lambda: self._pipeline.progress(tensors), None)  # ends on StopIteration

    def _adam(self) -> torch.optim.Adam:
        own = {f"tower.{name}" for name in self.network.tower.per_domain()}

        def kind(name: str) -> str:
            if name in own:
                return "domain"
            if name.startswith("tower."):
                return "shared"
            return "bend" if name == "numbers.steps" else "embedding"

        groups: dict[str, list[Tensor]] = defaultdict(list)
        for name, weight in self.replica.named_parameters():
            groups[kind(name.removeprefix("network."))].append(weight)
        rate, decay = self.hyperparameters.learning_rate, self.hyperparameters.embedding_decay
        # An L2 penalty acts as a prior: the fewer rows an id has, the more it shrinks.
        penalised = {"decoupled_weight_decay": False}
        options: dict[str, dict[str, Any]] = {
            "embedding": {"weight_decay": decay, **penalised},
            "bend": {"weight_decay": decay / BEND_RATE**2, "lr": BEND_RATE * rate, **penalised},
            "domain": {"weight_decay": DOMAIN_DECAY, "lr": DOMAIN_RATE * rate},
            "shared": {"weight_decay": self.hyperparameters.tower_decay},
        }
        used = [{"params": weights, **options[name]} for name, weights in groups.items()]
        optimizer = torch.optim.Adam(used, rate, fused=True, decoupled_weight_decay=True)
        # Adam would make its state at the first step, which is too late to restore into.
        for tensor in self.replica.parameters():
            moments = {name: torch.zeros_like(tensor) for name in ("exp_avg", "exp_avg_sq")}
            optimizer.state[tensor] = {"step": tensor.new_zeros(()), **moments}
        return optimizer

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        current = [weight.clone() for weight in self._weights]
        torch._foreach_copy_(self._weights, self._averages)
        yield
        torch._foreach_copy_(self._weights, current)


def _in_order(sharded: Any) -> list[Any]:
    return sorted(sharded.local_shards(), key=lambda shard: shard.metadata.shard_offsets)


def _use_bf16(precision: str, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _topology(device: torch.device, workers: int) -> Topology:
    local = get_local_size(workers)
    on_gpu = device.type == "cuda"
    return Topology(
        world_size=workers,
        compute_device=device.type,
        local_world_size=local,
        hbm_cap=torch.cuda.get_device_properties(device).total_memory if on_gpu else None,
        ddr_cap=psutil.virtual_memory().total // local,
    )
