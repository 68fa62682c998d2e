"""A read-only map from 64-bit hashes to slots, in flat arrays that can be memory-mapped."""

from dataclasses import dataclass

import numpy as np

_END = np.uint64(np.iinfo(np.uint64).max)


@dataclass(frozen=True)
class SlotIndex:
    """Hashes are uniform, so their top bits say almost exactly where they sit in sorted order."""

    hashes: np.ndarray  # uint64, sorted, ending with a sentinel
    slots: np.ndarray  # int32, beside the hashes
    starts: np.ndarray  # int32 [2 ** bits]: the first hash with these top bits or greater ones

    @classmethod
    def build(cls, hashes: np.ndarray, slots: np.ndarray) -> SlotIndex:
        order = np.argsort(hashes)
        bits = max(1, len(hashes).bit_length() + 1)
        top = (hashes >> np.uint64(64 - bits)).astype(np.int64)
        counts = np.bincount(top, minlength=1 << bits).astype(np.int32)
        starts = np.cumsum(counts, dtype=np.int32) - counts
        return cls(np.append(hashes[order], _END), np.append(slots[order], np.int32(-1)), starts)

    def find(self, hashes: np.ndarray) -> np.ndarray:
        """The slot of each hash, or -1."""
        bits = len(self.starts).bit_length() - 1
        places = self.starts.take((hashes >> np.uint64(64 - bits)).view(np.int64)).astype(np.int64)
        met = self.hashes.take(places)
        behind = (met < hashes).nonzero()[0]
        while len(behind):
            places[behind] = ahead = places.take(behind) + 1
            met[behind] = next_met = self.hashes.take(ahead)
            behind = behind[next_met < hashes.take(behind)]
        slots = self.slots.take(places)
        slots[met != hashes] = -1
        return slots
