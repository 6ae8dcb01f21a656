"""Maintenance in iCalendar: carriers' notices with X-MAINTNOTE fields, and ordinary calendars."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from email import message_from_bytes
from functools import reduce
from threading import Lock
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import icalendar
import recurring_ical_events
from dateutil.rrule import rrulestr  # type: ignore[import-untyped, unused-ignore]

from truckroll.events import utc
from truckroll.inputs.common.directory import Directory, circuit, named
from truckroll.inputs.common.parsed import Problem, Unreadable, shown, unmatched
from truckroll.inputs.formats import trimmed
from truckroll.inputs.windows.bulletins import Bulletin, Document, Interval, Statement, Version

MAX_OCCURRENCES = 10_000  # of one series

Entry = Any  # an icalendar.Event, whose properties have no static types

_HARMLESS = re.compile(r"(?i)\b(no[-_ ]impact|reduced[-_ ]redundancy|non[- ]service[- ](affect|impact)ing)\b")
_CANCELLED = re.compile(r"cancell?ed(:|$)", re.IGNORECASE)
_DATE_IN_UTC = re.compile(rb"^(DT(?:START|END)[^:\n]*:\d{8})Z", re.MULTILINE)
# All-day entries are found in the text, since the library gives a date with a zone a time of day, as Outlook does.
_WHOLE_DAYS = re.compile(rb"^(DTSTART[^:\n]*:\d{8}Z?|X-MICROSOFT-CDO-ALLDAYEVENT:TRUE)$", re.MULTILINE | re.IGNORECASE)
_DURATION = re.compile(rb"^DURATION(?:;[^:\n]*)?:\+?P(?:(\d{1,9})W)?(?:(\d{1,9})D)?.*", re.MULTILINE | re.IGNORECASE)
_NEXT_CALENDAR = re.compile(rb"\n(?=BEGIN:VCALENDAR)", re.IGNORECASE)
_NEXT_MAIL = re.compile(rb"\n(?=From \S+ +\w{3} \w{3} )")

# The libraries add a duration in local time, which is right only for its days. These properties carry the days and the
# exact seconds through the expansion of a series.
_DAYS, _SECONDS, _ALL_DAY = "X-TRUCKROLL-DAYS", "X-TRUCKROLL-SECONDS", "X-TRUCKROLL-ALL-DAY"
_METHODS_WITHOUT_EFFECT = ("REPLY", "COUNTER", "DECLINECOUNTER", "REFRESH")  # by RFC 5546, these change no event
_ZONE_CACHE_LOCK = Lock()  # icalendar keeps the zones that calendars define in one cache for the process, by name


def read(data: bytes, directory: Directory, zone: tzinfo, since: float, until: float) -> Document:
    """Series are expanded from `since` to `until`. `zone` is for times that have none. Raises Unreadable."""
    document = Document()
    for text in _calendars(data):
        with _ZONE_CACHE_LOCK:
            icalendar.timezone.tzp.use_default()  # which empties the cache
            _Reader(_parsed(text), directory, zone, document).read(since, until)
    return document


def _series(calendar: Entry, method: str) -> dict[str, list[Entry]]:
    """The calendar's entries by UID."""
    series: dict[str, list[Entry]] = {}
    for entry in calendar.walk("VEVENT"):
        if method == "ADD" and "DTSTART" in entry:  # one more occurrence, beside those that there are
            entry["RECURRENCE-ID"] = entry["DTSTART"]
        uid = _text(entry, "UID") or _text(entry, "X-MAINTNOTE-MAINTENANCE-ID")
        series.setdefault(uid or f"{_text(entry, 'SUMMARY')}/{_written(entry, 'DTSTART')}", []).append(entry)
    return series


def _calendars(data: bytes) -> list[bytes]:
    try:
        bodies = [data] if data[:15].upper() == b"BEGIN:VCALENDAR" else list(_attachments(data))
    except Exception as error:  # the libraries raise many kinds
        raise Unreadable(f"it is not a valid e-mail: {str(error)[:200]}") from None
    if not bodies:
        raise Unreadable("it does not start with BEGIN:VCALENDAR, and is no e-mail with a calendar attached")
    return [text for body in bodies for text in _NEXT_CALENDAR.split(_repaired(body))]


def _parsed(text: bytes) -> Entry:
    try:
        calendars = icalendar.Calendar.from_ical(text, multiple=True)
    except Exception as error:  # as above
        raise Unreadable(f"it is not valid iCalendar: {str(error)[:200]}") from None
    if not calendars or b"END:VCALENDAR" not in text[-4096:].upper():
        raise Unreadable("the calendar is cut short: a BEGIN has no END")
    return calendars[0]


