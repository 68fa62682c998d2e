"""Inline SVG charts. pygal lays them out, and the page's style sheet colours them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any

import pygal
from markupsafe import Markup
from pygal.etree import etree
from pygal.style import Style

from pipeline.progress import printable

WIDTH, HEIGHT = 460, 280
_STYLE = Style(label_font_size=12, major_label_font_size=12, title_font_size=12)


@dataclass(frozen=True)
class Point:
    x: float | None
    y: float | None
    hint: str = ""  # shown on hovering
    radius: float = 3
    text: str = ""  # drawn inside the dot


@dataclass(frozen=True)
class Series:
    points: Sequence[Point]
    look: str  # CSS classes
    name: str = ""  # in the legend
    line: bool = True
    dots: bool = True


@dataclass(frozen=True)
class Scale:
    title: str = ""
    percent: bool = False
    ticks: dict[float, str] | None = None
    margin: float = 0.04  # of the span, on each side

    def label(self, value: float) -> str:
        return f"{round(100 * value, 6) + 0:g}%" if self.percent else f"{round(value, 8) + 0:g}"


@dataclass(frozen=True)
class Chart:
    svg: Markup
    legend: list[Series]


def plot(series: Sequence[Series], x: Scale, y: Scale, width: int = WIDTH) -> Chart | None:
    """Points that lack a coordinate are left out. None if no dot remains."""
    drawn = [(one, points) for one in series if (points := list(filter(_is_known, one.points)))]
    if not any(one.dots for one, _ in drawn):
        return None
    every = [point for _, points in drawn for point in points]
    chart = pygal.XY(
        css=[],
        js=[],
        style=_STYLE,
        width=width,
        height=HEIGHT,
        margin=10,
        show_legend=False,
        min_scale=3,
        max_scale=7,
        x_title=x.title,
        y_title=y.title,
        xrange=_span([point.x for point in every], x),
        range=_span([point.y for point in every], y),
        x_labels=_labels(x),
        y_labels=_labels(y),
        show_x_labels=x.ticks != {},
        show_y_labels=y.ticks != {},
        x_value_formatter=x.label,
        value_formatter=y.label,
    )
    for one, points in drawn:
        values = [{"value": (p.x, p.y), "node": {"r": round(p.radius, 1)}} for p in points]
        chart.add("", values, stroke=one.line, show_dots=one.dots)
    svg = chart.render_tree()
    _strip(svg)
    for index, (one, points) in enumerate(drawn):
        for group in svg.findall(f".//g[@class='series serie-{index} color-{index}']"):
            group.set("class", f"series {one.look}")
            for dot, point in zip(group.findall("g[@class='dots']"), points, strict=False):
                _annotate(dot, point)
    markup = Markup(etree.tostring(svg, encoding="unicode"))
    return Chart(markup, [one for one, _ in drawn if one.name])


def _is_known(point: Point) -> bool:
    return all(value is not None and isfinite(value) for value in (point.x, point.y))


def _span(values: list[Any], scale: Scale) -> tuple[float, float]:
    low, high = min(values), max(values)
    margin = (high - low) * scale.margin or abs(high) / 20 or 0.01
    return low - margin, high + margin


def _labels(scale: Scale) -> list[dict[str, Any]] | None:
    return [{"value": at, "label": text} for at, text in (scale.ticks or {}).items()] or None


def _strip(svg: Any) -> None:
    """Drops what serves pygal's own scripts and styles, and its random id and dated comments."""
    del svg.attrib["id"]
    for parent in list(svg.iter()):
        for child in list(parent):
            is_comment = not isinstance(child.tag, str)
            if is_comment or child.tag in ("defs", "desc", "title", "rect"):
                parent.remove(child)


def _annotate(dot: Any, point: Point) -> None:
    circle = dot.find("circle")
    if point.text:
        place = {"x": circle.get("cx"), "y": circle.get("cy"), "class": "inside"}
        etree.SubElement(dot, "text", place).text = point.text
    if point.hint:
        etree.SubElement(dot, "title").text = printable(point.hint)
