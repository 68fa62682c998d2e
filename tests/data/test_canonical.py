from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.data.columns import NULL_KEY, Columns
from pipeline.data.convert.arrays import MAX_LIST_ITEMS, MAX_STRING_BYTES
from pipeline.data.convert.canonical import canonical
from pipeline.data.convert.containers import as_table
from pipeline.data.convert.keys import FEW, text_key
from pipeline.errors import UserError

ID, LIST, TEXT = Columns(ids=("x",)), Columns(lists=("x",)), Columns(texts=("x",))
NUMBER, NAME = Columns(numbers=("x",)), Columns(names=("x",))
LABEL, WEIGHT, TIME = Columns(label="x"), Columns(weight="x"), Columns(time="x")
TEXT_TYPES = [
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
]
seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def converted(values, columns):
    table = canonical(pa.table({"x": values}), columns, "part-7.parquet")
    table.validate(full=True)
    assert table.column(0).null_count == 0
    return table.column(0).to_pylist()


def test_keys_never_change():
    texts = ["Action", "", "007", "é", "9223372036854775808", "2026-03-04"]
    assert converted(texts, ID) == [
        -7741574642528020353,
        3244421341483603138,
        42849539300347266,
        -606849052844159821,
        -5442973950710896500,
        -1239603140062071733,
    ]


@pytest.mark.parametrize(
    "stored",
    [
        *(pa.array([7, 0, None], kind) for kind in ("int8", "int32", "int64", "uint8", "uint64")),
        *(pa.array([7.0, -0.0, None]).cast(kind) for kind in ("float16", "float32", "float64")),
        pa.array([7.0, 0.0, np.nan]),
        *(
            pa.array([Decimal(7), Decimal(0), None], kind)
            for kind in (pa.decimal32(5), pa.decimal128(38, 18), pa.decimal256(60, 2))
        ),
        *(pa.array(["7", "0", None], kind) for kind in TEXT_TYPES),
        pa.array([b"7", b"0", None], pa.binary(1)),
        pa.array(["7", "0", None]).dictionary_encode(),
        pa.array([7, 0, None]).dictionary_encode(null_encoding="encode"),
        pa.RunEndEncodedArray.from_arrays([1, 2, 3], [7, 0, None]),
        pa.chunked_array([pa.array(part).dictionary_encode() for part in (["7"], ["0", None])]),
        pa.array([1, 7, 0, None, 2])[1:4],
    ],
    ids=lambda stored: str(stored.type),
)
@pytest.mark.parametrize("repeats", [1, FEW])
def test_an_id_is_the_same_however_it_is_stored(stored, repeats):
    column = pa.concat_tables([pa.table({"x": stored})] * repeats)["x"]
    assert converted(column, ID) == [7, 0, NULL_KEY] * repeats
    assert converted(column, NAME) == ["7", "0", "null"] * repeats
    assert converted(column, LIST) == [[7], [0], []] * repeats


def test_large_and_negative_ids_stay_distinct_and_agree_with_their_digits():
    ids = [2**53, 2**53 + 1, -1, 1, 2**63 - 1, -(2**63), 2**63, 2**64 - 1, 10**30]
    keys = converted([str(number) for number in ids], ID)
    assert len({*keys, NULL_KEY}) == len(ids) + 1
    assert converted(pa.array(ids[:6], pa.int64()), ID) == keys[:6]
    assert converted(pa.array(ids[6:8], pa.uint64()), ID) == keys[6:8]
    assert converted(pa.array(map(Decimal, ids), pa.decimal128(38, 2)), ID) == keys


def test_only_plain_digits_are_a_number():
    keys = converted(["7", "007", "+7", " 7", "7\n", "7.0", "٧", "0", "-0", "", "null", None], ID)
    assert len(set(keys)) == len(keys)


def test_booleans_dates_and_uuids_agree_with_their_text():
    assert converted([True, False], ID) == converted(["true", "false"], ID) == [1, 0]
    assert converted([True, False], NAME) == converted(["true", "false"], NAME)
    for day in (date(2026, 3, 4), datetime(2026, 3, 4), datetime(2026, 3, 4, tzinfo=UTC)):
        assert converted([day, None], ID) == converted(["2026-03-04", None], ID)
        assert converted([day, None], NAME) == ["2026-03-04", "null"]
    uuid = UUID(int=12345)
    assert converted(pa.array([uuid.bytes], pa.uuid()), ID) == converted([str(uuid)], ID)


def test_short_fractions_are_the_same_id_in_any_precision():
    single = pa.array([0.1, -2.5, 3], pa.float32())
    decimal = pa.array([Decimal("0.10"), Decimal("-2.50"), Decimal("3.00")])
    for stored in (single, single.cast("float64"), [0.1, -2.5, 3], decimal):
        assert converted(stored, ID) == converted(["0.1", "-2.5", "3"], ID)
        assert converted(stored, NAME) == ["0.1", "-2.5", "3"]


