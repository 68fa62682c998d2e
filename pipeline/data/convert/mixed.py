"""A column of Python values of several types, kept apart until its role says how to read them."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.columns import NULL_KEY
from pipeline.data.convert.arrays import as_bytes, is_text
from pipeline.data.convert.keys import id_keys, id_names
from pipeline.data.convert.quantities import numbers

_NAME = "mixed"


def mixed(parts: Sequence[pa.Array]) -> pa.Array:
    """Each part has every row, and is null in the rows that another part holds."""
    struct = pa.StructArray.from_arrays(parts, [str(index) for index in range(len(parts))])
    return pa.ExtensionArray.from_storage(pa.opaque(struct.type, _NAME, "mdctr"), struct)


def unmixed(values: pa.Array, as_numbers: bool) -> pa.Array:
    """Mixed values, also inside lists, as numbers or as the texts of the same ids."""
    if _is_mixed(values.type):
        return pc.coalesce(*map(_as_numbers if as_numbers else _as_texts, values.storage.flatten()))
    if isinstance(values, pa.LargeListArray) and _is_mixed(values.type.value_type):
        return pa.LargeListArray.from_arrays(values.offsets, unmixed(values.values, as_numbers))
    return values


def _is_mixed(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.OpaqueType) and kind.type_name == _NAME


def _as_numbers(part: pa.Array) -> pa.Array:
    return pa.array(numbers(part), from_pandas=True)


def _as_texts(part: pa.Array) -> pa.Array:
    if not is_text(part.type):
        part = pc.if_else(id_keys(part) == NULL_KEY, None, id_names(part))
    return as_bytes(part)
