"""The networks above the embeddings, as plain `nn.Module`s that need nothing but torch.

The classes load on first use, so that a job can be checked against `catalog` without torch.
"""

from collections.abc import Mapping, Sequence
from inspect import signature
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pipeline.towers.catalog import TOWERS

if TYPE_CHECKING:
    from pipeline.towers.adasparse import AdaSparse
    from pipeline.towers.mlp import MLP
    from pipeline.towers.star import Star
    from pipeline.towers.tower import Tower

__all__ = ["MLP", "TOWERS", "AdaSparse", "Star", "Tower", "build_tower"]


def build_tower(
    name: str,
    inputs: Mapping[str, int],
    domains: int,
    tasks: Sequence[str],
    settings: Mapping[str, Any],
) -> "Tower":
    """The tower that a job names, which gives [B, len(tasks)] logits.

    Args:
        name: `model.tower`.
        inputs: Each input's width, in the order of x's columns.
        domains: How many domains there are.
        tasks: The names of the logits.
        settings: `job.model.tower_settings()`.
    """
    kind = TOWERS[name].load()
    arguments = signature(kind).parameters.values()
    if any(one.name == "tasks" or one.kind is one.VAR_KEYWORD for one in arguments):
        return kind(inputs, domains, tasks=tasks, **settings)
    if len(tasks) != 1:
        raise ValueError(f"{kind.__name__} scores one task; give its constructor a tasks argument")
    tower = kind(inputs, domains, **settings)
    tower.tasks = tuple(tasks)
    return tower


def __getattr__(name: str) -> Any:
    for path in ("pipeline.towers.tower:Tower", *(spec.path for spec in TOWERS.values())):
        if path.endswith(f":{name}"):
            return resolve_name(path)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
