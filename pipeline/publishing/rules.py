"""What keeps a model from going live by itself, besides being worse than the live one."""

from math import hypot
from statistics import NormalDist, fmean
from typing import Any

from pipeline.artifacts.model import ModelFiles
from pipeline.artifacts.run import RunFolder
from pipeline.metrics.auc import chance_error
from pipeline.publishing.gate import FALSE_ALARMS
from pipeline.storage import Location
from pipeline.storage.documents import DamagedFile

# A night may close this share of the gap between the live model's AUC and 1, or else this much.
PLAUSIBLE_SHARE, PLAUSIBLE_GAIN = 0.2, 0.01
FAIR_AUC = 0.58
SHORT_LIVED = 0.25  # of a column's ids
_Z = NormalDist().inv_cdf(1 - FALSE_ALARMS)


def held_out_scores(metrics: dict[str, Any]) -> dict[str, Any]:
    """The metrics of the last held-out rows that have an AUC, if any do."""
    splits = [metrics[name] for name in ("test", "holdout", "valid") if name in metrics]
    return next((scores for scores in splits if scores["auc"] is not None), splits[0])


def expected_auc(metrics: dict[str, Any]) -> float | None:
    """On a new day. Where many ids are new by then, the model's own held-out rows flatter it."""
    hidden = (one.get("dropout", 0) for one in metrics["data"]["features"].values())
    return held_out_scores(metrics)["auc"] if max(hidden) < SHORT_LIVED else None


def at_chance(metrics: dict[str, Any]) -> list[str]:
    """The reason, if the held-out AUC is not above 0.5 beyond noise.

    Where clicks are so few that a fair model could fail, the validation rows count too.
    """
    splits = [last := held_out_scores(metrics)]
    if last["auc"] is None:
        return ["the held-out rows are all of one class, so nothing shows that it ranks clicks"]
    valid = metrics.get("valid", last)
    if _Z * _error(last) > FAIR_AUC - 0.5 and valid is not last and valid["auc"] is not None:
        splits.append(valid)
    precisions = [_error(one) ** -2 for one in splits]
    auc = fmean([one["auc"] for one in splits], precisions)
    needed = 0.5 + _Z * sum(precisions) ** -0.5
    if auc > needed:
        return []
    rows = sum(one["rows"] for one in splits)
    few = "; they have too few clicks to tell, so hold out more with data.test_share"
    return [
        f"it ranks no better than chance: its AUC on {rows:,} held-out rows is {auc:.3f}, and "
        f"random scores can reach {min(needed, 1):.3f} there{few * (needed > FAIR_AUC)}"
    ]


def _error(scores: dict[str, Any]) -> float:
    """The standard error of a random score's AUC on these rows."""
    rows, rate = scores["rows"], scores["click_rate"]
    return scores.get("chance_error") or chance_error(rows * (1 - rate), rows * rate)


def own_metrics(run: Location) -> dict[str, Any] | None:
    """What a run measured of its model, if that can still be read."""
    try:
        return RunFolder(run).metrics()
    except DamagedFile:
        return None


def new_columns(new: ModelFiles, live: ModelFiles) -> list[str]:
    """The reason, if the new model would refuse the requests that the live one is sent."""
    sent = {name.casefold() for name in live.columns.all}
    added = [f'"{name}"' for name in dict.fromkeys(new.columns.all) if name.casefold() not in sent]
    if not added:
        return []
    return [f"it needs {', '.join(added)}, which callers of the live model do not send"]


def new_label(new: ModelFiles, live: ModelFiles) -> list[str]:
    """The reason, if callers would get the probability of another event."""
    now, before = (one.lineage["signature"]["data"]["label"] for one in (new, live))
    same = now.casefold() == before.casefold()
    return [] if same else [f'it predicts "{now}", and the live model "{before}"']


def against_records(new: ModelFiles, metrics: dict[str, Any], run: Location) -> list[str]:
    """The reasons to hold a model where the live `run` cannot score, from what that recorded."""
    try:
        live, own = ModelFiles.at(run / "model"), RunFolder(run).metrics()
        holds = new_columns(new, live) + new_label(new, live)
    except DamagedFile:
        return ["too little is left of the live model to compare their columns and their AUC"]
    if at_chance(own) or at_chance(metrics):
        return holds
    now, before = held_out_scores(metrics), held_out_scores(own)
    against = {"auc": now["auc"], "live_auc": before["auc"], "auc_gain": now["auc"] - before["auc"]}
    against["auc_gain_error"] = hypot(_error(now), _error(before))
    return holds + implausible_gain(against, before["auc"])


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
