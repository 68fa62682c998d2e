"""Which ids of a table have a slot of their own.

A table's slots are: one for null, then `hashed` that rare and unseen ids share, then one for each
known id. Only models of formats 1 and 2 have more than one such slot.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeline.data.columns import NULL_KEY
from pipeline.data.hashing import mix
from pipeline.features.index import SlotIndex

CACHED_KEYS = 1 << 15  # looked up at a time, so that the working arrays stay in cache


@dataclass(frozen=True)
class Vocabulary:
    hashed: int
    salt: int  # which keeps its keys apart from other tables' in the one index
    keys: np.ndarray  # int64, in slot order
    last_seen: np.ndarray  # int32: the generation that last trained on each key

    @property
    def first_known(self) -> int:
        return 1 + self.hashed

    @property
    def rows(self) -> int:
        return self.first_known + len(self.keys)


@dataclass(frozen=True)
class Vocabularies:
    """Each table's vocabulary, and one index of them all."""

    by_table: Mapping[str, Vocabulary]
    index: SlotIndex
    _hashing: dict[tuple[str, ...], tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    @classmethod
    def build(cls, by_table: Mapping[str, Vocabulary]) -> Vocabularies:
        hashes, slots = [np.zeros(0, np.uint64)], [np.zeros(0, np.int32)]
        for known in by_table.values():
            hashes.append(mix(np.append(NULL_KEY, known.keys) ^ known.salt))
            slots.append(np.r_[0, known.first_known : known.rows].astype(np.int32))
        return cls(by_table, SlotIndex.build(np.concatenate(hashes), np.concatenate(slots)))

    @property
    def rows(self) -> dict[str, int]:
        return {table: known.rows for table, known in self.by_table.items()}

    def slots(self, keys: np.ndarray, tables: tuple[str, ...]) -> np.ndarray:
        """keys [tables, rows] -> their slots, each within its own table."""
        if tables not in self._hashing:
            known = [self.by_table[table] for table in tables]
            salts = np.array([[one.salt] for one in known], np.int64)
            self._hashing[tables] = salts, np.array([one.hashed for one in known], np.uint64)
        salts, hashed = self._hashing[tables]
        hashes = mix(keys ^ salts).ravel()
        slots = self.index.find(hashes)
        unknown = (slots < 0).nonzero()[0]
        if len(unknown):
            slots[unknown] = hashes[unknown] % hashed[unknown // keys.shape[1]] + 1
        return slots.reshape(keys.shape)

    def to_tensors(self) -> dict[str, np.ndarray]:
        tensors = {f"index.{name}": array for name, array in vars(self.index).items()}
        for table, known in self.by_table.items():
            tensors[f"hashing.{table}"] = np.array([known.hashed, known.salt], np.int64)
            tensors |= {f"keys.{table}": known.keys, f"last_seen.{table}": known.last_seen}
        return tensors

    @classmethod
    def from_tensors(cls, tables: Iterable[str], tensors: Mapping[str, Any]) -> Vocabularies:
        def vocabulary(table: str) -> Vocabulary:
            hashed, salt = tensors[f"hashing.{table}"].tolist()
            return Vocabulary(hashed, salt, tensors[f"keys.{table}"], tensors[f"last_seen.{table}"])

        index = SlotIndex(*(tensors[f"index.{name}"] for name in ("hashes", "slots", "starts")))
        return cls({table: vocabulary(table) for table in tables}, index)


def salt_of(name: str) -> int:
    """Names match in any letter case, so their salts do."""
    return xxh3_64_intdigest(name.casefold().encode()) >> 1


def fit_vocabulary(
    table: str, keys: np.ndarray, counts: np.ndarray, min_count: int, max_ids: int
) -> Vocabulary:
    """Unknown ids get one slot. Among several, chance would rank them."""
    chosen = _most_frequent(keys, counts, min_count)[:max_ids]
    return Vocabulary(1, salt_of(table), keys[chosen], np.zeros(len(chosen), np.int32))


def renew_vocabulary(
    old: Vocabulary,
    keys: np.ndarray,
    counts: np.ndarray,
    min_count: int,
    max_ids: int,
    generation: int,
) -> Vocabulary:
    """Known ids keep their slots. New ones get new slots up to `max_ids`, then the stalest."""
    last_seen = np.where(np.isin(old.keys, keys), np.int32(generation), old.last_seen)
    frequent = keys[_most_frequent(keys, counts, min_count)]
    new = frequent[~np.isin(frequent, old.keys)]
    added, waiting = np.split(new, [max(0, max_ids - len(old.keys))])
    # Slots are in order of first frequency, so among equally stale ids the rarer go first.
    stale = np.flatnonzero(last_seen < generation)[::-1]
    freed = stale[np.argsort(last_seen[stale], kind="stable")][: len(waiting)]
    kept = old.keys.copy()
    kept[freed], last_seen[freed] = waiting[: len(freed)], generation
    return Vocabulary(
        old.hashed,
        old.salt,
        np.concatenate([kept, added]),
        np.concatenate([last_seen, np.full(len(added), generation, np.int32)]),
    )


def reassigned_slots(old: Vocabulary, new: Vocabulary) -> np.ndarray:
    return old.first_known + np.flatnonzero(old.keys != new.keys[: len(old.keys)])


def _most_frequent(keys: np.ndarray, counts: np.ndarray, min_count: int) -> np.ndarray:
    frequent = np.flatnonzero(counts >= min_count)
    return frequent[np.lexsort((mix(keys[frequent]), -counts[frequent]))]
