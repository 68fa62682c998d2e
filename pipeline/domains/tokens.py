"""Features as sparse matrices of zeros and ones, for the linear models of discovery."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from pipeline.data.columns import Columns, id_of, number_of
from pipeline.data.hashing import flat_keys
from pipeline.domains.axes import Axis, quantile_axis

LEAST_TOKEN_ROWS = 5
NUMBER_BINS = 6


@dataclass(frozen=True)
class Tokenizer:
    """One feature's tokens: those of its ids, words or bins that are not rare."""

    source: str | Axis  # a column of ids or of lists of ids, or a number's bins
    vocabulary: np.ndarray

    @classmethod
    def fit(cls, source: str | Axis, rows: pa.Table) -> Self:
        keys, counts = map(np.asarray, pc.value_counts(_keys(source, rows)[0]).flatten())
        return cls(source, keys[counts >= LEAST_TOKEN_ROWS])

    def encode(self, rows: pa.Table) -> sparse.csr_array:
        """[rows, tokens]"""
        keys, offsets = _keys(self.source, rows)
        codes = pc.index_in(keys, pa.array(self.vocabulary)).fill_null(-1).to_numpy()
        known = codes >= 0
        x = _ones(codes[known], np.append(0, known.cumsum())[offsets], len(self.vocabulary))
        x.sum_duplicates()
        x.data[:] = 1
        return x


def fit_tokenizers(rows: pa.Table, features: Columns) -> list[Tokenizer]:
    """By name, so that the order in which a job lists its features decides nothing."""
    bins = [
        quantile_axis(name, rows[number_of(name)][:10_000].to_numpy(), NUMBER_BINS)
        for name in sorted(features.numbers)
    ]
    sources: list[str | Axis] = [*sorted(features.ids), *bins, *sorted(features.bags)]
    return [Tokenizer.fit(source, rows) for source in sources]


def tokens(rows: pa.Table, tokenizers: Sequence[Tokenizer]) -> sparse.csr_array:
    """The features' tokens, side by side: [rows, tokens]."""
    return sparse.hstack([tokenizer.encode(rows) for tokenizer in tokenizers], format="csr")


def indicators(codes: np.ndarray, width: int) -> sparse.csr_array:
    """One row for each code, with a one in that column."""
    return _ones(codes, np.arange(len(codes) + 1), width)


def by_domain(x: sparse.csr_array, domains: np.ndarray, count: int) -> sparse.csr_array:
    """Each row's tokens, moved to its domain's own columns."""
    width = x.shape[1]
    columns = x.indices + np.repeat(domains.astype(np.int32) * width, np.diff(x.indptr))
    return sparse.csr_array((x.data, columns, x.indptr), shape=(x.shape[0], count * width))


def token_rows(matrix: sparse.csr_array) -> np.ndarray:
    """How many rows hold each token."""
    return np.bincount(matrix.indices, minlength=matrix.shape[1])


def frequent_tokens(matrix: sparse.csr_array) -> np.ndarray:
    """The tokens that fill enough rows to be compared between domains."""
    return (token_rows(matrix) >= max(20, matrix.shape[0] / 250)).nonzero()[0]


def tokens_per_row(rows: pa.Table, features: Columns) -> float:
    in_bags = sum(len(flat_keys(rows[id_of(name)])[0]) for name in features.bags)
    return len(features.ids) + len(features.numbers) + in_bags / len(rows)


def _keys(source: str | Axis, rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """The rows' keys, end to end, and offsets[rows + 1] into them."""
    if isinstance(source, Axis):
        return source.levels(source.values(rows)), np.arange(len(rows) + 1)
    column = rows[id_of(source)]
    if pa.types.is_nested(column.type):
        return flat_keys(column)
    return column.to_numpy(), np.arange(len(rows) + 1)


def _ones(codes: np.ndarray, offsets: np.ndarray, width: int) -> sparse.csr_array:
    parts = np.ones(len(codes), np.float32), codes.astype(np.int32), offsets.astype(np.int32)
    return sparse.csr_array(parts, shape=(len(offsets) - 1, width))
