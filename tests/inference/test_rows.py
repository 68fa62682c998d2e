"""A row's score is its own: in any container, beside any rows, and in any process."""

import json
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import Model, UserError
from pipeline.data.columns import Columns
from pipeline.data.convert.canonical import canonical, converted
from pipeline.data.convert.keys import FEW
from pipeline.storage import Location

RELEASE = Path(__file__).parents[1] / "formats" / "0.2.0"
STORED = json.loads((RELEASE / "expected.json").read_text())
FRAME = pd.DataFrame(STORED["rows"])
seeded = settings(derandomize=True, max_examples=50, deadline=None, database=None)

NULLS = [None, float("nan"), pd.NA, pd.NaT, np.float32("nan")]
NUMBERS = [2, 2.0, "2", "2.0", True, np.True_, False, np.int8(13), np.float32(0.1), 14.5]
NUMBERS += [Decimal("14.00"), 2**53 + 1, 2**63, -(2**70), np.uint64(2**64 - 1), date(2026, 3, 4)]
ids = st.sampled_from([*NULLS, *NUMBERS, "x", b"\xff", "", "True", "phone", "tag07", "category17"])
numbers = st.sampled_from([*NULLS, *NUMBERS, 19.0512345678, 1e300, " 1e1", ""])
bags = ids | st.lists(ids, max_size=3) | st.lists(ids, max_size=3).map(tuple)
cases = st.sampled_from([str.lower, str.upper, str.title])
values = st.fixed_dictionaries(
    {"user_id": ids, "ad_category": ids, "device": ids, "tags": bags, "price": numbers}
    | {"unread": st.sampled_from([object(), {"a": [1, "b"]}, 1j])}
)


@pytest.fixture(scope="module")
def model():
    return Model.load(RELEASE / "ads")


def respelt(row, case):
    return {case(name): value for name, value in row.items()}


@seeded
@given(st.lists(st.tuples(values, cases), min_size=2, max_size=5), st.sampled_from([1, FEW]))
def test_a_row_scores_the_same_in_any_container_and_company(model, drawn, repeats):
    alone = [model.predict([row])[0] for row, _ in drawn] * repeats
    columns = {name: [row[name] for row, _ in drawn] * repeats for name in drawn[0][0]}
    frame = pd.DataFrame(columns, dtype=object)
    rows = [respelt(*pair) for pair in drawn] * repeats
    for container in (rows, columns, frame, frame.to_dict("series")):
        np.testing.assert_allclose(model.predict(container), alone, atol=1e-6)


@seeded
@given(st.lists(st.tuples(ids, numbers, st.lists(ids, max_size=2), cases), min_size=1, max_size=4))
def test_nested_dicts_are_read_as_flat_ones(drawn):
    columns = Columns(("user.id",), ("cart.id",), ("user.bio",), ("user.age", "user.size"))
    flat, nested = [], []
    for key, age, cart, case in drawn:
        user = {"id": key, "bio": key, "age": age, "size": 1}
        flat.append({f"user.{name}": value for name, value in user.items()} | {"cart.id": cart})
        items = [respelt({"id": item}, case) for item in cart]
        nested.append(respelt({"user": respelt(user, case), "cart": items}, case))

    def read(data):
        return [str(pa.array(it).to_pylist()) for it in converted(data, columns).by_name.values()]

    by_column = {
        name: [respelt(row, str.lower)[name] for row in nested] for name in ("user", "cart")
    }
    alone = pa.concat_tables(canonical([row], columns) for row in flat)
    assert read(nested) == read(by_column) == [str(column.to_pylist()) for column in alone.columns]


@pytest.mark.parametrize("orient", ["list", "series", "records"])
def test_a_frames_dicts_of_values_get_its_scores(model, orient):
    scores = model.predict(FRAME[::-1].to_dict(orient))
    np.testing.assert_allclose(scores[::-1], STORED["scores"], atol=1e-6)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FRAME.to_dict(), r'"user_id" is a dict.*to_dict\("list"\)'),
        (FRAME.to_dict("index"), "is a dict"),
        (FRAME.to_dict("split"), "the table"),
        (FRAME.to_dict("tight"), "the table"),
        (STORED["rows"] | {"user_id": set(range(12))}, "is a set"),
        (STORED["rows"] | {"user_id": FRAME[["user_id"]]}, "not one-dimensional"),
        (FRAME.to_dict("series") | {"price": FRAME.price[::-1]}, "different orders"),
        (FRAME.to_dict("records")[0], "single value"),
        (FRAME.iloc[0], "the table"),
        ([{"USER_ID": 1, "User_Id": 2}], "could mean"),
        (FRAME.rename(columns={"price": "prize"}).to_dict("records"), 'Did you mean "prize"'),
    ],
)
def test_a_container_that_could_be_misread_is_refused(model, data, message):
    with pytest.raises(UserError, match=message):
        model.predict(data)


@pytest.mark.parametrize("repeats", [1, FEW])
def test_a_stored_model_reads_7_point_0_as_7_where_it_knew_integers(model, repeats):
    frame = pd.concat([FRAME] * repeats)
    texts = frame.user_id.astype(float).astype(str)
    for ids in (texts, texts.astype("category"), texts + "0"):
        scores = model.predict(frame.assign(user_id=ids))
        np.testing.assert_allclose(scores, STORED["scores"] * repeats, atol=1e-6)
    assert model._columns.integers == ("user_id",)


@pytest.mark.parametrize("repeats", [1, FEW])
def test_only_a_zero_fraction_is_dropped_and_only_in_columns_of_integers(repeats):
    given = ["7.0", "-7.00", "-0.0", "70.0", "7.", "7.01", "07.0", "v7.0", "7.0\n", "70", None]
    meant = ["7", "-7", "0", "70", *given[4:]]
    columns = Columns(ids=("x",), names=("x",), lists=("many",))

    def read(texts, *integers):
        table = pa.table({"x": texts * repeats, "many": [[text] for text in texts] * repeats})
        return canonical(table, columns | Columns(integers=integers)).to_pydict()

    assert read(given, "x", "many") == read(meant)
    assert all(read(given)[name] != values for name, values in read(meant).items())


FORKS = """
import json, os, signal, sys
import numpy as np, torch
from pipeline import Model

torch.set_num_threads(2)
rows = {name: values * 200 for name, values in json.loads(sys.argv[2]).items()}

def in_child(score):
    if not (child := os.fork()):
        signal.alarm(60)
        np.testing.assert_allclose(score()[:12], json.loads(sys.argv[3]), atol=1e-6)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

model = Model.load(sys.argv[1])
in_child(lambda: model.predict(rows))
for _ in range(2):
    model.predict(rows)
    in_child(lambda: model.predict(rows))
    in_child(lambda: Model.load(sys.argv[1]).predict(rows))
"""


def score_in_forks(place):
    arguments = [str(place), json.dumps(STORED["rows"]), json.dumps(STORED["scores"])]
    subprocess.run([sys.executable, "-c", FORKS, *arguments], check=True, timeout=300)


def test_a_forked_child_scores_after_its_parent_has_loaded_or_scored():
    score_in_forks(RELEASE / "ads")


@pytest.mark.slow
def test_a_forked_child_loads_from_object_storage_after_its_parent(s3):
    place = Location.of(f"{s3.bucket}/forks")
    for file in RELEASE.glob("ads/runs/*/model/*"):
        (place / file.name).write_bytes(file.read_bytes())
    score_in_forks(place)
