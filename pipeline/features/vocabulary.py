"""Which ids of a feature have a slot of their own.

A table's slots are: one for null, then `hashed` that rare and unseen ids share, then one for each
known id. Rare ids train the shared slots, so an unseen id scores as a typical rare one.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.data.hashing import mix

RARE_ROWS_PER_SLOT = 1_000  # enough that a shared slot learns the average, and not a few ids


@dataclass(frozen=True)
class Vocabulary:
    hashed: int
    keys: np.ndarray  # int64, in slot order
    last_seen: np.ndarray  # int32: the generation that last trained on each key

    @property
    def first_known(self) -> int:
        return 1 + self.hashed

    @property
    def rows(self) -> int:
        return self.first_known + len(self.keys)


def fit_vocabulary(
    keys: np.ndarray, counts: np.ndarray, total: int, min_count: int, max_ids: int
) -> Vocabulary:
    """`total` counts every occurrence, also of ids that the summary has let go."""
    chosen = _most_frequent(keys, counts, min_count)[:max_ids]
    rare = total - int(counts[chosen].sum())
    hashed = int(np.clip(rare // RARE_ROWS_PER_SLOT, 1, max(1, len(chosen) // 4)))
    return Vocabulary(hashed, keys[chosen], np.zeros(len(chosen), np.int32))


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
        np.concatenate([kept, added]),
        np.concatenate([last_seen, np.full(len(added), generation, np.int32)]),
    )


def reassigned_slots(old: Vocabulary, new: Vocabulary) -> np.ndarray:
    return old.first_known + np.flatnonzero(old.keys != new.keys[: len(old.keys)])


def _most_frequent(keys: np.ndarray, counts: np.ndarray, min_count: int) -> np.ndarray:
    frequent = np.flatnonzero(counts >= min_count)
    return frequent[np.lexsort((mix(keys[frequent]), -counts[frequent]))]
