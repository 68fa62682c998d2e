"""On synthetic rows: broken inputs are reported, and another draw of the same rows is not."""

import json
from collections import Counter

import numpy as np
import pytest

from pipeline.data.columns import Columns
from pipeline.data.convert.canonical import canonical
from pipeline.features.kinds import features_of
from pipeline.features.statistics import count, drifts, estimate_statistics, fit_statistics
from tests.encoders import fit_encoder

COLUMNS = Columns(ids=("ad", "user"), lists=("tags",), numbers=("price", "spend", "fans"))


def draw(seed, rows=4_000):
    random = np.random.default_rng(seed)
    return {
        "ad": random.integers(50, size=rows),
        "user": random.integers(4_000, size=rows),  # most are rare, so many are unseen
        "tags": [[tag] * (tag % 3) for tag in random.integers(30, size=rows).tolist()],
        "price": random.lognormal(2.5, 0.7, rows).round(2),
        "spend": random.lognormal(3, 1, rows) * (random.random(rows) < 0.05),
        "fans": random.lognormal(5, 3, rows),
    }


def fitted():
    train = canonical(draw(0), COLUMNS)
    encoder = fit_encoder(features_of(COLUMNS), train, min_count=2)
    nulls = Counter(tags=sum(not tags for tags in draw(0)["tags"]))
    stored = fit_statistics(encoder, nulls, len(train), train, canonical(draw(1), COLUMNS))
    return encoder, json.loads(json.dumps(stored, allow_nan=False))


ENCODER, STORED = fitted()
ESTIMATED = estimate_statistics(ENCODER)


def counted(rows, statistics=STORED):
    table = canonical(rows, COLUMNS)
    return count(statistics, ENCODER, table, ENCODER.encode(table))


def reported(rows, statistics):
    return [(it.column, it.measure) for it in drifts(statistics, counted(rows, statistics))]


@pytest.mark.parametrize("statistics", [STORED, ESTIMATED])
@pytest.mark.parametrize("rows", [0, 1, 3, 20, 4_000])
def test_more_of_the_same_rows_raises_no_alarm(statistics, rows):
    assert not any(reported(draw(seed, rows), statistics) for seed in range(2, 12))


@pytest.mark.parametrize(
    ("column", "change", "measure", "is_estimable"),
    [
        ("price", lambda x: x * 100, "larger", True),
        ("price", lambda x: x / 100, "smaller", True),
        ("price", lambda x: x * 5, "above", False),
        ("price", lambda x: -x, "below", True),
        ("price", lambda x: x * np.nan, "null", True),
        ("price", lambda x: np.where(np.arange(len(x)) % 2, x, np.nan), "null", False),
        ("spend", lambda x: x * 100, "larger", True),
        ("spend", lambda x: x / 100, "smaller", True),
        ("fans", lambda x: x * 100, "larger", False),
        ("fans", lambda x: x / 100, "smaller", False),
        ("ad", lambda x: [f"ad{it}" for it in x], "unseen", True),
        ("user", lambda x: x + 10**6, "unseen", True),
        ("tags", lambda x: [[-1] * len(it) for it in x], "unseen", True),
        ("tags", lambda x: [it or [1] for it in x], "null", False),
    ],
)
def test_a_broken_input_is_reported_and_no_other(column, change, measure, is_estimable):
    rows = draw(2)
    rows[column] = change(rows[column])
    assert reported(rows, STORED) == [(column, measure)]
    if is_estimable:
        assert [name for name, _ in reported(rows, ESTIMATED)] == [column]


def test_the_counts_of_batches_add_up_to_those_of_all_rows():
    rows, total = draw(2), Counter()
    for part in (slice(1), slice(1, 900), slice(900, None)):
        total.update(counted({name: values[part] for name, values in rows.items()}))
    assert total == counted(rows)
    assert total["null:tags"] == sum(not tags for tags in rows["tags"])
    assert (
        total["unseen:user"]
        == (~np.isin(rows["user"], ENCODER.vocabularies.by_table["user"].keys)).sum()
    )
