"""The paper's Figure 1: test accuracy against the number of domains, a panel for each learner."""

from math import log2
from typing import Any

from pipeline.report.charts import colour, count_scale
from pipeline.report.page import figure_file
from pipeline.report.plot import Chart, Point, Scale, Series, plot


def accuracy_against_count(rows: list[dict[str, Any]]) -> str:
    """An SVG file, from the `rows` of a study's result."""
    learners = dict.fromkeys(row["learner"] for row in rows)
    return figure_file({one: _panel([r for r in rows if r["learner"] == one]) for one in learners})


def _panel(rows: list[dict[str, Any]]) -> Chart:
    counts = [point["count"] for row in rows for point in row.get("curve", ())]
    series, chosen = [], []
    for index, row in enumerate(rows):
        if "curve" in row:
            points = [Point(log2(point["count"]), point["accuracy"]) for point in row["curve"]]
            series.append(Series(points, colour(index), row["partition"]))
            chosen.append(Point(log2(row["count"]), row["accuracy"], radius=7))
        else:
            ends = [Point(log2(count), row["accuracy"]) for count in (min(counts), max(counts))]
            look = "guide" if row["domains"] == 1 else f"level {colour(index)}"
            series.append(Series(ends, look, row["partition"], dots=False))
    series.append(Series(chosen, "ring", "Chosen K", line=False))
    across = count_scale(max(counts), min(counts))
    chart = plot(series, across, Scale("test accuracy", percent=True))
    assert chart is not None
    return chart
