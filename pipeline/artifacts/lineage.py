"""A model's record of what it has trained on, which tells a warm start what is new."""

import math
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

from pipeline.artifacts.model import ModelFiles
from pipeline.config.job import Domains, Job, ModelSettings
from pipeline.data.inputs import Roles
from pipeline.data.io.listing import date_of
from pipeline.data.splits import Slice


def signature(job: Job, roles: Roles) -> dict[str, Any]:
    """All that a model and a job must agree on for the one to go on training under the other."""
    fixed = {"label", "time", "time_unit", "weight", "negative_sampling_rate"}
    return {
        "features": [_in_order(one.to_json()) for one in (roles.inputs, roles.reader.hashed)],
        "data": job.data.model_dump(mode="json", include=fixed),
        "domains": _aim(job.domains),
        "model": job.model.used(),
        "min_count": job.features.min_count,
        "counts": job.features.counts and [job.features.counts, job.features.max_pairs],
    }


def changes(lineage: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """The parts of a model's signature that differ from the `wanted` one.

    The stored settings are read as a job's are. So one that a later release adds counts as its
    default, and one that has no effect does not count.
    """
    stored = lineage["signature"]
    stored = stored | {
        "features": [*map(_in_order, stored["features"])],
        "domains": _aim(Domains.model_validate(stored["domains"])),
        "model": ModelSettings.model_validate(stored["model"]).used(),
    }
    return [part for part, value in wanted.items() if stored.get(part, value) != value]


def _aim(settings: Domains) -> dict[str, Any]:
    return _in_order({key: value for key, value in settings.used().items() if key != "sample_rows"})


def _in_order(settings: dict[str, Any]) -> dict[str, Any]:
    """The order in which columns are listed has no effect."""
    return {key: sorted(one) if isinstance(one, list) else one for key, one in settings.items()}


def has_seen(lineage: dict[str, Any], part: Slice, roles: Roles) -> bool:
    """Whether the model may have trained on some of these rows."""
    # Other inputs give other hashes.
    same_hashes = _in_order(lineage["signature"]["features"][1]) == _in_order(
        roles.reader.hashed.to_json()
    )
    for url in (span.file.location.url for span in part.chunk.spans):
        if record := lineage["seen"].get(url):
            is_comparable = record["by"] == part.keep.by and (record["by"] == "time" or same_hashes)
            if record["below"] is None or not is_comparable or record["below"] > part.keep.low:
                return True
        elif (date_of(url) or lineage["since"]) < lineage["since"]:
            return True
    return False


def next_lineage(
    parent: ModelFiles | None,
    job: Job,
    roles: Roles,
    trained: Sequence[Slice],
    hyperparameters: dict[str, Any],
) -> dict[str, Any]:
    """`seen` has, by file, its version, and the time or hash below which its rows were seen.

    Files dated before `since` have left every window, and are dropped to keep the record bounded.
    """
    earlier = parent.lineage if parent else {}
    seen = dict(earlier.get("seen", {}))
    for part in trained:
        below = None if math.isinf(part.keep.high) else part.keep.high
        for span in part.chunk.spans:
            entry = {"version": span.file.strong_version, "by": part.keep.by, "below": below}
            seen[span.file.location.url] = entry
    urls = (span.file.location.url for part in trained for span in part.chunk.spans)
    newest = max(filter(None, map(date_of, urls)), default=None)
    since = earlier.get("since", "")
    if newest and parent:
        window = job.retrain.window_days * (31 if job.retrain.period == "month" else 1)
        since = max(since, str(date.fromisoformat(newest) - timedelta(window)))
    return {
        "generation": earlier.get("generation", -1) + 1,
        "date": newest,
        "cold_date": min(filter(None, (earlier.get("cold_date"), newest)), default=None),
        "signature": signature(job, roles),
        "recipe": earlier.get("recipe", hyperparameters),
        "since": since,
        "seen": {url: entry for url, entry in seen.items() if (date_of(url) or since) >= since},
    }
