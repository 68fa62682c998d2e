"""Layers that all domains share."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pipeline.towers.ops.modes import without_autocast
from pipeline.towers.ops.product import product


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
        return product(x, self.weight, self.bias).relu_()


class Logit(nn.Module):
    """`x W + b`: [B, inputs] to [B, heads], or [B] for one; in full precision whatever x has."""

    def __init__(self, inputs: int, heads: int = 1) -> None:
        super().__init__()
        self.heads = heads
        self.weight = initial_weight(inputs, heads)
        self.bias = nn.Parameter(torch.zeros(heads))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.squeeze(1) if self.heads == 1 else self.weight
        with without_autocast(x):
            return x.to(weight.dtype) @ weight + self.bias
