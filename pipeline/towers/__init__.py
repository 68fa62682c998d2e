"""The networks above the embeddings, as plain `nn.Module`s that need nothing but torch."""

from pipeline.towers.adasparse import AdaSparse
from pipeline.towers.mlp import MLP
from pipeline.towers.star import Star
from pipeline.towers.tower import Tower

TOWERS: dict[str, type[Tower]] = {
    "star": Star,
    "adasparse": AdaSparse,
    "mlp": MLP,
}

__all__ = ["MLP", "TOWERS", "AdaSparse", "Star", "Tower"]
