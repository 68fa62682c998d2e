"""A batch's rows by domain, and the operations that connect rows with per-domain tables."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.towers.ops.modes import is_capturing, without_autocast

SumOverWorkers = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Rows:
    """What a tower's layers know about the batch besides its values.

    A table is [K, n], with a row for each domain, or [1, n] for all of them alike.
    """

    domain: Tensor
    """[B], in any order."""
    domains: int
    """K."""
    real: Tensor | None
    """[B], false on padding; None when there is none."""
    dtype: torch.dtype
    """The precision of the hidden layers."""
    sum_over_workers: SumOverWorkers
    on_host: bool
    """Whether Python can read a tensor without waiting for a device, or fixing it in a graph."""

    @cached_property
    def order(self) -> Tensor:
        """[B]: the row numbers, sorted by domain."""
        if self.in_order:
            return torch.arange(len(self.domain))
        return self.domain.argsort(stable=True)

    @cached_property
    def in_order(self) -> bool:
        """Whether the rows are known to be sorted by domain already."""
        return self.on_host and bool((self.domain.diff() >= 0).all())

    @cached_property
    def only(self) -> int | None:
        """The domain of all the rows, if they are known to have one."""
        if not (self.on_host and len(self.domain)):
            return None
        least, most = map(int, self.domain.aminmax())
        return least if least == most else None

    @cached_property
    def counts(self) -> Tensor:
        """[K]: the rows in each domain, padding included."""
        zeros = self.domain.new_zeros(self.domains)  # bincount would wait for a GPU
        return zeros.scatter_add_(0, self.domain, torch.ones_like(self.domain))

    @cached_property
    def starts(self) -> Tensor:
        """[K]: where each domain begins in `order`."""
        return self.counts.cumsum(0) - self.counts

    @cached_property
    def membership(self) -> Tensor:
        """[K, B]: whether each row is in each domain."""
        return self.domain == torch.arange(self.domains, device=self.domain.device)[:, None]

    def without_padding(self, values: Tensor) -> Tensor:
        """[B, n], with zeros in the padding rows."""
        return values if self.real is None else values * self.real[:, None]

    def sum(self, values: Tensor, groups: int) -> Tensor:
        """Adds [B, n] up into a table of 1 or K rows. No running total is kept in bfloat16."""
        if groups == 1:
            return values.sum(0, keepdim=True)
        if self.on_host:
            return F.embedding_bag(self.order, values, self.starts, mode="sum")
        with without_autocast(values):
            return self.membership.to(values.dtype) @ values

    def lookup(self, table: Tensor) -> Tensor:
        """Each row's entry of a table, broadcastable to [B, n], with `sum` as its gradient."""
        if len(table) == 1:
            return table
        if table.requires_grad and torch.is_grad_enabled() and not is_capturing():
            return _Lookup.apply(table, self)
        if self.on_host and self.only is not None:
            return table[self.only : self.only + 1]
        return table.index_select(0, self.domain)

    def affine(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        """`x ⊙ scale_p + shift_p` for x of [B, n] and two tables, in the precision of x."""
        scale, shift = scale.to(x.dtype), shift.to(x.dtype)
        if torch.is_grad_enabled() and not is_capturing():
            return _Affine.apply(x, scale, shift, self)
        return torch.addcmul(self.lookup(shift), x, self.lookup(scale))


class _Lookup(torch.autograd.Function):
    """Autograd's own gradient for a lookup would add bfloat16 rows up one at a time."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Rows) -> Tensor:
        ctx.rows = rows
        return table.index_select(0, rows.domain)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.rows.sum(grad.contiguous(), ctx.rows.domains), None


class _Affine(torch.autograd.Function):
    """Reuses its temporaries: in bfloat16, passes over memory cost as much as the products."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, shift: Tensor, rows: Rows) -> Tensor:
        ctx.rows, ctx.groups = rows, len(scale)
        scale, shift = rows.lookup(scale), rows.lookup(shift)
        ctx.save_for_backward(x, scale)
        is_copy = len(shift) > 1
        return shift.addcmul_(x, scale) if is_copy else torch.addcmul(shift, x, scale)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, scale = ctx.saved_tensors
        grad = grad.contiguous()
        product = grad * x
        grad_scale, grad_shift = ctx.rows.sum(product, ctx.groups), ctx.rows.sum(grad, ctx.groups)
        return torch.mul(grad, scale, out=product), grad_scale, grad_shift, None