def _repaired(data: bytes) -> bytes:
    """Removes the flaws in carriers' files that the library refuses: spaces after a value, and dates like 20201013Z."""
    unfolded = re.sub(rb"\n[ \t]", b"", b"\n".join(data.splitlines()))
    noted = _WHOLE_DAYS.sub(rb"\1\n%b:1" % _ALL_DAY.encode(), b"\n".join(map(bytes.rstrip, unfolded.splitlines())))
    return _DURATION.sub(_with_its_days, _DATE_IN_UTC.sub(rb"\1T000000Z", noted))


def _with_its_days(duration: re.Match[bytes]) -> bytes:
    """Adds a property with the duration's days, since once parsed, P1D cannot be told from PT24H."""
    weeks, days = map(int, duration.groups(b"0"))
    return b"%b\n%b:%d" % (duration[0], _DAYS.encode(), 7 * weeks + days)


def _attachments(mailbox: bytes) -> Iterator[bytes]:
    for mail in _NEXT_MAIL.split(mailbox):
        for part in message_from_bytes(mail).walk():
            body = part.get_payload(decode=True)
            if isinstance(body, bytes) and b"BEGIN:VCALENDAR" in body[:32]:
                with suppress(LookupError, UnicodeError):  # a notice with a wrong charset is still read
                    body = body.decode(part.get_content_charset("utf-8")).encode()
                yield trimmed(body)


def _all(entry: Entry, name: str) -> list[Any]:
    value = entry.get(name, [])
    return value if isinstance(value, list) else [value]


def _text(entry: Entry, name: str) -> str:
    return str(next(iter(_all(entry, name)), "")).strip()


def _written(entry: Entry, name: str) -> str:
    return "".join(value.to_ical().decode() for value in _all(entry, name))


def _where(entry: Entry) -> str:
    return f"calendar entry {shown(_text(entry, 'SUMMARY') or _text(entry, 'UID'))}"


def _local_time(entry: Entry, name: str) -> datetime:
    """The property as a naive time in the zone of the entry's start."""
    moment, zone = _all(entry, name)[0].dt, _all(entry, "DTSTART")[0].dt.tzinfo
    if not isinstance(moment, datetime):
        return datetime.combine(moment, time())
    return (moment.astimezone(zone) if moment.tzinfo and zone else moment).replace(tzinfo=None)


def _covers_later_ones(entry: Entry) -> bool:
    return any(value.params.get("RANGE", "").upper() == "THISANDFUTURE" for value in _all(entry, "RECURRENCE-ID"))


def _recurs(entry: Entry) -> bool:
    return "RRULE" in entry or "RDATE" in entry


