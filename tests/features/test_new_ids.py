"""Training for the ids that a model has not seen."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import Model, run_job
from pipeline.commands.retrain import retrain
from pipeline.config.loader import build_job
from pipeline.data.columns import NULL_KEY, Columns
from pipeline.features.new_ids import drop_ids, dropout_rates, new_id_shares
from pipeline.metrics.formulas import sigmoid

FIRST = date(2026, 7, 1)


def day_of_ads(day, rows=40_000):
    """Each ad lives one day. Good ones are shown more, so rare ones are poor ones."""
    random = np.random.default_rng(day)
    quality = random.normal(size=3_000)
    shown = np.exp(2 * quality.clip(max=2))
    ad, slot = random.choice(3_000, rows, p=shown / shown.sum()), random.integers(5, size=rows)
    clicks = random.random(rows) < sigmoid(-3 + 0.7 * quality[ad] + 0.2 * slot)
    return {"ad": day * 10_000 + ad, "slot": slot, "price": random.random(rows), "click": clicks}


@pytest.fixture
def ads(cluster, tmp_path):
    for day in range(6):
        (folder := tmp_path / "logs" / f"date={FIRST + timedelta(day)}").mkdir(parents=True)
        pq.write_table(pa.table(day_of_ads(day)), folder / "part.parquet")
    settings = {
        "name": "ads",
        "output": str(tmp_path / "output"),
        "data": {"train": str(tmp_path / "logs"), "label": "click"},
        "features": {"categorical": ["ad", "slot"], "numeric": ["price"]},
        "train": {"workers": 1, "epochs": 2},
    }
    return lambda *overrides: build_job(settings, overrides, "job")


def calibration(model, day):
    rows = day_of_ads(day)
    return Model.load(model).predict(rows).sum() / rows["click"].sum()


@pytest.mark.parametrize("time", ["date", "null"])
def test_a_run_is_calibrated_on_a_day_of_new_ads(ads, time):
    metrics = run_job(ads(f"data.time={time}"))
    assert 0.9 < calibration(metrics["model"], 6) < 1.1
    assert metrics["data"]["features"]["ad"]["dropout"] > 0.5
    assert metrics["data"]["features"]["slot"]["dropout"] == 0


@pytest.mark.slow
def test_every_night_is_calibrated_on_the_next_days_new_ads(ads):
    for day in range(1, 6):
        night = retrain(ads("retrain.window_days=2"), FIRST + timedelta(day))
        assert night["outcome"] == "publish"
        assert 0.9 < calibration(night["model"], day + 1) < 1.1


@pytest.mark.parametrize("share", [0, 0.3])
def test_ids_that_are_merely_rare_do_not_count_as_new(share):
    random = np.random.default_rng(0)
    train, valid = (random.zipf(1.1, rows) for rows in (80_000, 10_000))
    valid = np.where(random.random(10_000) < share, -valid, valid)
    assert np.isin(valid, train, invert=True).mean() > 0.25
    tables = (pa.table({"id:user": keys}) for keys in (train, valid))
    rates = dropout_rates(*new_id_shares(*tables, Columns(ids=("user",))))
    assert rates.get("user", 0) == pytest.approx(share, abs=0.04)


def test_dropout_hides_ids_and_list_items_at_their_rates_and_leaves_nulls():
    keys = np.where(np.arange(20_000) % 10, 7, NULL_KEY)
    lists = pa.array([[1, 2, 3], []] * 10_000, pa.large_list(pa.int64()))
    rows = pa.table({"id:ad": keys, "id:tags": lists, "id:slot": keys})
    dropped = drop_ids(rows, {"ad": 0.4, "tags": 0.2}, np.arange(20_000))
    ads, tags = dropped["id:ad"].to_numpy(), dropped["id:tags"].combine_chunks()
    assert (ads[keys == 7] != 7).mean() == pytest.approx(0.4, abs=0.02)
    assert (ads[keys == NULL_KEY] == NULL_KEY).all()
    assert (tags.values.to_numpy() != lists.values.to_numpy()).mean() == pytest.approx(
        0.2, abs=0.02
    )
    assert tags.offsets == lists.offsets
    assert dropped["id:slot"] == rows["id:slot"]
