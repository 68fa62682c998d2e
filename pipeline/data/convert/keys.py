"""Ids as 64-bit keys that do not depend on how the ids were stored. Saved models rely on them."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from pipeline.data.columns import NULL_KEY
from pipeline.data.convert.arrays import (
    MAX_STRING_BYTES,
    ColumnFault,
    as_bytes,
    is_list,
    is_text,
    list_parts,
    offsets_of,
    plain,
    refuse,
    require_short,
    to_numpy,
)
from pipeline.data.convert.times import microseconds

# Up to this many values, a Python loop costs less than the calls into Arrow's kernels.
FEW = 40
# A fraction of up to this many digits reads the same from single and from double precision.
FRACTION_DIGITS = 6

_DIGITS = "0|-?[1-9][0-9]{0,18}"
_is_digits = re.compile(_DIGITS.encode()).fullmatch
_ZERO_FRACTION = r"^(?:-?(0)|(-?[1-9][0-9]*))\.0+$"
_zero_fraction = re.compile(_ZERO_FRACTION.encode()).fullmatch
_INT64 = pa.int64()
# A boolean that partitions a log is spelt so in its paths.
_BOOLEANS = {b"false": 0, b"true": 1}
_BOOLEAN_TEXTS = pa.array(list(_BOOLEANS), pa.large_binary())


def text_key(text: str | bytes | None) -> int:
    """The key of one id, given as text. Every other storage type agrees with this definition."""
    if text is None:
        return NULL_KEY
    raw = text.encode() if isinstance(text, str) else text
    if len(raw) > MAX_STRING_BYTES:
        require_short(len(raw))
    if _is_digits(raw) and abs(number := int(raw)) < 2**63:
        return number
    if raw in _BOOLEANS:
        return _BOOLEANS[raw]
    key = xxh3_64_intdigest(raw if raw.isascii() else _composed(raw))
    return key - (key >> 63 << 64)


def _composed(raw: bytes) -> bytes:
    text = raw.decode(errors="surrogateescape")
    return unicodedata.normalize("NFC", text).encode(errors="surrogateescape")


def id_keys(ids: pa.Array) -> np.ndarray:
    """keys[rows] of single ids."""
    if isinstance(ids, pa.DictionaryArray) and len(ids.dictionary) <= len(ids):
        return _spread(id_keys(ids.dictionary), ids.indices)
    ids = plain(ids)
    kind = ids.type
    if pa.types.is_integer(kind):
        return _integer_keys(ids)
    if is_text(kind):
        if len(ids) <= FEW:
            return _each_key(ids.to_pylist())
        encoded = ids.dictionary_encode()
        return _spread(_distinct_text_keys(encoded.dictionary), encoded.indices)
    if pa.types.is_floating(kind):
        return _float_keys(ids)
    if pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return _integer_keys(ids.cast(_INT64))
    return id_keys(_spelt(ids))


def are_integers(keys: np.ndarray) -> bool:
    """Whether keys are the ids themselves. Only one hash in a thousand is as small as these."""
    return not len(keys) or bool(keys.min() > -(2**53) and keys.max() < 2**53)


def without_zero_fractions(ids: pa.Array) -> pa.Array:
    """Texts such as "7.0" as "7", also in lists: integers that were floats, and then text."""
    if is_list(ids.type):
        items, offsets = list_parts(ids)
        return pa.LargeListArray.from_arrays(offsets, without_zero_fractions(items))
    if isinstance(ids, pa.DictionaryArray) and len(ids.dictionary) <= len(ids):
        return pa.DictionaryArray.from_arrays(ids.indices, without_zero_fractions(ids.dictionary))
    if not is_text((values := plain(ids)).type):
        return values
    texts = as_bytes(values)
    if len(texts) <= FEW:
        return pa.array(map(_without_zero_fraction, texts.to_pylist()), pa.large_binary())
    if not pc.any(pc.match_substring(texts, ".")).as_py():  # far cheaper than the pattern
        return texts
    return pc.replace_substring_regex(texts, _ZERO_FRACTION, r"\1\2")


def _without_zero_fraction(text: bytes | None) -> bytes | None:
    found = _zero_fraction(text or b"")
    return found[1] or found[2] if found else text


def _each_key(texts: Iterable[str | bytes | None]) -> np.ndarray:
    return np.array([text_key(text) for text in texts], np.int64)


def _spread(keys: np.ndarray, indices: pa.Array) -> np.ndarray:
    if indices.null_count:
        return pa.array(keys).take(indices).fill_null(NULL_KEY).to_numpy()
    return keys.take(indices.to_numpy())


def _distinct_text_keys(texts: pa.Array) -> np.ndarray:
    """`text_key` over text without nulls, running no Python code for the usual value."""
    if len(texts) <= FEW:
        return _each_key(texts.to_pylist())
    texts = as_bytes(texts)
    strings = texts.view(pa.large_string())
    keys = np.empty(len(texts), np.int64)
    lengths = pc.binary_length(texts).to_numpy()
    numeric = to_numpy(pc.ascii_is_decimal(pc.ascii_ltrim(strings, "-")))
    whole = numeric.copy()
    if numeric.any():
        whole &= (lengths < 19) & to_numpy(pc.match_substring_regex(texts, f"^(?:{_DIGITS})$"))
        keys[whole] = strings.filter(whole).cast(_INT64).to_numpy()
    # Nineteen digits may or may not fit, and accents have two spellings.
    unusual = (numeric & (lengths >= 19)) | ~to_numpy(pc.string_is_ascii(strings))
    unusual |= to_numpy(pc.is_in(texts, _BOOLEAN_TEXTS))
    usual = ~(whole | unusual)
    if not usual.all():
        keys[unusual] = _each_key(to_numpy(texts.filter(unusual)))
        texts = texts.filter(usual)
    hashes = np.fromiter(map(xxh3_64_intdigest, to_numpy(texts)), np.uint64, len(texts))
    keys[usual] = hashes.view(np.int64)
    return keys


def _integer_keys(ids: pa.Array) -> np.ndarray:
    numbers = (ids.fill_null(0) if ids.null_count else ids).to_numpy()
    keys = numbers.astype(np.int64)
    if numbers.itemsize == 8 and len(keys):
        lowest = 0 if numbers.dtype.kind == "u" else NULL_KEY + 1
        if keys[keys.argmin()] < lowest:
            outside = keys < lowest
            keys[outside] = id_keys(pa.array(numbers[outside]).cast(pa.large_string()))
    if ids.null_count:
        keys[to_numpy(ids.is_null())] = NULL_KEY
    return keys


def _float_keys(ids: pa.Array) -> np.ndarray:
    numbers = to_numpy(ids)
    refuse(
        ids,
        np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1),
        "a float that large has lost digits, so store ids as integers or strings",
    )
    missing = np.isnan(numbers)
    keys = np.where(missing, 0, numbers).astype(np.int64)
    fractions = (keys != numbers) & ~missing
    if fractions.any():
        distinct, which = np.unique(numbers[fractions], return_inverse=True)
        keys[fractions] = _each_key(map(_fraction_text, distinct))[which]
    keys[missing] = NULL_KEY
    return keys


def _fraction_text(number: np.floating) -> str:
    text = np.format_float_positional(number, FRACTION_DIGITS, fractional=False, trim="-")
    if float(number) not in (float(text), float(np.float32(text))):
        cure = (
            f"an id may have a fraction only up to {FRACTION_DIGITS} digits in all, "
            "so round it or list the column as numeric"
        )
        raise ColumnFault(f"holds {number}", cure)
    return text


def _spelt(ids: pa.Array) -> pa.Array:
    """Decimals, dates and times as the integers or the text that they stand for."""
    kind = ids.type
    if pa.types.is_decimal(kind):
        try:
            return ids.cast(pa.decimal256(76, kind.scale)).cast(_INT64)
        except pa.ArrowInvalid:
            return pa.array([_decimal_text(item) for item in ids.to_pylist()], pa.large_string())
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        encoded = microseconds(ids).dictionary_encode()
        texts = pa.array(map(_moment_text, encoded.dictionary.to_pylist()), pa.large_string())
        return pa.DictionaryArray.from_arrays(encoded.indices, texts)
    if is_list(kind):
        cure = "one value is needed in each row, so store it so or choose another column"
        raise ColumnFault("holds lists", cure)
    cure = "ids are integers, strings or dates, so convert it or name one of its fields"
    raise ColumnFault(f"is stored as {kind}", cure)


def _decimal_text(number: Decimal | None) -> str | None:
    if number is None:
        return None
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _moment_text(micros: int) -> str:
    """Midnight is spelt as its date, because pandas turns dates into timestamps."""
    moment = datetime(1970, 1, 1) + timedelta(microseconds=micros)
    return moment.isoformat(" ").removesuffix(" 00:00:00")


def list_keys(lists: pa.Array) -> pa.Array:
    """The keys in each row, as large_list<int64>. A single id is a list of one."""
    if is_list(lists.type):
        items, offsets = list_parts(lists)
        if is_list(items.type):
            raise ColumnFault("holds lists of lists", "flatten them to one list in each row")
    else:
        items, offsets = lists, np.arange(len(lists) + 1)
    keys = id_keys(items)
    present = keys != NULL_KEY
    if not present.all():
        keys, offsets = keys[present], offsets_of(present)[offsets]
    return pa.LargeListArray.from_arrays(pa.array(offsets), pa.array(keys))


def id_names(ids: pa.Array) -> pa.Array:
    """Single ids as people read them. Ids with the same key get the same name."""
    _, first, which = np.unique(id_keys(ids), return_index=True, return_inverse=True)
    ids = plain(ids)
    distinct = (as_bytes(ids) if is_text(ids.type) else ids).take(first)
    if pa.types.is_decimal(ids.type) or pa.types.is_temporal(ids.type):
        distinct = _spelt(distinct)
    return pa.array(map(_name, distinct.to_pylist()), pa.large_string()).take(which)


def _name(value: bytes | str | float | None) -> str:
    if value is None or value != value:
        return "null"
    if isinstance(value, bytes) and value in _BOOLEANS:
        return str(_BOOLEANS[value])
    if isinstance(value, bytes):
        return _composed(value).decode(errors="backslashreplace")
    if isinstance(value, str):
        return value
    return str(int(value)) if value == int(value) else _fraction_text(np.float64(value))
