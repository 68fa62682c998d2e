"""The moving averages that training leaves behind for evaluation."""

import torch
from torch import Tensor

MOMENTUM = 0.05


@torch.no_grad()
def advance(steps: Tensor, counts: Tensor) -> Tensor:
    """Counts a batch for each group that has rows in it, and returns the batch's weight there.

    The first batches get a plain mean, so that an average's starting value leaves no trace.

    Args:
        steps: [G, 1], the batches that each group has appeared in. Updated in place.
        counts: [G, 1], each group's rows in this batch.
    """
    present = counts > 0
    steps += present
    return steps.clamp(1, 1 / MOMENTUM).reciprocal() * present
