"""What happened in a period, summed up from the records."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime
from operator import attrgetter
from statistics import fmean, median

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from truckroll.decisions import MERGED, Outage, jobs_among
from truckroll.events import utc
from truckroll.store.database import Store
from truckroll.store.jobs import Job
from truckroll.store.periods import Period
from truckroll.topology import Topology

_OFFENDERS = 20
_BANDS = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)  # of the stated probability
_NO_REGION = "(no region)"


class Row(Struct, kw_only=True, gc=False):
    """An outage. Its subscriber-minutes are those within the period, and the other minutes count from its start."""

    start: datetime
    end: datetime | None = None
    node: str
    to: str | None = None
    subscribers: int
    subscriber_minutes: int
    cause: str
    found: str | None = None
    incident: str
    id: str
    minutes_to_dispatch: float | None = None
    minutes_to_acknowledge: float | None = None
    minutes_to_repair: float | None = None  # until service was back, if a crew mended it, or may have
    acknowledged_by: str | None = None
    decisions: tuple[str, ...] = ()


class Tally(Struct):
    name: str
    outages: int = 0
    subscriber_minutes: float = 0
    availability: float | None = None  # the share of all subscriber-minutes that had service


class Band(Struct):
    """The repair trucks that were sent at a probability from `low` to `high`."""

    low: float
    high: float
    sent: int
    reported: int
    found_damage: int
    stated: float | None  # the mean probability of those that have reported


class Report(Struct):
    since: datetime  # narrowed to the time that is on record
    until: datetime
    total: Tally
    median_minutes: dict[str, float | None]  # to `dispatch`, `acknowledge` and `repair`
    causes: list[Tally]
    regions: list[Tally]
    offenders: list[Tally]  # the nodes with the most outages, if more than one; maintenance is left out
    trucks: Band
    bands: list[Band]
    outages: list[Row]  # the largest first


def compile_report(store: Store, topology: Topology, since: float, until: float) -> Report:
    first, last = store.outages.on_record()
    period = Period(since := max(since, min(first, until)), max(since, min(until, last)))
    asked = Period(since, max(since, until))
    jobs = {job.id: job for job in store.jobs.latest(asked)}
    rows, opens, closes = store.outages.read_as(Row).latest(asked), utc(since), utc(period.until)
    for row in rows:
        if (row.end is None or row.start < opens or row.end > closes) and (whole := store.outages.get(row.id)):
            row.subscriber_minutes = subscriber_minutes(whole, period)
        if row.decisions or row.found:
            ids = jobs_among(row.decisions)
            _add_times(row, [job for each in ids if (job := jobs.get(each) or store.jobs.get(each))])
    minutes, lost = (period.until - since) / 60, sum(row.subscriber_minutes for row in rows)
    trucks = [job for job in jobs.values() if job.job == "repair" and job.opened.timestamp() >= since]
    trucks = [job for job in trucks if not (job.ending or "").startswith(MERGED)]  # it shares another's truck
    return Report(
        since=opens,
        until=closes,
        total=Tally("all", len(rows), lost, availability(lost, float(topology.subscribers.sum()) * minutes)),
        median_minutes={step: _median(rows, f"minutes_to_{step}") for step in ("dispatch", "acknowledge", "repair")},
        causes=_tallies((cause_of(row), row) for row in rows),
        regions=_regions(rows, topology, minutes),
        offenders=_offenders(rows),
        trucks=_band(0, 1, trucks),
        bands=_bands(trucks),
        outages=sorted(rows, key=attrgetter("subscriber_minutes"), reverse=True),
    )


def availability(minutes_out: float, minutes: float) -> float | None:
    return max(0.0, 1 - minutes_out / minutes) if minutes > 0 else None


def subscriber_minutes(outage: Outage, period: Period) -> int:
    """Those within the period. The record's own figure is more exact, but covers the whole outage."""
    start, end = outage.start.timestamp(), outage.end.timestamp() if outage.end else None
    if end is not None and period.since <= start and end <= period.until:
        return outage.subscriber_minutes
    course = outage.course or [(outage.start, outage.subscribers)]
    times = np.clip([*(time.timestamp() for time, _ in course), end or period.until], period.since, period.until)
    return round(float(np.diff(times).clip(0) @ [out for _, out in course]) / 60)