def test_both_spellings_of_an_accent_are_one_id():
    assert converted(["Zu\u0308rich"], ID) == converted(["Z\u00fcrich"], ID)
    assert converted(["Zu\u0308rich", b"\xff"], NAME) == ["Z\u00fcrich", "\\xff"]


awkward_texts = st.one_of(
    st.none(),
    st.binary(max_size=6),
    st.text(max_size=6).map(str.encode),
    st.from_regex(rb"[-+]{0,2}[0-9]{1,21}\n?", fullmatch=True),
    st.integers(-3, 3).flatmap(
        lambda d: st.sampled_from([b"%d" % (s * 2**63 + d) for s in (1, -1)])
    ),
    st.sampled_from([b"true", b"false", b"-", "e\u0301".encode()]),
)


@seeded
@given(st.lists(awkward_texts, max_size=20))
def test_the_vectorised_keys_equal_the_definition(texts):
    texts = texts + [b"filler %d" % index for index in range(FEW + 1)]
    assert converted(pa.array(texts, pa.binary()), ID) == [text_key(text) for text in texts]


@seeded
@given(st.lists(st.none() | st.integers(-(2**63), 2**63 - 1), max_size=60))
def test_integers_digits_and_decimals_agree(ids):
    integers = pa.array(ids, pa.int64())
    keys = converted(integers, ID)
    assert converted(integers.cast(pa.string()), ID) == keys
    assert converted(integers.cast(pa.decimal128(24, 3)), ID) == keys
    assert len(set(keys)) == len(set(ids))


@seeded
@given(
    st.lists(st.none() | st.lists(st.none() | st.text(max_size=3), max_size=4), max_size=30),
    st.sampled_from([pa.list_, pa.large_list, pa.list_view, pa.large_list_view]),
    st.sampled_from(TEXT_TYPES),
    st.integers(0, 5),
)
def test_lists_keep_their_items_but_not_nulls(rows, list_type, item_type, skip):
    stored = pa.array(rows, list_type(item_type))[skip:]
    expected = [[text_key(item) for item in row or [] if item is not None] for row in rows[skip:]]
    assert converted(stored, LIST) == expected


def test_fixed_size_lists_and_lists_of_floats():
    stored = pa.array([[9, 9], [1, np.nan], None, [3, 3]], pa.list_(pa.float64(), 2))
    assert converted(stored[1:], LIST) == [[1], [], [3, 3]]


def test_text_is_its_distinct_lower_case_words_in_any_script():
    texts = ["The cat; THE Cat's 7!", None, "Привет, мир", "हिन्दी भाषा", "東京 cafe\u0301", "..."]
    words = [
        ["the", "cat", "s", "7"],
        [],
        ["привет", "мир"],
        ["हिन्दी", "भाषा"],
        [*"東京", "café"],
        [],
    ]
    assert converted(texts, TEXT) == converted(words, LIST)
    assert converted([["a b", None, "c"], None], TEXT) == converted(["a b c", ""], TEXT)
    assert converted([7, None], TEXT) == [[7], []]


@pytest.mark.parametrize("columns", [ID, LIST, TEXT, NAME, NUMBER])
def test_a_column_of_nulls_is_the_same_in_any_type(columns):
    kinds = (pa.null(), pa.string(), pa.int32(), pa.float64(), pa.bool_())
    assert len({str(converted(pa.nulls(2, kind), columns)) for kind in kinds}) == 1
    assert converted(pa.chunked_array([], pa.string()), columns) == []


def test_numbers_of_any_type():
    for kind in ("int16", "uint64", "float32", pa.decimal128(22, 2), "string"):
        np.testing.assert_equal(converted(pa.array([3, None]).cast(kind), NUMBER), [3, np.nan])
    assert converted([Decimal("1234.57")], NUMBER) == [1234.57]
    assert converted([np.inf, -1e308], NUMBER) == [np.inf, -1e308]
    np.testing.assert_equal(converted([" 1e3", ""], NUMBER), [1000, np.nan])


@pytest.mark.parametrize(
    "stored", [[True, False], [1, 0], [1.0, 0.0], ["1", "0"], ["true", "False"], [Decimal(1), 0]]
)
def test_labels_of_any_type(stored):
    assert converted(stored, LABEL) == [1, 0]


MOMENT = datetime(2026, 3, 4, 5, 6, 7, tzinfo=UTC)
SECONDS = int(MOMENT.timestamp())


