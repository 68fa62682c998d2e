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


class Dense(nn.Module):
    """`relu(x W + b)`: [B, inputs] to [B, outputs], in the precision of x."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = initial_weight(inputs, outputs)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias.to(x.dtype), x, self.weight.to(x.dtype)).relu_()


class Logit(nn.Module):
    """`x · w + b`: [B, inputs] to [B], in full precision whatever that of x."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.weight = initial_weight(inputs, 1)
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        return x.to(self.weight.dtype) @ self.weight.squeeze(1) + self.bias
