"""Reads a job from YAML as people type it, with overrides, and says plainly what is wrong."""

from collections.abc import Iterable
from os import PathLike
from typing import Any, ClassVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pipeline.errors import UserError, did_you_mean
from pipeline.job import Job
from pipeline.storage import Location

_PLAINER = {
    "missing": "this is required",
    "string_pattern_mismatch": "use only letters, digits, _, . and -, as it names a folder",
}


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the job's own types to read: `no` and `007` can name columns."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f'the key "{key.value}" is repeated; keep one'
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def load_job(path: str | PathLike[str], overrides: Iterable[str] = ()) -> Job:
    """Reads a job file, local or at a URL, and applies overrides such as `train.workers=2`."""
    file = Location.of(path)
    if not file.is_file():
        beside = (one.name for one in file.parent.children() if one.name.endswith(("yaml", "yml")))
        problem = "this is a folder, and not a job file" if file.children() else "no such job file"
        cure = did_you_mean(file.name, beside) or " `mdctr init` writes one from your logs."
        raise UserError(f"{path}: {problem}.{cure}")
    return build_job(_parse(file.read_bytes(), str(path)), overrides, str(path))


def build_job(settings: Any, overrides: Iterable[str], source: str) -> Job:
    """Checks nested settings from `source`, after applying the overrides to them."""
    if not isinstance(settings, dict):
        raise UserError(f"{source}: a job file holds keys such as name, data and features.")
    for override in overrides:
        _apply(override, settings)
    try:
        return Job.model_validate(settings)
    except ValidationError as error:
        raise UserError("\n".join(f"{source}: {line}" for line in _explain(error))) from None


def dump_job(job: Job) -> str:
    return yaml.safe_dump(job.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def keys_named(word: str) -> list[str]:
    """The job's keys that are this word, or end in it."""
    keys = []
    for name, field in Job.model_fields.items():
        inner = getattr(field.annotation, "model_fields", None)
        keys += [f"{name}.{key}" for key in inner] if inner else [name]
    return [key for key in keys if f".{key}".endswith(f".{word}")]


def _parse(text: bytes | str, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cure = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        if isinstance(text, bytes) and "\N{NO-BREAK SPACE}".encode() in text:
            cure += " The file holds no-break spaces, as pasted text may; make them plain ones."
        raise UserError(f"{source}{line}: {error.problem}.{cure}") from None
    except yaml.YAMLError:
        raise UserError(f"{source}: this is not UTF-8 text; save it as UTF-8.") from None


def _apply(override: str, settings: dict[str, Any]) -> None:
    key, equals, value = override.partition("=")
    if not equals:
        raise UserError(f'"{override}" is no override; write KEY=VALUE, as in train.workers=2.')
    *sections, last = key.strip().split(".")
    for section in sections:
        if not isinstance(settings.get(section), dict):
            settings[section] = {}
        settings = settings[section]
    settings[last] = _parse(value, f"override {key}")


def _explain(error: ValidationError) -> list[str]:
    """One line for each faulty key. An unknown key comes first: it often explains a missing one."""
    by_key: dict[str, list[str]] = {}
    for detail in sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden"):
        key, problem = _locate(detail)
        if problem not in by_key.setdefault(key, []):
            by_key[key].append(problem)
    return [f"{key}{': ' * bool(key)}{', or '.join(problems)}" for key, problems in by_key.items()]


def _locate(detail: ErrorDetails) -> tuple[str, str]:
    section: Any = Job
    path: list[str] = []
    for part in map(str, detail["loc"]):
        if not (isinstance(section, type) and issubclass(section, BaseModel)):
            break  # what follows names a list item or one side of a union
        path.append(part)
        if part not in section.model_fields:
            known = section.model_fields
            hint = did_you_mean(part, known) or f" The keys here are {', '.join(known)}."
            return ".".join(path), f"unknown key.{hint}"
        section = section.model_fields[part].annotation
    problem = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return ".".join(path), _PLAINER.get(detail["type"], problem)
