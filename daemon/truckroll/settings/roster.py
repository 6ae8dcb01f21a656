"""How many are at work, by date, weekday and hour."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Self

from pydantic import PlainSerializer, PlainValidator

MAX_HEADS = 1_000_000
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_HOURS_A_WEEK = 168
_LONGEST_RANGE_DAYS = 366
_LEAP_YEAR = 2000  # it has every date that can recur

Shifts = dict[int, int]  # a head count for each hour from a day's midnight; a night shift runs on past 24


@dataclass(frozen=True)
class Roster:
    """A date takes the place of its weekday, so a shift belongs to the day on which it begins."""

    days: dict[str, Shifts] = field(hash=False)  # under "2026-12-25", "12-25" or "friday"
    default: int | None
    written: Any = field(compare=False)  # as in the settings, which is how it is stored

    def at(self, local: datetime) -> int | None:
        """None for an hour that the roster has no figure for."""
        if (heads := self._shifts(local.date()).get(local.hour)) is not None:
            return heads
        return self._shifts(local.date() - timedelta(days=1)).get(local.hour + 24, self.default)

    @property
    def has_anybody(self) -> bool:
        return bool(self.default) or any(any(shifts.values()) for shifts in self.days.values())

    def _shifts(self, day: date) -> Shifts:
        keys = (day.isoformat(), day.isoformat()[5:], _DAYS[day.weekday()])
        return next((self.days[key] for key in keys if key in self.days), {})

    @classmethod
    def parse(cls, written: Any) -> Self:
        if isinstance(written, cls):
            return written
        if isinstance(written, list | tuple) and len(written) == _HOURS_A_WEEK:  # as formats 1 and 2 store it
            week = {day: enumerate(written[24 * i : 24 * i + 24]) for i, day in enumerate(_DAYS)}
            written = {day: {str(hour): it for hour, it in hours if it is not None} for day, hours in week.items()}
        table = dict(written) if isinstance(written, dict) else {"mon-sun": written}
        default = _head_count(table.pop("default")) if "default" in table else None
        days: dict[str, Shifts] = {}
        for text, hours in table.items():
            for day in _days_in(str(text)):
                shifts = days.setdefault(day, {})
                for hour, heads in _hours_in(hours):
                    if shifts.setdefault(hour, heads) != heads:
                        raise _clash(day, hour)
        for day, following in zip(_DAYS, (*_DAYS[1:], _DAYS[0]), strict=True):
            for hour, heads in days.get(day, {}).items():
                if days.get(following, {}).get(hour - 24, heads) != heads:
                    raise _clash(following, hour)
        return cls(days, default, written)


RosterSetting = Annotated[Roster, PlainValidator(Roster.parse), PlainSerializer(lambda roster: roster.written)]


def _clash(day: str, hour: int) -> ValueError:
    return ValueError(f"the roster has two figures for {day.title()} {hour % 24:02}:00")


def _head_count(agents: object) -> int:
    if not str(agents).isdecimal() or int(str(agents)) > MAX_HEADS:
        raise ValueError(f"{agents!r} is not a number of agents; write a whole number from 0 to {MAX_HEADS:,}")
    return int(str(agents))


def _days_in(text: str) -> Iterator[str]:
    for part in map(str.strip, text.lower().split(",")):
        yield from _dates_in(part) if part[:1].isdigit() else _weekdays_in(part)


def _weekdays_in(text: str) -> list[str]:
    names = [name.strip() for name in text.split("-")]
    ends = [i for name in names for i, day in enumerate(_DAYS) if len(name) >= 2 and day.startswith(name)]
    if not len(ends) == len(names) <= 2:
        raise ValueError(f"{text!r} names no weekdays; write 'sat', 'mon-fri', 'sat,sun', '2026-12-25' or 'default'")
    return [_DAYS[(ends[0] + i) % 7] for i in range((ends[-1] - ends[0]) % 7 + 1)]


def _dates_in(text: str) -> list[str]:
    """A date without a year recurs every year."""
    ends = [end.strip() for end in text.split("..")]
    recurs = all(len(end) == len("12-25") for end in ends)
    try:
        dates = [date.fromisoformat(f"{_LEAP_YEAR}-{end}" if recurs else end) for end in ends]
    except ValueError:
        raise ValueError(f"{text!r} is not a date; write '2026-12-25', '12-25' or '12-24..01-02'") from None
    length = (dates[-1] - dates[0]).days
    length = length % _LONGEST_RANGE_DAYS if recurs else length
    if len(dates) > 2 or not 0 <= length < _LONGEST_RANGE_DAYS:
        raise ValueError(f"{text!r} is not a range of dates; write the first and the last, at most a year apart")
    if not recurs:
        return [(dates[0] + timedelta(days=i)).isoformat() for i in range(length + 1)]
    new_year = date(_LEAP_YEAR, 1, 1)
    offsets = (((dates[0] - new_year).days + i) % _LONGEST_RANGE_DAYS for i in range(length + 1))
    return [f"{new_year + timedelta(days=offset):%m-%d}" for offset in offsets]


def _hours_in(day: object) -> Iterator[tuple[int, int]]:
    """Each hour and its agents. A night shift runs on past 24."""
    if isinstance(day, list | tuple):
        if len(day) != 24:
            raise ValueError(f"a list of agents needs one figure for each of the 24 hours, and this has {len(day)}")
        yield from enumerate(map(_head_count, day))
        return
    for text, agents in (day if isinstance(day, dict) else {"0-24": day}).items():
        match = re.fullmatch(r"\s*(\d\d?)(?::00)?\s*(?:-\s*(\d\d?)(?::00)?\s*)?", str(text))
        first, last = (int(match[1]), int(match[2] or int(match[1]) + 1)) if match else (0, 0)
        if first == last or first > 23 or last > 24:
            raise ValueError(f"{text!r} is not a span of whole hours; write one like '8-18' or '22-6'")
        yield from ((hour, _head_count(agents)) for hour in range(first, last if last > first else last + 24))
