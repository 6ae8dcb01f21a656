"""Finds the columns of an export that hold the opening and closing times, and reads their cells."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import islice

from truckroll.inputs.common.times import date_order, read_time
from truckroll.inputs.tables.sheet import Sheet, is_blank
from truckroll.settings.sources import DateOrder

TITLES = {
    "time": (
        *("timestamp", "date time", "call date", "start time", "call time", "created at", "created", "created time"),
        *("opened at", "opened", "started at", "start", "event time", "created date", "date created", "time", "date"),
    ),
    "closed": (
        *("resolved at", "solved at", "closed at", "resolved time", "closed time", "close time", "closed on"),
        *("resolution date", "date closed", "closed date", "close date", "resolved", "closed"),
    ),
}
_AMBIGUOUS = ("time", "call time")  # these columns often hold a duration
# Where a date and its time of day are in two columns.
_DATE_AND_CLOCK_TITLES = {
    "time": (("date", "call date", "day", "created date"), ("time of day", "start time", "created time", *_AMBIGUOUS)),
    "closed": (("closed date", "close date", "date closed"), ("closed time", "close time", "time closed")),
}
_SAMPLE = 50  # cells that show what a column holds
_LONGEST_CLOCK = len("12:00:00 PM")
_SERIAL_DAY = re.compile(r"[3-6]\d{4}[.,]\d+")
_SERIAL_DATE = re.compile(r"([3-6]\d{4})([.,]0+)?")
_DAY_ZERO = date(1899, 12, 30)
_OVER_A_DAY = re.compile(r"(2[5-9]|[3-9]\d|[1-9]\d\d+):\d\d(:\d\d)?")
_UNDER_FOUR_HOURS = re.compile(r"0?[0-3]:\d\d(:\d\d)?")
_FEWEST_TO_JUDGE = 3  # rows; the latest ticket or two may well be from the night


def choose_columns(sheet: Sheet, column: str, named: str | None) -> None:
    """Sets the sheet's position for `column`, and for "`column` day" if the date has a column of its own.

    It looks at the cells too, since "Time", "Call time" and "Resolved time" often hold durations. `named` is the title
    that the settings give. Raises BadSetup.
    """
    days, clocks = map(sheet.find, _DATE_AND_CLOCK_TITLES[column])
    chosen = sheet.find([named or ""])
    if chosen and chosen[0] in days:
        days = chosen
    elif chosen:
        clocks = [at for at in chosen if at in clocks]
    candidates = chosen or sheet.find(TITLES[column])
    whole = next((at for at in candidates if any(map(_has_time_of_day, islice(_cells(sheet, at), _SAMPLE)))), None)
    if whole is not None:
        sheet.position[column] = whole
    elif days and clocks:
        sheet.position[f"{column} day"], sheet.position[column] = days[0], clocks[0]
        _refuse_durations(sheet, clocks[0], is_named=clocks[0] in chosen)


def _refuse_durations(sheet: Sheet, position: int, *, is_named: bool) -> None:
    title = sheet.titles[position]
    cells = [(line, cell) for line, (cell,) in sheet.rows_at(position) if not is_blank(cell)]
    for line, cell in cells:
        if _OVER_A_DAY.fullmatch(cell):
            cause = f"{cell} shows that the column {title!r} holds lengths of time, and not times of day"
            raise sheet.error(line, f"{cause}; export the dates with their times")
    if is_named or position not in sheet.find(_AMBIGUOUS) or len(cells) < _FEWEST_TO_JUDGE:
        return
    if sum(bool(_UNDER_FOUR_HOURS.fullmatch(cell)) for _, cell in cells) > len(cells) / 2:
        cause = f"most of the column {title!r} is under 4:00, so it seems to hold lengths of time"
        remedy = f"export the dates with their times, or if they are times of day set time = {title!r}"
        raise sheet.error(sheet.header_line, f"{cause}; {remedy} under [calls.columns]")


def joined(day: str, clock: str) -> str:
    """Joins a date and a time of day, unless the second cell has a date of its own."""
    if serial := _SERIAL_DATE.fullmatch(day):
        day = f"{_DAY_ZERO + timedelta(int(serial[1]))}"
    return f"{day} {clock}".strip() if day and not is_blank(day) and len(clock) <= _LONGEST_CLOCK else clock


def read_cell(text: str, zone: tzinfo, order: DateOrder | None) -> datetime:
    """Raises ValueError."""
    if not _SERIAL_DAY.fullmatch(text):  # a spreadsheet's own count of days
        return read_time(text, zone, order)
    return datetime.combine(_DAY_ZERO, time(), zone) + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))


def _cells(sheet: Sheet, position: int) -> Iterator[str]:
    return (cell for _, (cell,) in sheet.rows_at(position) if not is_blank(cell))


def _has_time_of_day(text: str) -> bool:
    """Whether it is a date with a time. Midnight does not count, since spreadsheets add it to a bare date."""
    with suppress(ValueError):
        return read_cell(text, UTC, date_order(text) or "dmy").time() != time()
    return False
