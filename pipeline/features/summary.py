"""The mergeable summary that one pass over the logs builds."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from pipeline.data.columns import NULL_KEY, Columns, id_of
from pipeline.data.convert.keys import are_integers
from pipeline.data.hashing import flat_keys
from pipeline.data.io.chunks import Chunk
from pipeline.data.io.listing import date_of
from pipeline.data.io.reading import read
from pipeline.data.splits import Reader, Visit, sampling_draws
from pipeline.features.kinds import FeatureGroup
from pipeline.metrics.sums import KeyedSums


def count_labels(chunks: Sequence[Chunk], label: str) -> np.ndarray:
    labels = [read(chunk, Columns(label=label))["label"].to_numpy() for chunk in chunks]
    return np.bincount(np.concatenate(labels), minlength=2)


def _folder_times(chunk: Chunk, ordinals: np.ndarray) -> np.ndarray:
    """When each row's `date=` folder begins, or 0, for a job without a time column."""
    days = np.zeros(len(chunk.spans), "M8[us]")
    for index, span in enumerate(chunk.spans):
        with suppress(ValueError):  # no such day
            days[index] = date_of(span.file.location.url) or 0
    return np.repeat(days.view(np.int64), [one.rows for one in chunk.spans])[ordinals - chunk.start]


def text_columns(rows: pa.Table, columns: Columns) -> set[str]:
    """The ids and lists in which some of the rows hold anything but an integer."""
    keys = {name: flat_keys(rows[id_of(name)])[0] for name in columns.lists}
    keys |= {name: rows[id_of(name)].to_numpy() for name in columns.ids}
    return {name for name, some in keys.items() if not are_integers(some[some != NULL_KEY])}


@dataclass(frozen=True)
class Summariser:
    """What to summarise. Called in a task, with that task's share of the chunks."""

    reader: Reader
    groups: Sequence[FeatureGroup]
    capacity: int  # ids counted for each table
    sample_rows: int
    train_rates: np.ndarray  # by label, at which either would fill the sample with some to spare
    valid_rate: float

    def __call__(self, visits: Sequence[Visit]) -> Summary:
        summary = Summary(self.capacity, self.sample_rows, self.train_rates)
        for visit in visits:
            for split, index, rows, ordinals in self.reader.visit(visit):
                labels = rows["label"].to_numpy()
                summary.rows[split, index] = len(rows)
                summary.clicks[split] += int(labels.sum())
                weighted = "weight" in rows.column_names
                summary.weight[split] += rows["weight"].to_numpy().sum() if weighted else len(rows)
                if split == "train" and len(rows):
                    summary.count_values(rows, self.groups)
                    summary.texts.update(text_columns(rows, self.reader.columns))
                    if "time" not in rows.column_names:
                        rows = rows.append_column("time", [_folder_times(visit[0], ordinals)])
                    summary.sample(rows, labels, sampling_draws(ordinals))
                elif split == "valid":
                    summary.valid.append(rows.filter(sampling_draws(ordinals) < self.valid_rate))
        for counts in summary.ids.values():
            counts.totals()  # compacts, so that less is sent
        return summary


@dataclass
class Summary:
    capacity: int
    sample_rows: int
    rates: np.ndarray  # by label: `train` has every row whose draw is below it
    rows: dict[tuple[str, int], int] = field(default_factory=dict)  # by split and slice
    clicks: Counter[str] = field(default_factory=Counter)  # by split, as is `weight`
    weight: Counter[str] = field(default_factory=Counter)
    # The rest is of training rows alone: ids by table, and nulls by feature.
    ids: dict[str, KeyedSums] = field(default_factory=dict)
    nulls: Counter[str] = field(default_factory=Counter)
    texts: set[str] = field(default_factory=set)  # see `text_columns`
    train: list[pa.Table] = field(default_factory=list)  # with each row's `draw` and `time`
    valid: list[pa.Table] = field(default_factory=list)

    def count_values(self, rows: pa.Table, groups: Sequence[FeatureGroup]) -> None:
        for group in groups:
            for feature in group.features:
                self.nulls[feature.name] += int(np.count_nonzero(group.is_null(rows, feature)))
                if feature.table:
                    keys = group.keys(rows, feature)
                    self._counts(feature.table).add(*np.unique(keys, return_counts=True))

    def sample(self, rows: pa.Table, labels: np.ndarray, draws: np.ndarray) -> None:
        kept = draws < self.rates[labels]
        self.train.append(rows.filter(kept).append_column("draw", [draws[kept]]))
        self._bound_sample()

    def merge(self, other: Summary) -> None:
        self.rows |= other.rows
        for name in ("clicks", "weight", "nulls", "texts"):
            getattr(self, name).update(getattr(other, name))
        for name, counts in other.ids.items():
            self._counts(name).merge(counts)
        self.train += other.train
        self.valid += other.valid
        self.rates = np.minimum(self.rates, other.rates)
        self._bound_sample()

    def _bound_sample(self) -> None:
        """Only a log whose clicks lie in a few places outgrows the rates that it began with."""
        if sum(map(len, self.train)) > 4 * self.sample_rows:
            drawn = pa.concat_tables(self.train)
            labels, draws = drawn["label"].to_numpy(), drawn["draw"].to_numpy()
            counts = np.bincount(labels[draws < self.rates[labels]], minlength=2)
            self.rates = self.rates * np.minimum(1, 1.5 * self.sample_rows / np.maximum(counts, 1))
            self.train = [drawn.filter(draws < self.rates[labels])]

    def _counts(self, name: str) -> KeyedSums:
        return self.ids.setdefault(name, KeyedSums(self.capacity))
