"""Features as a sparse matrix of zeros and ones, for the linear models of discovery."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from scipy import sparse

from pipeline.data.columns import Columns, id_of, number_of
from pipeline.data.hashing import flat_keys
from pipeline.domains.axes import quantile_axis

LEAST_TOKEN_ROWS = 5
NUMBER_BINS = 6


def indicators(codes: np.ndarray, width: int) -> sparse.csr_array:
    """One row for each code, with a one in that column."""
    return _ones(codes, np.arange(len(codes) + 1), width)


def tokens(rows: pa.Table, features: Columns) -> sparse.csr_array:
    """A column for each id, word and bin of a number that is not rare: [rows, tokens]."""
    every = sparse.hstack(list(_by_feature(rows, features)), format="csr")
    return every[:, (token_rows(every) >= LEAST_TOKEN_ROWS).nonzero()[0]]


def token_rows(matrix: sparse.csr_array) -> np.ndarray:
    """How many rows hold each token."""
    return np.bincount(matrix.indices, minlength=matrix.shape[1])


def tokens_per_row(rows: pa.Table, features: Columns) -> float:
    in_bags = sum(len(flat_keys(rows[id_of(name)])[0]) for name in features.bags)
    return len(features.ids) + len(features.numbers) + in_bags / len(rows)


def _by_feature(rows: pa.Table, features: Columns) -> Iterator[sparse.csr_array]:
    """By name, so that the order in which a job lists its features decides nothing."""
    for name in sorted(features.ids):
        yield indicators(*_codes(rows[id_of(name)].to_numpy()))
    for name in sorted(features.numbers):
        numbers = rows[number_of(name)].to_numpy()
        axis = quantile_axis(name, numbers[:10_000], NUMBER_BINS)
        yield indicators(axis.levels(numbers), axis.size)
    for name in sorted(features.bags):
        keys, offsets = flat_keys(rows[id_of(name)])
        codes, width = _codes(keys)
        bag = _ones(codes, offsets, width)
        bag.sum_duplicates()
        bag.data[:] = 1
        yield bag


def _codes(keys: np.ndarray) -> tuple[np.ndarray, int]:
    encoded = pa.array(keys).dictionary_encode()
    return encoded.indices.to_numpy(), len(encoded.dictionary)


def _ones(codes: np.ndarray, offsets: np.ndarray, width: int) -> sparse.csr_array:
    parts = np.ones(len(codes), np.float32), codes.astype(np.int32), offsets.astype(np.int32)
    return sparse.csr_array(parts, shape=(len(offsets) - 1, width))
