"""Figures and sentences that the terminal and the pages share."""

from typing import Any

from pipeline.progress import counted

TELLING_ROWS = 20  # of each class


def figure(value: float | None, style: str = ".4f") -> str:
    return "-" if value is None else format(value, style)


def if_telling(scores: dict[str, Any]) -> dict[str, Any]:
    """A domain's scores, or none where so few rows would make them mostly noise."""
    rate = scores.get("click_rate") or 0
    return scores if scores.get("rows", 0) * min(rate, 1 - rate) >= TELLING_ROWS else {}


def publication_lines(result: dict[str, Any]) -> list[str]:
    """What became of a run's model, and how it compares with the one that was live."""
    run, live, against = result["run"], result["live"], result["against"]
    stays = f"The live model stays {live}." if live else "There is no live model."
    why = "; ".join(result["reasons"])
    lines = {
        "publish": [f"It replaces {against['run']}. `mdctr rollback` undoes that."]
        if against
        else [],
        "hold": [
            f"This model is not published: {why}. {stays}",
            f"To publish it, add --publish, or: mdctr publish JOB --run {run}",
        ],
        "reject": [f"This model is kept, and not published: {why}. {stays}"],
    }[result["outcome"]]
    return [*comparison_lines(against), *lines]


def comparison_lines(against: dict[str, Any] | None) -> list[str]:
    if against is None:
        return []
    if against["auc"] is None:
        return [f"It is not compared with the live model. {against.get('note', '')}".rstrip()]
    figures = (
        f"{name} {against[key]:.4f} against {against[f'live_{key}']:.4f} "
        f"({against[key] - against[f'live_{key}']:+.4f} ± {figure(against[f'{key}_gain_error'])})"
        for key, name in (("auc", "AUC"), ("logloss", "log loss"))
    )
    rows = counted(against["rows"], "test row" if against.get("note") else "held-out row")
    line = f"Against the live model, on the same {rows}: {', '.join(figures)}."
    return [f"{line} {against.get('note', '')}".rstrip()]
