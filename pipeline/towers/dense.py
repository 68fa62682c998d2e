"""Layers that all domains share."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


def initial_weight(inputs: int, outputs: int) -> nn.Parameter:
    """[inputs, outputs], drawn as `nn.Linear` draws it."""
    return nn.Parameter(torch.empty(inputs, outputs).uniform_(-1, 1) * inputs**-0.5)


def shapes(width: int, layers: Sequence[int]) -> list[tuple[int, int]]:
    """The inputs and outputs of each hidden layer."""
    return list(pairwise([width, *layers]))


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x W + b` in the precision of x, which is [B, inputs].

    Scoring on a CPU goes to oneDNN, which on AMD processors is twice as fast as the default. It
    compiles a kernel for each shape, so only batches of a round size do.
    """
    weight, bias = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
    is_scoring = x.dtype == torch.float32 and x.is_cpu and not torch.is_grad_enabled()
    if is_scoring and len(x) and len(x) % 256 == 0 and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(x, weight.T, bias, "none", [], "")
    return x @ weight if bias is None else torch.addmm(bias, x, weight)


class Dense(nn.Module):
    """`relu(x W + b)`: [B, inputs] to [B, outputs], in the precision of x."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = initial_weight(inputs, outputs)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return product(x, self.weight, self.bias).relu_()


class Logit(nn.Module):
    """`x · w + b`: [B, inputs] to [B], in full precision whatever that of x."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.weight = initial_weight(inputs, 1)
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        return x.to(self.weight.dtype) @ self.weight.squeeze(1) + self.bias
