"""How far the rows that a model scores are from those it was trained on.

Every measure is a share of one input's values:

| Measure             | The share of                                                            |
|---------------------|-------------------------------------------------------------------------|
| `null`              | rows that are null, or an empty list or text                            |
| `unseen`            | ids and words that have no slot of their own                            |
| `below`, `above`    | numbers beyond a `limit`: training's first or last percentile           |
| `smaller`, `larger` | nonzero sizes beyond a `limit`: a tenth of training's median, or tenfold |
| `zero`              | numbers that are 0, where few were in training                          |

A model's statistics are JSON, `{column: {measure: {"share": s, "of": n, "limit": x}}}`, and a share
is None where the model does not know it. A column of ids also says whether it held `integers`.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.data.columns import number_of
from pipeline.data.convert.canonical import Canonical
from pipeline.features.encoded import Encoded
from pipeline.features.encoder import Encoder
from pipeline.features.kinds.numbers import KNOTS, knots_key

type Statistics = dict[str, dict[str, Any]]
type Counts = Counter[str]
"""`rows`, `MEASURE:COLUMN` and `MEASURE of:COLUMN`. Those of several batches add up."""

TAIL = 0.01
SIZE_FACTOR = 10
FEW_ZEROS = 0.05
# A share is far when it has risen by MARGIN, or when only this part of the other values is left.
MARGIN, LEFT = 0.25, 0.1
EVIDENCE = 6  # chance alone passes the margin in fewer than one case in e ** EVIDENCE
# Without training's share to compare with, only these are far, and only in enough values.
UNKNOWN_SHARES, UNKNOWN_VALUES = {"null": 1.0, "unseen": 0.9, "range": 0.5}, 10
UNKNOWN_NULL_ROWS = 1_000
KNOT_FACTOR = 3

_RANGE = {
    "larger": "is larger than {:.4g} in {:.0%} of its values other than 0",
    "smaller": "is smaller than {:.4g} in {:.0%} of its values other than 0",
    "above": "is above {:.6g} in {:.0%} of its values",
    "below": "is below {:.6g} in {:.0%} of its values",
    "zero": "is 0 in {1:.0%} of its values",
}
_WORDING = {
    "null": "is null in {1:.0%} of rows",
    "unseen": "is unknown to the model in {1:.0%} of its values",
    **_RANGE,
}


@dataclass(frozen=True)
class Drift:
    """An input that is far from training's."""

    column: str
    measure: str
    share: float
    training_share: float | None
    limit: float | None

    def __str__(self) -> str:
        found = _WORDING[self.measure].format(self.limit, self.share)
        usual = "" if self.training_share is None else f" ({self.training_share:.0%} in training)"
        cure = {"null": "that it is filled as", "unseen": "that its ids are spelt as"}
        check = cure.get(self.measure, "that its unit is the same as")
        return f'"{self.column}" {found}{usual}. Check {check} in the training logs.'


def count(statistics: Statistics, encoder: Encoder, rows: Canonical, encoded: Encoded) -> Counts:
    """One batch's counts. `encoded` is what the encoder made of the canonical `rows`."""
    counts = Counter(rows=len(rows))
    for column, measure, marked, among in _marks(statistics, encoder, rows, encoded):
        counts[f"{measure}:{column}"] = int(np.count_nonzero(marked))
        counts[f"{measure} of:{column}"] = among
    return counts


def share_of(counts: Counts, column: str, measure: str) -> dict[str, Any]:
    among = counts[f"{measure} of:{column}"]
    return {"share": counts[f"{measure}:{column}"] / among if among else None, "of": among}


def drifts(statistics: Statistics, counts: Counts) -> list[Drift]:
    """Of a number's measures of range, only the first that is far."""
    found = []
    for column, known in statistics.items():
        for measure in filter(known.__contains__, _WORDING):
            now, usual = share_of(counts, column, measure), known[measure]
            if now["of"] and _is_far(measure, now, usual):
                found.append(
                    Drift(column, measure, now["share"], usual["share"], usual.get("limit"))
                )
                if measure in _RANGE:
                    break
    return found


def fit_statistics(
    encoder: Encoder, null_rows: Counter[str], rows: int, sample: Canonical, held_out: Canonical
) -> Statistics:
    """`sample` is uniform among the `rows` training rows.

    The vocabularies were made from those rows, so only `held_out` ones show how many ids are new.
    """
    inputs = encoder.inputs
    found: Statistics = {
        name: {"null": {"share": null_rows[name] / rows, "of": rows}} for name in inputs.all
    }
    counts = count(found, encoder, held_out, encoder.encode(held_out))
    for name in inputs.ids + inputs.bags:
        found[name]["unseen"] = share_of(counts, name, "unseen")
    for name in inputs.numbers:
        values = np.asarray(sample[number_of(name)])
        for measure, limit in _limits(values[np.isfinite(values)]).items():
            marked, among = _beyond(values, measure, limit)
            found[name][measure] = {"share": int(marked.sum()) / among, "of": among, "limit": limit}
    return found


