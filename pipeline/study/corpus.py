"""A job's training and test rows, in memory and encoded for linear models."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from pipeline.config.job import Job
from pipeline.data.columns import Columns, id_of, number_of
from pipeline.data.inputs import Roles, open_inputs
from pipeline.data.io.reading import read
from pipeline.domains.axes import quantile_axis
from pipeline.domains.selection.columns import usable_axes
from pipeline.domains.tokens import LEAST_TOKEN_ROWS, fit_tokenizers, token_rows, tokens
from pipeline.errors import UserError

MOST_ROWS = 100_000
LEAST_LABEL_ROWS = 100
BINS = 10


@dataclass(frozen=True)
class Corpus:
    """The training rows in a seeded random order, and then the test rows."""

    table: pa.Table
    roles: Roles
    training_rows: int
    x: sparse.csr_array  # [rows, tokens and a bias]
    labels: np.ndarray
    attributes: dict[str, np.ndarray]  # each row's value or bin of each usable metadata column
    notes: tuple[str, ...]

    @classmethod
    def read(cls, job: Job, seed: int) -> Self:
        train, test, roles = _tables(job)
        train = train.take(np.random.default_rng(seed).permutation(len(train)))
        table = pa.concat_tables([train, test]).combine_chunks()
        table = table.append_column("sample_weight", [np.ones(len(table))])
        axes, notes = usable_axes(table[: len(train)], roles.metadata)
        if not axes:
            raise UserError(" ".join(["domains.metadata: no column can define domains.", *notes]))
        attributes = {
            axis.column: _bins(table, axis.column, len(train))
            if axis.continuous
            else axis.levels(axis.values(table))
            for axis in axes
        }
        unused = [f"data.{key}" for key in ("valid", "weight") if getattr(job.data, key)]
        notes += tuple(f"The study does not use {key}." for key in unused)
        x = _encode(table, roles.features, len(train))
        return cls(table, roles, len(train), x, table["label"].to_numpy(), attributes, notes)


def _tables(job: Job) -> tuple[pa.Table, pa.Table, Roles]:
    if not job.data.test:
        raise UserError("data.test: the study reports accuracy on a fixed test set. Give one.")
    if not job.domains.metadata:
        raise UserError("domains.metadata: the study makes its domains from metadata. List some.")
    inputs = open_inputs(job)
    logs, roles = [inputs.logs["train"], inputs.logs["test"]], inputs.roles
    if (rows := sum(log.rows for log in logs)) > MOST_ROWS:
        raise UserError(
            f"data.train and data.test hold {rows:,} rows, and the study runs in memory on at "
            f"most {MOST_ROWS:,}. Give it a sample, or use `mdctr compare`."
        )
    columns = roles.features | roles.metadata | Columns(label=job.data.label)
    train, test = (pa.concat_tables(read(p, columns) for p in log.chunks) for log in logs)
    if (rarer := np.bincount(train["label"].to_numpy(), minlength=2).min()) < LEAST_LABEL_ROWS:
        raise UserError(
            f"data.train: the rarer label has {rarer} rows, and the study's cross-validation "
            f"needs {LEAST_LABEL_ROWS}. Give it more rows."
        )
    return train, test, roles


def _bins(table: pa.Table, column: str, training_rows: int) -> np.ndarray:
    numbers = table[number_of(column)].to_numpy()
    return quantile_axis(column, numbers[:training_rows], BINS).levels(numbers)


def _encode(table: pa.Table, features: Columns, training_rows: int) -> sparse.csr_array:
    """Only the training rows decide the bins and the vocabulary."""
    binned = tuple(map(number_of, features.numbers))
    for name, column in zip(binned, features.numbers, strict=True):
        table = table.append_column(id_of(name), [_bins(table, column, training_rows)])
    x = tokens(
        table, fit_tokenizers(table, Columns(features.ids + binned, features.lists, features.texts))
    )
    known = (token_rows(x[:training_rows]) >= LEAST_TOKEN_ROWS).nonzero()[0]
    return sparse.hstack([x[:, known], sparse.csr_array(np.ones((len(table), 1)))], format="csr")
