"""Numbers, labels and weights, however they are stored."""

import numpy as np
import pyarrow as pa

from pipeline.data.convert.arrays import (
    ColumnFault,
    as_bytes,
    is_text,
    plain,
    quoted,
    refuse,
    to_numpy,
)
from pipeline.data.convert.times import PER_SECOND, microseconds

_FLOAT64 = pa.float64()
_WORDS = {b"": np.nan, b"null": np.nan, b"true": 1.0, b"false": 0.0}


def numbers(values: pa.Array, cure: str = "list it as categorical, or store numbers") -> np.ndarray:
    """float64[rows], with NaN for a null. Dates, times and durations count seconds."""
    values = plain(values)
    kind = values.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        return to_numpy(values).astype(np.float64, copy=False)
    if pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return to_numpy(values.cast(_FLOAT64))
    if pa.types.is_decimal(kind):
        # By way of text, because the direct cast does not always give the nearest float.
        return to_numpy(values.cast(pa.string()).cast(_FLOAT64))
    if is_text(kind):
        encoded = as_bytes(values).dictionary_encode()
        return to_numpy(_parsed(encoded.dictionary, cure).take(encoded.indices))
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return to_numpy(microseconds(values)) / 1e6
    if pa.types.is_duration(kind):
        return to_numpy(values.view(pa.int64())) / PER_SECOND[kind.unit]
    raise ColumnFault(f"is stored as {kind}", cure)


def _parsed(texts: pa.Array, cure: str) -> pa.Array:
    try:
        return texts.view(pa.large_string()).cast(_FLOAT64)
    except pa.ArrowInvalid:
        return pa.array([_parse_one(text, cure) for text in texts.to_pylist()], _FLOAT64)


def _parse_one(text: bytes, cure: str) -> float:
    try:
        return float(_WORDS.get(text.strip().lower(), text))  # type: ignore[arg-type]
    except ValueError:
        raise ColumnFault(f"holds {quoted(text)}, which is no number", cure) from None


def labels(values: pa.Array) -> np.ndarray:
    """int8[rows]"""
    cure = "labels must be 0 or 1, so recode or drop such rows"
    found = numbers(values, cure)
    refuse(values, (found != 0) & (found != 1), cure)
    return found.astype(np.int8)


def weights(values: pa.Array) -> np.ndarray:
    """float64[rows]"""
    cure = "weights must be finite and not negative, so correct or drop such rows"
    found = numbers(values, cure)
    refuse(values, ~(np.isfinite(found) & (found >= 0)), cure)
    return found
