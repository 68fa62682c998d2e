import pickle
import shlex
import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.data.columns import NULL_KEY, Columns
from pipeline.data.convert.canonical import canonical
from pipeline.data.io import chunks, reading
from pipeline.data.io.listing import LogFile, list_files
from pipeline.data.io.reading import read, read_raw
from pipeline.data.io.scan import scan
from pipeline.data.io.unify import conform
from pipeline.errors import UserError
from pipeline.storage import Location

COLUMNS = Columns(
    ids=("ad", "site", "user.country"),
    lists=("tags",),
    numbers=("price",),
    label="click",
    time="at",
)
CLEAN = pa.table(
    {
        "ad": [1, None, 3, 3],
        "site": ["é", "007", None, "東京"],
        "user": [{"country": "de", "age": 3}, None, {"country": None}, {"country": "fr"}],
        "tags": [[1, 2], [], None, [None, 5]],
        "price": [1.5, None, 0.0, 2.0],
        "click": [0, 1, 0, 1],
        "at": [datetime(2026, 3, day) for day in (1, 2, 3, 4)],
    }
)


def write(path, table, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(table), sink, **options)
    Location.of(path).write_bytes(sink.getvalue().to_pybytes())


def log_at(place):
    return scan(list_files([str(place)]))


def rows_at(place, columns=COLUMNS):
    log = log_at(place)
    log.require(columns)
    parts = [read(pickle.loads(pickle.dumps(chunk)), columns) for chunk in log.chunks]
    assert all(column.num_chunks == 1 for part in parts for column in part.columns)
    assert [len(part) for part in parts] == [chunk.rows for chunk in log.chunks]
    return pa.concat_tables(parts)


def assert_same(actual, expected):
    assert actual.schema == expected.schema
    np.testing.assert_equal(actual.to_pydict(), expected.to_pydict())


def replaced(**columns):
    return pa.table({name: columns.get(name, CLEAN[name]) for name in CLEAN.column_names})


def retyped(**types):
    return replaced(**{name: CLEAN[name].cast(kind) for name, kind in types.items()})


VARIANTS = {
    "narrow": retyped(ad="int32", price="float32", click="bool", at=pa.date32()),
    "pandas": retyped(ad="float64", click="float64", site="large_string", at="timestamp[ns]"),
    "text": retyped(ad="string", click="string", price="string", at="string"),
    "decimal": retyped(ad=pa.decimal128(20), price=pa.decimal128(9, 2), site="binary"),
    "views": retyped(ad="uint64", site="string_view", tags=pa.large_list(pa.string())),
    "zoned": retyped(at=pa.timestamp("ms", "America/New_York")),
    "dictionary": replaced(site=CLEAN["site"].dictionary_encode()),
    "reordered": CLEAN.select(CLEAN.column_names[::-1]).append_column("extra", [[1, 2, 3, 4]]),
    "upper case": CLEAN.rename_columns([name.upper() for name in CLEAN.column_names]),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dictionary_rows", [1, 10_000])
def test_files_that_differ_in_storage_read_as_the_clean_log(
    tmp_path, monkeypatch, variant, dictionary_rows
):
    monkeypatch.setattr(reading, "DICTIONARY_ROWS", dictionary_rows)
    write(tmp_path / "part-0.parquet", CLEAN)
    write(tmp_path / "part-1", pa.concat_tables([VARIANTS[variant]] * 50), row_group_size=90)
    write(tmp_path / "part-2.parquet", {"unrelated": pa.array([], pa.string())})
    assert_same(rows_at(tmp_path), canonical(pa.concat_tables([CLEAN] * 51), COLUMNS))
    assert log_at(tmp_path).lacking(COLUMNS) == {}


def test_int96_times(tmp_path):
    table = replaced(at=[datetime(year, 1, 1) for year in (1, 1970, 2026, 9999)])
    write(tmp_path / "a", table, use_deprecated_int96_timestamps=True, store_schema=False)
    assert_same(rows_at(tmp_path), canonical(table, COLUMNS))


def test_a_feature_that_older_files_lack_is_null_there_and_counted(tmp_path):
    write(tmp_path / "0", CLEAN.drop_columns(["user", "tags"]))
    write(tmp_path / "1", replaced(user=pa.nulls(4), tags=pa.nulls(4, pa.int32())))
    write(tmp_path / "2", CLEAN)
    rows, log = rows_at(tmp_path), log_at(tmp_path)
    assert rows["id:user.country"].to_pylist()[:8] == [NULL_KEY] * 8
    assert rows["id:tags"].to_pylist()[:9] == [[]] * 8 + [[1, 2]]
    assert log.lacking(COLUMNS) == {"user.country": 8, "tags": 4}
    assert (log.is_list("TAGS"), log.is_list("ad")) == (True, False)
    assert (log.is_float("price"), log.is_float("ad")) == (True, False)
    assert {"user.age", "tags"} <= set(log.names)


def test_files_that_hold_none_of_the_columns_keep_their_rows(tmp_path):
    for name in "ab":
        write(tmp_path / name, CLEAN)
    assert len(read(log_at(tmp_path).chunks[0], Columns(ids=("absent",)))) == 8


@pytest.mark.parametrize("place", ["", "date=2026-03-04/hour=7"])
def test_partition_columns_are_features_and_times(tmp_path, place):
    write(tmp_path / "date=2026-03-04/hour=7/app=true/a b.parquet", {"other": [0, 1]})
    stored = pa.table({"date": [date(2026, 3, 4)] * 2, "hour": [7, 7], "app": [True, True]})
    columns = Columns(ids=("date", "hour", "app"), numbers=("hour",), time="DATE")
    assert_same(rows_at(tmp_path / place, columns), canonical(stored, columns))


def test_only_the_needed_columns_are_fetched(tmp_path):
    write(tmp_path / "a", CLEAN)
    fetched = reading.fetch(log_at(tmp_path).chunks[0].spans[0], ("AD", "user.country"))
    assert fetched.flatten().column_names == ["ad", "user.country"]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.lists(st.integers(0, 9) | st.integers(0, 4_000_000), max_size=5), max_size=6))
