"""The two modes of torch that hand-tuned operations must know of: autocast and graph capture."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    """The precision of autocast on the device of x, if it is on."""
    device = "cpu" if x.is_cpu else x.device.type
    is_on = device != "meta" and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if is_on else None


def without_autocast(x: Tensor) -> AbstractContextManager[object]:
    """For layers that cast for themselves, because autocast would also round moments and logits."""
    return torch.autocast(x.device.type, enabled=False) if autocast_dtype(x) else nullcontext()


def is_capturing() -> bool:
    """Whether a graph is being recorded, which must then hold for any batch and any runtime.

    So no branch may depend on the batch's size or values, and only standard operators may run.
    """
    return torch.compiler.is_exporting() or torch.jit.is_tracing()
