"""Screens each day once, and keeps the verdicts under OUTPUT/NAME/days."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from pipeline import progress
from pipeline.artifacts.model import ModelFiles
from pipeline.artifacts.run import fingerprint
from pipeline.data.convert.canonical import canonical_schema
from pipeline.data.inputs import Roles
from pipeline.data.io.scan import scan
from pipeline.data.splits import Range, slices, spread
from pipeline.errors import UserError
from pipeline.publishing.sampling import can_score, scored_samples
from pipeline.retraining import day_stats
from pipeline.retraining.day_stats import DayStats
from pipeline.retraining.window import Day
from pipeline.storage import Location
from pipeline.storage.documents import DamagedFile, parsing, read_document, with_checksum

FORMAT = 2
USUAL_DAYS = 7  # the good days that a new one is compared with
NEW_NORMAL_DAYS = 3  # alike and in a row, of which the last is accepted
SAMPLE_ROWS = 100_000
SAMPLE_CHUNKS = 64
WEEK = 7
NO_ROWS = DayStats(0, 0, 0.0, {}, {}, {})


@dataclass(frozen=True)
class Record:
    date: str
    key: str  # of the day's files and the job's columns
    stats: DayStats
    faults: list[str]
    label: str = ""


def check_days(
    folder: Location,
    days: Sequence[Day],
    roles: Roles,
    live: ModelFiles | None,
    live_auc: float | None,
    accept_last: bool,
) -> dict[str, list[str]]:
    """The faults of each day. One whose files have changed is screened again."""
    today, label = days[-1].date, roles.data.label
    if live and live.lineage["signature"]["data"]["label"] != label:
        live = None  # it predicts something else
    keys = {day.date: fingerprint(roles.reader.columns.to_json(), day.files) for day in days}
    saved = [file for file in folder.children() if _is_record(file) and file.name[:10] <= today]
    recent = filter(None, map(_read, saved[-len(days) - 3 * USUAL_DAYS :]))
    records = {record.date: record for record in recent if record.label == label}
    stats, unreadable = {}, {}
    for day in days:
        if day.date not in records or records[day.date].key != keys[day.date]:
            try:
                stats[day.date] = _measure(day, roles, live)
            except UserError as error:
                if day.date == today:
                    raise
                stats[day.date], unreadable[day.date] = NO_ROWS, [str(error)]
    for date, measured in stats.items():
        before = [records[other] for other in sorted(records) if other < date]
        later = [one for other, one in stats.items() if other > date]
        faults = unreadable.get(date) or day_faults(measured, before, later, live_auc)
        if date in records and day_stats.is_same_traffic(records[date].stats, measured):
            faults = records[date].faults and faults  # a day that was accepted stays so
        records[date] = Record(date, keys[date], measured, faults, label)
    if accept_last and records[today].stats.sampled:
        records[today] = replace(records[today], faults=[])
    for date in {*stats, today}:
        fields = asdict(records[date])
        document = with_checksum({"format": FORMAT, "vitals": fields.pop("stats"), **fields})
        (folder / f"{date}.json").write_json(document)
    return {day.date: records[day.date].faults for day in days}


def day_faults(
    day: DayStats, before: list[Record], later: list[DayStats], live_auc: float | None
) -> list[str]:
    if not day.sampled:
        return ["it has no rows"]
    usual = [record.stats for record in before if not record.faults][-USUAL_DAYS:]
    if not usual and len(later) > 1:  # the first day ever has only the following ones to go by
        usual = [one for one in later if one.sampled]

    def repeats(record: Record) -> bool:
        other = record.stats
        return bool(record.faults and other.sampled) and not day_stats.faults(day, [other])

    streak = NEW_NORMAL_DAYS - 1
    has_lasted = len(before) >= streak and all(map(repeats, before[-streak:]))
    # Weekends change how many rows and clicks there are. They do not empty or move a feature.
    is_weekly = len(before) >= WEEK and repeats(before[-WEEK])
    is_weekly = is_weekly and not day_stats.faults(day, usual, live_auc, volume=False)
    is_usable = 0 < day.click_rate < 1 and not day_stats.is_inverted(day)
    return [] if (has_lasted or is_weekly) and is_usable else day_stats.faults(day, usual, live_auc)


def _measure(day: Day, roles: Roles, live: ModelFiles | None) -> DayStats:
    log = scan(day.files)
    if not log.rows:
        return NO_ROWS
    parts = {"day": spread(slices(log, Range()), SAMPLE_CHUNKS)}
    models = {"live": live} if live and can_score(live, log) else {}
    keep = [*canonical_schema(roles.inputs).names, "label"]
    sample = scored_samples(parts, roles.reader, models, SAMPLE_ROWS, keep)["day"]
    seen = live is not None and any(map(live.lineage["seen"].get, map(str, day.files)))
    return day_stats.measure(sample, log.rows, roles.inputs, was_unseen=not seen)


def _is_record(file: Location) -> bool:
    return bool(re.fullmatch(r"\d{4}-\d\d-\d\d\.json", file.name))


def _read(file: Location) -> Record | None:
    try:
        with parsing(file):
            saved = read_document(file, FORMAT)
            stats = DayStats(**saved["vitals"])
            return Record(saved["date"], saved["key"], stats, saved["faults"], saved["label"])
    except DamagedFile as damage:
        progress.note(f"{damage} The day is screened again if it is in the window.")
        return None
