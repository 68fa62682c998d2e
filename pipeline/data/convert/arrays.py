"""Arrow arrays without their storage differences, and the fault that a column's values can have."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import UserError

MAX_LIST_ITEMS = 100_000
MAX_STRING_BYTES = 1 << 20

_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
_STRING_IDS = {kind.id for kind in (pa.string(), pa.large_string(), pa.string_view())}
_BINARY_IDS = {kind.id for kind in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1))}
_TEXT_IDS = _STRING_IDS | _BINARY_IDS


class ColumnFault(Exception):
    """Something wrong in a column. Whoever knows the file and the column's name reports it."""

    def __init__(self, problem: str, cure: str, rows: int | None = None) -> None:
        self.problem, self.cure, self.rows = problem, cure, rows

    def at(self, place: object, column: str) -> UserError:
        count = f" in {self.rows:,} row{'s' * (self.rows != 1)}" if self.rows else ""
        return UserError(f'{place}: column "{column}" {self.problem}{count}; {self.cure}.')


def refuse(values: pa.Array, wrong: np.ndarray, cure: str) -> None:
    """Raises if any of `values` is marked wrong, and quotes the first."""
    if wrong.any():
        raise ColumnFault(f"holds {quoted(values[wrong.argmax()].as_py())}", cure, int(wrong.sum()))


def quoted(value: object) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return f'"{repr(value[:40])[1:-1]}{"..." * (len(value) > 40)}"'
    return "null" if value is None else str(value)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS)


def is_text(kind: pa.DataType) -> bool:
    return kind.id in _TEXT_IDS


def plain(values: pa.Array) -> pa.Array:
    """The values themselves, where they are stored in a dictionary, in runs or in a wrapper."""
    kind = values.type
    if type(kind) is pa.DataType:
        return values
    if isinstance(kind, pa.DictionaryType):
        entries = plain(values.dictionary)
        return (as_bytes(entries) if is_text(entries.type) else entries).take(values.indices)
    if isinstance(kind, pa.RunEndEncodedType):
        return plain(pc.run_end_decode(values))
    if isinstance(kind, pa.UuidType):
        return pa.array([item and str(item) for item in values.to_pylist()], pa.string())
    if isinstance(kind, pa.BaseExtensionType):
        return plain(values.storage)
    return values


def as_bytes(values: pa.Array) -> pa.Array:
    """Any kind of string or binary as large binary, within the limit on length."""
    values = values.cast(pa.large_binary())
    if values.get_total_buffer_size() > MAX_STRING_BYTES:
        require_short(pc.max(pc.binary_length(values)).as_py() or 0)
    return values


def require_short(length: int) -> None:
    if length > MAX_STRING_BYTES:
        cure = f"the limit is {MAX_STRING_BYTES:,}, so cut it short or leave the column out"
        raise ColumnFault(f"holds a string of {length:,} bytes", cure)


def list_parts(lists: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Any kind of list as its items, end to end, and offsets[rows + 1]. A null list is empty."""
    if lists.null_count == 0 and isinstance(lists, pa.ListArray | pa.LargeListArray) and len(lists):
        offsets = lists.offsets.to_numpy().astype(np.int64)
        items = lists.values.slice(offsets[0], offsets[-1] - offsets[0])
        offsets -= offsets[0]
    else:
        items, offsets = lists.flatten(), offsets_of(lists.value_lengths().fill_null(0).to_numpy())
    if offsets[-1] > MAX_LIST_ITEMS and (longest := np.diff(offsets).max()) > MAX_LIST_ITEMS:
        cure = f"the limit is {MAX_LIST_ITEMS:,}, so keep only the latest items"
        raise ColumnFault(f"holds a list of {longest:,} items", cure)
    return items, offsets


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def to_numpy(values: pa.Array) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)