def as_of(outage: Outage, now: float) -> Outage:
    """Brings an open outage's subscriber-minutes up to `now`. The stored figure is as of its last change."""
    return outage if outage.end else replace(outage, subscriber_minutes=subscriber_minutes(outage, Period(until=now)))


def _add_times(row: Row, sent: list[Job]) -> None:
    row.minutes_to_dispatch = _minutes_to(row.start, (job.opened for job in sent))
    row.minutes_to_acknowledge = _minutes_to(row.start, (job.acknowledged for job in sent))
    row.acknowledged_by = next((job.acknowledged_by for job in sent if job.acknowledged_by), None)
    if row.found == "repaired" or (sent and not row.found and row.cause in ("damage", "unknown")):
        row.minutes_to_repair = _minutes_to(row.start, [row.end])


def _minutes_to(start: datetime, times: Iterable[datetime | None]) -> float | None:
    """To the first of the times. One from before the start, as of an older job after a merge, is the last resort."""
    first = min(filter(None, times), key=lambda time: (time < start, time), default=None)
    return round(max(0.0, (first - start).total_seconds()) / 60, 1) if first else None


def cause_of(row: Row) -> str:
    """A record says `passing` for a fault upstream too, and for an open outage that is only expected to pass."""
    return "upstream" if row.found == "upstream" else "unknown" if row.cause == "passing" and not row.end else row.cause


def _tallies(named: Iterable[tuple[str, Row]]) -> list[Tally]:
    """The costliest first."""
    lost = defaultdict(list)
    for name, row in named:
        lost[name].append(row.subscriber_minutes)
    tallies = (Tally(name, len(minutes), sum(minutes)) for name, minutes in lost.items())
    return sorted(tallies, key=lambda it: -it.subscriber_minutes)


def _offenders(rows: list[Row]) -> list[Tally]:
    faults = [row for row in rows if row.cause != "maintenance"]
    sites = [f"{row.node} ↔ {row.to}" if row.to else row.node for row in faults]
    counts = Counter(sites)
    fewest = max(2, min((count for _, count in counts.most_common(_OFFENDERS)), default=0))
    worst = _tallies((site, row) for site, row in zip(sites, faults, strict=True) if counts[site] >= fewest)
    return sorted(worst, key=lambda it: -it.outages)[:_OFFENDERS]


def _regions(rows: list[Row], topology: Topology, minutes: float) -> list[Tally]:
    """By today's node table, the worst first. An outage above several regions is shared out by their subscribers."""
    size = len(topology) + 1  # the last place stands for a node that has left the table, and for no region
    region = np.append(topology.region, -1) % size
    nodes = np.array([topology.index.get(row.node, size - 1) for row in rows], np.intp)
    at_nodes = np.array(
        [np.bincount(nodes, by, size) for by in (None, [row.subscriber_minutes for row in rows])], float
    )
    totals = np.zeros((2, size))
    above = {node for head in np.flatnonzero(topology.is_region).tolist() for node in topology.lineage(head)[:-1]}
    for node in above:
        if at_nodes[0, node] and topology.behind[node]:
            parts = np.bincount(region[topology.below(node)], topology.subscribers[topology.below(node)], size)
            totals += at_nodes[:, node, None] * [parts > 0, parts / parts.sum()]
            at_nodes[:, node] = 0
    outages, lost = totals + [np.bincount(region, each, size) for each in at_nodes]
    served, names = np.bincount(region[:-1], topology.subscribers, size), [*topology.names, _NO_REGION]
    found = [
        Tally(names[i], int(outages[i]), round(lost[i]), availability(float(lost[i]), float(served[i]) * minutes))
        for i in np.flatnonzero(served + outages).tolist()
    ]
    return sorted(found, key=lambda it: 1 if it.availability is None else it.availability)


def _bands(trucks: list[Job]) -> list[Band]:
    by_band = defaultdict(list)
    for job in trucks:
        by_band[bisect(_BANDS[1:-1], job.probability)].append(job)
    return [_band(_BANDS[i], _BANDS[i + 1], sent) for i, sent in sorted(by_band.items())]


def _band(low: float, high: float, sent: list[Job]) -> Band:
    reported = [job for job in sent if job.found]
    stated = fmean(job.probability for job in reported) if reported else None
    return Band(low, high, len(sent), len(reported), sum(job.found == "repaired" for job in reported), stated)


def _median(rows: list[Row], field: str) -> float | None:
    known: list[float] = [value for value in map(attrgetter(field), rows) if value is not None]
    return median(known) if known else None
