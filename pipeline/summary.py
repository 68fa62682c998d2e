"""The tables that commands end with on the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

MOST_DOMAINS_SHOWN = 20


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], left: Sequence[str]) -> Table:
    columns = [
        Column(name, justify="left" if name in left else "right", overflow="fold", no_wrap=False)
        for name in headers
    ]
    result = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        result.add_row(*(Text(printable(str(cell))) for cell in row))
    return result


def printable(text: str) -> str:
    """Values come from the users' logs, and must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def figure(value: float | None, style: str = ".4f") -> str:
    return "-" if value is None else format(value, style)


def of_run(metrics: dict[str, Any]) -> RenderableType:
    def line(split: str) -> list[str]:
        one = metrics[split]
        figures = [figure(one[key]) for key in ("auc", "gauc", "logloss")]
        return [split, f"{one['rows']:,}", *figures, figure(one["calibration"], ".3f")]

    headers = ["", "rows", "AUC", "GAUC", "log loss", "calibration"]
    parts: list[RenderableType] = ["", table(headers, map(line, ("valid", "test")), [""])]
    if metrics["domains"]["count"] > 1:
        parts += ["", of_domains(metrics["domains"], metrics["test"]["by_domain"])]
    return Group(*parts, "", f"Model:  {metrics['model']}", f"Report: {metrics['report']}")


def of_domains(
    found: dict[str, Any], tested: dict[str, Any] | None = None, most: int = MOST_DOMAINS_SHOWN
) -> RenderableType:
    largest = sorted(found["domains"], key=lambda domain: -domain["share"])[:most]
    headers = ["domain", "rule", "fit", "rows", "click rate"]
    rows = []
    for one in sorted(largest, key=lambda domain: domain["id"]):
        shares = figure(one["rule_fit"], ".0%"), figure(one["share"], ".1%")
        rows.append([one["id"], one["rule"], *shares, figure(one["click_rate"], ".2%")])
        if tested is not None:
            rows[-1].append(figure(tested.get(str(one["id"]), {}).get("auc")))
    parts: list[RenderableType] = [
        table(headers + ["test AUC"] * (tested is not None), rows, ["rule"])
    ]
    if hidden := len(found["domains"]) - len(largest):
        parts.append(f"... and {hidden} smaller domains, in the report.")
    ranked = sorted(found["importance"].items(), key=lambda item: -item[1])
    if mattered := [f"{printable(name)} {share:.0%}" for name, share in ranked if share >= 0.005]:
        parts += ["", f"Columns that mattered: {', '.join(mattered)}"]
    return Group(*parts)
