"""A model's record of what it has trained on, which tells a warm start what is new."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pipeline.inputs import Roles
from pipeline.job import Job
from pipeline.logs.splits import Slice
from pipeline.modelfiles import ModelFiles
from pipeline.training.recipe import Recipe


def signature(job: Job, roles: Roles) -> dict[str, Any]:
    """All that a model and a job must agree on for the one to go on training under the other."""
    fixed = {"label", "time", "time_unit", "weight", "negative_sampling_rate"}
    return {
        "features": [roles.inputs.to_json(), roles.reader.hashed.to_json()],
        "data": job.data.model_dump(mode="json", include=fixed),
        "domains": job.domains.model_dump(mode="json", exclude={"sample_rows"}),
        "model": job.model.model_dump(mode="json"),
    }


def next_lineage(
    parent: ModelFiles | None, job: Job, roles: Roles, trained: Sequence[Slice], recipe: Recipe
) -> dict[str, Any]:
    """`seen` has, for each file, its version and the time or hash below which its rows were seen."""
    seen = dict(parent.lineage["seen"]) if parent else {}
    for part in trained:
        below = None if math.isinf(part.keep.high) else part.keep.high
        for span in part.piece.spans:
            seen[span.file.location.url] = [span.file.version, below]
    return {
        "generation": parent.lineage["generation"] + 1 if parent else 0,
        "signature": signature(job, roles),
        "recipe": parent.lineage["recipe"] if parent else asdict(recipe),
        "seen": seen,
    }
