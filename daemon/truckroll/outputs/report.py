"""A report as lines of text, or as CSV."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo
from operator import attrgetter

from truckroll.engine.reasons import count, duration
from truckroll.outputs.spreadsheet import as_csv
from truckroll.store.report import Band, Report, Row, cause_of

_OUTAGE_TITLES = ("Outage at", "Start", "Lasted", "Subscribers", "Subscriber-minutes", "Cause")


def outages_as_csv(report: Report, zone: tzinfo) -> bytes:
    titles = [name for name in Row.__struct_fields__ if name != "decisions"]
    return as_csv(titles, map(attrgetter(*titles), report.outages), zone)


def in_words(report: Report, zone: tzinfo) -> Iterator[str]:
    total, (since, until) = report.total, (time.astimezone(zone) for time in (report.since, report.until))
    if since == until:
        yield "Nothing is on record for that time."
        return
    yield f"From {since:%F %R} to {until:%F %R %Z}"
    lost = count(total.subscriber_minutes, "subscriber-minute")
    yield f"{count(total.outages, 'outage')}, {lost}, availability {_uptime(total.availability)}"
    if times := [f"to {step} {_length(time)}" for step, time in report.median_minutes.items() if time is not None]:
        yield f"Median time from an outage's start: {', '.join(times)}"
    outages = [_outage(it, zone) for it in report.outages]
    yield from _table((*_OUTAGE_TITLES, "Dispatch", "Acknowledge", "Repair"), outages)
    for title, tallies in (("Cause", report.causes), ("Repeat offender", report.offenders)):
        rows = [(it.name, it.outages, it.subscriber_minutes) for it in tallies]
        yield from _table((title, "Outages", "Subscriber-minutes"), rows)
    yield from _table(
        ("Region", "Outages", "Subscriber-minutes", "Availability"),
        [(it.name, it.outages, it.subscriber_minutes, _uptime(it.availability)) for it in report.regions],
    )
    bands = [_band(f"{it.low:.0%} to {it.high:.0%}", it) for it in report.bands]
    yield from _table(
        ("Trucks sent at", "Sent", "Reported", "Found damage", "Share", "Stated"),
        bands and [*bands, _band("all", report.trucks)],
    )


def _outage(it: Row, zone: tzinfo) -> tuple[str | int, ...]:
    site, start = f"{it.node} to {it.to}" if it.to else it.node, f"{it.start.astimezone(zone):%F %R}"
    lasted = duration((it.end - it.start).total_seconds()) if it.end else "still out"
    times = map(_length, (it.minutes_to_dispatch, it.minutes_to_acknowledge, it.minutes_to_repair))
    return site, start, lasted, it.subscribers, it.subscriber_minutes, cause_of(it), *times


def _band(name: str, it: Band) -> tuple[str | int, ...]:
    share = it.found_damage / it.reported if it.reported else None
    return name, it.sent, it.reported, it.found_damage, _share(share), _share(it.stated)


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.0%}"


def _uptime(value: float | None) -> str:
    """Rounded down, as in the console, so that only a time with no outage has 100%."""
    return "-" if value is None else f"{int(1e5 * value) / 1e5:.3%}"


def _length(minutes: float | None) -> str:
    return "-" if minutes is None else duration(60 * minutes)


def _table(titles: Sequence[str], rows: Sequence[Sequence[str | float]]) -> Iterator[str]:
    cells = [titles, *([_cell(value) for value in row] for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    if rows:
        yield ""
        yield from ("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells)


def _cell(value: str | float) -> str:
    """A name is escaped, so that it can neither steer a terminal nor pass for a line of its own."""
    if isinstance(value, str):
        return value if value.isprintable() else repr(value)[1:-1]
    return f"{value:,.0f}"
