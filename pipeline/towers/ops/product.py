"""The matrix product of a layer that all of a batch's rows share."""

import torch
from torch import Tensor

from pipeline.towers.ops.modes import autocast_dtype, is_capturing


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x W + b` in the precision of x, which is [B, inputs].

    Scoring on a CPU goes to oneDNN, which on AMD processors is twice as fast as the default. It
    compiles a kernel for each shape, so only batches of a round size do.
    """
    weight, bias = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
    is_scoring = x.dtype == torch.float32 and x.is_cpu and not torch.is_grad_enabled()
    is_round = is_scoring and not is_capturing() and len(x) and len(x) % 256 == 0
    if is_round and not autocast_dtype(x) and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(x, weight.T, bias, "none", [], "")
    return x @ weight if bias is None else torch.addmm(bias, x, weight)
