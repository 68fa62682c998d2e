"""What every tower offers the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from pipeline.towers.ops.rows import Rows, SumOverWorkers

LAYERS = (256, 128, 64)
EVALUATION_ROWS = 2048
"""A CPU evaluates this many rows at a time, which keeps the activations in its cache."""


class Tower(nn.Module, ABC):
    """Maps each row's concatenated embeddings and its domain to a click logit.

    A subclass implements `logits`. Any of its modules may name, in `PER_DOMAIN`, the parameters
    and buffers whose first dimension is the domain. They start at zero, and zero means "as the
    shared model".

    Attributes:
        sum_over_workers: Adds a tensor up over the workers that share a batch. The default suits
            one process; for several, assign a differentiable all-reduce.
    """

    def __init__(self, width: int, domains: int, layers: Sequence[int] = LAYERS) -> None:
        super().__init__()
        if not layers or min(width, domains, *layers) < 1:
            raise ValueError(
                "a tower needs at least one input, one domain and one hidden layer; "
                f"got width={width}, domains={domains}, layers={tuple(layers)}"
            )
        self.width = width
        self.domains = domains
        self.sum_over_workers: SumOverWorkers = _alone

    def forward(self, x: Tensor, domain: Tensor, real: Tensor | None = None) -> Tensor:
        """Scores a batch, whose rows may come in any order.

        Args:
            x: [B, width], float32 or bfloat16.
            domain: [B], int64, from 0 to `domains - 1`.
            real: [B], bool, false on padding. A padding row may hold anything: its logit is zero,
                and it reaches no statistic and no gradient.

        Returns:
            [B] logits in the parameters' precision, also under autocast.
        """
        if x.shape[1:] != (self.width,) or domain.shape != x.shape[:1]:
            raise ValueError(
                f"expected x of shape [B, {self.width}] and domain of shape [B]; "
                f"got {list(x.shape)} and {list(domain.shape)}"
            )
        if real is not None and real.is_cpu and real.all():  # asking a GPU would stall it
            real = None
        if real is not None:
            x, domain = x.where(real[:, None], 0), domain.where(real, self.domains - 1)
        if x.is_cpu and not self.training and len(x) > EVALUATION_ROWS:
            parts = zip(x.split(EVALUATION_ROWS), domain.split(EVALUATION_ROWS), strict=True)
            logits = torch.cat([self._score(*part, real=None) for part in parts])
        else:
            logits = self._score(x, domain, real)
        return logits if real is None else logits.where(real, 0)

    def _score(self, x: Tensor, domain: Tensor, real: Tensor | None) -> Tensor:
        # The layers cast for themselves, because autocast would also round moments and logits.
        device = x.device.type
        mixed = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if mixed else next(self.parameters()).dtype
        rows = Rows(domain, self.domains, real, dtype, self.sum_over_workers, on_host=x.is_cpu)
        with torch.autocast(device, enabled=False) if mixed else nullcontext():
            return self.logits(x, rows)

    @abstractmethod
    def logits(self, x: Tensor, rows: Rows) -> Tensor:
        """The tower's mathematics: [B, width] to [B], with hidden layers in `rows.dtype`."""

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
