"""Full-rank star layers: rows laid out in one block for each domain, and a product per block."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.towers.dense import product
from pipeline.towers.rows import Rows

TILE = 16
"""Block lengths, and widths on a GPU, are rounded up to a multiple of this."""


def star_weight(weight: Tensor, deviation: Tensor) -> Tensor:
    """`W ⊙ W_p`, where `W_p = 1 + deviation`."""
    return torch.addcmul(weight, weight, deviation)


class Blocks:
    """Places each domain's rows side by side, with filler rows up to a round length.

    A CPU compiles a bfloat16 kernel for every new matrix shape, which costs more than the
    product itself; round lengths keep the shapes few enough for its cache. On a GPU they give
    aligned, non-empty blocks whose total is known without asking the device.
    """

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.moved: tuple[Tensor, Tensor] | None = None
        self.present: dict[int, int] = {}  # on the host: each domain that has rows, and its length
        batch = len(rows.domain)
        if rows.on_host:
            tile = TILE * max(1, batch // 4096) if rows.dtype.itemsize == 2 else 1
            self.lengths = (rows.counts + (tile - 1)) // tile * tile if tile > 1 else rows.counts
            self.present = {p: length for p, length in enumerate(self.lengths.tolist()) if length}
            self.size = sum(self.present.values())
            if self.size == batch and (len(self.present) == 1 or rows.in_order):
                return
        else:
            self.size = (batch // TILE + rows.domains) * TILE
            self.lengths = (rows.counts // TILE + 1) * TILE
            self.lengths[-1:] += self.size - self.lengths.sum()

        self.ends = self.lengths.cumsum(0)
        number = torch.arange(batch, device=rows.domain.device)
        filler_before = self.ends - self.lengths - rows.starts
        sorted_slot = number + filler_before[rows.domain[rows.order]]
        slot = torch.empty_like(number).scatter_(0, rows.order, sorted_slot)
        source = number.new_zeros(self.size).scatter_(0, slot, number)  # filler repeats row 0
        self.moved = source, slot
        owner = torch.repeat_interleave(self.lengths, output_size=self.size)
        self.rows = replace(rows, domain=owner, real=None)

    def arrange(self, x: Tensor) -> Tensor:
        """[B, n] in the batch's order to [size, n] in blocks."""
        return x if self.moved is None else _Arrange.apply(x, *self.moved)

    def restore(self, values: Tensor) -> Tensor:
        """[size] in blocks to [B] in the batch's order. Filler is dropped, so has no gradient."""
        return values if self.moved is None else values.index_select(0, self.moved[1])

    def each(self, *tensors: Tensor) -> Iterator[tuple[Any, ...]]:
        """On the host: each present domain, and its block of each [size, n] tensor."""
        lengths = list(self.present.values())
        return zip(self.present, *(tensor.split(lengths) for tensor in tensors), strict=False)

    def linear(self, x: Tensor, weight: Tensor, deviation: Tensor, bias: Tensor) -> Tensor:
        """`x (W ⊙ W_p) + b_p` for each block.

        Args:
            x: [size, inputs], in blocks.
            weight: [inputs, outputs].
            deviation: [K, inputs, outputs], `W_p − 1`.
            bias: [K, outputs].
        """
        bias = bias.to(x.dtype)
        if len(self.present) == 1 and not torch.is_grad_enabled():
            (p,) = self.present
            return product(x, star_weight(weight, deviation[p]), bias[p])
        if self.rows.on_host:
            return _BlockByBlock.apply(x, weight, deviation, bias, self)
        weights = star_weight(weight, deviation).to(x.dtype)
        return _grouped_product(x, weights, self.ends) + self.rows.lookup(bias)


def _grouped_product(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """All blocks in one call, which wants 16-byte strides and rows beyond the last block."""
    _, inputs, outputs = weights.shape
    if inputs % TILE or outputs % TILE:
        weights = F.pad(weights, (0, -outputs % TILE, 0, -inputs % TILE))
    padded = F.pad(x, (0, -inputs % TILE, 0, TILE))
    return F.grouped_mm(padded, weights, offs=ends.int())[: len(x), :outputs]


class _Arrange(torch.autograd.Function):
    """Filler has no gradient, so going back is another gather and not a scattered sum."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, source: Tensor, slot: Tensor) -> Tensor:
        ctx.slot = slot
        return x.index_select(0, source)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad.index_select(0, ctx.slot), None, None


class _BlockByBlock(torch.autograd.Function):
    """Forms `W ⊙ W_p` for one present domain at a time, so that it never leaves the CPU's cache."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, deviation: Tensor, bias: Tensor, blocks: Blocks
    ) -> Tensor:
        ctx.blocks = blocks
        ctx.save_for_backward(x, weight, deviation)
        out = x.new_empty(len(x), weight.shape[1])
        deviations, biases = deviation.unbind(), bias.unbind()
        for p, x_p, out_p in blocks.each(x, out):
            torch.addmm(biases[p], x_p, star_weight(weight, deviations[p]).to(x.dtype), out=out_p)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, None]:
        x, weight, deviation = ctx.saved_tensors
        blocks, grad = ctx.blocks, grad.contiguous()
        grad_x, grad_weight = torch.empty_like(x), torch.zeros_like(weight)
        grad_deviation = torch.empty_like(deviation)
        grad_deviation.index_fill_(0, (blocks.lengths == 0).nonzero().squeeze(1), 0)
        deviations, grad_deviations = deviation.unbind(), grad_deviation.unbind()
        for p, x_p, grad_p, grad_x_p in blocks.each(x, grad, grad_x):
            own = deviations[p]
            torch.mm(grad_p, star_weight(weight, own).to(x.dtype).T, out=grad_x_p)
            grad_combined = (x_p.T @ grad_p).to(weight.dtype)
            grad_weight.add_(grad_combined).addcmul_(grad_combined, own)
            torch.mul(grad_combined, weight, out=grad_deviations[p])
        return grad_x, grad_weight, grad_deviation, blocks.rows.sum(grad, len(deviation)), None
