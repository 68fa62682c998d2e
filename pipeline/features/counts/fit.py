"""From a profile to counts: propose features, count them, and keep those that validate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from pipeline.config.job import Features
from pipeline.data.splits import Reader, Slice
from pipeline.features.counts import pairs
from pipeline.features.counts.folds import FOLDS, Folds
from pipeline.features.counts.probe import Rows, eliminate
from pipeline.features.counts.sums import (
    ALL_ROWS,
    CellSums,
    Counter,
    FoldSums,
    add_earlier,
    by_fold,
    count_slices,
)
from pipeline.features.counts.table import TrainingCounts, tabulate
from pipeline.features.encoder import Encoder
from pipeline.features.kinds.base import State
from pipeline.features.kinds.counts import INDEX, SUMS, CountFeatures, count_feature, values_of
from pipeline.features.kinds.numbers import KNOTS
from pipeline.features.profile import PAIR_ROWS, Profile
from pipeline.features.spec import FeatureSpec

MOST_COLUMNS = 64  # the strongest of a wider log
# On a large log the network learns by itself what ids do, and pairs of values that have many rows.
LARGE_ROWS, LEARNT_ROWS = 4_000_000, 2_000
STRONG_GAIN = 0.001  # in nats a sampled row
FREQUENT, MOST_IN_OWN_FOLD = 50, 0.25  # rows of a key, and the share of them


@dataclass(frozen=True)
class Counts:
    features: tuple[FeatureSpec, ...]
    state: State
    training: TrainingCounts

    def added_to(self, encoder: Encoder) -> Encoder:
        state = {**encoder.state, **self.state}
        return replace(encoder, features=encoder.features + self.features, state=state)


@dataclass(frozen=True)
class CountFitter:
    profile: Profile
    reader: Reader
    parts: Sequence[Slice]  # of the training split
    settings: Features

    @threadpool_limits.wrap(1, "blas")  # small products, beside workers that are starting
    def fit(self) -> tuple[Counts | None, dict[FeatureSpec, float | None]]:
        """Also each feature that was tried, with the validation log loss it saves if it stays."""
        sample, folds = self._sample(), self._folds()
        if not (tried := self._candidates(sample, folds)):
            return None, {}
        counted = self._count(tried, folds, CellSums(self.settings.max_counts))
        counts = Counts(tried, *tabulate(counted, folds))
        encoder, valid = counts.added_to(self.profile.encoder), self.profile.valid
        usable = np.ones(len(tried), bool) if folds.cuts else _is_spread(counted, len(tried))
        gains = eliminate(
            self._probe_rows(sample, counts.training.encoder_for(sample, encoder), usable),
            self._probe_rows(valid, encoder, usable),
            [one.crossed is not None for one in tried],
        )
        verdicts = {feature: gains.get(number) for number, feature in enumerate(tried)}
        kept = np.isin(counted.features, [*gains])
        kept[0] = True
        chosen = FoldSums(
            counted.keys[kept], counted.features[kept], counted.sums[kept], counted.least
        )
        features = tuple(tried[number] for number in gains)
        return Counts(features, *tabulate(chosen, folds)) if gains else None, verdicts

    @threadpool_limits.wrap(1, "blas")
    def renew(self, earlier: Encoder, retention: float) -> Counts | None:
        """An earlier model's counts, faded, with the new rows'."""
        if not (features := tuple(one for one in earlier.features if one.kind == "count")):
            return None
        sums, folds = CellSums(self.settings.max_counts), self._folds()
        keys = np.append(ALL_ROWS, earlier.state[INDEX[0]][:-1])
        add_earlier(sums, keys, earlier.state[SUMS] * retention)
        return Counts(features, *tabulate(self._count(features, folds, sums, False), folds))

    def _sample(self) -> pa.Table:
        """Clicks are more common in it than in the log, which moves only the intercept."""
        sample = self.profile.sample
        return sample.take(np.linspace(0, len(sample) - 1, min(len(sample), PAIR_ROWS), dtype=int))

    def _folds(self) -> Folds:
        times = self.profile.sample["time"].to_numpy() if self.reader.columns.time else None
        return Folds.of(self.profile.encoder.inputs, times)

    def _candidates(self, rows: pa.Table, folds: Folds) -> tuple[FeatureSpec, ...]:
        encoder = self.profile.encoder
        names = sorted(encoder.inputs.ids + encoder.inputs.numbers, key=str.casefold)
        codes = {name: _codes(values_of(rows, name, encoder.state)) for name in names}
        names = [name for name in names if codes[name].any()]
        sample = pairs.Sample([], folds.assign(rows), rows["label"].to_numpy(), self._weights(rows))
        if len(names) > MOST_COLUMNS:
            names.sort(key=lambda name: -pairs.strength(sample, codes[name]))
            del names[MOST_COLUMNS:]
        singles = tuple(count_feature(name) for name in names if name in encoder.inputs.ids)
        sample = replace(sample, codes=[codes[name] for name in names])
        most = self.settings.max_pairs
        found = pairs.find_pairs(sample, most) if len(names) > 1 and most else {}
        if self.settings.counts == "auto" and (size := self.profile.rows("train")) >= LARGE_ROWS:
            strong = (pair for pair, gain in found.items() if gain >= STRONG_GAIN * len(rows))
            if all(pairs.usual_share(sample, pair) * size >= LEARNT_ROWS for pair in strong):
                return ()
        return singles + tuple(count_feature(names[i], names[j]) for i, j in found)

    def _count(
        self, features: tuple[FeatureSpec, ...], folds: Folds, sums: CellSums, numbered: bool = True
    ) -> FoldSums:
        counter = Counter(
            self.reader,
            CountFeatures(features),
            self.profile.encoder.state,
            folds,
            self.profile.mean_weight,
            self.settings.max_counts,
            numbered,
        )
        count_slices(counter, self.parts, sums)
        return by_fold(sums)

    def _probe_rows(self, rows: pa.Table, encoder: Encoder, usable: np.ndarray) -> Rows:
        """The counts, and the numbers that the network will have beside them."""
        numbers = [one for one in encoder.features if one.kind == "number"][:MOST_COLUMNS]
        counts = [one for one in encoder.features if one.kind == "count"]
        encoded = replace(encoder, features=(*numbers, *counts)).encode(rows)
        parts = [encoded.array("count") * usable.repeat(2)]
        parts += [encoded.array("number") / (KNOTS // 4)] if numbers else []
        return Rows(np.hstack(parts), rows["label"].to_numpy(), self._weights(rows))

    def _weights(self, rows: pa.Table) -> np.ndarray:
        if "weight" not in rows.column_names:
            return np.ones(len(rows), np.float32)
        return (rows["weight"].to_numpy() / self.profile.mean_weight).astype(np.float32)


def _codes(values: np.ndarray) -> np.ndarray:
    return pa.array(values).dictionary_encode().indices.to_numpy().astype(np.int64)


def _is_spread(counted: FoldSums, features: int) -> np.ndarray:
    """By feature: whether its frequent keys' rows lie in many folds.

    They do not where whole rows recur by the hundred. Training would then see other counts than
    scoring does.
    """
    rows = counted.sums[1:, :FOLDS].sum(2)
    frequent = rows.sum(1) >= FREQUENT
    rows, owners = rows[frequent], counted.features[1:][frequent]
    in_own_fold = np.bincount(owners, (rows**2).sum(1) / rows.sum(1), features)
    return in_own_fold <= MOST_IN_OWN_FOLD * np.bincount(owners, rows.sum(1), features)
