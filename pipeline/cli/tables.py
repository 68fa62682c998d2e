"""The tables that commands end with on the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from pipeline.progress import counted, printable
from pipeline.report.answer import MARKS, POOLED, SIGNIFICANCE
from pipeline.report.text import comparison_lines, figure, if_telling, publication_lines

MOST_DOMAINS_SHOWN = 20
MOST_ENTRIES_SHOWN = 30


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], left: Sequence[str]) -> Table:
    columns = [
        Column(name, justify="left" if name in left else "right", overflow="fold", no_wrap=False)
        for name in headers
    ]
    result = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        result.add_row(*(Text(printable(str(cell))) for cell in row))
    return result


def of_run(metrics: dict[str, Any]) -> RenderableType:
    def line(split: str) -> list[str]:
        one = metrics[split]
        figures = [figure(one[key]) for key in ("auc", "gauc", "logloss")]
        return [split, f"{one['rows']:,}", *figures, figure(one["calibration"], ".3f")]

    held_out = "test" if "test" in metrics else "holdout"
    headers = ["", "rows", "AUC", "GAUC", "log loss", "calibration"]
    parts: list[RenderableType] = ["", table(headers, map(line, ("valid", held_out)), [""])]
    if metrics["domains"]["count"] > 1:
        parts += ["", of_domains(metrics["domains"], metrics[held_out]["by_domain"])]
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
            rows[-1].append(figure(if_telling(tested.get(str(one["id"]), {})).get("auc")))
    parts: list[RenderableType] = [table(headers + ["AUC"] * (tested is not None), rows, ["rule"])]
    if hidden := len(found["domains"]) - len(largest):
        parts.append(f"... and {hidden} smaller domains, in the report.")
    ranked = sorted(found["importance"].items(), key=lambda item: -item[1])
    if mattered := [f"{printable(name)} {share:.0%}" for name, share in ranked if share >= 0.005]:
        parts += ["", f"Columns that mattered: {', '.join(mattered)}"]
    return Group(*parts)


def of_partition(result: dict[str, Any]) -> RenderableType:
    found = result["domains"]
    notes = [printable(note) for note in found["notes"]]
    return Group("", of_domains(found, most=found["count"]), *notes)


def of_check(result: dict[str, Any]) -> RenderableType:
    def placed(shards: int) -> str:
        return "replicated" if not shards else counted(shards, "shard")

    splits = [
        [name, f"{'' if one['by'] == 'files' else 'about '}{one['rows']:,}", one["by"]]
        for name, one in result["splits"].items()
    ]
    tables = [
        [name, f"{one['ids']:,}", f"{one['bytes'] / 1e6:,.1f}", placed(one["column_shards"])]
        for name, one in sorted(result["tables"].items(), key=lambda item: -item[1]["bytes"])
    ]
    lacking = [
        f'{rows:,} rows are in files that lack "{printable(name)}".'
        for name, rows in result["rows_lacking"].items()
    ]
    workers = counted(result["workers"], f"{result['device']} worker")
    return Group(
        "",
        table(["split", "rows", "by"], splits, ["split", "by"]),
        "",
        table(["feature", "ids (estimated)", "MB", "table"], tables, ["feature", "table"]),
        "",
        *lacking,
        f"The job is ready: {workers}, with about "
        f"{result['embedding_bytes_per_worker'] / 1e6:,.0f} MB of embeddings and their state each.",
    )


def of_comparison(result: dict[str, Any]) -> RenderableType:
    def line(cell: dict[str, Any]) -> list[str]:
        low, high = min(cell["domains"]), max(cell["domains"])
        return [
            *(cell["partition"], cell["tower"], f"{low}-{high}" if low < high else str(low)),
            f"{cell['auc']['mean']:.4f} ± {figure(cell['auc']['spread'])}",
            *(
                figure(cell["logloss"]["mean"]),
                f"{cell['gain']:+.4f}",
                figure(cell["p_value"], ".3f"),
            ),
        ]

    headers = ["partition", "tower", "domains", "test AUC", "log loss", "gain", "p"]
    cells = table(headers, map(line, result["cells"]), headers[:2])
    return Group("", cells, "", result["verdict"], f"Report: {result['report']}")


def of_publication(result: dict[str, Any]) -> RenderableType:
    lines = publication_lines(result)
    return Group(of_run(result), *[""] * bool(lines), *map(printable, lines))


def of_night(result: dict[str, Any]) -> RenderableType:
    headline = {
        "publish": "Published the model of {date}.",
        "hold": "The model of {date} is held for you to publish, and the live model stays:",
        "reject": "The model of {date} was rejected, and is not published:",
        "quarantine": "Day {date} is quarantined, and the live model stays:",
        "skip": "There is nothing to do for {date}:",
    }[result["outcome"]].format(date=result["date"])
    override = {
        "hold": [f"When that is as it should be: mdctr publish JOB --run {result.get('run')}"],
        "reject": [f"To publish it anyway: mdctr publish JOB --run {result.get('run')}"],
        "quarantine": ["If the day is sound, run again with --accept-day."],
    }.get(result["outcome"], [])
    reasons = [f"  {printable(reason)}" for reason in result["reasons"]]
    figures = [of_run(result)] if "model" in result else []
    compared = comparison_lines(result.get("against"))
    return Group(*figures, "", *compared, headline, *reasons, *override)


def of_history(result: dict[str, Any]) -> RenderableType:
    if not result["runs"]:
        return "Nothing has been published yet."

    def change(details: dict[str, Any]) -> list[str]:
        against = details.get("against") or {}
        against = {} if against.get("note") else against  # the rows were not new to both
        return [figure(against.get("auc_gain"), "+.4f"), figure(against.get("auc_gain_error"))]

    rows = [
        [
            *(
                one["number"],
                one["at"][:16].replace("T", " "),
                one["action"],
                one["run"] or one["date"] or "",
            ),
            *(one["details"].get("start", ""), *change(one["details"])),
            "; ".join(one["reasons"]),
        ]
        for one in result["runs"][-MOST_ENTRIES_SHOWN:]
    ]
    headers = ["#", "UTC", "verdict", "run", "start", "AUC change", "±", "why"]
    paired = "A change is against the model that was live, on rows that neither had trained on."
    live = "There is no live model."
    if result["live"]:
        live = f"Live: {result['live']}, {result['age_hours']:.1f} hours old"
        live += ", which is too old." if result["too_old"] else "."
    return Group(table(headers, rows, [*headers[1:5], "why"]), "", paired, live)


def of_study(result: dict[str, Any]) -> RenderableType:
    """The paper's Table 1, with the number of domains and the test against none."""
    lines: list[list[object]] = []
    for learner in dict.fromkeys(row["learner"] for row in result["rows"]):
        lines += [[]] * bool(lines)
        for row in (row for row in result["rows"] if row["learner"] == learner):
            column = f" ({row['column']})" if "column" in row else ""
            accuracy = f"{100 * row['accuracy']:.2f} {row['marks']}".rstrip()
            p_value = figure(row["p_values"].get(POOLED), ".2g")
            name = f"{row['partition']}{column} + {learner}"
            lines.append([name, accuracy, row["domains"], p_value])
    headers = ["Partition + MDL", result["name"], "domains", "p against no domains"]
    key = ", ".join(f"{mark} {rival}" for rival, mark in MARKS.items())
    return Group(
        "",
        table(headers, lines, left=headers[:2]),
        "",
        f"Accuracy in percent on {result['test_rows']:,} test rows. A learned partition is marked "
        f"where it is better (paired t-test, p < {SIGNIFICANCE}) than: {key}.",
        Text(f"Figure: {result['figure']}"),
    )
