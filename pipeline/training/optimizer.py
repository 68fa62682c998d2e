"""The optimizer of all that every worker has a copy of."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from pipeline.models.network import Network
from pipeline.training.hyperparameters import Hyperparameters
from pipeline.training.tables import rowwise_adagrad

DOMAIN_DECAY = 1.0  # pulls a domain's own weights to the shared ones
BEND_RATE = 0.1  # of a number's deviations from a straight line


class ReplicaOptimizer:
    """Adam for the network, and row-wise Adagrad for the matrix of replicated tables."""

    def __init__(self, network: Network, tables: Tensor, settings: Hyperparameters) -> None:
        self.adam, self.accumulator = _adam(network, settings), tables.new_zeros(len(tables))
        self._tables, self._rate = tables, settings.sharded_learning_rate

    def zero_grad(self) -> None:
        self.adam.zero_grad()
        self._tables.grad = None

    def step(self) -> None:
        self.adam.step()
        if (gradient := self._tables.grad) is not None:
            rowwise_adagrad(self._tables.detach(), gradient, self.accumulator, self._rate)


def _adam(network: Network, settings: Hyperparameters) -> torch.optim.Adam:
    own = {f"tower.{name}" for name in network.tower.per_domain()}

    def kind(name: str) -> str:
        if name.startswith("tower."):
            return "domain" if name in own else "shared"
        return "bend" if name == "features.number.steps" else "feature"

    groups: dict[str, list[Tensor]] = defaultdict(list)
    for name, weight in network.named_parameters():
        if weight.requires_grad:
            groups[kind(name)].append(weight)
    rate, decay = settings.learning_rate, settings.feature_decay
    # An L2 penalty acts as a prior: the fewer rows speak for a weight, the more it shrinks.
    penalised = {"decoupled_weight_decay": False}
    options: dict[str, dict[str, Any]] = {
        "feature": {"weight_decay": decay, **penalised},
        "bend": {"weight_decay": decay / BEND_RATE**2, "lr": BEND_RATE * rate, **penalised},
        "domain": {"weight_decay": DOMAIN_DECAY},
        "shared": {"weight_decay": settings.tower_decay},
    }
    used = [{"params": weights, **options[name]} for name, weights in groups.items()]
    optimizer = torch.optim.Adam(used, rate, fused=True, decoupled_weight_decay=True)
    # Adam would make its state at the first step, which is too late to restore into.
    for tensor in (tensor for weights in groups.values() for tensor in weights):
        moments = {name: torch.zeros_like(tensor) for name in ("exp_avg", "exp_avg_sq")}
        optimizer.state[tensor] = {"step": tensor.new_zeros(()), **moments}
    return optimizer
