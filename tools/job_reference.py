"""Makes the job file's reference page and JSON Schema from the job's own definition.

`make docs` writes both, and a test fails when they are stale.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from pipeline.config.job import MAX_DOMAINS, MAX_FEATURES, MAX_METADATA_COLUMNS, Job
from pipeline.config.loader import MAX_BYTES, MAX_DEPTH, MAX_VALUES

_INTRODUCTION = f"""# Job file

<!-- Made by `make docs` from pipeline/config/job.py. -->

A job is a YAML file. Only `name`, `data.train`, `data.label` and `features` are required, and
`mdctr init` writes a first one. A key that is `null` takes its default, one name may stand for a
list of one, and relative paths start at the working directory. An unknown or repeated key is an
error. Any key can be overridden after the file's name:

    mdctr run job.yaml train.workers=2 'domains.metadata=[site, price]'

For completion in an editor, point it at [`pipeline/job.schema.json`](../pipeline/job.schema.json),
which is also in the installed package: `# yaml-language-server: $schema=PATH` on the first line.

A job may have {MAX_FEATURES:,} features, {MAX_METADATA_COLUMNS} metadata columns and \
{MAX_DOMAINS} domains. Its file may have
{MAX_BYTES >> 20} MiB and {MAX_VALUES:,} values, counted with aliases written out, and \
{MAX_DEPTH} levels of nesting.

`run`, `retrain` and `check` print a note for a setting that has no effect, such as `model.rank`
under another tower or `domains.count` beside `domains.column`.
"""


def schema() -> dict[str, Any]:
    """As pydantic makes it, and also allowing what the loader does: nulls, and a list of one."""
    made = Job.model_json_schema()
    for section in (made, *made["$defs"].values()):
        for key, field in section["properties"].items():
            notes = {word: field.pop(word) for word in ("description", "default") if word in field}
            forms = field.pop("anyOf", [field])
            forms += [form["items"] for form in forms if "items" in form]
            if key not in section.get("required", ()) and {"type": "null"} not in forms:
                forms.append({"type": "null"})
            section["properties"][key] = notes | {"anyOf": forms}
    return made


def page() -> str:
    made = Job.model_json_schema()
    lines = [_INTRODUCTION, *_table(made, "")]
    for key, field in made["properties"].items():
        if "$ref" in field:
            section = made["$defs"][field["$ref"].rpartition("/")[2]]
            lines += [
                "",
                f"## `{key}`",
                "",
                section["description"],
                "",
                *_table(section, f"{key}."),
            ]
    return "\n".join(lines) + "\n"


def _table(section: dict[str, Any], prefix: str) -> Iterator[str]:
    yield "| Key | Default | Meaning |\n|---|---|---|"
    for key, field in section["properties"].items():
        if "$ref" in field:
            continue
        default = yaml.safe_dump([field.get("default")], default_flow_style=True).strip()[1:-1]
        default = f"`{default}`" if "default" in field else "required"
        meaning = " ".join(field["description"].split())
        if choices := [c for form in field.get("anyOf", [field]) for c in form.get("enum", ())]:
            meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
        yield f"| `{prefix}{key}` | {default} | {meaning}{_limits(field)} |"


def _limits(field: dict[str, Any]) -> str:
    for form in field.get("anyOf", [field]):
        if most := form.get("items", {}).get("maximum"):
            return f" Up to {form['maxItems']} numbers, each at most {most:,}."
        if most := form.get("maximum"):
            return f" At most {most:,.10g}."
    return ""


def files() -> dict[str, str]:
    return {
        "docs/job.md": page(),
        "pipeline/job.schema.json": json.dumps(schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for name, content in files().items():
        Path(name).write_text(content)
