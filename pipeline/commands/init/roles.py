"""Judges what each surveyed column is good for, by its values first and its name second."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.commands.init.survey import Column, Survey
from pipeline.config.job import MAX_FEATURES, Data
from pipeline.data.splits import UnevenSplit, time_cuts
from pipeline.metrics.auc import auc_of_bins

# No honest input predicts clicks this well alone.
LEAK_AUC = 0.98
FEW_VALUES = 32
METADATA_CATEGORIES, METADATA_NUMBERS = 6, 2

_ID_WORDS = "id ids uid uuid guid key code zip zipcode sku hash idx index no type category"
_QUANTITY_WORDS = (
    "count counts cnt num n total sum amount price cost bid score age year years days nights "
    "hours minutes seconds ms time duration length size width height distance rank views clicks"
)
_EVENT_WORDS = "row request req impression imp event session trace auction log record unnamed"
_PERSON_WORDS = "user userid uid customer member visitor account viewer reviewer client cookie"
_CONTEXT_WORDS = (
    "site app domain scenario scene channel market country region locale language device "
    "platform os browser placement slot page surface tab source position hour weekday price"
)
_OTHER_TIME_WORDS = "birth dob signup registered registration joined release updated expiry first"


@dataclass(frozen=True)
class Judgement:
    time: Column | None
    group: Column | None
    weight: Column | None
    features: dict[str, list[Column]]
    """By the job's kinds: categorical, numeric and text."""
    metadata: list[Column]
    left_out: dict[str, str]
    """The reason for each column that has no role."""


def assign_roles(sample: Survey, needs_time_split: bool) -> Judgement:
    time = _event_time(sample.columns, needs_time_split)
    weight = next(filter(_is_sample_weight, sample.columns), None)
    features: dict[str, list[Column]] = {"categorical": [], "numeric": [], "text": []}
    left_out = dict(sample.unusable)
    strength = {}
    for column in sample.columns:
        if column is time or column is weight:
            continue
        strength[column.name] = _auc_alone(column, sample.labels)
        reason = _leak(column, sample.labels, strength[column.name]) or _useless(column, time)
        if not reason and sum(map(len, features.values())) == MAX_FEATURES:
            reason = f"over the limit of {MAX_FEATURES:,} features"
        if reason:
            left_out[column.name] = reason
        else:
            features[_feature_kind(column)].append(column)
    ids = [column for column in features["categorical"] if column.kind != "list"]
    people = [it for it in ids if _named(it, _PERSON_WORDS) and _names_an_entity(it)]
    group = max(people, key=lambda column: column.distinct, default=None)
    metadata = _metadata([it for it in ids if it is not group], features["numeric"], strength)
    return Judgement(time, group, weight, features, metadata, left_out)


def _named(column: Column, words: str) -> bool:
    return not set(words.split()).isdisjoint(column.words)


def _named_as_id(column: Column) -> bool:
    return bool(column.words) and column.words[-1] in _ID_WORDS.split()


def _names_an_entity(column: Column) -> bool:
    """`user` and `user_id` do; `user_country` and `customer_type` do not."""
    allowed = f"{_PERSON_WORDS} id uuid guid hash key name".split()
    return column.words[-1] in allowed and column.distinct > 10


def _is_sample_weight(column: Column) -> bool:
    """A bare `weight` may be a parcel's."""
    named = column.words[-1:] == ["weight"] and _named(column, "sample sampling importance")
    return named and column.kind in ("whole", "fraction") and bool((column.values >= 0).all())


def _event_time(columns: Sequence[Column], needs_split: bool) -> Column | None:
    """The finest complete time. To hold out the latest rows, it must tell a tenth of them apart."""
    fewest = 10 if needs_split else 2
    complete = [it for it in columns if it.kind == "time" and not it.missing.any()]
    usable = [it for it in complete if it.distinct >= fewest and not _named(it, _OTHER_TIME_WORDS)]
    usable = [it for it in usable if not needs_split or _can_split(it)]
    return max(usable, key=lambda column: column.distinct, default=None)


def _can_split(time: Column) -> bool:
    valid, test = (Data.model_fields[key].default for key in ("valid_share", "test_share"))
    order = np.unique(time.values, return_inverse=True)[1]
    try:
        time_cuts(order, {"train": 1 - valid - test, "valid": valid, "test": test}, time.name)
    except UnevenSplit:
        return False
    return True


def _leak(column: Column, labels: np.ndarray, auc: float) -> str | None:
    if auc >= LEAK_AUC:
        return f"gives the label away (AUC {auc:.3f} alone)"
    _, which, counts = np.unique(column.values, return_inverse=True, return_counts=True)
    unusual = labels[which != counts.argmax()]
    # Such as a purchase or a dwell time, which only a click can bring.
    if unusual.all() and labels.mean() ** len(unusual) < 1e-9:
        return "gives the label away (it is set only where the label is 1)"
    return None


