"""Hashes that are the same in every process and every release: saved models depend on them."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from pipeline.data.columns import Columns, id_of, number_of
from pipeline.data.convert.canonical import Canonical

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: a one-to-one scramble of 64-bit values, as uint64."""
    x = values.view(np.uint64) + _GOLDEN
    x ^= x >> np.uint64(30)
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(27)
    x *= np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x


def uniform(values: np.ndarray, salt: int) -> np.ndarray:
    """A number in [0, 1) for each 64-bit value. Different salts give independent numbers."""
    salted = values.view(np.uint64) ^ mix(np.array([salt], np.uint64))
    return (mix(salted) >> np.uint64(11)) * 2.0**-53


def flat_keys(column: pa.ChunkedArray | pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """A canonical list column as its keys, end to end, and offsets[rows + 1] into them."""
    lists = column if isinstance(column, pa.Array) else column.combine_chunks()
    offsets = lists.offsets.to_numpy()
    return lists.values.to_numpy()[offsets[0] : offsets[-1]], offsets - offsets[0]


def row_hash(rows: Canonical, inputs: Columns) -> np.ndarray:
    """A hash of each row's inputs. It knows neither the label nor where the row is stored."""
    total = np.zeros(len(rows), np.uint64)
    for part in _hash_parts(rows, inputs):
        total = mix(total ^ part.view(np.uint64))
    return total


def _hash_parts(rows: Canonical, inputs: Columns) -> Iterable[np.ndarray]:
    for name in sorted(inputs.ids, key=str.casefold):
        yield np.asarray(rows[id_of(name)])
    for name in sorted(inputs.bags, key=str.casefold):
        keys, offsets = flat_keys(rows[id_of(name)])
        yield np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(mix(keys))])[offsets])
    for name in sorted(inputs.numbers, key=str.casefold):
        # In single precision, so that a file of floats and one of doubles agree; + 0 ends -0.0.
        with np.errstate(over="ignore"):
            numbers = np.asarray(rows[number_of(name)]).astype(np.float32) + np.float32(0)
        yield np.where(np.isnan(numbers), -1, numbers.view(np.int32)).astype(np.int64)
