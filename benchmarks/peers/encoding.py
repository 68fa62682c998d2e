"""A job's logs as arrays in memory, encoded a column at a time by statistics of the training rows.

The result is what the peers' own preprocessing gives: numbered ids, padded lists and standardised
numbers. Theirs looks values up one by one in Python, so this spares them time.
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import yaml

PADDING, RARE, FIRST_ID = 0, 1, 2  # ids are numbered from the commonest
MIN_COUNT = 3  # as in a job's `features.min_count`
LONGEST_LIST = 50
LIST_VALUES = 64  # the commonest values of a list column, which get a 0/1 column each
SPLITS = ("train", "valid", "test")


@dataclass(frozen=True)
class Split:
    labels: np.ndarray
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # [rows], or [rows, longest list]

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Log:
    train: Split
    valid: Split
    test: Split
    ids: dict[str, int] = field(default_factory=dict)  # each column's count of codes
    lists: dict[str, int] = field(default_factory=dict)
    numeric: list[str] = field(default_factory=list)


def _dataset(places: str | list[str]) -> ds.Dataset:
    places = [places] if isinstance(places, str) else places
    files = [file for place in places for file in ds.dataset(place, format="parquet").files]
    return ds.dataset(files, format="parquet")


def read_log(job_file: str, min_count: int | None = None) -> Log:
    job = yaml.safe_load(Path(job_file).read_text())
    data, features, domains = job["data"], job["features"], job.get("domains") or {}
    if missing := [name for name in SPLITS if not data.get(name)]:
        sys.exit(f"{job_file}: the peers need data.{missing[0]}, a parquet file or folder.")
    sources = [_dataset(data[name]) for name in SPLITS]

    def read(name: str) -> list[pa.ChunkedArray]:
        return [source.to_table(columns=[name])[name] for source in sources]

    splits = [Split(labels.to_numpy().astype(np.float32)) for labels in read(data["label"])]
    log = Log(*splits)
    categorical, numeric = features.get("categorical", []), features.get("numeric", [])
    min_count = min_count or features.get("min_count", MIN_COUNT)
    # The columns that define domains are inputs of mdctr's model, so the peers get them too.
    metadata = filter(None, [domains.get("column"), *(domains.get("metadata") or [])])
    for name in dict.fromkeys([*categorical, *numeric, *metadata]):
        columns = read(name)
        kind = columns[0].type
        key = f"x_{name}".replace(".", "_")  # a PyTorch module cannot be named `children` or `a.b`
        if name in numeric or (name not in categorical and pa.types.is_floating(kind)):
            log.numeric.append(key)
            encoded = standardise(columns)
        elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
            codes, log.lists[key] = number([pc.list_flatten(c) for c in columns], min_count)
            lengths = [pc.list_value_length(c).fill_null(0).to_numpy() for c in columns]
            width = np.clip(lengths[0].max(), 1, LONGEST_LIST)
            encoded = [pad(*pair, width) for pair in zip(codes, lengths, strict=True)]
        else:
            encoded, log.ids[key] = number(columns, min_count)
        for split, values in zip(splits, encoded, strict=True):
            split.columns[key] = values
    return log


def standardise(columns: list[pa.ChunkedArray]) -> list[np.ndarray]:
    """Nulls become NaN, which LightGBM has a use for."""
    arrays = [column.cast(pa.float64(), safe=False).to_numpy() for column in columns]
    mean, spread = np.nanmean(arrays[0]), np.nanstd(arrays[0]) or 1
    return [((array - mean) / spread).astype(np.float32) for array in arrays]


def number(columns: list[pa.ChunkedArray], min_count: int) -> tuple[list[np.ndarray], int]:
    """Null is a value like any other."""
    if pa.types.is_dictionary(kind := columns[0].type):
        columns = [column.cast(kind.value_type) for column in columns]
    values, counts = pc.value_counts(columns[0]).flatten()
    counts = counts.to_numpy()
    known = values.take(np.argsort(-counts, kind="stable")[: np.sum(counts >= min_count)])
    places = (pc.index_in(column, known).fill_null(RARE - FIRST_ID) for column in columns)
    return [place.to_numpy() + FIRST_ID for place in places], FIRST_ID + len(known)


def pad(codes: np.ndarray, lengths: np.ndarray, width: int) -> np.ndarray:
    padded = np.full((len(lengths), width), PADDING, np.int32)
    starts = lengths.cumsum() - lengths
    for place in range(width):
        rows = np.flatnonzero(lengths > place)
        padded[rows, place] = codes[starts[rows] + place]
    return padded


def matrix(log: Log, split: Split) -> np.ndarray:
    """[rows, ids + numbers + list values], by columns, for the peers that are no networks."""
    plain = [*log.ids, *log.numeric]
    marks = [
        (name, code)
        for name, size in log.lists.items()
        for code in range(FIRST_ID, size)[:LIST_VALUES]
    ]
    values = np.zeros((len(split), len(plain) + len(marks)), np.float32, order="F")
    for place, name in enumerate(plain):
        values[:, place] = split.columns[name]
    for place, (name, code) in enumerate(marks, len(plain)):
        lists = split.columns[name]
        values[np.flatnonzero(lists == code) // lists.shape[1], place] = 1
    return values
