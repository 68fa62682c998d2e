"""What keeps a model from going live by itself, besides being worse than the live one."""

from statistics import NormalDist
from typing import Any

from pipeline.artifacts.model import ModelFiles
from pipeline.artifacts.run import RunFolder
from pipeline.metrics.auc import chance_error
from pipeline.publishing.gate import FALSE_ALARMS
from pipeline.storage.documents import DamagedFile

# A night may close this share of the gap between the live model's AUC and 1, or else this much.
PLAUSIBLE_SHARE, PLAUSIBLE_GAIN = 0.2, 0.01
_Z = NormalDist().inv_cdf(1 - FALSE_ALARMS)


def held_out_scores(metrics: dict[str, Any]) -> dict[str, Any]:
    """The metrics of the last held-out rows that have an AUC, if any do."""
    splits = [metrics[name] for name in ("test", "holdout", "valid") if name in metrics]
    return next((scores for scores in splits if scores["auc"] is not None), splits[0])


def at_chance(metrics: dict[str, Any]) -> list[str]:
    """The reason, if the held-out AUC is not above 0.5 beyond noise."""
    scores = held_out_scores(metrics)
    rows, auc, rate = scores["rows"], scores["auc"], scores["click_rate"]
    if auc is None:
        return ["the held-out rows are all of one class, so nothing shows that it ranks clicks"]
    error = scores.get("chance_error") or chance_error(rows * (1 - rate), rows * rate)
    needed = 0.5 + _Z * error
    if auc > needed:
        return []
    return [
        f"it ranks no better than chance: its AUC on {rows:,} held-out rows is {auc:.3f}, and "
        f"random scores can reach {min(needed, 1):.3f} there"
    ]


def own_metrics(model: ModelFiles) -> dict[str, Any] | None:
    """What the run that made a model measured of it, if that can still be read."""
    try:
        return RunFolder(model.folder.parent).metrics()
    except DamagedFile:
        return None


def new_columns(new: ModelFiles, live: ModelFiles) -> list[str]:
    """The reason, if the new model would refuse the requests that the live one is sent."""
    sent = {name.casefold() for name in live.columns.all}
    added = [f'"{name}"' for name in dict.fromkeys(new.columns.all) if name.casefold() not in sent]
    if not added:
        return []
    return [f"it needs {', '.join(added)}, which callers of the live model do not send"]


def implausible_gain(against: dict[str, Any], live_own_auc: float) -> list[str]:
    """The reason, if the AUC has risen by far more than a night can bring.

    The live model counts at its best, on today's rows or on its own night's: where ids are
    short-lived it does badly on a new day, and an honest night wins that back.
    """
    if against["auc_gain"] is None:
        return []
    before = max(against["live_auc"], live_own_auc)
    plausible = max(PLAUSIBLE_SHARE * (1 - before), PLAUSIBLE_GAIN)
    if against["auc"] - before <= plausible + _Z * against["auc_gain_error"]:
        return []
    return [
        f"its AUC is {against['auc']:.3f} and the live model's {against['live_auc']:.3f}, which "
        "is far more than a night gains; look for an input that is known only after the click"
    ]
