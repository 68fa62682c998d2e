"""Each chart of the pages, from the JSON that it shows. None where there is nothing to draw."""

from collections.abc import Sequence
from math import ceil, log2, sqrt
from typing import Any

from pipeline.report.answer import TOWERS, chosen_candidate
from pipeline.report.plot import WIDTH, Chart, Point, Scale, Series, plot
from pipeline.report.text import figure

COLOURS = 10
NUMBERED_DOMAINS = 12
_SPLIT_LOOKS = {"validation": "c1", "training": "c9"}
_CURVES = {"transfer": "Transfer metric", "mmc": "MMC metric", "column": "A single column"}


def colour(index: int) -> str:
    return f"c{index % COLOURS}"


def domain_map(domains: list[dict[str, Any]]) -> Chart | None:
    if len({tuple(one["position"]) for one in domains}) < 2:
        return None
    ranked = sorted(domains, key=lambda one: -one["share"])
    largest = 22 if len(domains) <= NUMBERED_DOMAINS else 13
    series = []
    for rank, one in enumerate(ranked):
        radius = max(3, largest * sqrt(one["share"] / ranked[0]["share"]))
        number = str(one["id"]) if rank < NUMBERED_DOMAINS and radius >= 8 else ""
        x, y = one["position"]
        point = Point(x, y, f"{one['id']}: {one['rule']}", radius, number)
        series.append(Series([point], f"bubble {colour(one['id'])}", line=False))
    # An unseen frame gives both axes one scale, so that distances can be compared.
    xs, ys = zip(*(one["position"] for one in domains), strict=True)
    shape = 1.7
    half = max((max(xs) - min(xs)) / shape, max(ys) - min(ys)) / 2
    x, y = (max(xs) + min(xs)) / 2, (max(ys) + min(ys)) / 2
    corners = [Point(x + side * half * shape, y + side * half) for side in (-1, 1)]
    frame, blank = Series(corners, "", line=False, dots=False), Scale(ticks={}, margin=0.12)
    return plot([frame, *series], blank, blank)


def choice_of_count(domains: dict[str, Any]) -> Chart | None:
    tried = [one for one in domains["candidates"] if one["method"] in _CURVES]
    if not tried:
        return None
    most = max(one["count"] for one in tried)
    series = [Series([Point(0, 0), Point(log2(most), 0)], "guide", dots=False)]
    for index, (method, name) in enumerate(_CURVES.items()):
        curve = sorted((one for one in tried if one["method"] == method), key=lambda c: c["count"])
        for one in curve:
            ends = [Point(log2(one["count"]), one["gain"] + s * one["error"]) for s in (-1, 1)]
            series.append(Series(ends, f"whisker {colour(index)}", dots=False))
        points = [_candidate_point(one) for one in curve]
        series.append(Series(points, colour(index), name, line=method != "column"))
    if chosen := chosen_candidate(domains):
        series.append(Series([_candidate_point(chosen, 8)], "ring", "Chosen", line=False))
    return plot(series, count_scale(most), Scale("log loss saved", percent=True))


def count_scale(most: int, least: int = 1) -> Scale:
    """For points whose x is the base-2 logarithm of a number of domains."""
    powers = range(ceil(log2(least)), int(log2(most)) + 1)
    return Scale("domains", ticks={power: str(2**power) for power in powers})


def _candidate_point(one: dict[str, Any], radius: float = 3) -> Point:
    name = one.get("column", one["method"])
    hint = f"{name}, {one['count']}: {one['gain']:+.2%} ± {one['error']:.2%}"
    return Point(log2(one["count"]), one["gain"], hint, radius)


def learning(train: dict[str, Any], curves: dict[str, str], title: str) -> Chart | None:
    """`curves` names the keys of the history to draw. The last is the one that is ringed."""
    history, series = train["history"], []

    def points(key: str, entries: list[dict[str, Any]], radius: float) -> list[Point]:
        return [Point(e["epoch"], e.get(key), figure(e.get(key)), radius) for e in entries]

    for key, name in curves.items():
        shown = points(key, history, 3 if len(history) <= 40 else 1.5)
        series.append(Series(shown, _SPLIT_LOOKS.get(name.lower(), "c0"), name))
    kept = [entry for entry in history if entry["epoch"] == train["best_epoch"]]
    series.append(Series(points(list(curves)[-1], kept, 8), "ring", "Best", line=False))
    epochs = [entry["epoch"] for entry in history]
    ticks = {epochs[0]: f"{epochs[0]:g}"} if len(epochs) == 1 else _whole_ticks(epochs)
    return plot(series, Scale("epoch", ticks=ticks), Scale(title))


def _whole_ticks(values: Sequence[float]) -> dict[float, str] | None:
    """Up to ten whole numbers across the values, or None if they span fewer than two."""
    whole = range(ceil(min(values, default=0)), int(max(values, default=0)) + 1)
    return {at: str(at) for at in whole[:: ceil(len(whole) / 10)]} if len(whole) > 1 else None


def calibration(splits: dict[str, dict[str, Any]]) -> Chart | None:
    series, top = [], 0.0
    for name, scores in splits.items():
        bins = scores["calibration_curve"]
        points = [Point(b["mean_score"], b["click_rate"], f"{b['rows']:,} rows") for b in bins]
        top = max([top, *(point.x or 0 for point in points)])
        series.append(Series(points, _SPLIT_LOOKS.get(name, "c0"), name.capitalize()))
    ideal = Series([Point(0, 0), Point(top, top)], "guide", "Perfect", dots=False)
    scales = Scale("predicted", percent=True), Scale("observed", percent=True)
    return plot([ideal, *reversed(series)], *scales)


def sparsity(by_layer: list[list[float]], band: list[float]) -> Chart | None:
    count = len(by_layer[0])
    series = [
        Series([Point(-0.5, edge), Point(count - 0.5, edge)], "guide", name, dots=False)
        for edge, name in zip(band, ("Target band", ""), strict=True)
    ]
    for layer, shares in enumerate(by_layer):
        points = [
            Point(domain, share, f"domain {domain}: {figure(share, '.1%')}", 4 - 2 * (count > 40))
            for domain, share in enumerate(shares)
        ]
        series.append(Series(points, colour(layer), f"Layer {layer + 1}", line=False))
    across = Scale("domain", ticks=_whole_ticks(range(count)) or {0: "0"}, margin=0.01)
    return plot(series, across, Scale("units pruned", percent=True, margin=0.15))


def seeds(cells: list[dict[str, Any]], partitions: dict[str, str]) -> Chart | None:
    """Every seed's test AUC, grouped by partition, with the towers side by side."""
    towers, places = list(dict.fromkeys(cell["tower"] for cell in cells)), list(partitions)
    baseline = [Point(x, cells[0]["auc"]["mean"]) for x in (-0.5, len(places) - 0.5)]
    series = [Series(baseline, "guide", "Baseline", dots=False)]
    for index, tower in enumerate(towers):
        shift, points = 0.22 * (index - (len(towers) - 1) / 2), []
        for cell in (cell for cell in cells if cell["tower"] == tower):
            x, auc = places.index(cell["partition"]) + shift, cell["auc"]
            points += [Point(x, value, figure(value)) for value in auc["values"]]
            mean = [Point(x + side, auc["mean"]) for side in (-0.08, 0.08)]
            series.append(Series(mean, f"mean {colour(index)}", dots=False))
        series.append(Series(points, f"faint {colour(index)}", TOWERS.get(tower, tower), False))
    across = Scale(ticks=dict(enumerate(partitions.values())), margin=0.001)
    return plot(series, across, Scale("test AUC"), 2 * WIDTH)
