"""The one encoder of training and prediction: ids to slots, and numbers to places among knots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.data.columns import NULL_KEY, Columns, id_of, number_of
from pipeline.data.convert.canonical import Canonical
from pipeline.data.hashing import flat_keys, mix
from pipeline.features.encoded import Bag, Encoded
from pipeline.features.index import SlotIndex
from pipeline.features.vocabulary import Vocabulary

KNOTS = 17
_LARGEST = 1e150  # keeps differences between knots finite
_CACHED_KEYS = 1 << 15  # looked up at a time, so that the working arrays stay in cache


@dataclass(frozen=True)
class Encoder:
    inputs: Columns
    vocabularies: tuple[Vocabulary, ...]  # for `inputs.ids`, then `inputs.bags`
    knots: tuple[np.ndarray, ...]  # for `inputs.numbers`
    index: SlotIndex  # of all vocabularies together

    @classmethod
    def build(
        cls, inputs: Columns, vocabularies: Sequence[Vocabulary], knots: Sequence[np.ndarray]
    ) -> "Encoder":
        hashes, slots = [np.zeros(0, np.uint64)], [np.zeros(0, np.int32)]
        for salt, known in zip(_salts(len(vocabularies)), vocabularies, strict=True):
            hashes.append(mix(np.append(NULL_KEY, known.keys) ^ salt))
            slots.append(np.r_[0, known.first_known : known.rows].astype(np.int32))
        index = SlotIndex.build(np.concatenate(hashes), np.concatenate(slots))
        return cls(inputs, tuple(vocabularies), tuple(knots), index)

    def encode(self, rows: Canonical) -> Encoded:
        """`rows` is a canonical table that holds the inputs."""
        count, singles = len(rows), len(self.inputs.ids)
        slots = np.empty((count, singles), np.int32)
        if singles:
            columns = [np.asarray(rows[id_of(name)]) for name in self.inputs.ids]
            step = max(256, _CACHED_KEYS // singles)
            for start in range(0, count, step):
                keys = np.array([column[start : start + step] for column in columns])
                slots[start : start + step] = self._slots(keys, 0).T
        bags = []
        for table, name in enumerate(self.inputs.bags, singles):
            keys, offsets = flat_keys(rows[id_of(name)])
            found = np.empty(len(keys), np.int32)
            for start in range(0, len(keys), _CACHED_KEYS):
                part = slice(start, start + _CACHED_KEYS)
                found[part] = self._slots(keys[None, part], table)[0]
            bags.append(Bag(found, offsets))
        numbers = np.empty((count, len(self.knots)), np.float32)
        for place, (name, knots) in enumerate(zip(self.inputs.numbers, self.knots, strict=True)):
            values = np.asarray(rows[number_of(name)])
            numbers[:, place] = np.interp(values, knots, self._places[place])
            numbers[np.isnan(values), place] = -1
        return Encoded(slots, tuple(bags), numbers)

    def to_tensors(self) -> dict[str, np.ndarray]:
        tensors = {f"index.{name}": array for name, array in vars(self.index).items()}
        tensors["hashed"] = self._hashed.astype(np.int64)
        for table, known in enumerate(self.vocabularies):
            tensors |= {f"keys.{table}": known.keys, f"last_seen.{table}": known.last_seen}
        return tensors | {f"knots.{place}": knots for place, knots in enumerate(self.knots)}

    @classmethod
    def from_tensors(cls, inputs: Columns, tensors: Mapping[str, np.ndarray]) -> "Encoder":
        vocabularies = tuple(
            Vocabulary(hashed, tensors[f"keys.{table}"], tensors[f"last_seen.{table}"])
            for table, hashed in enumerate(tensors["hashed"].tolist())
        )
        knots = tuple(tensors[f"knots.{place}"] for place in range(len(inputs.numbers)))
        index = SlotIndex(*(tensors[f"index.{name}"] for name in ("hashes", "slots", "starts")))
        return cls(inputs, vocabularies, knots, index)

    def _slots(self, keys: np.ndarray, first_table: int) -> np.ndarray:
        """keys [tables, rows], of consecutive tables."""
        hashes = mix(keys ^ self._salts[first_table : first_table + len(keys), None]).ravel()
        slots = self.index.find(hashes)
        unknown = (slots < 0).nonzero()[0]
        if len(unknown):
            shared = self._hashed[first_table + unknown // keys.shape[1]]
            slots[unknown] = hashes[unknown] % shared + 1
        return slots.reshape(keys.shape)

    @cached_property
    def _salts(self) -> np.ndarray:
        return _salts(len(self.vocabularies))

    @cached_property
    def _hashed(self) -> np.ndarray:
        return np.array([known.hashed for known in self.vocabularies], np.uint64)

    @cached_property
    def _places(self) -> list[np.ndarray]:
        return [np.linspace(0, KNOTS - 1, len(knots)) for knots in self.knots]


def fit_knots(values: np.ndarray) -> np.ndarray:
    """Quantiles of a sample. Values beyond the outer knots count as those, however extreme."""
    values = np.clip(values[np.isfinite(values)], -_LARGEST, _LARGEST)
    distinct = np.unique(values)
    if len(distinct) <= KNOTS:
        return distinct if len(distinct) else np.zeros(1)
    # Each value weighs the root of its count, so a column of mostly zeros keeps knots for the rest.
    weights = np.cumsum(np.sqrt(np.unique(values, return_counts=True)[1]))
    return np.unique(distinct[np.searchsorted(weights, np.linspace(0, weights[-1], KNOTS))])


def _salts(tables: int) -> np.ndarray:
    return mix(np.arange(tables)).view(np.int64)
