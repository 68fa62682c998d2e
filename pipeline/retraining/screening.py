"""Screens each day once, and keeps the verdicts under OUTPUT/NAME/days."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from pipeline.inputs import Roles
from pipeline.logs.canonical import canonical_schema
from pipeline.logs.scan import scan
from pipeline.logs.splits import Range, slices
from pipeline.modelfiles import ModelFiles
from pipeline.retraining import health
from pipeline.retraining.health import Vitals
from pipeline.retraining.sampling import scored_samples, spread
from pipeline.retraining.window import Day
from pipeline.runfolder import fingerprint
from pipeline.storage import Location, require_format

FORMAT = 1
USUAL_DAYS = 7  # the good days that a new one is compared with
NEW_NORMAL_DAYS = 3  # alike and in a row, of which the last is accepted
SAMPLE_ROWS = 100_000
SAMPLE_PIECES = 64


@dataclass(frozen=True)
class Record:
    date: str
    key: str  # of the day's files and the job's columns
    vitals: Vitals
    faults: list[str]


def screen(
    folder: Location,
    days: Sequence[Day],
    roles: Roles,
    live: ModelFiles | None,
    live_auc: float | None,
    accept_last: bool,
) -> dict[str, list[str]]:
    """The faults of each day. One whose files have changed is screened again."""
    columns = roles.reader.columns
    keys = {day.date: fingerprint(columns.to_json(), day.files) for day in days}
    saved = [
        file for file in folder.children() if not file.is_draft and file.name[:10] <= days[-1].date
    ]
    records = {record.date: record for record in map(_read, saved[-len(days) - 3 * USUAL_DAYS :])}
    new = [
        day for day in days if day.date not in records or records[day.date].key != keys[day.date]
    ]
    vitals = _measure(new, roles, live)
    for date, measured in vitals.items():
        before = [record for record in sorted(records.values(), key=_date) if record.date < date]
        later = [one for other, one in vitals.items() if other > date]
        records[date] = Record(
            date, keys[date], measured, day_faults(measured, before, later, live_auc)
        )
    if accept_last:
        records[days[-1].date] = replace(records[days[-1].date], faults=[])
    for date in {*vitals, days[-1].date}:
        (folder / f"{date}.json").write_json({"format": FORMAT, **asdict(records[date])})
    return {day.date: records[day.date].faults for day in days}


def day_faults(
    day: Vitals, before: list[Record], later: list[Vitals], live_auc: float | None
) -> list[str]:
    if not day.sampled:
        return ["it has no rows"]
    usual = [record.vitals for record in before if not record.faults][-USUAL_DAYS:]
    if not usual and len(later) > 1:  # the first day ever has only the following ones to go by
        usual = [one for one in later if one.sampled]
    found = health.faults(day, usual, live_auc)
    streak = before[-(NEW_NORMAL_DAYS - 1) :]
    has_lasted = len(streak) == NEW_NORMAL_DAYS - 1 and all(
        record.faults and record.vitals.sampled and not health.faults(day, [record.vitals])
        for record in streak
    )
    is_usable = 0 < day.click_rate < 1 and not health.is_inverted(day)
    return [] if has_lasted and is_usable else found


def _measure(days: Sequence[Day], roles: Roles, live: ModelFiles | None) -> dict[str, Vitals]:
    keep = canonical_schema(roles.inputs).names + ["label"]  # noqa: RUF005
    trained_until = (live and live.lineage["date"]) or ""
    vitals = {}
    for day in days:
        log, is_new = scan(day.files), day.date > trained_until
        if not log.rows:
            vitals[day.date] = Vitals(0, 0, 0.0, {}, {}, {})
            continue
        parts = {"day": spread(slices(log, Range()), SAMPLE_PIECES)}
        models = {"live": live} if live and is_new else {}
        sample = scored_samples(parts, roles.reader, models, SAMPLE_ROWS, keep)["day"]
        vitals[day.date] = health.measure(sample, log.rows, roles.inputs)
    return vitals


def _read(file: Location) -> Record:
    saved = require_format(file.read_json(), FORMAT, file)
    return Record(saved["date"], saved["key"], Vitals(**saved["vitals"]), saved["faults"])


def _date(record: Record) -> str:
    return record.date