def _auc_alone(column: Column, labels: np.ndarray) -> float:
    """How well the column ranks rows: by its order, or by click rates learnt from other rows."""
    _, ranks = np.unique(column.values, return_inverse=True)
    is_ordered = column.kind in ("whole", "fraction")
    by_order = 0.5 + abs(_auc(ranks, labels) - 0.5) if is_ordered else 0.5
    if column.kind == "fraction":
        ranks = np.where(column.missing, FEW_VALUES, ranks * FEW_VALUES // (ranks.max() + 1))
    half = np.random.default_rng(0).random(len(labels)) < 0.5
    clicks = np.bincount(ranks[half], labels[half], ranks.max() + 1)
    rates = (clicks + labels.mean()) / (np.bincount(ranks[half], minlength=len(clicks)) + 1)
    by_rate = _auc(np.unique(rates, return_inverse=True)[1][ranks[~half]], labels[~half])
    return max(by_order, by_rate)


def _auc(ranks: np.ndarray, labels: np.ndarray) -> float:
    """From dense ranks. With only a few rows of a class, any column could look perfect."""
    clicks = np.bincount(ranks, labels)
    others = np.bincount(ranks) - clicks
    if min(clicks.sum(), others.sum()) < 10:
        return 0.5
    return auc_of_bins(others, clicks) or 0.0


def _useless(column: Column, time: Column | None) -> str | None:
    if not column.name:
        return "it has no name"
    if column.missing.all() or (column.kind == "list" and not column.values.any()):
        return "always null"
    if column.kind == "time":
        return "a time, and later rows never repeat one"
    if column.kind == "list":
        return None
    if column.distinct == 1 and not column.missing.any():
        return "always the same"
    if _is_row_id(column):
        return "a row id (its values hardly repeat)"
    if time and column.distinct <= FEW_VALUES and _marks_the_period(column, time):
        return "follows the time (the latest rows hold values that earlier ones lack)"
    return None


def _is_row_id(column: Column) -> bool:
    if column.kind not in ("whole", "string") or column.distinct < 20:
        return False
    variety = column.distinct / column.counts.sum()
    if _named(column, _EVENT_WORDS) and _named_as_id(column) and variety > 0.1:
        return True
    if variety < 0.99:
        return False
    if column.kind == "string" or _named_as_id(column):
        return True
    rising = (np.diff(column.values[~column.missing]) > 0).mean() > 0.9
    return bool(rising) or _feature_kind(column) == "categorical"


def _marks_the_period(column: Column, time: Column) -> bool:
    early, late = np.quantile(time.values, [0.8, 0.9], method="lower")
    earlier = np.unique(column.values[time.values < early])
    latest = column.values[(time.values >= late) & ~column.missing]
    # A feature that was added lately is null in the earlier rows, and is no clock.
    was_there = not column.missing[time.values < early].all()
    return was_there and len(latest) > 0 and bool(np.isin(latest, earlier).mean() < 0.5)


def _feature_kind(column: Column) -> str:
    if column.kind == "text":
        return "text"
    if column.kind == "fraction" or (column.kind == "whole" and _is_quantity(column)):
        return "numeric"
    return "categorical"


def _is_quantity(column: Column) -> bool:
    """Whether whole numbers count or measure something, as against naming it."""
    if _named_as_id(column) or column.distinct <= 2:
        return False
    if _named(column, _QUANTITY_WORDS):
        return True
    present = column.values[~column.missing].astype(np.float64)
    if column.distinct <= FEW_VALUES or _named(column, _PERSON_WORDS):
        return False
    if np.median(np.abs(present)) > 2**24:
        return False  # hashes
    if np.ptp(present) > 2 * column.distinct > len(present):
        return True  # spread too thinly to be learnt as ids
    # Neighbouring amounts are about equally common; neighbouring ids have nothing in common.
    heights = np.log(column.counts) - np.log(column.counts).mean()
    return bool(heights[1:] @ heights[:-1] > 0.6 * (heights @ heights))


def _metadata(
    ids: Sequence[Column], numbers: Sequence[Column], strength: dict[str, float]
) -> list[Column]:
    """Columns that cut the log into large parts: context by name, then the most telling."""

    def best(columns: Sequence[Column], count: int) -> list[Column]:
        even = [
            column
            for column in columns
            if column.null_share < 0.5 and column.counts.max() < 0.9 * column.counts.sum()
        ]
        even.sort(key=lambda it: (not _named(it, _CONTEXT_WORDS), -strength[it.name]))
        return even[:count]

    coarse = [
        it for it in ids if it.distinct <= (300 if _named(it, _CONTEXT_WORDS) else FEW_VALUES)
    ]
    return best(coarse, METADATA_CATEGORIES) + best(numbers, METADATA_NUMBERS)
