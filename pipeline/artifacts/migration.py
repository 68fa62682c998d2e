"""Models of formats 1 and 2 in today's terms. They knew features and tables by position."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from pipeline.data.columns import Columns
from pipeline.data.hashing import mix
from pipeline.features.kinds import features_of
from pipeline.features.spec import FeatureSpec
from pipeline.models.spec import ModelSpec, TaskSpec

NAMED_SINCE = 3  # the first format that needs none of this


def manifest(old: dict[str, Any]) -> dict[str, Any]:
    features = features_of(Columns.from_json(old["inputs"]))
    tables = [feature.table for feature in features if feature.table]
    return old | {
        "features": [asdict(feature) for feature in features],
        "tables": dict(zip(tables, old["table_rows"], strict=True)),
        "tasks": [asdict(TaskSpec("label"))],  # its name was not stored
        "files": {},
    }


def encoder_tensors(old: Mapping[str, Any], features: Sequence[FeatureSpec]) -> dict[str, Any]:
    new = {key: tensor for key, tensor in old.items() if key.startswith("index.")}
    tables = [feature.table for feature in features if feature.table]
    salts = mix(np.arange(len(tables))).view(np.int64)
    for index, table in enumerate(tables):
        new[f"hashing.{table}"] = np.array([old["hashed"][index], salts[index]])
        new |= {f"{part}.{table}": old[f"{part}.{index}"] for part in ("keys", "last_seen")}
    numbers = [feature.name for feature in features if feature.kind == "number"]
    return new | {f"state.knots.{name}": old[f"knots.{i}"] for i, name in enumerate(numbers)}


def weight_name(old: str, spec: ModelSpec) -> str:
    """Of a parameter, a buffer or a table."""
    if found := re.fullmatch(r"table_(\d+)", old):
        return spec.tables[int(found[1])].key
    return re.sub(r"^numbers\.", "features.number.", old)


def network_weights(old: Mapping[str, np.ndarray], spec: ModelSpec) -> dict[str, np.ndarray]:
    new = {weight_name(name, spec): weight for name, weight in old.items()}
    if (steps := new.get("features.number.steps")) is not None:  # in format 1, the whole curve
        new.setdefault("features.number.line", np.zeros_like(steps[:, :2]))
    return new
