"""STAR: a shared network whose weights each domain multiplies by its own."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.towers.catalog import Moments, Rank, StarSettings
from pipeline.towers.dense import Logit, initial_weight, shapes
from pipeline.towers.norm import PartitionedMomentsNorm, PartitionedNorm
from pipeline.towers.ops.grouped import Blocks, CapturedBlocks, star_weight
from pipeline.towers.ops.modes import is_capturing, without_autocast
from pipeline.towers.ops.product import product
from pipeline.towers.ops.rows import Rows
from pipeline.towers.tower import LAYERS, Tower

FULL_RANK_DOMAINS = 4
"""The most domains for which `rank="auto"` means full rank."""
AUXILIARY_WIDTH = 16
NORMS = {"shared": PartitionedNorm, "domain": PartitionedMomentsNorm}


class Star(Tower):
    """Partitioned normalisation, then star layers, plus the logit of an auxiliary network.

    Args, beside those of `Tower`:
        rank: Of each domain's weights `W_p`. `auto` is `full` up to four domains.
        moments: Normalise by the moments of all rows, or by each domain's as the paper does.

    Example:
        >>> tower = Star(width=32, domains=3)
        >>> tower(torch.randn(5, 32), torch.tensor([2, 0, 0, 1, 2])).shape
        torch.Size([5])
    """

    def __init__(
        self,
        width: int | Mapping[str, int],
        domains: int,
        layers: Sequence[int] = LAYERS,
        *,
        tasks: Sequence[str] | None = None,
        rank: Rank = StarSettings.rank,
        moments: Moments = StarSettings.moments,
    ) -> None:
        super().__init__(width, domains, layers, tasks=tasks)
        self.settings = StarSettings(rank, moments)
        if rank == "auto":
            rank = "full" if domains <= FULL_RANK_DOMAINS else "one"
        self.rank = rank
        layer = FullRankLayer if rank == "full" else RankOneLayer
        self.norm = NORMS[moments](self.width, domains)
        self.layers = nn.ModuleList(layer(*shape, domains) for shape in shapes(self.width, layers))
        self.output = StarLogit(layers[-1], domains, self.heads)
        self.auxiliary = Auxiliary(self.width, domains, self.heads)

    def settled(self) -> dict[str, Any]:
        return {"rank": self.rank} if self.settings.rank == "auto" else {}

    def logits(self, x: Tensor, rows: Rows) -> Tensor:
        with without_autocast(x):
            z = self.norm(x, rows)
            if self.rank == "one":
                return self._normalised_logits(z, rows, rows)
            if is_capturing():
                return self._normalised_logits(z, rows, CapturedBlocks(rows))
            blocks = Blocks(rows)
            return blocks.restore(self._normalised_logits(blocks.arrange(z), blocks.rows, blocks))

    def _normalised_logits(
        self, z: Tensor, rows: Rows, grouping: Rows | Blocks | CapturedBlocks
    ) -> Tensor:
        h = z
        for layer in self.layers:
            h = layer(h, grouping)
        return self.output(h, rows) + self.auxiliary(z, rows)


class StarLayer(nn.Module):
    """The shared `W` and `b`, with each domain's `W_p − 1` in the given shape, and its `b_p`."""

    PER_DOMAIN = ("domain_weight", "domain_bias")

    def __init__(self, inputs: int, outputs: int, deviation: tuple[int, ...]) -> None:
        super().__init__()
        self.weight = initial_weight(inputs, outputs)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.domain_weight = nn.Parameter(torch.zeros(deviation))
        self.domain_bias = nn.Parameter(torch.zeros(deviation[0], outputs))

    def star_bias(self) -> Tensor:
        """[K, outputs]: `b + b_p`."""
        return self.bias + self.domain_bias


class FullRankLayer(StarLayer):
    """`relu(x (W ⊙ W_p) + b + b_p)`, on rows arranged in blocks."""

    def __init__(self, inputs: int, outputs: int, domains: int) -> None:
        super().__init__(inputs, outputs, (domains, inputs, outputs))

    def forward(self, x: Tensor, blocks: Blocks | CapturedBlocks) -> Tensor:
        return blocks.linear(x, self.weight, self.domain_weight, self.star_bias()).relu_()


class RankOneLayer(StarLayer):
    """`relu((x W) ⊙ s_p + b + b_p)`, on rows in any order.

    A rank-one `W_p = r_p s_pᵀ` would also scale the inputs by `r_p`. The layer before already
    does: the norm through `γ_p`, and a star layer through `s_p` and `b_p`, as a positive factor
    passes through ReLU.
    """

    def __init__(self, inputs: int, outputs: int, domains: int) -> None:
        super().__init__(inputs, outputs, (domains, outputs))

    def forward(self, x: Tensor, rows: Rows) -> Tensor:
        shared = product(x, self.weight)
        return rows.affine(shared, 1 + self.domain_weight, self.star_bias()).relu_()


class StarLogit(StarLayer):
    """The last star layer: [B, inputs] to [B, heads], or [B] for one; in full precision."""

    def __init__(self, inputs: int, domains: int, heads: int) -> None:
        super().__init__(inputs, heads, (domains, heads * inputs))
        self.heads = heads

    def forward(self, x: Tensor, rows: Rows) -> Tensor:
        by_head = self.weight if self.heads == 1 else self.weight.T
        weight = rows.lookup(star_weight(by_head.flatten(), self.domain_weight))
        x, bias = x.to(weight.dtype), rows.lookup(self.star_bias())
        if self.heads == 1:
            return (x * weight).sum(1) + bias.squeeze(1)
        return (x.unsqueeze(1) * weight.unflatten(1, (self.heads, -1))).sum(2) + bias


class Auxiliary(nn.Module):
    """`relu(z V + c + e_p) · u`: a short path from the domain and the features to the logit.

    Adding an embedding to the hidden layer is the same as concatenating one to the input.
    """

    PER_DOMAIN = ("embedding",)

    def __init__(self, width: int, domains: int, heads: int) -> None:
        super().__init__()
        self.weight = initial_weight(width, AUXILIARY_WIDTH)
        self.bias = nn.Parameter(torch.zeros(AUXILIARY_WIDTH))
        self.embedding = nn.Parameter(torch.zeros(domains, AUXILIARY_WIDTH))
        self.output = Logit(AUXILIARY_WIDTH, heads)

    def forward(self, z: Tensor, rows: Rows) -> Tensor:
        bias = rows.lookup((self.bias + self.embedding).to(z.dtype))
        return self.output(torch.addmm(bias, z, self.weight.to(z.dtype)).relu_())
