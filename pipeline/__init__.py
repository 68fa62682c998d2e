"""mdctr: one click-through model for many domains.

The public names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"
__all__ = [
    "MLP",
    "AdaSparse",
    "DomainPartitioner",
    "Job",
    "Model",
    "Star",
    "UserError",
    "load_job",
    "run_job",
]

if TYPE_CHECKING:
    from pipeline.commands.run import run_job
    from pipeline.config.job import Job
    from pipeline.config.loader import load_job
    from pipeline.domains.estimator import DomainPartitioner
    from pipeline.errors import UserError
    from pipeline.inference.model import Model
    from pipeline.towers import MLP, AdaSparse, Star

_HOMES = {
    "AdaSparse": "towers",
    "DomainPartitioner": "domains.estimator",
    "Job": "config.job",
    "MLP": "towers",
    "Model": "inference.model",
    "Star": "towers",
    "UserError": "errors",
    "load_job": "config.loader",
    "run_job": "commands.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