def estimate_statistics(encoder: Encoder) -> Statistics:
    """What the vocabularies and knots tell of a model that has stored no statistics."""
    inputs, unknown = encoder.inputs, {"share": None, "of": 0}
    found: Statistics = {name: {} for name in inputs.all}
    for feature in encoder.features:
        name, known = feature.name, encoder.vocabularies.by_table.get(feature.table or "")
        if known and len(known.keys):
            found[name]["null"] = unknown
            if known.hashed < max(2, len(known.keys) // 4):  # otherwise most ids may be rare
                found[name]["unseen"] = unknown
    for name in inputs.numbers:
        knots = encoder.state[knots_key(name)]
        limits = {"below": knots[0], "above": knots[-1]}
        if len(sizes := np.sort(np.abs(knots[knots != 0]))):
            inner = int(len(sizes) > KNOTS // 2)  # the outermost of many may be outliers
            limits["smaller"] = sizes[inner] / KNOT_FACTOR
            limits["larger"] = sizes[-1 - inner] * KNOT_FACTOR
            found[name]["null"] = unknown
        # Few values lie between two knots, but any share of them may be a knot itself.
        found[name] |= {
            measure: unknown | {"limit": float(limit), "except": knots.tolist()}
            for measure, limit in limits.items()
        }
    return found


def _limits(finite: np.ndarray) -> dict[str, float]:
    if not len(finite):
        return {}
    low, high = np.quantile(finite, [TAIL, 1 - TAIL], method="nearest").tolist()
    limits = {"below": low, "above": high}
    if len(sizes := np.abs(finite[finite != 0])):
        median = float(np.quantile(sizes, 0.5, method="nearest"))
        limits |= {"smaller": median / SIZE_FACTOR, "larger": median * SIZE_FACTOR}
    if len(sizes) > (1 - FEW_ZEROS) * len(finite):
        limits["zero"] = 0.0
    return {measure: limit for measure, limit in limits.items() if math.isfinite(limit)}


def _marks(
    statistics: Statistics, encoder: Encoder, rows: Canonical, encoded: Encoded
) -> Iterator[tuple[str, str, np.ndarray, int]]:
    """Column, measure, a mask with as many marks as values count, and among how many."""
    for group in (one for one in encoder.groups if one.reads):
        for feature in group.features:
            yield feature.name, "null", group.is_null(rows, feature), len(rows)
        for feature, slots, _ in group.slots(encoded):
            shared = encoder.vocabularies.by_table[str(feature.table)].hashed
            yield (
                feature.name,
                "unseen",
                (slots > 0) & (slots <= shared),
                int(np.count_nonzero(slots)),
            )
    for name in encoder.inputs.numbers:
        values, limits = np.asarray(rows[number_of(name)]), statistics.get(name, {})
        for measure in _RANGE.keys() & limits.keys():
            marked, among = _beyond(values, measure, limits[measure]["limit"])
            yield name, measure, ~np.isin(values[marked], limits[measure].get("except", ())), among


def _beyond(values: np.ndarray, measure: str, limit: float) -> tuple[np.ndarray, int]:
    if measure in ("smaller", "larger"):
        sizes = np.abs(values)
        counted = sizes > 0
        marked = counted & (sizes < limit) if measure == "smaller" else sizes > limit
    else:
        counted = ~np.isnan(values)
        # A float stored in single precision is not beyond the same one in double.
        slack = 1e-7 * abs(limit)
        if measure == "zero":
            marked = values == 0
        else:
            marked = values < limit - slack if measure == "below" else values > limit + slack
    return marked, int(np.count_nonzero(counted))


def _is_far(measure: str, now: dict[str, Any], usual: dict[str, Any]) -> bool:
    share, before = now["share"], usual["share"]
    if before is None:
        enough = UNKNOWN_NULL_ROWS if measure == "null" else UNKNOWN_VALUES
        return now["of"] >= enough and share >= UNKNOWN_SHARES.get(measure, UNKNOWN_SHARES["range"])
    values = 1 / (1 / now["of"] + 1 / usual["of"])  # both shares are estimates
    has_fallen = measure == "null" and _exceeds(1 - share, 1 - before + MARGIN, values)
    return has_fallen or _exceeds(share, min(before + MARGIN, 1 - LEFT * (1 - before)), values)


def _exceeds(share: float, bound: float, values: float) -> bool:
    """Whether a share among so many values is above the bound beyond chance (Chernoff)."""
    if share <= bound:
        return False
    pairs = (share, bound), (1 - share, 1 - bound)
    return values * sum(p * math.log(p / q) for p, q in pairs if p) > EVIDENCE