class _Reader:
    def __init__(self, calendar: Entry, directory: Directory, zone: tzinfo, document: Document) -> None:
        self._calendar, self._directory, self._document = calendar, directory, document
        self._method = _text(calendar, "METHOD").upper()
        self._reported: set[object] = set()
        self._own_zone = _text(calendar, "X-WR-TIMEZONE")
        try:
            self._zone: tzinfo = ZoneInfo(self._own_zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            self._zone, self._own_zone = zone, ""

    def read(self, since: float, until: float) -> None:
        if self._method in _METHODS_WITHOUT_EFFECT:
            self._document.left_out.append(f"calendar with METHOD:{self._method}, which changes no work")
            return
        for uid, entries in _series(self._calendar, self._method).items():
            try:
                self._document.bulletins.append(self._bulletin(uid, entries, since, until))
            except Exception as error:  # the libraries raise many kinds, and the other entries must still count
                self._document.problems.append(Problem("invalid", _where(entries[0]), str(error)[:300]))

    def _bulletin(self, uid: str, entries: list[Entry], since: float, until: float) -> Bulletin:
        """A *master* defines the work or its series. The other entries each move or cancel one occurrence."""
        version = _newest([self._version(entry) for entry in entries])
        masters = [entry for entry in entries if "RECURRENCE-ID" not in entry]
        if masters:
            newest = _newest([self._version(entry) for entry in masters])
            masters = [entry for entry in masters if not self._version(entry).is_before(newest)]
        moved = [entry for entry in entries if "RECURRENCE-ID" in entry]
        if moved:  # each has a SEQUENCE of its own
            version = Version(max(self._version(entry).sent for entry in entries))
        is_cancelled = any(map(self._is_cancelled, masters))
        for entry in entries:
            self._store_length(entry)
        if any(map(_recurs, masters)):
            occurrences = self._expand([masters[-1], *moved], since, until)
        else:
            occurrences = masters + sorted(moved, key=lambda entry: self._version(entry).sequence or 0)
        threads: dict[str, Entry] = {}
        for entry in occurrences:
            # A series names an occurrence by its first planned start, which a move leaves as it was.
            key = "RECURRENCE-ID" if "RECURRENCE-ID" in entry else "DTSTART" if threads else None
            threads[f"{uid}/{utc(self._seconds(entry, key)):%Y%m%dT%H%M%SZ}" if key else uid] = entry
        statements = [it for thread, entry in threads.items() for it in self._statements(entry, thread, is_cancelled)]
        for thread, entry in threads.items():
            if not masters and self._is_cancelled(entry) and _covers_later_ones(entry):
                statements.append(Statement(None, None, thread, ends_series=True))
        return Bulletin("schedule", uid, version, [uid] if masters else [], statements)

    def _version(self, entry: Entry) -> Version:
        stamps = (name for name in ("DTSTAMP", "LAST-MODIFIED") if name in entry and name not in dict(entry.errors))
        sequence = _text(entry, "SEQUENCE")
        sent = self._seconds(entry, name) if (name := next(stamps, None)) else 0
        return Version(sent, int(sequence) if sequence.isdecimal() and len(sequence) < 18 else None)

    def _is_cancelled(self, entry: Entry) -> bool:
        signs = (_text(entry, name) for name in ("STATUS", "X-MAINTNOTE-STATUS", "SUMMARY"))
        return self._method == "CANCEL" or any(map(_CANCELLED.match, signs))

    def _store_length(self, entry: Entry) -> None:
        """Stores a timed entry's length in it, unless an RDATE is a period, which the library gets right."""
        with suppress(ValueError, LookupError, AttributeError):  # `_span` says what is wrong
            if "/" in _written(entry, "RDATE") or not isinstance(_all(entry, "DTSTART")[0].dt, datetime):
                return
            if "DTEND" in entry and _ALL_DAY in entry:
                entry[_DAYS], rest = divmod(_local_time(entry, "DTEND") - _local_time(entry, "DTSTART"), timedelta(1))
                entry[_SECONDS] = rest.total_seconds()
            elif "DTEND" in entry:
                entry[_DAYS], entry[_SECONDS] = 0, self._seconds(entry, "DTEND") - self._seconds(entry, "DTSTART")
            else:
                entry[_SECONDS] = entry["DURATION"].dt.total_seconds() - 86_400 * int(entry[_DAYS])

    def _expand(self, entries: list[Entry], since: float, until: float) -> list[Entry]:
        start = self._seconds(entries[0], "DTSTART")
        for rule in _all(entries[0], "RRULE"):
            _check_rule(rule, self._aware(_all(entries[0], "DTSTART")[0].dt).replace(tzinfo=None))
        calendar = icalendar.Calendar()
        if self._own_zone:
            calendar.add("X-WR-TIMEZONE", self._own_zone)
        calendar.subcomponents = entries
        since = max(since, min(start, *(self._seconds(entry, "DTSTART") for entry in entries)) - 86_400)
        found = recurring_ical_events.of(calendar).between(utc(since), utc(max(since, until)))
        if len(found) > MAX_OCCURRENCES:
            raise ValueError(f"it recurs {len(found):,} times, and the limit is {MAX_OCCURRENCES:,}")
        return sorted(found, key=lambda entry: self._seconds(entry, "DTSTART"))

    def _statements(self, entry: Entry, thread: str, is_cancelled: bool) -> Iterator[Statement]:
        is_cancelled = is_cancelled or self._is_cancelled(entry)
        span = None if is_cancelled else self._span(entry)
        impact = _text(entry, "X-MAINTNOTE-IMPACT")
        objects = [value for value in _all(entry, "X-MAINTNOTE-OBJECT-ID") if str(value).strip()]
        for value in objects:
            name = str(value).strip()
            if harmless := _HARMLESS.search(str(value.params.get("X-MAINTNOTE-OBJECT-IMPACT", impact))):
                self._leave_out(entry, f"work on {shown(name)} with {harmless[0].upper()}")
            elif places := self._circuits(name):
                yield Statement(places, span, thread)
            else:
                self._report(unmatched(_where(entry), name, "circuits"))
        if objects:
            return
        title = _text(entry, "SUMMARY")
        nodes = self._directory.mentioned_in(_text(entry, "LOCATION")) or self._directory.mentioned_in(title)
        if _HARMLESS.search(impact or title) and not is_cancelled:
            self._leave_out(entry, f"{shown(title)}, which has no impact")
        elif nodes:
            yield Statement(list(map(named, nodes)), span, thread)
        elif is_cancelled or _text(entry, "X-MAINTNOTE-STATUS").upper() in ("IN-PROCESS", "COMPLETED", "RE-SCHEDULED"):
            yield Statement(None, span, thread)
        else:
            self._report(Problem("unmatched", _where(entry), "its location and title name no node", title[:256]))

    def _circuits(self, name: str) -> list[str]:
        places = dict.fromkeys(map(circuit, (name, *name.split(","))))
        if listed := [place for place in places if self._directory.at(place)]:
            return listed
        return [named(name)] if name in self._directory.topology.index else []

    def _span(self, entry: Entry) -> Interval:
        start, begins = self._seconds(entry, "DTSTART"), _all(entry, "DTSTART")[0].dt
        if _SECONDS in entry:
            end = self._aware(begins + timedelta(days=int(entry[_DAYS]))).timestamp() + float(entry[_SECONDS])
        elif "DTEND" in entry:
            end = self._seconds(entry, "DTEND")
        elif "DURATION" in entry:
            end = self._aware(begins + entry["DURATION"].dt).timestamp()
        elif any(name.startswith("X-MAINTNOTE") for name in entry):
            raise ValueError("the notice has no DTEND, so the end of the work is unknown")
        else:
            end = start
        if end == start and _ALL_DAY in entry:
            end = self._aware(begins + timedelta(days=1)).timestamp()
        if _text(entry, "X-MAINTNOTE-STATUS").upper() == "COMPLETED" and (done := self._version(entry).sent) > start:
            end = min(end, done)  # an outage after the work was completed is a fault
        return Interval(start, end, _text(entry, "SUMMARY"))

    def _seconds(self, entry: Entry, name: str) -> float:
        if name not in entry:
            raise ValueError(f"it has no {name}" if name not in dict(entry.errors) else f"its {name} cannot be read")
        value = _all(entry, name)[0]
        try:
            moment = value.dt
        except (AttributeError, ValueError):
            moment = None
        if not isinstance(moment, date):
            raise ValueError(f"its {name} is not a time, such as 20260316T100000Z")
        if isinstance(moment, datetime) and moment.tzinfo is None and "TZID" in value.params:
            raise ValueError(f"its time zone {shown(value.params['TZID'])} is unknown, and the file does not define it")
        return self._aware(moment).timestamp()

    def _aware(self, moment: date) -> datetime:
        if not isinstance(moment, datetime):
            return datetime.combine(moment, time(), self._zone)
        return moment if moment.tzinfo else moment.replace(tzinfo=self._zone)

    def _report(self, problem: Problem) -> None:
        if problem not in self._reported:
            self._reported.add(problem)
            self._document.problems.append(problem)

    def _leave_out(self, entry: Entry, what: str) -> None:
        if (key := (_text(entry, "UID"), what)) not in self._reported:
            self._reported.add(key)
            self._document.left_out.append(what)


def _check_rule(rule: object, start: datetime) -> None:
    """Refuses a rule whose expansion would run for minutes, or for ever."""
    if not isinstance(rule, icalendar.vRecur) or rule.get("INTERVAL", [1])[0] < 1:
        raise ValueError("its RRULE cannot be read")
    hours = 24 if "HOURLY" in rule.get("FREQ", ()) else len(rule.get("BYHOUR", [0]))
    a_day = hours * len(rule.get("BYMINUTE", [0])) * len(rule.get("BYSECOND", [0]))
    if a_day > 24 or {"SECONDLY", "MINUTELY"} & set(rule.get("FREQ", ())):
        raise ValueError("it repeats more than 24 times a day, which is the limit")
    if start.year < 1990:
        raise ValueError("the series starts before 1990")
    # The search for a day that never comes, like 30 February, ends only in the year 9999. So try from just before it.
    trial = start.replace(year=next(year for year in range(9970, 0, -1) if _year_type(year) == _year_type(start.year)))
    pattern: Any = icalendar.vRecur({part: value for part, value in rule.items() if part not in ("UNTIL", "COUNT")})
    if next(iter(rrulestr(pattern.to_ical().decode(), dtstart=trial)), None) is None:
        raise ValueError("its RRULE names a day that never comes")


def _year_type(year: int) -> tuple[int, int]:
    """Years of the same type have the same calendar."""
    return date(year, 1, 1).weekday(), date(year, 12, 31).weekday()


def _newest(versions: list[Version]) -> Version:
    return reduce(lambda newest, version: version if newest.is_before(version) else newest, versions)
