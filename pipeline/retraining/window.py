"""The `date=` folders that a night may train on."""

from dataclasses import dataclass
from datetime import UTC, date, datetime

from pipeline.config.job import Job, Retrain
from pipeline.data.io.listing import LogFile, find_files
from pipeline.errors import UserError
from pipeline.storage import Location

EARLIEST = date(1900, 1, 1)


@dataclass(frozen=True)
class Day:
    date: str
    files: tuple[LogFile, ...]


def default_date(settings: Retrain) -> date:
    return earlier(datetime.now(UTC).date(), 1 + settings.lag_days, settings)


def earlier(day: date, periods: int, settings: Retrain) -> date:
    """The first day of the calendar, where it would be before that."""
    if settings.period == "day":
        return date.fromordinal(max(1, day.toordinal() - periods))
    year, month = divmod(max(12, day.year * 12 + day.month - 1 - periods), 12)
    return date(year, month + 1, 1)


def list_window(job: Job, end: date) -> list[Day]:
    """The days with rows, oldest first. A folder with only `_SUCCESS` is a day without traffic."""
    if job.data.valid or job.data.test:
        raise UserError(
            "data.valid and data.test: nightly runs hold out their own rows. Remove both."
        )
    settings = job.retrain
    if earlier(end, settings.window_days - 1, settings) < EARLIEST:
        raise UserError(
            f"The window that ends on {end} starts before {EARLIEST.year}. Check --date, "
            "retrain.window_days and retrain.lag_days."
        )
    dates = [str(earlier(end, back, settings)) for back in reversed(range(settings.window_days))]
    files: dict[str, list[LogFile]] = {day: [] for day in dates}
    for place in job.data.train:
        marked: dict[Location, bool] = {}
        for day in dates:
            folder = Location.of(place) / f"date={day}"
            found = find_files(str(folder))
            if not found and (day == dates[-1] or not (folder / "_SUCCESS").is_file()):
                cure = "Wait for its logs, or give another --date."
                if day != dates[-1]:
                    cure = (
                        f"The window is {dates[0]} to {dates[-1]}: change --date or "
                        "retrain.window_days. If the day had no traffic, give its folder an empty "
                        "_SUCCESS file."
                    )
                raise UserError(f"{folder}: this day of the window is missing. {cure}")
            files[day] += found
            for one in {_day_folder(file, day) for file in found}:
                marked[one] = (one / "_SUCCESS").is_file()
        if any(marked.values()) and not all(marked.values()):
            raise UserError(
                f"{min(marked, key=marked.__getitem__)}: this day has no _SUCCESS file, though "
                "other days do, so it may still be being written. Run again when it is complete."
            )
    return [Day(day, tuple(found)) for day, found in files.items() if found]


def _day_folder(file: LogFile, day: str) -> Location:
    before, folder, _ = file.location.url.rpartition(f"/date={day}")
    return Location(before + folder)
