"""A bounded sample from all over a log, and what kind of values each column holds in it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.columns import NULL_KEY, Columns
from pipeline.data.convert.arrays import is_list, is_text
from pipeline.data.convert.canonical import canonical
from pipeline.data.convert.fields import Field
from pipeline.data.convert.times import PER_SECOND
from pipeline.data.io.parquet import concurrently
from pipeline.data.io.reading import fetch
from pipeline.data.io.scan import Log
from pipeline.errors import UserError

SAMPLE_ROWS = 100_000
SAMPLE_CELLS = 10_000_000
# Logs are often sorted, so more rows are read than are kept.
READ_FACTOR = 8
FEWEST_SPANS, MOST_SPANS = 16, 200

_PLAUSIBLE_EPOCH_SECONDS = (631_152_000, 4_102_444_800)  # 1990 to 2100
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "dt", "day", "at", "epoch", "when"}

Kind = Literal["whole", "fraction", "string", "text", "list", "time"]


def name_words(name: str) -> list[str]:
    """`ad.siteId` as ad, site, id."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    values: np.ndarray
    """[rows]: numbers, with NaN for a null; or keys or times, with `NULL_KEY`; or list lengths."""
    time_unit: str | None = None

    @cached_property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values) if self.kind == "fraction" else self.values == NULL_KEY

    @cached_property
    def counts(self) -> np.ndarray:
        """How often each value other than null occurs, in the order of the values."""
        return np.unique(self.values[~self.missing], return_counts=True)[1]

    @property
    def distinct(self) -> int:
        return len(self.counts)

    @property
    def null_share(self) -> float:
        return float(self.missing.mean())

    @property
    def words(self) -> list[str]:
        return name_words(self.name)


@dataclass(frozen=True)
class Survey:
    labels: np.ndarray
    columns: list[Column]
    unusable: dict[str, str]
    """Columns that cannot be read as an input, and why."""


