"""The kinds of feature. A new kind is one file here and one line in `KINDS`."""

from collections.abc import Iterable
from functools import reduce
from operator import or_

from pipeline.data.columns import Columns
from pipeline.features.kinds.bags import BagFeatures, TextFeatures
from pipeline.features.kinds.base import FeatureGroup
from pipeline.features.kinds.counts import CountFeatures
from pipeline.features.kinds.ids import IdFeatures
from pipeline.features.kinds.numbers import NumberFeatures
from pipeline.features.spec import FeatureSpec

KINDS: dict[str, type[FeatureGroup]] = {
    "id": IdFeatures,
    "bag": BagFeatures,
    "text": TextFeatures,
    "number": NumberFeatures,
    "count": CountFeatures,
}


def features_of(inputs: Columns) -> tuple[FeatureSpec, ...]:
    """A feature for each column, named after it, and with a table of its own if it needs one."""
    return tuple(
        FeatureSpec(name, kind, name, name if group.has_tables else None)
        for kind, group in KINDS.items()
        if group.reads
        for name in getattr(inputs, group.reads)
    )


def grouped(features: Iterable[FeatureSpec]) -> list[FeatureGroup]:
    """The features by kind, in the order in which the tower gets them."""
    features = tuple(features)
    by_kind = {kind: tuple(one for one in features if one.kind == kind) for kind in KINDS}
    return [KINDS[kind](some) for kind, some in by_kind.items() if some]


def columns_of(features: Iterable[FeatureSpec]) -> Columns:
    return reduce(or_, (group.columns for group in grouped(features)), Columns())