def test_chunks_cover_every_row_once_and_in_order(sizes):
    files = [LogFile(Location(f"/{index}"), 1, "") for index in range(len(sizes))]
    position = 0
    for chunk in chunks.cut(zip(files, sizes, strict=True)):
        assert chunk.start == position
        assert 0 < chunk.rows <= chunks.WHOLE_GROUP_ROWS
        for span in chunk.spans:
            index = files.index(span.file)
            before = sum(map(sum, sizes[:index])) + sum(sizes[index][: span.groups.start])
            assert before + span.skip == position
            assert span.whole == (span.rows == sum(sizes[index][group] for group in span.groups))
            position += span.rows
    assert position == sum(map(sum, sizes))


def test_many_tiny_files_share_chunks(tmp_path):
    for index in range(600):
        pq.write_table(pa.table({"n": [index]}), tmp_path / f"part-{index}")
    assert len(log_at(tmp_path).chunks) == 2
    assert rows_at(tmp_path, Columns(ids=("n",)))["id:n"].to_pylist() == list(range(600))


def test_one_huge_row_group_is_read_in_ranges(tmp_path):
    count = 2 * chunks.WHOLE_GROUP_ROWS + 1
    write(tmp_path / "a", {"n": np.arange(count)}, row_group_size=count, use_dictionary=False)
    assert len(log_at(tmp_path).chunks) == 3
    assert np.array_equal(rows_at(tmp_path, Columns(ids=("n",)))["id:n"], np.arange(count))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (replaced(click=[0, 1, 2, 0]), 'column "click" holds 2; labels must be 0 or 1'),
        (replaced(click=[0, 1, None, 0]), 'column "click" holds null; labels'),
        (replaced(click=pa.nulls(4)), 'column "click" holds null; labels'),
        (replaced(click=["y", "n", "y", "n"]), 'column "click" holds "n"'),
        (CLEAN.drop_columns("click"), 'there is no column "click", which every file needs'),
        (CLEAN.drop_columns("at"), 'there is no column "at", which every file needs'),
        (retyped(at="int64"), 'column "at" holds numbers.*data.time_unit'),
        (replaced(at=[date(2026, 3, 4), None, None, None]), 'column "at" holds null'),
        (replaced(ad=[1e17] * 4), 'column "ad" .*lost digits'),
        (replaced(ad=[[1]] * 4), 'column "ad" holds lists'),
        (replaced(site=[{"a": 1}] * 4), 'column "site" is stored as struct'),
        (replaced(price=["cheap"] * 4), 'column "price" holds "cheap"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_footers_reveal_the_bad_file(tmp_path, bad, message):
    write(tmp_path / "part-0", CLEAN)
    write(tmp_path / "part-1", bad)
    with pytest.raises(UserError, match=f"part-1: {message}"):
        log_at(tmp_path).require(COLUMNS)


def test_a_label_of_one_class_is_refused_but_not_a_file_of_one(tmp_path):
    write(tmp_path / "0", replaced(click=[0] * 4))
    with pytest.raises(UserError, match='"click" holds 0 in every row'):
        log_at(tmp_path).require(COLUMNS)
    write(tmp_path / "1", replaced(click=[1] * 4))
    assert len(rows_at(tmp_path)) == 8


def test_a_feature_in_no_file_suggests_the_near_name(tmp_path):
    write(tmp_path / "a", CLEAN)
    with pytest.raises(UserError, match=r'"prize" in any file\. Did you mean "price"'):
        log_at(tmp_path).require(Columns(numbers=("prize",)))
    with pytest.raises(UserError, match='"prize", which the model needs'):
        log_at(tmp_path).require(Columns(numbers=("prize",)), to_score=True)


def test_reading_names_the_file_where_footers_are_silent(tmp_path):
    write(tmp_path / "part-0", CLEAN)
    write(tmp_path / "part-1", replaced(click=[0, 2, 2, 1]), write_statistics=False)
    with pytest.raises(UserError, match='part-1: column "click" holds 2 in 2 rows'):
        rows_at(tmp_path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda good: good[:-100], "truncated"),
        (lambda good: b"", "truncated"),
        (lambda good: good[:-200] + b"\xff" * 192 + good[-8:], "damaged"),
        (lambda good: good[:4] + b"\xff" * 60 + good[64:], "damaged"),
        (lambda good: b'{"a": 1}\n', "looks like JSON"),
        (lambda good: b"ORC" + good[3:-4], "an ORC file"),
        (lambda good: b"# Notes on these logs", "not a parquet file"),
    ],
)
def test_a_broken_file_is_named(tmp_path, damage, message):
    path = tmp_path / "part.parquet"
    write(path, CLEAN)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=f"part.parquet: .*{message}"):
        rows_at(tmp_path)


