"""Full-rank star layers: rows laid out in one block for each domain, and a product per block."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.towers.ops.product import product
from pipeline.towers.ops.rows import Rows

TILE = 16
"""Block lengths, and widths on a GPU, are rounded up to a multiple of this."""
STACK_DOMAINS, STACK_ROWS, STACK_FILLER = 16, 128, 16
"""The most domains in a stack, rows in each of them, and filler rows for each on average."""


def star_weight(weight: Tensor, deviation: Tensor) -> Tensor:
    """`W ⊙ W_p`, where `W_p = 1 + deviation`."""
    return torch.addcmul(weight, weight, deviation)


def stacks(counts: list[int], most: int, allowance: int = 1) -> dict[range, int]:
    """Runs of up to `most` neighbouring domains that have rows, each with its largest count.

    A run's blocks get one length and one batched product, in which each thread has domains of its
    own. Threads that share a short block would spend their time passing its weights around.
    `allowance` multiplies the limits on rows, for a precision in which rows cost less.
    """
    longest, filler = allowance * STACK_ROWS, allowance * STACK_FILLER
    runs: list[range] = []
    for p, count in enumerate(counts):
        joined = counts[runs[-1].start : p + 1] if runs else []
        if (
            0 < len(joined) <= most
            and all(joined)
            and max(joined) <= min(longest, sum(joined) / len(joined) + filler)
        ):
            runs[-1] = range(runs[-1].start, p + 1)
        elif count:
            runs.append(range(p, p + 1))
    return {run: max(counts[run.start : run.stop]) for run in runs}


class Blocks:
    """Places each domain's rows side by side, with filler rows up to a round length.

    A CPU compiles a bfloat16 kernel for every new matrix shape, which costs more than the
    product itself; round lengths keep the shapes few enough for its cache. On a GPU they give
    aligned, non-empty blocks whose total is known without asking the device.
    """

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.moved: tuple[Tensor, Tensor] | None = None
        self.stacks: dict[range, int] = {}  # on the host: domains, and their blocks' length
        batch = len(rows.domain)
        if rows.on_host:
            lengths, allowance = rows.counts.tolist(), 1
            if rows.dtype.itemsize == 2:
                tile = TILE * max(1, batch // 4096)
                lengths, allowance = [-(-length // tile) * tile for length in lengths], 2
            self.stacks = stacks(lengths, STACK_DOMAINS, allowance)
            for run, length in self.stacks.items():
                lengths[run.start : run.stop] = [length] * len(run)
            self.lengths, self.size = torch.tensor(lengths), sum(lengths)
            if self.size == batch and (batch in lengths or rows.in_order):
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
        """On the host: each stack's index into tables, and its part of each [size, n] tensor.

        A domain alone has a number and [length, n]; several have a slice and [domains, length, n].
        """
        sizes = [len(run) * length for run, length in self.stacks.items()]
        for run, *parts in zip(self.stacks, *(one.split(sizes) for one in tensors), strict=False):
            if len(run) == 1:
                yield run.start, *parts
            else:
                yield slice(run.start, run.stop), *(x.unflatten(0, (len(run), -1)) for x in parts)

    def linear(self, x: Tensor, weight: Tensor, deviation: Tensor, bias: Tensor) -> Tensor:
        """`x (W ⊙ W_p) + b_p` for each block.

        Args:
            x: [size, inputs], in blocks.
            weight: [inputs, outputs].
            deviation: [K, inputs, outputs], `W_p − 1`.
            bias: [K, outputs].
        """
        bias = bias.to(x.dtype)
        if not torch.is_grad_enabled() and (p := self.rows.only) is not None:
            return product(x, star_weight(weight, deviation[p]), bias[p])
        if self.rows.on_host:
            return _BlockByBlock.apply(x, weight, deviation, bias, self)
        weights = star_weight(weight, deviation).to(x.dtype)
        return _grouped_product(x, weights, self.ends) + self.rows.lookup(bias)


class CapturedBlocks:
    """`Blocks.linear` for an exported graph, on rows in the batch's order.

    Each domain has a product of its own, whose rows the graph picks when it runs. So a row is
    multiplied once, and no row gets a copy of its domain's weights.
    """

    def __init__(self, rows: Rows) -> None:
        self.members: list[Tensor] = []  # each domain's row numbers
        if rows.domains > 1:
            member = torch.stack([rows.domain == p for p in range(rows.domains)])
            self.members = [one.nonzero().squeeze(1) for one in member]
            slots = member.long().flatten().cumsum(0).view_as(member) - 1
            self.slot = slots.gather(0, rows.domain[None]).squeeze(0)  # once sorted by domain

    def linear(self, x: Tensor, weight: Tensor, deviation: Tensor, bias: Tensor) -> Tensor:
        weights = star_weight(weight, deviation)
        if not self.members:
            return product(x, weights[0], bias[0])
        blocks = [
            product(x.index_select(0, members), weights[p], bias[p])
            for p, members in enumerate(self.members)
        ]
        return torch.cat(blocks).index_select(0, self.slot)


def _grouped_product(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """All blocks in one call, which wants 16-byte strides and rows beyond the last block.

    Where torch has no grouped kernel, as for float32, it reads `ends` back and loops over them.
    """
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
    """Forms `W ⊙ W_p` for one stack at a time, so that it never leaves the CPU's cache."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, deviation: Tensor, bias: Tensor, blocks: Blocks
    ) -> Tensor:
        ctx.blocks = blocks
        ctx.save_for_backward(x, weight, deviation)
        out = x.new_empty(len(x), weight.shape[1])
        biases = bias.unsqueeze(1)
        for p, x_p, out_p in blocks.each(x, out):
            linear = torch.addmm if x_p.ndim == 2 else torch.baddbmm
            linear(biases[p], x_p, star_weight(weight, deviation[p]).to(x.dtype), out=out_p)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, None]:
        x, weight, deviation = ctx.saved_tensors
        blocks, grad = ctx.blocks, grad.contiguous()
        grad_x, grad_weight = torch.empty_like(x), torch.zeros_like(weight)
        grad_deviation = torch.empty_like(deviation)
        grad_deviation.index_fill_(0, (blocks.lengths == 0).nonzero().squeeze(1), 0)
        for p, x_p, grad_p, grad_x_p in blocks.each(x, grad, grad_x):
            own = deviation[p]
            torch.matmul(grad_p, star_weight(weight, own).to(x.dtype).mT, out=grad_x_p)
            grad_combined = (x_p.mT @ grad_p).to(weight.dtype)
            torch.mul(grad_combined, weight, out=grad_deviation[p])
            grad_weight.add_(grad_combined.addcmul_(grad_combined, own).sum_to_size(weight.shape))
        return grad_x, grad_weight, grad_deviation, blocks.rows.sum(grad, len(deviation)), None
