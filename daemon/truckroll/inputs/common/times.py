"""Times as other programs and people write them."""

import re
from datetime import UTC, datetime, tzinfo

from dateutil import parser  # type: ignore[import-untyped, unused-ignore]

from truckroll.events import YEAR_1990, YEAR_2200, Event, seconds
from truckroll.inputs.common.parsed import shown
from truckroll.settings.sources import DateOrder

_NUMBER = re.compile(r"\d{9,19}(\.\d*)?")
_YEAR_LAST = re.compile(r"\s*(?:[^\W\d]+,? )?(\d\d?)[./-](\d\d?)[./-](?:\d{4}|\d\d)\b")
_CLOCK = re.compile(r"\d:\d\d|\dT\d|\d ?[ap]m", re.IGNORECASE)
_NAMED_OFFSET = re.compile(r"(?:UTC|GMT)(?=[+-]\d)")  # dateutil would read its sign backwards, as POSIX does
_NO_YEAR = datetime(1, 1, 1)  # noqa: DTZ001 - what dateutil fills missing parts from
_UNITS = (1, 1e3, 1e6, 1e9)


class AmbiguousDate(ValueError):
    """The day or the month could come first."""


def time_of(event: Event) -> float:
    return seconds(event.time or 0)


def unix_seconds(count: float) -> float:
    """Unix time in seconds, from seconds, milliseconds, microseconds or nanoseconds. Their ranges do not overlap."""
    for unit in _UNITS:
        if YEAR_1990 * unit <= count <= YEAR_2200 * unit:
            return count / unit
    raise ValueError(f"{shown(count)} is not a Unix time between 1990 and 2200")


def date_order(text: str) -> DateOrder | None:
    """The order of day and month, if this date can be read in only one."""
    if match := _YEAR_LAST.match(text):
        return "dmy" if int(match[1]) > 12 else "mdy" if int(match[2]) > 12 else None
    return None


def read_time(text: str, zone: tzinfo | None = None, order: DateOrder | None = None) -> datetime:
    """Reads a date with its time of day. Raises ValueError where `zone` or `order` is needed and missing."""
    text = text.strip()
    if _NUMBER.fullmatch(text) and len(text) not in (12, 14):  # those are 202603161000 and 20260316100005
        return datetime.fromtimestamp(unix_seconds(float(text)), UTC)
    if len(text) > 64 or not (_CLOCK.search(text) or (len(text) >= 12 and text.isdecimal())):
        raise ValueError(f"{shown(text)} is not a date with a time of day, such as 2026-03-16T10:00:05Z")
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _spelled_out(text, order)
    if not 1990 <= moment.year < 2200:
        raise ValueError(f"{shown(text)} is not a date between 1990 and 2200")
    if moment.utcoffset() is not None:
        return moment
    if zone is None:
        raise ValueError(f"{shown(text)} has no offset from UTC, so it is ambiguous; add Z or one like +01:00")
    return moment.replace(tzinfo=zone)


def _spelled_out(text: str, order: DateOrder | None) -> datetime:
    day_first = False
    if match := _YEAR_LAST.match(text):
        order = order or date_order(text)
        if order is None and int(match[1]) != int(match[2]):
            raise AmbiguousDate(f"{shown(text)} is ambiguous: the day or the month could come first")
        day_first = order == "dmy"
    without_name = _NAMED_OFFSET.sub("", text)
    try:
        moment: datetime = parser.parse(without_name, default=_NO_YEAR, dayfirst=day_first, tzinfos=_offset)
    except LookupError as error:
        raise ValueError(f"the zone {error} in {shown(text)} is ambiguous; write an offset like +01:00") from None
    except (ValueError, ArithmeticError):
        raise ValueError(f"{shown(text)} is not a time, such as 2026-03-16T10:00:05Z") from None
    return moment


def _offset(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise KeyError(name)  # CST is in Chicago, Havana and Shanghai
    return offset
