"""The model above the embedding tables, the same in training and in prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.config import job
from pipeline.features.encoder import KNOTS
from pipeline.towers import build_tower

EMBEDDING_SCALE = 0.01  # the spread of starting weights
LINE_SCALE = 0.25  # of a knot, so that the line spans -2 to 2 as a standardised number would


class NumberEmbedding(nn.Module):
    """A vector that is piecewise linear in each number, with a corner at every knot.

    It is a straight `line`, plus `steps` from knot to knot. The steps learn slowly, so the curve
    bends only where many rows ask for it.
    """

    def __init__(self, numbers: int, dim: int) -> None:
        super().__init__()
        straight = torch.randn(numbers, 1, dim) * EMBEDDING_SCALE * LINE_SCALE
        self.steps = nn.Parameter(straight.repeat(1, KNOTS, 1))
        self.line = nn.Parameter(torch.zeros(numbers, 2, dim))  # a null's own vector, and the slope
        self.knots: Tensor
        self.register_buffer("knots", torch.arange(-0.5, KNOTS - 1), persistent=False)

    def forward(self, places: Tensor) -> Tensor:
        """places [rows, numbers], -1 for a null -> [rows, numbers * dim]."""
        places = places.T.unsqueeze(2)
        passed = (places - self.knots).clamp_(-0.5, 0.5)
        along = torch.cat([places.clamp(max=0), (places - KNOTS // 2) * LINE_SCALE], dim=2)
        return torch.bmm(passed, self.steps).baddbmm_(along, self.line).transpose(0, 1).flatten(1)


class Network(nn.Module):
    def __init__(
        self, tables: int, numbers: int, domains: int, settings: job.ModelSettings
    ) -> None:
        super().__init__()
        self.numbers = NumberEmbedding(numbers, settings.embedding_dim) if numbers else None
        inputs = {"x": (tables + numbers) * settings.embedding_dim}
        self.tower = build_tower(
            settings.tower, inputs, domains, ["label"], settings.tower_settings()
        )
        self.settled = self.tower.settled()  # a model keeps it, also when nights add domains
        self.prior: Tensor  # the logit of the click rate, so that training starts from it
        self.register_buffer("prior", torch.zeros(1))

    def forward(
        self, ids: Sequence[Tensor], numbers: Tensor, domain: Tensor, real: Tensor | None = None
    ) -> Tensor:
        """`ids` are the tables' pooled embeddings in order, [rows, any multiple of dim] each."""
        with torch.autocast(domain.device.type, enabled=False):
            inputs = torch.cat([*ids, self.numbers(numbers)] if self.numbers else [*ids], dim=1)
        return self.tower(inputs, domain, real).squeeze(1) + self.prior


@dataclass(frozen=True)
class BagTensors:
    slots: Tensor
    offsets: Tensor  # [rows + 1]


def pool(matrix: Tensor, bag: BagTensors) -> Tensor:
    """The mean of each row's embeddings; zeros for an empty list."""
    return functional.embedding_bag(
        bag.slots, matrix, bag.offsets, mode="mean", include_last_offset=True
    )