@pytest.mark.parametrize(
    ("stored", "unit"),
    [
        *(
            (pa.array([MOMENT], pa.timestamp(unit, zone)), None)
            for unit in ("s", "ms", "us", "ns")
            for zone in (None, "Asia/Tokyo")
        ),
        (["2026-03-04 05:06:07"], None),
        (["2026-03-04T05:06:07Z", "2026-03-04T07:06:07+02:00"], "s"),
        (["2026-03-04T05:06:07.000000000Z", "2026-03-04 05:06:07", "20260304T050607"], None),
        (pa.array([SECONDS], pa.int32()), "s"),
        ([float(SECONDS)], "s"),
        ([Decimal(SECONDS)], "s"),
        ([str(SECONDS * 1000)], "ms"),
        ([SECONDS * 10**9 + 999], "ns"),
    ],
)
def test_times_of_any_type(stored, unit):
    assert set(converted(stored, Columns(time="x", time_unit=unit))) == {SECONDS * 10**6}


def test_a_date_is_its_midnight():
    day = pa.array([date(2026, 3, 4)])
    for stored in (day, day.cast(pa.date64()), ["2026-03-04"], ["20260304"]):
        assert converted(stored, TIME) == converted([datetime(2026, 3, 4)], TIME)


@pytest.mark.parametrize(
    ("stored", "columns", "message"),
    [
        ([0, 2, 2], LABEL, "holds 2 in 2 rows; labels must be 0 or 1"),
        ([0, None], LABEL, "holds null in 1 row; labels must be 0 or 1"),
        ([0.5], LABEL, "holds 0.5"),
        (["yes"], LABEL, 'holds "yes".*0 or 1'),
        ([1, -1], WEIGHT, "not negative"),
        ([np.inf], WEIGHT, "finite"),
        ([2.0**53], ID, "lost digits"),
        (pa.array([2.0**24], pa.float32()), ID, "lost digits"),
        ([0.123456789], ID, "list the column as numeric"),
        ([[1]], ID, "holds lists"),
        ([[[1]]], LIST, "lists of lists"),
        ([{"a": 1}], ID, "name one of its fields"),
        (["cheap"], NUMBER, 'holds "cheap".*list it as categorical'),
        ([[1.0]], NUMBER, "is stored as list"),
        ([SECONDS], TIME, "data.time_unit"),
        ([str(SECONDS)], TIME, "data.time_unit"),
        ([SECONDS * 1000], Columns(time="x", time_unit="s"), "correct data.time_unit"),
        (["04/03/2026"], TIME, 'holds "04/03/2026"'),
        ([MOMENT, None], TIME, "every row needs a time"),
        ([np.zeros(MAX_LIST_ITEMS + 1, np.int8)], LIST, "the limit is 100,000"),
        (["x" * (MAX_STRING_BYTES + 1)], ID, "the limit is 1,048,576"),
        (["x" * (MAX_STRING_BYTES + 1)], TEXT, "the limit is 1,048,576"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_values_are_refused_with_place_column_and_cure(stored, columns, message):
    with pytest.raises(UserError, match=f'^part-7.parquet: column "x" .*{message}'):
        converted(stored, columns)


def test_struct_fields_are_named_with_dots_in_any_case():
    users = [{"Home": {"country": 1}}, {"Home": None}, None]
    table = pa.table({"User": users, "cart": [[{"id": 4}, None, {"id": 5}], None, []]})
    result = canonical(table, Columns(ids=("user.home.country",), lists=("cart.id",)))
    assert result.to_pydict() == {
        "id:user.home.country": [1, NULL_KEY, NULL_KEY],
        "id:cart.id": [[4, 5], [], []],
    }


def test_an_exact_name_wins_and_an_ambiguous_one_is_refused():
    table = pa.table({"Site": [1], "SITE": [2]})
    assert canonical(table, Columns(ids=("SITE",))).to_pydict() == {"id:SITE": [2]}
    with pytest.raises(UserError, match='could mean the columns "Site" and "SITE"'):
        canonical(table, Columns(ids=("site",)))


def test_a_missing_column_suggests_the_near_name():
    with pytest.raises(UserError, match=r'no column "user_di"\. Did you mean "user_id"'):
        canonical(pa.table({"user_id": [1]}), Columns(ids=("user_di",)))


def test_frames_batches_dicts_and_rows_are_tables():
    data = {"x": [7, None], "mixed": [2**70, "a"]}
    texts = {"x": ["7", None], "mixed": [str(2**70), "a"]}
    columns = Columns(ids=("x", "mixed"))
    forms = [
        data,
        pd.DataFrame(data),
        pd.DataFrame(data).set_index("x"),
        pd.DataFrame(texts).astype("category"),
        pa.record_batch(texts),
        [{"x": 7, "mixed": 2**70}, {"mixed": "a"}],
    ]
    for form in forms:
        assert canonical(as_table(form), columns) == canonical(pa.table(texts), columns)


@pytest.mark.parametrize("data", ["logs.parquet", {"x": "one"}, {"x": [1], "y": [1, 2]}])
def test_what_is_no_table_is_refused(data):
    with pytest.raises(UserError, match="table"):
        as_table(data)
