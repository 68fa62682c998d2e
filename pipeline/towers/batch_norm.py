"""Makes stock `nn.BatchNorm` layers measure the real rows of all workers."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pipeline.towers.ops.rows import Rows

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


class GlobalBatchNorm(TorchFunctionMode):
    """Within it, `F.batch_norm` trains as if one process had the global batch, without padding.

    Left alone, padding would enter the moments, and each worker would keep averages of its own.
    """

    def __init__(self, rows: Rows) -> None:
        super().__init__()
        self.rows = rows

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is F.batch_norm and kwargs["training"]:
            return self._batch_norm(*args, **{k: v for k, v in kwargs.items() if k != "training"})
        return func(*args, **kwargs or {})

    def _batch_norm(
        self,
        x: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        momentum: float,
        eps: float,
    ) -> Tensor:
        if len(x) != len(self.rows.domain):
            raise ValueError(
                f"a tower's BatchNorm needs all {len(self.rows.domain)} rows of the batch in its "
                f"first dimension, to tell padding; got {list(x.shape)}. Pass [B, channels, ...]."
            )
        values = x.movedim(1, -1).to(torch.promote_types(x.dtype, torch.float32))
        sums = self._sum(F.pad(values, (1, 0), value=1))
        count, mean = sums[0].detach(), sums[1:] / sums[0].detach().clamp(min=1)
        centred = values - mean
        squares = self._sum(centred.square())
        if running_mean is not None and running_var is not None:
            with torch.no_grad():
                unbiased = squares / (count - 1).clamp(min=1)
                running_mean.add_(momentum * (count > 0) * (mean - running_mean))
                running_var.add_(momentum * (count > 1) * (unbiased - running_var))
        scale = (squares / count.clamp(min=1) + eps).rsqrt()
        y = centred * (scale if weight is None else scale * weight)
        return (y if bias is None else y + bias).movedim(-1, 1).to(x.dtype).contiguous()

    def _sum(self, values: Tensor) -> Tensor:
        """[B, ..., n] to [n], over all workers' real rows."""
        by_row = values.unsqueeze(1).flatten(1, -2).sum(1)
        return self.rows.sum_over_workers(self.rows.without_padding(by_row).sum(0))
