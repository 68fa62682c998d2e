"""Reads a job from YAML as people type it, with overrides, and says plainly what is wrong."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from os import PathLike
from typing import Any, ClassVar, NoReturn

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pipeline.config.job import Job
from pipeline.errors import UserError, did_you_mean
from pipeline.storage import Location, with_retries

MAX_BYTES = 4 << 20
MAX_VALUES = 100_000
MAX_DEPTH = 16

_MOST_FAULTS_SHOWN = 20
_LONGEST_LINE = 600
_STRUCTURE = (":null", ":seq", ":map", "None")  # the last is the constructor of unknown tags
_PLAINER = {
    "string_type": "give text here, not a list, null or keys",
    "model_type": "this is a section; put keys under it",
    "missing": "this is required",
    "string_pattern_mismatch": "use only letters, digits, _, . and -, as it names a folder",
}


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the job's own types to read: `no` and `007` can name columns.

    It holds a document to the limits as if each alias were written out.
    """

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    yaml_constructors: ClassVar = {  # type: ignore[misc]
        tag: construct if str(tag).endswith(_STRUCTURE) else yaml.SafeLoader.construct_yaml_str
        for tag, construct in yaml.SafeLoader.yaml_constructors.items()
    }

    def __init__(self, text: bytes | str) -> None:
        super().__init__(text)
        self._depth = 0
        self._size = Counter[str]()  # of the document so far
        self._anchored: dict[str | None, Counter[str]] = {}  # the size of each finished anchor

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event, before = self.peek_event(), self._size.copy()
        self._depth += 1
        if self._depth > MAX_DEPTH:
            _refuse(f"this is nested over {MAX_DEPTH} levels deep; check its brackets", event)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._size.update(values=1, characters=len(getattr(event, "value", "")))
            self._anchored[event.anchor] = self._size - before
        elif event.anchor in self._anchored:
            self._size += self._anchored[event.anchor]
        else:
            _refuse("this alias is inside the value that it names; remove it", event)
        for unit, most in {"values": MAX_VALUES, "characters": MAX_BYTES}.items():
            if self._size[unit] > most:
                problem = f"with its aliases written out, the job has over {most:,} {unit}"
                _refuse(f"{problem}; shorten it", event)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                _refuse("a key is one word; put a value with braces or brackets in quotes", key)
            if key.value in seen:
                _refuse(f'the key "{key.value}" is repeated; keep one', key)
            seen.add(key.value)
        return node


def _refuse(problem: str, where: Any) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=where.start_mark)


def load_job(path: str | PathLike[str], overrides: Iterable[str] = ()) -> Job:
    """Reads a job file, local or at a URL, and applies overrides such as `train.workers=2`."""
    file = Location.of(path)
    if not file.is_file():
        beside = (one.name for one in file.parent.children() if one.name.endswith(("yaml", "yml")))
        problem = "this is a folder, and not a job file" if file.children() else "no such job file"
        cure = did_you_mean(file.name, beside) or " `mdctr init` writes one from your logs."
        raise UserError(f"{path}: {problem}.{cure}")
    text = with_retries(file, partial(_first_bytes, file, MAX_BYTES + 1))
    if len(text) > MAX_BYTES:
        raise UserError(
            f"{path}: a job file may have {MAX_BYTES >> 20} MiB. Check that this is the job, and "
            "name many logs by a folder or a glob."
        )
    return build_job(_parse(text, str(path)), overrides, str(path))


def _first_bytes(file: Location, count: int) -> bytes:
    with file.open() as stream:
        return stream.read(count)


def build_job(settings: Any, overrides: Iterable[str], source: str) -> Job:
    """Checks nested settings from `source`, after applying the overrides to them."""
    if not isinstance(settings, dict):
        raise UserError(f"{source}: a job file holds keys such as name, data and features.")
    for override in overrides:
        _apply(override, settings)
    try:
        return Job.model_validate(settings)
    except ValidationError as error:
        lines = (f"{source}: {_shortened(line)}" for line in _explain(error))
        raise UserError("\n".join(lines)) from None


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
        if "'`'" in str(error.problem):
            cure = " Remove the backticks, such as those around pasted code."
        if isinstance(text, bytes) and "\N{NO-BREAK SPACE}".encode() in text:
            cure += " The file holds no-break spaces, as pasted text may; make them plain ones."
        raise UserError(f"{source}{line}: {_shortened(str(error.problem))}.{cure}") from None
    except yaml.reader.ReaderError as error:
        problem = "this is not UTF-8 text; save it as UTF-8"
        if error.encoding == "unicode" and error.character:  # nulls come of UTF-16 or UTF-32
            problem = f"this holds the unprintable character U+{error.character:04X}; remove it"
        raise UserError(f"{source}: {problem}.") from None
    except ValueError, OverflowError:  # PyYAML's scanner, at an escape such as \Uffffffff
        raise UserError(
            f"{source}: an escape or a directive is out of range. Put text with a backslash in "
            "single quotes."
        ) from None


def _shortened(line: str) -> str:
    """Both ends of a message, whose middle may quote any amount of the job."""
    half = _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]}...{line[-half:]}"


def _apply(override: str, settings: dict[str, Any]) -> None:
    key, equals, value = override.partition("=")
    if not equals:
        raise UserError(
            f'"{_shortened(override)}" is no override; write KEY=VALUE, as in train.workers=2.'
        )
    *sections, last = key.strip().split(".")
    for section in sections:
        if not isinstance(settings.get(section), dict):
            settings[section] = {}
        settings = settings[section]
    settings[last] = _parse(value, f"override {_shortened(key)}")


def _explain(error: ValidationError) -> list[str]:
    """One line for each faulty key. An unknown key comes first: it often explains a missing one."""
    by_key: dict[str, list[str]] = {}
    for detail in sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden"):
        key, problem = _locate(detail)
        if key not in by_key and len(by_key) == _MOST_FAULTS_SHOWN:
            break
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
