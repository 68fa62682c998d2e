"""The baseline that ignores domains."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from pipeline.towers.dense import Dense, Logit, shapes
from pipeline.towers.norm import Norm
from pipeline.towers.ops.rows import Rows
from pipeline.towers.tower import LAYERS, Tower


class MLP(Tower):
    """The other towers' input normalisation and layers, with no per-domain parameters."""

    def __init__(
        self,
        width: int | Mapping[str, int],
        domains: int = 1,
        layers: Sequence[int] = LAYERS,
        *,
        tasks: Sequence[str] | None = None,
    ) -> None:
        super().__init__(width, domains, layers, tasks=tasks)
        self.norm = Norm(self.width)
        self.layers = nn.Sequential(*(Dense(*shape) for shape in shapes(self.width, layers)))
        self.output = Logit(layers[-1], self.heads)

    def logits(self, x: Tensor, rows: Rows) -> Tensor:
        return self.output(self.layers(self.norm(x, rows)))
