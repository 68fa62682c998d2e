"""The optimizer of all that every worker has a copy of."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from pipeline.models.network import Network
from pipeline.training.hyperparameters import Hyperparameters

DOMAIN_RATE = 5  # a domain's own weights see few rows, so they learn this much faster
DOMAIN_DECAY = 0.1
BEND_RATE = 0.1  # of a number's deviations from a straight line
FIRST_GRADIENT = 0.3  # Adagrad starts as if each id had met this gradient, so rare ids move little


def dense_optimizer(
    network: Network, tables: Tensor, settings: Hyperparameters
) -> torch.optim.Adam:
    own = {f"tower.{name}" for name in network.tower.per_domain()}

    def kind(name: str) -> str:
        if name.startswith("tower."):
            return "domain" if name in own else "shared"
        return "bend" if name == "features.number.steps" else "embedding"

    groups: dict[str, list[Tensor]] = defaultdict(list)
    for name, weight in [("tables", tables), *network.named_parameters()]:
        if weight.requires_grad:
            groups[kind(name)].append(weight)
    rate, decay = settings.learning_rate, settings.embedding_decay
    # An L2 penalty acts as a prior: the fewer rows an id has, the more it shrinks.
    penalised = {"decoupled_weight_decay": False}
    options: dict[str, dict[str, Any]] = {
        "embedding": {"weight_decay": decay, **penalised},
        "bend": {"weight_decay": decay / BEND_RATE**2, "lr": BEND_RATE * rate, **penalised},
        "domain": {"weight_decay": DOMAIN_DECAY, "lr": DOMAIN_RATE * rate},
        "shared": {"weight_decay": settings.tower_decay},
    }
    used = [{"params": weights, **options[name]} for name, weights in groups.items()]
    optimizer = torch.optim.Adam(used, rate, fused=True, decoupled_weight_decay=True)
    # Adam would make its state at the first step, which is too late to restore into.
    for tensor in (tensor for weights in groups.values() for tensor in weights):
        moments = {name: torch.zeros_like(tensor) for name in ("exp_avg", "exp_avg_sq")}
        optimizer.state[tensor] = {"step": tensor.new_zeros(()), **moments}
    return optimizer
