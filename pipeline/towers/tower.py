"""What every tower offers the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.towers.batch_norm import BATCH_NORMS, GlobalBatchNorm
from pipeline.towers.ops.modes import autocast_dtype, is_capturing
from pipeline.towers.ops.rows import Rows, SumOverWorkers

LAYERS = (256, 128, 64)
EVALUATION_ROWS = 2048
"""A CPU evaluates this many rows at a time, which keeps the activations in its cache."""


class Tower(nn.Module, ABC):
    """Maps each row's named embeddings and its domain to one logit for each task.

    A subclass implements `logits`, with stock `torch.nn` layers or those of this package. Any of
    its modules may name, in `PER_DOMAIN`, the parameters and buffers whose first dimension is the
    domain. They start at zero, and zero means "as the shared model".

    Args:
        width: The columns of x; or each input's name and width, in the order of those columns.
        domains: How many domains there are.
        layers: The widths of the hidden layers.
        tasks: The names of the logits. Without them a row has one, and the result is [B].

    Attributes:
        inputs: Each input's width. A plain width is one input, named `x`.
        width: Their sum.
        heads: How many logits a row has.
        sum_over_workers: Adds a tensor up over the workers that share a batch. The default suits
            one process; for several, assign a differentiable all-reduce.
    """

    def __init__(
        self,
        width: int | Mapping[str, int],
        domains: int,
        layers: Sequence[int] = LAYERS,
        *,
        tasks: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        self.inputs = dict(width) if isinstance(width, Mapping) else {"x": width}
        if not (layers and self.inputs) or min(*self.inputs.values(), domains, *layers) < 1:
            raise ValueError(
                "a tower needs at least one input, one domain and one hidden layer; "
                f"got width={width}, domains={domains}, layers={tuple(layers)}"
            )
        if tasks is not None and (isinstance(tasks, str) or not 0 < len(set(tasks)) == len(tasks)):
            raise ValueError(f"tasks is a list of one or more different names; got {tasks!r}")
        self.width = sum(self.inputs.values())
        self.domains = domains
        self.tasks = None if tasks is None else tuple(tasks)
        self.heads = len(tasks) if tasks else 1
        self.sum_over_workers: SumOverWorkers = _alone

    def forward(
        self, x: Tensor | Mapping[str, Tensor], domain: Tensor, real: Tensor | None = None
    ) -> Tensor:
        """Scores a batch, whose rows may come in any order.

        Args:
            x: [B, width], or each input's [B, its width] by name; float32 or bfloat16.
            domain: [B], int64, from 0 to `domains - 1`.
            real: [B], bool, false on padding. A padding row may hold anything: its logit is zero,
                and it reaches no statistic and no gradient.

        Returns:
            [B, tasks] logits, or [B] without tasks, in the parameters' precision.
        """
        if not isinstance(x, Tensor):
            x = self._concatenate(x)
        if x.shape[1:] != (self.width,) or domain.shape != x.shape[:1]:
            raise ValueError(
                f"expected x of shape [B, {self.width}] and domain of shape [B]; "
                f"got {list(x.shape)} and {list(domain.shape)}"
            )
        on_host = x.is_cpu and not is_capturing()
        if real is not None and on_host and real.all():  # asking a GPU would stall it
            real = None
        if real is not None:
            x, domain = x.where(real[:, None], 0), domain.where(real, self.domains - 1)
        if on_host and not self.training and len(x) > EVALUATION_ROWS:
            parts = zip(x.split(EVALUATION_ROWS), domain.split(EVALUATION_ROWS), strict=True)
            logits = torch.cat([self._score(*part, real=None, on_host=True) for part in parts])
        else:
            logits = self._score(x, domain, real, on_host)
        return logits if real is None else logits.where(real[:, None] if self.tasks else real, 0)

    def _concatenate(self, parts: Mapping[str, Tensor]) -> Tensor:
        for name, width in self.inputs.items():
            if name not in parts or parts[name].shape[1:] != (width,):
                got = list(parts[name].shape) if name in parts else f"only {list(parts)}"
                raise ValueError(f'expected the input "{name}" of shape [B, {width}]; got {got}')
        return torch.cat([parts[name] for name in self.inputs], dim=1)

    def _score(self, x: Tensor, domain: Tensor, real: Tensor | None, on_host: bool) -> Tensor:
        full, mixed = next(self.parameters()).dtype, autocast_dtype(x)
        rows = Rows(domain, self.domains, real, mixed or full, self.sum_over_workers, on_host)
        is_measured = self.training and any(isinstance(m, BATCH_NORMS) for m in self.modules())
        with GlobalBatchNorm(rows) if is_measured else nullcontext():
            logits = self.logits(x if mixed or x.dtype == full else x.to(full), rows)
        if (logits.shape[1:] or (1,)) != (self.heads,) or logits.shape[:1] != x.shape[:1]:
            raise ValueError(
                f"{type(self).__name__}.logits must return [B, {self.heads}], a logit for each "
                f"task; got {list(logits.shape)} for {len(x)} rows"
            )
        if logits.ndim != (2 if self.tasks else 1):
            logits = logits.unsqueeze(1) if self.tasks else logits.squeeze(1)
        return logits if logits.dtype == full else logits.to(full)

    @abstractmethod
    def logits(self, x: Tensor, rows: Rows) -> Tensor:
        """The tower's mathematics: [B, width] to [B, heads], or to [B] for one head.

        It runs under the caller's autocast, whose precision is `rows.dtype`.
        """

    def split(self, x: Tensor) -> dict[str, Tensor]:
        """Each input's columns of [B, width], as views."""
        return dict(zip(self.inputs, x.split(list(self.inputs.values()), dim=1), strict=True))

    def settled(self) -> dict[str, Any]:
        """What the tower made of each setting that was `auto`. A stored model keeps these."""
        return {}

    def penalty(self) -> Tensor:
        """The scalar regulariser of the last training batch, to be added to the loss."""
        return next(self.parameters()).new_zeros(())

    def set_progress(self, fraction: float) -> None:
        """Moves the tower's schedules, if it has any, to a point from 0 (start) to 1 (caps)."""

    def statistics(self) -> dict[str, list]:
        """What the tower has measured in training, as plain lists."""
        return {}

    def per_domain(self) -> set[str]:
        """The `state_dict` keys whose first dimension is the domain."""
        return {
            f"{path}.{name}".lstrip(".")
            for path, module in self.named_modules()
            for name in getattr(module, "PER_DOMAIN", ())
        }


def _alone(sums: Tensor) -> Tensor:
    return sums
