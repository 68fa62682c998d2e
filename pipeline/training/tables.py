"""How embedding tables learn. It is the same whether a table is replicated or sharded."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pipeline.features.kinds.base import EMBEDDING_SCALE
from pipeline.features.vocabulary import salt_of
from pipeline.models.spec import TableSpec

EPSILON = 1e-12
RANDOM_ROWS = 16
SWEPT_ROWS = 8  # of tables, that the penalty and the average may visit for each row of a batch


@dataclass(frozen=True)
class TablePart:
    """What one worker holds of a table, and where that lies within the whole."""

    table: TableSpec
    weights: Tensor  # [rows, columns]
    accumulator: Tensor  # [rows]: Adagrad's sums of mean squared gradients
    average: Tensor | None
    row: int = 0
    column: int = 0
    is_shard: bool = False


def initialise(part: TablePart, seed: int) -> None:
    """Tables are zeros, which add no noise to rare ids. Only their first rows, of the commonest
    ids, are random: no gradient would pass a ReLU if all inputs were zero."""
    generator = torch.Generator().manual_seed(seed + salt_of(part.table.name))
    first = torch.randn(RANDOM_ROWS, part.table.dim, generator=generator) * EMBEDDING_SCALE
    mine = first[part.row :, part.column :][: len(part.weights), : part.weights.shape[1]]
    part.weights[: len(mine)] = mine
    if part.average is not None:
        part.average[: len(mine)] = mine


def rowwise_adagrad(weights: Tensor, gradient: Tensor, accumulator: Tensor, rate: float) -> None:
    """The step that FBGEMM fuses into the backward pass of a sharded table."""
    accumulator.add_(
        torch.linalg.vector_norm(gradient, dim=1).square_(), alpha=1 / weights.shape[1]
    )
    weights.addcdiv_(gradient, accumulator.sqrt().add_(EPSILON)[:, None], value=-rate)


def shrink(weights: Tensor, accumulator: Tensor, rate: float, penalty: float) -> None:
    """The proximal step of an L2 penalty, under each row's own Adagrad rate.

    Taken every k steps with k times the penalty, it has the same fixed point.
    """
    scale = accumulator.sqrt().add_(EPSILON)
    weights.mul_(scale.div_(scale + rate * penalty)[:, None])


def sweep_period(tables: Sequence[TableSpec], batch_size: int) -> int:
    """Steps between the passes over whole tables, so that these cost a step little."""
    return max(1, -(-sum(table.rows for table in tables) // (SWEPT_ROWS * batch_size)))
