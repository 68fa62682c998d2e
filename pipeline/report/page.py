"""Self-contained HTML pages, each a pure function of the JSON that a command prints."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pipeline.progress import counted, printable
from pipeline.report import answer, charts
from pipeline.report.plot import HEIGHT, WIDTH, Chart
from pipeline.report.text import TELLING_ROWS, figure, if_telling

SPLITS = {"test": "test", "holdout": "held-out", "valid": "validation"}


def run_page(metrics: dict[str, Any]) -> str:
    """The report of one run, from its `metrics.json`."""
    splits = {name: metrics[key] for key, name in SPLITS.items() if metrics.get(key)}
    split, scores = next(iter(splits.items()))
    return _render(
        "run.html",
        {"night": None, "gate": None} | metrics,
        splits=splits,
        split=split,
        scores=scores,
    )


def comparison_page(comparison: dict[str, Any]) -> str:
    """The report of `mdctr compare`. The first cell is the baseline."""
    cells = {(cell["partition"], cell["tower"]): cell for cell in comparison["cells"]}
    partitions, towers = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    return _render("comparison.html", comparison, grid=cells, partitions=partitions, towers=towers)


def figure_file(panels: dict[str, Chart]) -> str:
    """An SVG file of titled charts side by side, over the legend of the first."""
    return _render("panels.html", {"panels": panels}, width=WIDTH, height=HEIGHT)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _visible(value: object) -> object:
    """Control characters in the users' values are spelt out, so they cannot reorder the page."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _render(template: str, document: dict[str, Any], **more: Any) -> str:
    environment = Environment(
        loader=PackageLoader("pipeline.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": figure,
        "counted": counted,
        "duration": duration,
        "if_telling": if_telling,
    }
    environment.globals.update(answer=answer, charts=charts, telling_rows=TELLING_ROWS)
    return environment.get_template(template).render(document | more)
