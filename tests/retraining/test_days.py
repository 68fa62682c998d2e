"""The window of days, and the checks that each must pass."""

import shutil
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from pipeline import UserError
from pipeline.data import synthetic
from pipeline.data.columns import Columns
from pipeline.data.convert.canonical import canonical
from pipeline.retraining import day_stats
from pipeline.retraining.screening import Record, day_faults
from pipeline.retraining.window import default_date, list_window

INPUTS = Columns(ids=("user_id", "site", "weekday", "month"), lists=("tags",), numbers=("price",))
DRIFTING = replace(synthetic.DESIGNS["demo"], drift=0.05, new_ids=0.05)


def stats(day, rows=20_000, **changes):
    table = (
        synthetic.generate(DRIFTING, rows, day).to_pandas().assign(weekday=day % 7, month=day // 5)
    )
    logits = table["click"] + np.random.default_rng(day).normal(size=rows)
    sample = canonical(pa.table(table.assign(**changes)), INPUTS | Columns(label="click"))
    return day_stats.measure(sample.append_column("logit:live", [logits]), rows, INPUTS)


@pytest.fixture(scope="module")
def before():
    return [Record(str(day), "", stats(day), []) for day in range(4)]


def test_ordinary_days_pass_with_their_drift_weekdays_and_months(before):
    history = before[:1]
    for day in range(1, 12):
        assert day_faults(stats(day), history, [], None) == []
        history = [*history, Record(str(day), "", stats(day), [])]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"rows": 3_000}, "3,000 rows"),
        ({"click": lambda t: t.click * (t.index % 3 == 0)}, "click rate"),
        ({"click": lambda t: t.click.to_numpy()[::-1]}, "live model's AUC"),
        ({"site": None}, '"site" is null in 100%'),
        ({"tags": None}, '"tags" is null in 100%'),
        ({"price": lambda t: t.price * 100}, '"price" have shifted'),
        ({"site": "unknown"}, '"site" have shifted'),
    ],
)
def test_a_broken_day_fails_for_its_reason(before, changes, reason):
    (fault,) = day_faults(stats(4, **changes), before, [], None)
    assert reason in fault


@pytest.mark.parametrize(
    ("change", "accepted"),
    [
        ({"price": lambda t: t.price * 100}, [0, 0, 1, 1]),
        ({"click": lambda t: 1 - t.click}, [0] * 4),
    ],
)
def test_a_lasting_shift_becomes_normal_but_inverted_labels_never_do(before, change, accepted):
    history = list(before)
    for day in range(4, 8):
        measured = stats(day, **change)
        history.append(Record(str(day), "", measured, day_faults(measured, history, [], None)))
    assert [not record.faults for record in history[4:]] == accepted


def test_quiet_weekends_are_accepted_from_the_second_on():
    history = []
    for day in range(21):
        measured = stats(day, rows=3_000 if day % 7 > 4 else 10_000)
        history.append(Record(str(day), "", measured, day_faults(measured, history, [], None)))
    assert [int(record.date) for record in history if record.faults] == [5, 6]


def test_a_lower_auc_that_has_become_normal_stays_so(before):
    history = list(before)
    for day in range(4, 11):
        measured = replace(stats(day), auc=0.6, auc_error=0.005)
        history.append(Record(str(day), "", measured, day_faults(measured, history, [], None)))
    assert [int(record.date) for record in history if record.faults] == [4, 5]


def test_a_broken_first_day_is_judged_by_the_following_ones(before):
    assert day_faults(stats(0, site=None), [], [record.stats for record in before], None)


def test_the_default_date_is_yesterday_less_the_lag(job):
    today = datetime.now(UTC).date()
    assert default_date(job("retrain.lag_days=2").retrain) == today - timedelta(3)
    last_month = (today.replace(day=1) - timedelta(1)).replace(day=1)
    assert default_date(job("retrain.period=month").retrain) == last_month


def test_a_missing_or_unfinished_day_is_an_error_and_an_idle_one_is_not(job, log, tmp_path):
    copy = shutil.copytree(log, tmp_path / "log")

    def window():
        return [
            day.date[-2:]
            for day in list_window(
                job(f"data.train={copy}", "retrain.window_days=3"), date(2026, 1, 5)
            )
        ]

    assert window() == ["03", "04", "05"]
    (copy / "date=2026-01-04/_SUCCESS").unlink()
    with pytest.raises(UserError, match="date=2026-01-04: this day has no _SUCCESS"):
        window()
    shutil.rmtree(copy / "date=2026-01-04")
    with pytest.raises(UserError, match="date=2026-01-04: this day of the window is missing"):
        window()
    (copy / "date=2026-01-04").mkdir()
    (copy / "date=2026-01-04/_SUCCESS").touch()
    assert window() == ["03", "05"]
