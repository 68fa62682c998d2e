"""Free text as a bag of words."""

import unicodedata
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.convert.arrays import as_bytes, is_list, is_text, list_parts, offsets_of, plain
from pipeline.data.convert.keys import id_keys, id_names

# Scripts that put no spaces between words. Each of their characters counts as one.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")


class _Spacing(dict[int, str]):
    """A `str.translate` table that leaves spaces between words. `\\w` would cut at vowel marks."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if unicodedata.category(character)[0] not in "LMN":
            character = " "
        elif unicodedata.name(character, "").startswith(_UNSPACED):
            character = f" {character} "
        self[code] = character
        return character


_SPACING = _Spacing()


def words(text: bytes | None) -> list[str]:
    """The distinct lower-case words of UTF-8 text, in order of first use."""
    lowered = unicodedata.normalize("NFC", (text or b"").decode(errors="replace")).lower()
    return list(dict.fromkeys(lowered.translate(_SPACING).split()))


def word_keys(texts: pa.Array) -> pa.Array:
    """The keys of each row's words, as large_list<int64>. A list of texts counts as one text."""
    if is_list(texts.type):
        items, offsets = list_parts(texts)
        parts = [item or b"" for item in _text(items).to_pylist()]
        joined = [b" ".join(parts[a:b]) for a, b in pairwise(offsets)]
        texts = pa.array(joined, pa.large_binary())
    encoded = _text(texts).dictionary_encode(null_encoding="encode")
    lengths = np.zeros(len(encoded.dictionary), np.int64)
    keys = [np.zeros(0, np.int64)]
    # In blocks, because a Python string for every word of every row would take gigabytes.
    for start in range(0, len(lengths), 4096):
        bags = [words(text) for text in encoded.dictionary.slice(start, 4096).to_pylist()]
        lengths[start : start + len(bags)] = [len(bag) for bag in bags]
        keys.append(id_keys(pa.array([word for bag in bags for word in bag], pa.large_string())))
    distinct = pa.LargeListArray.from_arrays(offsets_of(lengths), pa.array(np.concatenate(keys)))
    return distinct.take(encoded.indices)


def _text(values: pa.Array) -> pa.Array:
    values = plain(values)
    if not is_text(values.type):
        missing = values.is_null(nan_is_null=True)
        values = pc.if_else(missing, None, id_names(values))
    return as_bytes(values)
