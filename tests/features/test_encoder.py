import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.data.columns import Columns
from pipeline.data.convert.canonical import canonical
from pipeline.features.encoded import concatenate
from pipeline.features.encoder import Encoder
from pipeline.features.kinds import features_of
from pipeline.features.kinds.numbers import KNOTS
from pipeline.features.vocabulary import fit_vocabulary, reassigned_slots, renew_vocabulary
from pipeline.metrics.sums import KeyedSums
from tests.encoders import fit_encoder

ROOT = Path(__file__).parents[2]
COLUMNS = Columns(ids=("a", "b"), lists=("tags",), numbers=("x",))
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
ids = st.integers(-5, 5) | st.integers(-(2**63) + 1, 2**63 - 1)
rows = st.lists(
    st.tuples(st.none() | ids, ids, st.none() | st.lists(ids, max_size=4), st.none() | st.floats()),
    min_size=1,
    max_size=40,
)


def table(values):
    types = pa.int64(), pa.int64(), pa.list_(pa.int64()), pa.float64()
    arrays = [pa.array(column, kind) for column, kind in zip(zip(*values), types)]  # noqa: B905
    return canonical(pa.table(arrays, ["a", "b", "tags", "x"]), COLUMNS)


def vocabulary(values, min_count=1, max_ids=100):
    keys, counts = np.unique(np.array(values, np.int64), return_counts=True)
    return fit_vocabulary("a", keys, counts, min_count, max_ids)


def fitted(values):
    return fit_encoder(features_of(COLUMNS), table(values))


@quick
@given(rows, rows)
def test_slots_are_those_of_a_plain_dictionary(train, later):
    encoder = fitted(train)
    encoded = encoder.encode(table(train + later))
    a, b, tags, _ = zip(*train, *later, strict=True)
    found = *encoded.array("id").T, encoded.arrays["bag:tags"].slots
    tags = [tag for some in tags for tag in some or ()]
    vocabularies = encoder.vocabularies.by_table.values()
    for known, values, slots in zip(vocabularies, (a, b, tags), found, strict=True):
        own = {None: 0} | {key: known.first_known + i for i, key in enumerate(known.keys.tolist())}
        for value, slot in zip(values, slots, strict=True):
            assert slot == own[value] if value in own else 1 <= slot <= known.hashed


@quick
@given(rows, rows)
def test_a_row_encodes_the_same_alone_in_a_batch_and_after_saving(train, later):
    encoder = fitted(train)
    saved = Encoder.from_tensors(encoder.features, encoder.to_tensors())
    together = encoder.encode(table(later))
    alone = concatenate([saved.encode(table([row])) for row in later])
    np.testing.assert_equal(alone.flat(), together.flat())
    backwards = together[np.arange(len(later))[::-1]]
    np.testing.assert_equal(backwards.flat(), encoder.encode(table(later[::-1])).flat())


@quick
@given(rows, rows)
def test_any_number_gets_a_bounded_place_in_its_order(train, later):
    places = fitted(train).encode(table(later)).array("number")[:, 0]
    values = np.array([row[3] for row in later], float)
    assert (places[np.isnan(values)] == -1).all()
    ordered = places[np.argsort(values)][: (~np.isnan(values)).sum()]
    assert ((ordered >= 0) & (ordered <= KNOTS - 1)).all()
    assert (np.diff(ordered) >= 0).all()


def test_slots_are_the_same_in_another_process():
    code = "from tests.features.test_encoder import some_slots; print(some_slots())"
    other = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert other.strip() == str(some_slots())
    assert len(set(some_slots())) > 1


def some_slots():
    columns = Columns(ids=("a",))
    train, later = (
        canonical(pa.table({"a": ids}), columns) for ids in ([*"known ids"], [*"unseen ids"])
    )
    encoder = fit_encoder(features_of(columns), train)
    return encoder.encode(later).array("id")[:, 0].tolist()


def test_the_most_frequent_ids_win_the_slots():
    assert vocabulary([7] * 5 + [8] * 9 + [9] * 3 + [1], 2, 2).keys.tolist() == [8, 7]


def test_counting_stays_bounded_and_keeps_the_frequent_ids():
    sums, random = KeyedSums(capacity=1_000), np.random.default_rng(0)
    for _ in range(100):
        keys = np.r_[random.integers(10**6, 10**15, 20_000), np.arange(10).repeat(100)]
        sums.add(*np.unique(keys, return_counts=True))
        assert sum(len(part[0]) for part in sums._parts) < 300_000
    keys, counts = sums.totals()
    assert keys[:10].tolist() == list(range(10))
    assert counts[:10] == pytest.approx(10_000, abs=100 * 21_000 / 1_001)


def test_renewal_keeps_known_slots_and_evicts_the_stalest():
    def renew(old, values, generation):
        return renew_vocabulary(old, *np.unique(values, return_counts=True), 1, 4, generation)

    first = vocabulary([1, 1, 1, 2, 2, 3])
    second = renew(first, [1, 3, 4], 1)
    third = renew(second, [1, 5, 5, 6], 2)
    assert second.keys.tolist() == [1, 2, 3, 4]
    assert third.keys.tolist() == [1, 5, 3, 6]  # 2 was the stalest; then the later of 3 and 4
    assert (reassigned_slots(second, third) - third.first_known).tolist() == [1, 3]
    assert renew(third, [1, 3, 5, 6, 7], 3).keys.tolist() == [1, 5, 3, 6]  # none in use makes way
