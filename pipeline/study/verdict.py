"""What a comparison's figures say: means, spread, paired tests and a plain verdict."""

from typing import Any

import numpy as np
from scipy import stats

from pipeline.report.answer import SIGNIFICANCE

FIGURES = ("auc", "logloss", "valid_auc")


def summarise(results: dict[tuple[str, str], list[dict[str, Any]]]) -> list[dict[str, Any]]:
    """`results` has a result per seed for each (partition, tower). The first is the baseline."""
    cells: list[dict[str, Any]] = [
        {"partition": partition, "tower": tower, "domains": [one["domains"] for one in runs]}
        | {figure: _spread([one[figure] for one in runs]) for figure in FIGURES}
        for (partition, tower), runs in results.items()
    ]
    adjusted = holm([paired_p_value(cell, cells[0]) for cell in cells])
    for cell, p_value in zip(cells, adjusted, strict=True):
        cell |= {"gain": cell["auc"]["mean"] - cells[0]["auc"]["mean"], "p_value": p_value}
    return cells


def paired_p_value(cell: dict[str, Any], other: dict[str, Any]) -> float | None:
    """Two-sided, for test AUC paired by seed. None where the differences have no spread."""
    gains = np.subtract(cell["auc"]["values"], other["auc"]["values"])
    return float(stats.ttest_1samp(gains, 0).pvalue) if np.ptp(gains) else None


def holm(p_values: list[float | None]) -> list[float | None]:
    """Holm's correction for the number of tests."""
    ranked = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    adjusted, highest = list(p_values), 0.0
    for rank, (p, index) in enumerate(ranked):
        adjusted[index] = highest = max(highest, min(1.0, p * (len(ranked) - rank)))
    return adjusted


def verdict(cells: list[dict[str, Any]]) -> str:
    """Validation picks the best with domains and the best without; test rows then judge the two."""
    split = [c for c in cells if max(c["domains"]) > 1 and c["partition"] != "random"]
    if {cell["partition"] for cell in cells} <= {"none", "random"}:
        return "No verdict: random domains are only a control."
    if not split:
        return "Domains do not help on this data: no partition had more than one."
    best, plain = (
        max(group, key=lambda cell: cell["valid_auc"]["mean"])
        for group in (split, [cell for cell in cells if cell["partition"] == "none"])
    )
    gain, p_value = best["auc"]["mean"] - plain["auc"]["mean"], paired_p_value(best, plain)
    facts = (
        f"{best['tower']} with the {best['partition']} partition is {gain:+.4f} in test AUC from "
        f"{plain['tower']} with one domain"
    )
    if p_value is None:
        return f"No verdict: {facts}, but the seeds do not show the noise. Use more seeds."
    if gain > 0 and p_value < SIGNIFICANCE:
        return f"Domains help on this data: {facts} (p = {p_value:.2g})."
    if p_value < SIGNIFICANCE:
        return f"Domains do not help on this data: {facts} (p = {p_value:.2g})."
    noise = f"which is within the noise of {len(best['domains'])} seeds (p = {p_value:.2g})"
    return f"Domains do not help measurably on this data: {facts}, {noise}."


def _spread(values: list[float]) -> dict[str, Any]:
    spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return {"mean": float(np.mean(values)), "spread": spread, "values": values}
