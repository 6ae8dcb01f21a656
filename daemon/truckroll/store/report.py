"""What happened in a period, summed up from the records."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime
from statistics import fmean, median

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from truckroll.decisions import Outage
from truckroll.events import utc
from truckroll.store.database import Store
from truckroll.store.jobs import Job, JobLog
from truckroll.store.periods import Period
from truckroll.topology import Topology

_OFFENDERS = 20
_BANDS = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)  # of the stated probability
_NO_REGION = "(no region)"


class Row(Struct, gc=False):
    """An outage. Its subscriber-minutes are those within the period, and the other minutes count from its start."""

    start: datetime
    end: datetime | None
    node: str
    to: str | None
    subscribers: int
    subscriber_minutes: int
    cause: str
    found: str | None
    incident: str
    id: str
    minutes_to_dispatch: float | None = None
    minutes_to_acknowledge: float | None = None
    minutes_to_repair: float | None = None  # until service was back, if a crew mended it, or may have
    acknowledged_by: str | None = None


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
    asked, log = Period(since, max(since, until)), store.jobs
    outages, jobs = store.outages.latest(asked), {job.id: job for job in log.latest(asked)}
    rows = sorted((_row(it, period, jobs, log) for it in outages), key=lambda row: -row.subscriber_minutes)
    minutes, lost = (period.until - since) / 60, sum(row.subscriber_minutes for row in rows)
    trucks = [job for job in jobs.values() if job.job == "repair" and job.opened.timestamp() >= since]
    trucks = [job for job in trucks if not (job.ending or "").startswith("merged")]  # it shares another's truck
    repeated = _tallies((f"{it.node} ↔ {it.to}" if it.to else it.node, it) for it in rows if it.cause != "maintenance")
    return Report(
        since=utc(since),
        until=utc(period.until),
        total=Tally("all", len(rows), lost, availability(lost, float(topology.subscribers.sum()) * minutes)),
        median_minutes={
            "dispatch": _median(row.minutes_to_dispatch for row in rows),
            "acknowledge": _median(row.minutes_to_acknowledge for row in rows),
            "repair": _median(row.minutes_to_repair for row in rows),
        },
        causes=_tallies((_cause_of(row), row) for row in rows),
        regions=_regions(rows, topology, minutes),
        offenders=sorted((it for it in repeated if it.outages > 1), key=lambda it: -it.outages)[:_OFFENDERS],
        trucks=_band(0, 1, trucks),
        bands=_bands(trucks),
        outages=rows,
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


def _row(it: Outage, period: Period, jobs: dict[str, Job], log: JobLog) -> Row:
    lost = subscriber_minutes(it, period)
    row = Row(it.start, it.end, it.node, it.to, it.subscribers, lost, it.cause, it.found, it.incident, it.id)
    sent = [job for each in it.decisions if each.startswith("dispatch-") and (job := jobs.get(each) or log.get(each))]

    def minutes_to(times: Iterable[datetime | None]) -> float | None:
        # A job from before the outage counts only if it had no other, as when its own was merged into an older one.
        first = min(filter(None, times), key=lambda time: (time < it.start, time), default=None)
        return round(max(0.0, (first - it.start).total_seconds()) / 60, 1) if first else None

    if sent:
        row.minutes_to_dispatch = minutes_to(job.opened for job in sent)
        row.minutes_to_acknowledge = minutes_to(job.acknowledged for job in sent)
        row.acknowledged_by = next((job.acknowledged_by for job in sent if job.acknowledged_by), None)
    if it.found == "repaired" or (sent and not it.found and it.cause in ("damage", "unknown")):
        row.minutes_to_repair = minutes_to([it.end])
    return row


def _cause_of(row: Row) -> str:
    """A record says `passing` for a fault upstream too, and for an open outage that is only expected to pass."""
    return "upstream" if row.found == "upstream" else "unknown" if row.cause == "passing" and not row.end else row.cause


def _tallies(named: Iterable[tuple[str, Row]]) -> list[Tally]:
    """The costliest first."""
    outages, lost = Counter[str](), Counter[str]()
    for name, row in named:
        outages[name] += 1
        lost[name] += row.subscriber_minutes
    return [Tally(name, outages[name], minutes) for name, minutes in lost.most_common()]


def _regions(rows: list[Row], topology: Topology, minutes: float) -> list[Tally]:
    """By today's node table, the worst first. An outage above several regions is shared out by their subscribers."""
    places, heads = topology.region + 1, np.flatnonzero(topology.is_region)  # 0 stands for no region
    served = np.bincount(places, topology.subscribers, len(topology) + 1)
    above = {node for head in heads.tolist() for node in topology.lineage(head)[:-1]}
    tallies, place_of = defaultdict[int, Tally](lambda: Tally("")), places.tolist()
    for at in _tallies((row.node, row) for row in rows):
        node = topology.index.get(at.name)
        shares = {0 if node is None else place_of[node]: 1.0}
        if node in above and topology.behind[node]:
            parts = np.bincount(places[topology.below(node)], topology.subscribers[topology.below(node)])
            shares = {place: parts[place] / parts.sum() for place in np.flatnonzero(parts).tolist()}
        for place, share in shares.items():
            tallies[place].outages += at.outages
            tallies[place].subscriber_minutes += float(share * at.subscriber_minutes)
    found = [
        Tally(
            topology.names[place - 1] if place else _NO_REGION,
            tallies[place].outages,
            round(tallies[place].subscriber_minutes),
            availability(tallies[place].subscriber_minutes, float(served[place]) * minutes),
        )
        for place in sorted({*np.flatnonzero(served).tolist(), *tallies})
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


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None
