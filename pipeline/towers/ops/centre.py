"""The sums that batch normalisation needs, in few passes over the batch."""

from typing import Any

import torch
from torch import Tensor

from pipeline.towers.ops.rows import Rows


class Centre(torch.autograd.Function):
    """`d = x − origin` in the layers' precision, and [groups, 1 + 2n] sums of 1, d and d²."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, origin: Tensor, rows: Rows, groups: int
    ) -> tuple[Tensor, Tensor]:
        d = x - origin if x.dtype == origin.dtype else x.to(origin.dtype).sub_(origin)
        d = rows.without_padding(d)
        centred = d.to(rows.dtype)
        counts = rows.sum(rows.without_padding(d.new_ones(len(d), 1)), groups)
        first = rows.sum(d, groups)
        second = rows.sum(d * d if centred is d else d.mul_(d), groups)
        ctx.rows = rows
        ctx.save_for_backward(centred)
        return centred, torch.cat([counts, first, second], dim=1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor, grad_sums: Tensor) -> tuple[Tensor, None, None, None]:
        (centred,) = ctx.saved_tensors
        first, second = grad_sums[:, 1:].chunk(2, dim=1)
        # Padding rows get a value here too, which `Tower.forward` discards.
        return ctx.rows.affine(centred, 2 * second, first).add_(grad), None, None, None