def test_the_command_offered_for_csv_converts_it(tmp_path):
    (tmp_path / "IN.csv").write_text("click,ad\n0,7\n1,8\n")
    with pytest.raises(UserError, match="looks like CSV") as refusal:
        log_at(tmp_path)
    _, *arguments = shlex.split(str(refusal.value).splitlines()[-1])
    subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True)
    assert log_at(tmp_path / "OUT.parquet").rows == 2


def test_a_file_that_changes_or_goes_after_the_scan(tmp_path):
    write(tmp_path / "a", CLEAN)
    (chunk,) = log_at(tmp_path).chunks
    write(tmp_path / "a", CLEAN.slice(1))
    with pytest.raises(UserError, match="a: the file has changed since"):
        read(chunk, COLUMNS)
    (tmp_path / "a").unlink()
    with pytest.raises(UserError, match="a: the file has gone"):
        read(chunk, COLUMNS)


@pytest.mark.parametrize("small_file_bytes", [0, 1 << 20])
def test_a_store_is_read_through_an_outage(tmp_path, monkeypatch, small_file_bytes):
    root = Location.of(f"memory://{tmp_path}")
    for name in "abc":
        write(root / name, CLEAN)
    failures = [ConnectionResetError()]

    def flaky(method):
        def call(*arguments, **options):
            if failures:
                raise failures.pop()
            return method(*arguments, **options)

        return call

    monkeypatch.setattr("pipeline.data.io.parquet.SMALL_FILE_BYTES", small_file_bytes)
    for name in ("cat_file", "_open"):
        monkeypatch.setattr(MemoryFileSystem, name, flaky(getattr(MemoryFileSystem, name)))
    assert_same(rows_at(root), canonical(pa.concat_tables([CLEAN] * 3), COLUMNS))
    assert not failures
    root.remove()


def test_raw_rows_keep_their_storage_and_gain_the_partitions(tmp_path):
    write(tmp_path / "day=1/site=ignored/a", VARIANTS["narrow"])
    ((file, table),) = read_raw(log_at(tmp_path).chunks[0])
    assert file.location.name == "a"
    assert table == VARIANTS["narrow"].append_column("day", [["1"] * 4])


@pytest.mark.parametrize("variant", VARIANTS)
def test_files_that_differ_conform_to_one_schema_with_the_same_meaning(tmp_path, variant):
    write(tmp_path / "0", CLEAN.drop_columns("price"))
    write(tmp_path / "1", replaced(user=[{"COUNTRY": "de"}, None, None, None]))
    write(tmp_path / "2", VARIANTS[variant])
    log = log_at(tmp_path)
    schema = log.unified_schema()
    whole = pa.concat_tables(conform(table, schema) for _, table in read_raw(log.chunks[0]))
    assert whole.schema == schema
    assert_same(canonical(whole, COLUMNS), rows_at(tmp_path))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([2**53, None], [7.5]),
        (pa.array([2**64 - 1], pa.uint64()), [-1]),
        ([Decimal("0.1234567890123456789")], [10**18]),
        ([10**15], ["a"]),
    ],
)
def test_conforming_loses_no_digits(tmp_path, first, second):
    tables = [pa.table({"x": first}), pa.table({"x": second})]
    for index, table in enumerate(tables):
        write(tmp_path / str(index), table)
    schema = log_at(tmp_path).unified_schema()
    for table in tables:
        after, before = conform(table, schema)["x"][0].as_py(), table["x"][0].as_py()
        assert after == before or after == str(before)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([[1]], [{"a": 1}]),
        ([2**53 + 1], [7.0]),
        ([[-(2**53) - 1]], [[7.0]]),
        ([Decimal("0.1234567890123456789")], [0.5]),
    ],
)
def test_no_schema_is_offered_that_would_change_a_value(tmp_path, first, second):
    write(tmp_path / "0", {"x": first})
    write(tmp_path / "1", {"x": second})
    assert log_at(tmp_path).unified_schema() is None
