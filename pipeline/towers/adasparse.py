"""AdaSparse: one network whose hidden units a pruner masks, row by row, knowing the domain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from pipeline.towers.averages import advance
from pipeline.towers.dense import Dense, Logit, initial_weight, shapes
from pipeline.towers.norm import Norm
from pipeline.towers.ops.rows import Rows
from pipeline.towers.tower import LAYERS, Tower

EMBEDDING_WIDTH = 16
ALPHA = (0.1, 5.0)
"""α, the sigmoid's steepness, at the start and at its cap."""
STRENGTH = (0.01, 10.0)
"""λ̂, the regulariser's weight, at the start and at its cap."""


@dataclass(frozen=True)
class Pruning:
    """One of the paper's three ways from a pruner's output to a mask."""

    beta: float
    epsilon: float
    """Units whose `β σ` is no larger are pruned. At zero none is, and α is not used."""
    binary: bool = False

    def mask(self, sigmoid: Tensor) -> tuple[Tensor, Tensor]:
        """`π = β σ · step(β σ − ε)`, or the step alone, [B, n]; and each row's kept units, [B]."""
        if not self.epsilon:
            return self.beta * sigmoid, sigmoid.new_full(sigmoid.shape[:1], sigmoid.shape[1])
        step = torch.gt(sigmoid, self.epsilon / self.beta, out=torch.empty_like(sigmoid))
        kept = step.sum(1)
        return step if self.binary else step.mul_(sigmoid).mul_(self.beta), kept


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

    Args:
        width: The columns of x.
        domains: How many domains there are.
        layers: The widths of the hidden layers.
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
        width: int,
        domains: int,
        layers: Sequence[int] = LAYERS,
        *,
        pruning: Literal["fusion", "scaling", "binarization"] = "fusion",
        sparsity: tuple[float, float] = (0.15, 0.25),
    ) -> None:
        super().__init__(width, domains, layers)
        if pruning not in PRUNINGS:
            raise ValueError(f"pruning is fusion, scaling or binarization; got {pruning!r}")
        if not 0 <= sparsity[0] < sparsity[1] <= 1:
            raise ValueError(f"sparsity is (lowest, highest), both from 0 to 1; got {sparsity}")
        self.pruning = PRUNINGS[pruning]
        self.band = sparsity
        self.norm = Norm(width)
        self.embedding = nn.Parameter(torch.zeros(domains, EMBEDDING_WIDTH))
        self.layers = nn.ModuleList(Dense(*shape) for shape in shapes(width, layers))
        self.pruners = nn.ModuleList(Pruner(units, self.pruning) for units in layers)
        self.output = Logit(layers[-1])
        self.register_buffer("alpha", torch.tensor(ALPHA[1]))
        self.register_buffer("strength", torch.tensor(STRENGTH[1]))
        self.register_buffer("domain_sparsity", torch.zeros(domains, len(layers)))
        self.register_buffer("domain_steps", torch.zeros(domains, 1))
        self._penalty: Tensor | None = None

    def logits(self, x: Tensor, rows: Rows) -> Tensor:
        h = self.norm(x, rows)
        alpha = self.alpha if self.pruning.epsilon else 1.0
        pruned = []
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
        return sparsity_penalty(ratios, self.band, self.strength * (total > 0))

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
        return _Prune.apply(h, weight.to(h.dtype), bias.to(h.dtype), self.pruning, rows)


class _Prune(torch.autograd.Function):
    """The gradient passes straight through the threshold: as if π were `β σ`, and the step σ."""

    @staticmethod
    def forward(
        ctx: Any, h: Tensor, weight: Tensor, bias: Tensor, pruning: Pruning, rows: Rows
    ) -> tuple[Tensor, Tensor]:
        sigmoid = torch.addmm(rows.lookup(bias), h, weight).sigmoid_()
        mask, kept = pruning.mask(sigmoid)
        ctx.beta, ctx.rows = pruning.beta, rows
        ctx.save_for_backward(h, weight, sigmoid, mask)
        return h * mask, kept

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor, grad_kept: Tensor) -> tuple[Tensor | None, ...]:
        h, weight, sigmoid, mask = ctx.saved_tensors
        grad_v = torch.addcmul(grad_kept[:, None], grad, h, value=ctx.beta)
        torch.ops.aten.sigmoid_backward(grad_v, sigmoid, grad_input=grad_v)
        grad_h = (grad * mask).addmm_(grad_v, weight.T)
        return grad_h, h.T @ grad_v, ctx.rows.sum(grad_v, ctx.rows.domains), None, None
