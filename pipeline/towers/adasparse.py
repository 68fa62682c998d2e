"""AdaSparse: one network whose hidden units a pruner masks, row by row, knowing the domain."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.towers.averages import advance
from pipeline.towers.catalog import AdaSparseSettings, PruningName
from pipeline.towers.dense import Dense, Logit, initial_weight, shapes
from pipeline.towers.norm import Norm
from pipeline.towers.ops.modes import without_autocast
from pipeline.towers.ops.pruning import Pruning, prune
from pipeline.towers.ops.rows import Rows
from pipeline.towers.tower import LAYERS, Tower

EMBEDDING_WIDTH = 16
ALPHA = (0.1, 5.0)
"""α, the sigmoid's steepness, at the start and at its cap."""
STRENGTH = (0.01, 10.0)
"""λ̂, the regulariser's weight, at the start and at its cap."""


PRUNINGS = {
    "binarization": Pruning(beta=1.0, epsilon=0.25, binary=True),
    "scaling": Pruning(beta=2.0, epsilon=0.0),
    "fusion": Pruning(beta=2.0, epsilon=0.25),
}


def sparsity_penalty(ratios: Tensor, band: tuple[float, float], strength: Tensor) -> Tensor:
    """`R_s`: the mean of `λ |r − middle|` over the layers' ratios [L], with λ zero in the band."""
    low, high = band
    distance = (ratios - (low + high) / 2).abs()
    weight = strength * distance.detach() * ((ratios < low) | (ratios > high))
    return (weight * distance).mean()


class AdaSparse(Tower):
    """An MLP in which every hidden layer's output is multiplied by its pruner's mask.

    Add `penalty()` to the training loss. α and λ̂ are at their caps until `set_progress` is called.

    Args, beside those of `Tower`:
        pruning: How a pruner's output becomes a mask. `scaling` reweights and prunes nothing.
        sparsity: The band that each layer's share of pruned units is held in.

    Example:
        >>> tower = AdaSparse(width=32, domains=3)
        >>> logits = tower(torch.randn(5, 32), torch.tensor([2, 0, 0, 1, 2]))
        >>> loss = logits.square().mean() + tower.penalty()
    """

    PER_DOMAIN = ("embedding", "domain_sparsity", "domain_steps")
    alpha: Tensor
    strength: Tensor
    domain_sparsity: Tensor
    domain_steps: Tensor

    def __init__(
        self,
        width: int | Mapping[str, int],
        domains: int,
        layers: Sequence[int] = LAYERS,
        *,
        tasks: Sequence[str] | None = None,
        pruning: PruningName = AdaSparseSettings.pruning,
        sparsity: tuple[float, float] = AdaSparseSettings.sparsity,
    ) -> None:
        super().__init__(width, domains, layers, tasks=tasks)
        self.settings = AdaSparseSettings(pruning, sparsity)
        self.pruning = PRUNINGS[pruning]
        self.norm = Norm(self.width)
        self.embedding = nn.Parameter(torch.zeros(domains, EMBEDDING_WIDTH))
        self.layers = nn.ModuleList(Dense(*shape) for shape in shapes(self.width, layers))
        self.pruners = nn.ModuleList(Pruner(units, self.pruning) for units in layers)
        self.output = Logit(layers[-1], self.heads)
        self.register_buffer("alpha", torch.tensor(ALPHA[1]))
        self.register_buffer("strength", torch.tensor(STRENGTH[1]))
        self.register_buffer("domain_sparsity", torch.zeros(domains, len(layers)))
        self.register_buffer("domain_steps", torch.zeros(domains, 1))
        self._penalty: Tensor | None = None

    def logits(self, x: Tensor, rows: Rows) -> Tensor:
        h = self.norm(x, rows)
        alpha = self.alpha if self.pruning.epsilon else 1.0
        pruned = []
        with without_autocast(x):
            for layer, pruner in zip(self.layers, self.pruners, strict=True):
                h, kept = pruner(layer(h), self.embedding, alpha, rows)
                if self.training:
                    pruned.append(1 - kept.to(self.alpha.dtype) / h.shape[1])
            if self.training and self.pruning.epsilon:
                self._penalty = self._regularise(pruned, rows)
        return self.output(h)

    def _regularise(self, pruned: list[Tensor], rows: Rows) -> Tensor:
        """Records the global batch's sparsity, from L shares of shape [B]; returns its penalty."""
        columns = rows.without_padding(torch.stack([torch.ones_like(pruned[0]), *pruned], dim=1))
        sums = rows.sum_over_workers(rows.sum(columns, self.domains))
        counts, shares = sums[:, :1].detach(), sums[:, 1:]
        weight = advance(self.domain_steps, counts)
        self.domain_sparsity.lerp_(shares.detach() / counts.clamp(min=1), weight)
        total = counts.sum()
        ratios = shares.sum(0) / total.clamp(min=1)
        return sparsity_penalty(ratios, self.settings.sparsity, self.strength * (total > 0))

    def penalty(self) -> Tensor:
        if self._penalty is None:
            return super().penalty()
        return self._penalty if self.training else self._penalty.detach()

    def set_progress(self, fraction: float) -> None:
        if self.training:
            fraction = min(max(fraction, 0.0), 1.0)
            for value, (start, cap) in (self.alpha, ALPHA), (self.strength, STRENGTH):
                value.fill_(start + (cap - start) * fraction)

    def statistics(self) -> dict[str, list]:
        """`sparsity[layer][domain]`: the moving average of the share of pruned units."""
        return {"sparsity": self.domain_sparsity.T.tolist()}

    def __getstate__(self) -> dict[str, Any]:
        # The last penalty is part of an autograd graph, which cannot be copied or pickled.
        return {**super().__getstate__(), "_penalty": None}


class Pruner(nn.Module):
    """Masks a layer's output h by `π = S(α v)`, where `v = h P + e_p U + c`."""

    def __init__(self, units: int, pruning: Pruning) -> None:
        super().__init__()
        self.pruning = pruning
        self.weight = initial_weight(units, units)
        self.embedding_weight = initial_weight(EMBEDDING_WIDTH, units)
        self.bias = nn.Parameter(torch.zeros(units))

    def forward(
        self, h: Tensor, embedding: Tensor, alpha: Tensor | float, rows: Rows
    ) -> tuple[Tensor, Tensor]:
        """`h ⊙ π`, [B, units], and the number of units that each row keeps, [B]."""
        bias = alpha * torch.addmm(self.bias, embedding, self.embedding_weight)
        weight = alpha * self.weight  # α goes on the small operands, not on [B, units]
        return prune(h, weight.to(h.dtype), bias.to(h.dtype), self.pruning, rows)