def survey(log: Log, label: str) -> Survey:
    leaves = [field for layout in log.layouts for field in layout.fields.leaves]
    stored: dict[str, list[Field]] = {}
    for field in leaves:
        stored.setdefault(field.name.casefold(), []).append(field)
    tables = _sample(log, min(SAMPLE_ROWS, SAMPLE_CELLS // len(stored)))
    columns, unusable = [], {}
    for folded, fields in stored.items():
        name = fields[0].name
        if folded == label.casefold():
            continue
        try:
            column = _classify(log, tables, name, [field.type for field in fields])
        except UserError as error:
            problem = str(error).partition(f'"{name}" ')[2].partition(";")[0]
            unusable[name] = f"neither ids nor single numbers ({problem})"
        else:
            columns.append(column)
    return Survey(_read(tables, Columns(label=label)).to_numpy(), columns, unusable)


def _sample(log: Log, rows: int) -> list[tuple[str, pa.Table]]:
    """Tables as stored, each with the place to name in an error."""
    # A range deep inside one huge row group costs as much as all the rows before it.
    spans = [span for chunk in log.chunks for span in chunk.spans if not span.skip]
    ends = np.cumsum([span.rows for span in spans])
    wanted = int(np.clip(rows * len(spans) / ends[-1], FEWEST_SPANS, MOST_SPANS))
    if len(spans) > wanted:
        found = np.searchsorted(ends, np.linspace(1, ends[-1], wanted))
        spans = [spans[index] for index in np.unique(found)]
    most = READ_FACTOR * rows // len(spans)
    heads = [span if span.rows <= most else replace(span, rows=most, whole=False) for span in spans]
    share = rows / sum(span.rows for span in heads)

    def thinned(index: int) -> tuple[str, pa.Table]:
        table = fetch(heads[index])
        keep = np.random.default_rng(index).random(len(table)) < share
        return str(heads[index].file), table if share >= 1 else _without_views(table).filter(keep)

    tables = concurrently(thinned, range(len(heads)), not log.files[0].location.is_local)
    return list(_joined(tables, log.place))


def _without_views(table: pa.Table) -> pa.Table:
    """Arrow cannot filter views."""
    views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return table.cast(pa.schema(f.with_type(views.get(f.type, f.type)) for f in table.schema))


def _joined(tables: list[tuple[str, pa.Table]], place: str) -> Iterator[tuple[str, pa.Table]]:
    for _, alike in groupby(tables, key=lambda item: item[1].schema):
        places, parts = zip(*alike, strict=True)
        yield places[0] if len(set(places)) == 1 else place, pa.concat_tables(parts)


def _read(tables: list[tuple[str, pa.Table]], columns: Columns) -> pa.ChunkedArray:
    parts = [canonical(table, columns, place, fill=True) for place, table in tables]
    return pa.concat_tables(parts).column(0)


def _classify(
    log: Log, tables: list[tuple[str, pa.Table]], name: str, types: list[pa.DataType]
) -> Column:
    types = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types]
    if any(map(is_list, types)):
        lengths = pc.list_value_length(_read(tables, Columns(lists=(name,))))
        return Column(name, "list", lengths.to_numpy())
    is_moment = any(pa.types.is_timestamp(kind) or pa.types.is_date(kind) for kind in types)
    has_text = any(map(is_text, types))
    numbers = None
    try:
        numbers = _read(tables, Columns(numbers=(name,))).to_numpy()
    except UserError:
        if not has_text:
            raise
    unit = None if is_moment or numbers is None else _epoch_unit(name, numbers)
    named_as_time = not _TIME_WORDS.isdisjoint(name_words(name))
    if is_moment or unit or (has_text and (numbers is None or named_as_time)):
        with suppress(UserError):
            as_time = Columns(time=name, time_unit=unit)
            times = _read(tables, as_time).to_numpy()
            log.require(as_time)
            return Column(name, "time", times, unit)
        if is_moment or unit:
            gaps = np.zeros(1) if numbers is None else numbers
            return Column(name, "time", np.where(np.isnan(gaps), NULL_KEY, 0))
    # Among strings, a few such as the version "1.5" do not make the column numeric.
    if numbers is not None and (np.abs(np.modf(numbers)[0]) > 0).mean() > 0.1 * has_text:
        return Column(name, "fraction", numbers)
    try:
        keys = _read(tables, Columns(ids=(name,))).to_numpy()
    except UserError:
        if numbers is None:
            raise
        return Column(name, "fraction", numbers)  # durations, and floats too large to be ids
    if not has_text:
        return Column(name, "whole", keys)
    return Column(name, "text" if _is_prose(tables, name, keys) else "string", keys)


def _epoch_unit(name: str, numbers: np.ndarray) -> str | None:
    present = numbers[~np.isnan(numbers)]
    named = _TIME_WORDS.intersection(name_words(name)) or re.search("time|date", name.lower())
    if not (named and len(present)):
        return None
    first, last = _PLAUSIBLE_EPOCH_SECONDS
    for unit, ticks in PER_SECOND.items():
        if first * ticks <= present.min() and present.max() < last * ticks:
            # 2026030405 is an hour, written in digits; as an epoch it would be in 2034.
            return None if unit == "s" and present.min() > 1.99e9 else unit
    return None


def _is_prose(tables: list[tuple[str, pa.Table]], name: str, keys: np.ndarray) -> bool:
    """Several words apiece, and too varied to be the names of categories."""
    present = keys[keys != NULL_KEY]
    if len(np.unique(present)) <= min(1000, 0.3 * len(present)):
        return False
    heads = [(place, table.slice(0, 1000)) for place, table in tables]
    texts = [text for text in _read(heads, Columns(names=(name,))).to_pylist() if text != "null"]
    return bool(texts) and np.mean([len(text.split()) for text in texts]).item() >= 3
