"""What a stored model knows of its inputs: how to read them, and what they were like."""

from dataclasses import replace

from pipeline.artifacts.model import ModelFiles
from pipeline.data.columns import NULL_KEY, Columns
from pipeline.data.convert.keys import are_integers
from pipeline.features.encoder import Encoder
from pipeline.features.statistics import Statistics, estimate_statistics


def statistics_of(model: ModelFiles, encoder: Encoder | None = None) -> Statistics:
    """Those stored, or else what the encoder and the partition tell."""
    if stored := model.manifest.get("statistics"):
        return stored
    encoder = encoder or model.encoder()
    statistics, tables = estimate_statistics(encoder), encoder.vocabularies.by_table
    ids = (one for one in encoder.features if one.kind in ("id", "bag"))
    known = [(one.column, tables[str(one.table)].keys) for one in ids] + [
        (axis.column, axis.points[axis.points != NULL_KEY])
        for axis in model.partition.axes
        if not axis.continuous
    ]
    for name, column in statistics.items():
        keys = [keys for other, keys in known if other.casefold() == name.casefold() and len(keys)]
        column["integers"] = bool(keys) and all(map(are_integers, keys))
    return statistics


def scoring_columns(model: ModelFiles, statistics: Statistics | None = None) -> Columns:
    """All that scoring reads, and how."""
    columns, statistics = model.columns, statistics or statistics_of(model)
    held = {name.casefold() for name, column in statistics.items() if column.get("integers")}
    ids = dict.fromkeys(columns.ids + columns.lists)
    return replace(columns, integers=tuple(name for name in ids if name.casefold() in held))
