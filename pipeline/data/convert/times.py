"""Times, however they are stored, as microseconds since 1970 in UTC."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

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

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799  # the years 1 and 9999
_MISSING = "every row needs a time, so fill or drop these rows, or remove data.time"


def times(values: pa.Array, unit: str | None) -> pa.Array:
    """int64[rows]. `unit` is that of epoch numbers; a time without a zone is in UTC."""
    values = plain(values)
    if values.null_count:
        raise ColumnFault("holds null", _MISSING, values.null_count)
    kind = values.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return microseconds(values)
    if is_text(kind):
        encoded = as_bytes(values).dictionary_encode()
        return _parsed(encoded.dictionary, unit).take(encoded.indices)
    if pa.types.is_decimal(kind):
        values = values.cast(pa.float64() if kind.scale else pa.int64(), safe=False)
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        cure = "a time is a timestamp, a date, ISO text or an epoch number, so convert it"
        raise ColumnFault(f"is stored as {kind}", cure)
    if unit is None:
        cure = "say what they count by setting data.time_unit to s, ms, us or ns"
        raise ColumnFault("holds numbers", cure)
    return _scaled(values, unit, f'that is no time in "{unit}", so correct data.time_unit')


def microseconds(moments: pa.Array) -> pa.Array:
    """Dates or timestamps as int64. Nulls stay null."""
    if pa.types.is_date(moments.type):
        moments = moments.cast(pa.timestamp("ms"))
    cure = f"as {moments.type} that is not in the years 1 to 9999, so correct the column"
    return _scaled(moments.view(pa.int64()), moments.type.unit, cure)


def _scaled(counts: pa.Array, unit: str, cure: str) -> pa.Array:
    missing = to_numpy(counts.is_null()) if counts.null_count else None
    numbers = to_numpy(counts if missing is None else counts.fill_null(0))
    seconds = numbers.astype(np.float64) / PER_SECOND[unit]
    refuse(counts, np.isnan(seconds), _MISSING)
    refuse(counts, (seconds < _FIRST_SECOND) | (seconds >= _LAST_SECOND + 1), cure)
    if numbers.dtype.kind == "f":
        micros: np.ndarray = np.rint(numbers.astype(np.float64) * (10**6 / PER_SECOND[unit]))
    elif unit == "ns":
        micros = numbers.astype(np.int64) // 1000
    else:
        micros = numbers.astype(np.int64) * (10**6 // PER_SECOND[unit])
    return pa.array(micros.astype(np.int64, copy=False), mask=missing)


def _parsed(texts: pa.Array, unit: str | None) -> pa.Array:
    strings = texts.view(pa.large_string())
    kinds = [pa.int64(), pa.float64()] if unit else []
    for kind in (*kinds, pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            return times(strings.cast(kind), unit)
    # Arrow reads neither every form of ISO 8601 nor a mixture of times with and without a zone.
    return pa.array(map(_parse_one, texts.to_pylist()), pa.int64())


def _parse_one(raw: bytes) -> int:
    text = raw.decode(errors="replace").strip().removesuffix(" UTC")
    try:
        # Python would read ten digits, an epoch number, as a date and an hour.
        moment = datetime.fromisoformat("" if text.isdigit() and len(text) > 8 else text)
    except ValueError:
        cure = "write times as 2026-03-04T05:06:07Z, or set data.time_unit for epoch numbers"
        raise ColumnFault(f"holds {quoted(raw)}", cure) from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
