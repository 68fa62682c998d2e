"""Whatever a job file holds, it loads or is refused in a few lines."""

import os
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import Job, UserError, load_job
from pipeline.config.loader import MAX_BYTES, dump_job, keys_named
from pipeline.retraining.window import default_date, earlier, list_window

CLEAN = "name: ads\ndata: {train: logs, label: click}\nfeatures: {categorical: [user]}\n"
SECTIONS = Job.model_json_schema()["$defs"]
KEYS = sorted(
    {key for s in SECTIONS.values() for word in s["properties"] for key in keys_named(word)}
)


def aliases(levels, first="[x, x]", form="[{}]"):
    """Each level names the one below nine times."""
    more = (f"&a{n + 1} {form.format(', '.join([f'*a{n}'] * 9))}" for n in range(levels))
    return f"[&a0 {first}, {', '.join(more)}]"


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    file = tmp_path_factory.mktemp("limits") / "job.yaml"

    def load(content, *overrides):
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_job(file, overrides)

    return load


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (aliases(12), "over 100,000 values"),
        (aliases(12, "{k: v}", "{{<<: [{}]}}"), "over 100,000 values"),
        (aliases(4, "x" * 2_000), "over 4,194,304 characters"),
        ("&a [*a]", "alias is inside the value"),
        ("[" * 2_000 + "]" * 2_000, "nested over 16 levels"),
        ("{a: " * 2_000 + "}" * 2_000, "nested over 16 levels"),
        ("{path: models}", "output: give text here"),
        ("[models]", "output: give text here"),
        ("{[a]: b}", "a key is one word"),
        ("!!set {a}", "expected a scalar"),
        ("!!python/name:os.system", "could not determine a constructor"),
        (r'"\Uffffffff"', "escape or a directive is out of range"),
        (r'"a\0b"', "null character"),
        (r'"\ud800"', "output: "),
        ("a\x1bb", r"unprintable character U\+001B"),
        ("x" * 256, "each name in it 255"),
        ("*" + "x" * 9_000, "undefined alias"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_hostile_value_is_refused_in_a_file_and_in_an_override(load, value, message):
    for arguments in ([f"{CLEAN}output: {value}\n"], [CLEAN, f"output={value}"]):
        with pytest.raises(UserError, match=message) as caught:
            load(*arguments)
        assert len(str(caught.value)) < 1_000


@pytest.mark.parametrize(
    ("content", "overrides", "message"),
    [
        (CLEAN, ["output." + "a." * 2_000 + "a=1"], "output: give text here"),
        (CLEAN, ["data.train=[logs, null]"], "data.train: give text here"),
        (CLEAN, ["model=star"], "model: this is a section"),
        (CLEAN, ["name=" + "é" * 128], "name: a path may have"),
        (CLEAN, ["train.seed=!!int x"], "train.seed: should be a valid integer"),
        (CLEAN, ["data.negative_sampling_rate=1e-320"], "greater than or equal to"),
        (CLEAN, [f"model.layers={[8] * 65}"], "at most 64"),
        (CLEAN + "".join(f"k{n}: 1\n" for n in range(500)), [], "k0: unknown key"),
        (CLEAN + "#" * MAX_BYTES, [], "may have 4 MiB"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_refusal_is_short(load, content, overrides, message):
    with pytest.raises(UserError, match=message) as caught:
        load(content, *overrides)
    assert len(str(caught.value).splitlines()) <= 20


def test_ordinary_aliases_merges_tags_and_path_objects_work(load):
    more = "domains: {<<: {count: !!int 3}, metadata: &m [site, !!str 7], categorical: *m}"
    domains = load(CLEAN + more).domains
    assert (domains.count, domains.metadata, domains.categorical) == (3, *[("site", "7")] * 2)
    assert Job(**load(CLEAN).model_dump() | {"output": Path("a/b")}).output == "a/b"


def numbers_in(schema):
    if isinstance(schema, dict) and schema.get("type") in ("integer", "number"):
        yield schema
    elif isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from numbers_in(part)


def test_every_number_has_an_upper_limit():
    numbers = list(numbers_in(SECTIONS))
    assert len(numbers) > 20
    assert [one for one in numbers if not one.keys() & {"maximum", "exclusiveMaximum"}] == []


@pytest.mark.parametrize("period", ["day", "month"])
def test_no_window_overflows_the_calendar(load, period):
    with pytest.raises(UserError, match=r"retrain\.window_days: .* 36500"):
        load(CLEAN, "retrain.window_days=9999999")
    job = load(CLEAN, f"retrain={{period: {period}, window_days: 36500, lag_days: 36500}}")
    assert earlier(date(50, 1, 1), 36_500, job.retrain) == date.min
    for end in (date.min, default_date(job.retrain)):
        with pytest.raises(UserError, match="starts before 1900"):
            list_window(job, end)
    with pytest.raises(UserError, match="is missing"):
        list_window(job, date.max)


SYNTAX = [
    *"[]{},:-?|>'\"#%\\\n\t \0\x85\ufeff\udc80=~",
    *("&a ", "*a", "<<: ", ": ", "\n  ", "\n- ", "\n---\n", "%YAML 1.1\n", "%TAG ! ", "!%ff "),
    *(
        f"!!{tag} "
        for tag in [
            "int",
            "float",
            "bool",
            "timestamp",
            "binary",
            "set",
            "omap",
            "map",
            "seq",
            "null",
            "merge",
        ]
    ),
    *("null", "auto", "nan", "1e999", "-1", "0.5", "2", "9" * 30, "\\ud800", "s3://", "click"),
]
TEXT = st.lists(st.sampled_from(SYNTAX) | st.text(max_size=3), max_size=6).map("".join)
EDITS = st.lists(st.tuples(st.integers(0, len(CLEAN)), TEXT), max_size=2)
OVERRIDES = st.lists(st.tuples(st.sampled_from([*KEYS, "name", "output"]), TEXT), max_size=1)


@settings(derandomize=True, deadline=None, max_examples=int(os.getenv("FUZZ_EXAMPLES", "100")))
@given(EDITS, OVERRIDES)
def test_any_text_is_refused_or_gives_a_job_that_is_saved_whole(load, edits, overrides):
    text = CLEAN
    for at, inserted in edits:
        text = text[:at] + inserted + text[at:]
    try:
        job = load(text.encode(errors="surrogateescape"), *map("=".join, overrides))
    except UserError:
        return
    assert load(dump_job(job)) == job
