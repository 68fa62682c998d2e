"""The towers that a job can name, and each one's own settings.

Checking a job and `--help` read this module, so it imports only the standard library. A tower's
class, and with it torch, is imported when the tower is built.
"""

# ruff: noqa: RUF009 - `setting` returns a `field`

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin, get_type_hints

if TYPE_CHECKING:
    from pipeline.towers.tower import Tower


def setting(default: Any, meaning: str) -> Any:
    """A field of `TowerSettings`. Its meaning goes into the job's schema and reference page."""
    return field(default=default, metadata={"meaning": meaning})


@dataclass(frozen=True)
class TowerSettings:
    """Each field is a key under `model` in a job, and an argument of the tower's constructor."""

    def __post_init__(self) -> None:
        for name, kind in get_type_hints(type(self)).items():
            if get_origin(kind) is Literal and (value := getattr(self, name)) not in get_args(kind):
                *others, last = map(str, get_args(kind))
                raise ValueError(f"{name} is {', '.join(others)} or {last}; got {value!r}")

    def unused(self) -> dict[str, str]:
        """Each setting that has no effect, given the others, and why."""
        return {}


class _BetweenZeroAndOne:
    """What `pydantic.Field(gt=0, lt=1)` says, without importing pydantic."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return handler(source) | {"gt": 0, "lt": 1}


Share = Annotated[float, _BetweenZeroAndOne()]
Rank = Literal["auto", "full", "one"]
Moments = Literal["shared", "domain"]
PruningName = Literal["fusion", "scaling", "binarization"]


@dataclass(frozen=True)
class StarSettings(TowerSettings):
    rank: Rank = setting(
        "auto", "the rank of each domain's weights. `auto` is `full` for a few domains."
    )
    moments: Moments = setting(
        "shared", "normalise by the moments of all rows, or of each domain's as the paper does."
    )


@dataclass(frozen=True)
class AdaSparseSettings(TowerSettings):
    pruning: PruningName = setting("fusion", "how a pruner's output becomes a mask.")
    sparsity: tuple[Share, Share] = setting(
        (0.15, 0.25), "the band that each layer's share of pruned units is held in."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.sparsity[0] < self.sparsity[1] <= 1:
            raise ValueError(
                "sparsity is [lowest, highest], both from 0 to 1; the first must be the smaller"
            )

    def unused(self) -> dict[str, str]:
        return {"sparsity": "model.pruning is scaling"} if self.pruning == "scaling" else {}


@dataclass(frozen=True)
class TowerSpec:
    title: str
    """As reports print it."""
    path: str
    """`module:Class`."""
    settings: type[TowerSettings] = TowerSettings
    uses_domains: bool = True

    def load(self) -> "type[Tower]":
        return resolve_name(self.path)


TOWERS = {  # the first is the default
    "star": TowerSpec("STAR", "pipeline.towers.star:Star", StarSettings),
    "adasparse": TowerSpec("AdaSparse", "pipeline.towers.adasparse:AdaSparse", AdaSparseSettings),
    "mlp": TowerSpec("MLP", "pipeline.towers.mlp:MLP", uses_domains=False),
}
DEFAULT_TOWER = next(iter(TOWERS))
DOMAIN_TOWERS = tuple(name for name, spec in TOWERS.items() if spec.uses_domains)
BASELINE_TOWER = next(name for name in TOWERS if name not in DOMAIN_TOWERS)
