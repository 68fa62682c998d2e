"""The baseline that ignores domains."""

from collections.abc import Sequence

from torch import Tensor, nn

from pipeline.towers.dense import Dense, Logit, shapes
from pipeline.towers.norm import Norm
from pipeline.towers.ops.rows import Rows
from pipeline.towers.tower import LAYERS, Tower


class MLP(Tower):
    """The other towers' input normalisation and layers, with no per-domain parameters.

    Args:
        width: The columns of x.
        domains: Unused, and taken so that all towers are built alike.
        layers: The widths of the hidden layers.
    """

    def __init__(self, width: int, domains: int = 1, layers: Sequence[int] = LAYERS) -> None:
        super().__init__(width, domains, layers)
        self.norm = Norm(width)
        self.layers = nn.Sequential(*(Dense(*shape) for shape in shapes(width, layers)))
        self.output = Logit(layers[-1])

    def logits(self, x: Tensor, rows: Rows) -> Tensor:
        return self.output(self.layers(self.norm(x, rows)))
