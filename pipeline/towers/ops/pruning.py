"""AdaSparse's mask, with its straight-through gradient in few passes over the batch."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pipeline.towers.ops.modes import is_capturing
from pipeline.towers.ops.rows import Rows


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
        out = None if is_capturing() else torch.empty_like(sigmoid)  # spares a pass over booleans
        step = torch.gt(sigmoid, self.epsilon / self.beta, out=out).to(sigmoid.dtype)
        kept = step.sum(1)
        return step if self.binary else step.mul_(sigmoid).mul_(self.beta), kept


def prune(
    h: Tensor, weight: Tensor, bias: Tensor, pruning: Pruning, rows: Rows
) -> tuple[Tensor, Tensor]:
    """`h ⊙ π` for `σ = sigmoid(h W + b_p)`, [B, n]; and each row's kept units, [B]."""
    if torch.is_grad_enabled() and not is_capturing():
        return _Prune.apply(h, weight, bias, pruning, rows)
    mask, kept = pruning.mask(_sigmoid(h, weight, bias, rows))
    return h * mask, kept


def _sigmoid(h: Tensor, weight: Tensor, bias: Tensor, rows: Rows) -> Tensor:
    return torch.addmm(rows.lookup(bias), h, weight).sigmoid_()


class _Prune(torch.autograd.Function):
    """The gradient passes straight through the threshold: as if π were `β σ`, and the step σ."""

    @staticmethod
    def forward(
        ctx: Any, h: Tensor, weight: Tensor, bias: Tensor, pruning: Pruning, rows: Rows
    ) -> tuple[Tensor, Tensor]:
        sigmoid = _sigmoid(h, weight, bias, rows)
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
