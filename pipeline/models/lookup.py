"""Embedding lookup, for training and scoring alike.

The local tables lie one below the other in one matrix: when scoring that is all of them, and in
training the replicated ones. TorchRec has looked up the others before the network runs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pipeline.features.spec import FeatureSpec
from pipeline.models.spec import TableSpec, first_rows


@dataclass(frozen=True)
class _IdColumns:
    """How one matrix of slots is looked up."""

    local: Tensor | None  # the columns whose tables are local; None for all
    starts: Tensor  # of those tables
    runs: list[int | str]  # in order: a number of local columns, or a sharded feature


class LocalTables:
    """Where each local table lies in the matrix."""

    def __init__(self, tables: Sequence[TableSpec]) -> None:
        self.starts: Mapping[Any, int] = first_rows(tables)  # by table
        self.rows = sum(table.rows for table in tables)
        self._id_columns: dict[tuple[str, torch.device], _IdColumns] = {}

    def id_columns(self, features: Sequence[FeatureSpec], device: torch.device) -> _IdColumns:
        key = features[0].kind, device
        if key not in self._id_columns:
            local = [i for i, feature in enumerate(features) if feature.table in self.starts]
            runs = groupby(features, lambda one: None if one.table in self.starts else one.name)
            starts = [self.starts[features[i].table] for i in local]
            as_tensor = partial(torch.tensor, dtype=torch.int64, device=device)
            self._id_columns[key] = _IdColumns(
                as_tensor(local) if len(local) < len(features) else None,
                as_tensor(starts),
                [sharded or len(list(run)) for sharded, run in runs],
            )
        return self._id_columns[key]


@dataclass(frozen=True)
class Lookup:
    """One batch's access to the embeddings."""

    local: LocalTables
    matrix: Tensor  # [local rows, dim]
    sharded: Mapping[str, Tensor] = field(default_factory=dict)  # by feature: sums, [rows, dim]
    before_reading: Callable[[Tensor], None] | None = None  # is shown the matrix's rows

    def ids(self, features: Sequence[FeatureSpec], slots: Tensor) -> list[Tensor]:
        columns, dim = self.local.id_columns(features, slots.device), self.matrix.shape[1]
        if columns.local is not None:
            slots = slots.index_select(1, columns.local)
        rows = self._shown((slots + columns.starts).flatten())
        found = self.matrix.index_select(0, rows).view(slots.shape[0], slots.shape[1] * dim)
        if columns.local is None:
            return [found]
        widths = [run * dim for run in columns.runs if isinstance(run, int)]
        parts = iter(found.split(widths, dim=1) if widths else ())
        return [next(parts) if isinstance(run, int) else self.sharded[run] for run in columns.runs]

    def mean(self, feature: FeatureSpec, slots: Tensor, offsets: Tensor) -> Tensor:
        if feature.table not in self.local.starts:
            return self.sharded[feature.name] / offsets.diff().clamp(min=1)[:, None]
        rows = self._shown(slots.long() + self.local.starts[feature.table])
        return functional.embedding_bag(
            rows, self.matrix, offsets, mode="mean", include_last_offset=True
        )

    def _shown(self, rows: Tensor) -> Tensor:
        if self.before_reading:
            self.before_reading(rows)
        return rows
