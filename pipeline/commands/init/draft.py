"""Writes a job for a log: each column's role, judged from a sample, as commented YAML."""

import re
from collections.abc import Iterator, Sequence
from glob import has_magic

import yaml

from pipeline.commands.init.roles import Judgement, assign_roles
from pipeline.commands.init.survey import Column, survey
from pipeline.data.columns import Columns
from pipeline.data.io.listing import list_files
from pipeline.data.io.scan import scan
from pipeline.errors import UserError
from pipeline.progress import printable
from pipeline.storage import Location
from pipeline.towers.catalog import DEFAULT_TOWER, TOWERS

_SPLIT_NAMES = {
    "train": ("train", "training"),
    "valid": ("valid", "validation", "val", "dev"),
    "test": ("test", "testing"),
}
_COMMENT_COLUMN = 36


def draft_job(places: Sequence[str], label: str, name: str | None = None) -> str:
    """The text of a job file that runs as it is."""
    splits = _splits(places)
    log = scan(list_files(splits["train"]))
    if not log.rows:
        raise UserError(f"{log.place}: the files hold no rows. Give a log that has some.")
    log.require(Columns(label=label))
    sample = survey(log, label)
    roles = assign_roles(sample, needs_time_split=len(splits) < len(_SPLIT_NAMES))
    if not any(roles.features.values()):
        reasons = "".join(f"\n  {_scalar(it)}: {why}" for it, why in roles.left_out.items())
        raise UserError(f"{log.place}: no column can be a feature; add some to the log.{reasons}")
    lines = [
        f"# Inferred from {len(sample.labels):,} of {log.rows:,} rows. Read it through: only you",
        "# know which columns are available before the click.",
        f"name: {_scalar(_job_name(name or _folder_name(places[0])))}",
        _line("output: output", "a local folder, or a URL such as s3://bucket/models"),
        "",
        *_data_section(splits, label, sample.labels.mean(), roles),
        "",
        *_features_section(roles),
        "",
        *_domains_section(roles.metadata),
        "",
        "model:",
        _line(f"  tower: {DEFAULT_TOWER}", " | ".join(TOWERS)),
    ]
    return "\n".join(lines) + "\n"


def _splits(places: Sequence[str]) -> dict[str, Sequence[str]]:
    """A folder with `train` and `valid` or `test` in it, as files or folders, holds the splits."""
    found: dict[str, list[str]] = {}
    if len(places) == 1 and not has_magic(places[0]):
        for child in Location.of(places[0]).children():
            # Also train-00001-of-00004.parquet, and split=train.
            stem = re.fullmatch(r"(?:\w+=)?([a-z]+)([-_]\d[^.]*)?(\.parquet)?", child.name.lower())
            for split, spellings in _SPLIT_NAMES.items():
                if stem and stem[1] in spellings:
                    found.setdefault(split, []).append(f"{places[0].rstrip('/')}/{child.name}")
    if "train" not in found or len(found) == 1:
        return {"train": places}
    return {split: found[split] for split in _SPLIT_NAMES if split in found}


def _folder_name(place: str) -> str:
    parts = reversed(Location.of(place).url.split("/"))
    named = (part.removesuffix(".parquet") for part in parts if not re.search(r"[*?\[=]", part))
    return next((part for part in named if part not in _SPLIT_NAMES["train"]), "")


def _job_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).lstrip(".-") or "model"


def _data_section(
    splits: dict[str, Sequence[str]], label: str, click_rate: float, roles: Judgement
) -> Iterator[str]:
    yield "data:"
    for split, places in splits.items():
        listed = ", ".join(map(_scalar, places))
        yield f"  {split}: {listed if len(places) == 1 else f'[{listed}]'}"
    if held_out := [split for split in _SPLIT_NAMES if split not in splits]:
        how = "the latest rows" if roles.time else "rows chosen by a stable hash"
        yield f"  # {' and '.join(held_out)}: {how}"
    yield _line(f"  label: {_scalar(label)}", f"{click_rate:.2%} of rows are 1")
    if roles.time:
        yield f"  time: {_scalar(roles.time.name)}"
        if roles.time.time_unit:
            yield _line(f"  time_unit: {roles.time.time_unit}", "judged by the size of the numbers")
    if roles.group:
        yield _line(f"  group: {_scalar(roles.group.name)}", "GAUC is measured within these")
    if roles.weight:
        yield f"  weight: {_scalar(roles.weight.name)}"


def _features_section(roles: Judgement) -> Iterator[str]:
    yield "features:"
    for kind, columns in roles.features.items():
        if columns:
            yield f"  {kind}:"
            yield from (_line(f"    - {_scalar(it.name)}", _describe(it)) for it in columns)
    if roles.left_out:
        yield "  # Left out:"
        for name, reason in roles.left_out.items():
            yield f"  #   {_scalar(name)}: {printable(reason)}"


def _domains_section(metadata: Sequence[Column]) -> Iterator[str]:
    if not metadata:
        yield "# No column looks like context, so there is one domain. To discover several:"
        yield "# domains:"
        yield "#   metadata: [site, device]"
        return
    yield "domains:"
    yield _line("  metadata:", "domains are discovered from these; or give `column: NAME`")
    yield from (f"    - {_scalar(column.name)}" for column in metadata)


def _describe(column: Column) -> str:
    if column.kind == "list":
        return "lists of ids"
    if column.kind == "text":
        return "free text"
    nulls = f", {column.null_share:.0%} null" if column.null_share >= 0.005 else ""
    return f"{column.distinct:,} values{nulls}"


def _line(setting: str, comment: str) -> str:
    return f"{setting:<{_COMMENT_COLUMN}}  # {comment}"


def _scalar(text: str) -> str:
    """One line of YAML that any parser reads back as `text`."""
    if re.fullmatch(r"[A-Za-z_/][\w./=-]*", text, re.ASCII) and yaml.safe_load(text) == text:
        return text
    quoted = yaml.safe_dump(text, default_style='"', allow_unicode=True, width=2**31)
    return printable(quoted.rstrip("\n"))  # Python's escapes are YAML's too
