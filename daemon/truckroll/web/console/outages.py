"""A node's recorded outages, and its availability."""

from msgspec import Struct

from truckroll.decisions import Outage
from truckroll.store.jobs import Job
from truckroll.store.periods import Period
from truckroll.store.report import as_of, availability, subscriber_minutes
from truckroll.web.backend import Backend
from truckroll.web.console.paging import Paging
from truckroll.web.upstream import Involvement, Upstream

_DAYS = (7, 30, 365)


class Line(Struct):
    outage: Outage
    part: Involvement
    others: int  # outages of the same incident
    jobs: list[Job]


class Uptime(Struct):
    days: float  # fewer than the nominal period, if the records do not go back so far
    outages: int
    minutes_out: float  # for its average subscriber
    availability: float | None


class Past(Struct):
    total: int
    items: list[Line]
    uptime: list[Uptime]


def node_outages(backend: Backend, upstream: Upstream, subscribers: float, paging: Paging) -> Past:
    log, now = backend.store.outages, backend.now()
    found = [(as_of(it, now), part) for it in log.latest(node=upstream.sites) if (part := upstream.part_in(it))]
    lines = [
        Line(it, part, log.count(incident=it.incident) - 1, [*filter(None, map(backend.store.jobs.get, it.decisions))])
        for it, part in found[paging.indices]
    ]
    had, first = [it for it, part in found if part != "span"], min(now, log.on_record()[0])
    starts = dict.fromkeys(max(first, now - 86_400 * days) for days in _DAYS)
    return Past(len(found), lines, [_uptime(had, subscribers, Period(start, now)) for start in starts if start < now])


def _uptime(outages: list[Outage], subscribers: float, period: Period) -> Uptime:
    """A partial outage counts by the share of subscribers who were out. Where two overlap, the larger one counts."""
    since, until, _ = period
    spans = [(max(since, it.start.timestamp()), it.end.timestamp() if it.end else until, it) for it in outages]
    spans = [span for span in spans if span[1] > since]
    shares = [
        min(1.0, 60 * subscriber_minutes(it, period) / max(1, subscribers * (end - start))) if it.partial else 1.0
        for start, end, it in spans
    ]
    edges = sorted((time, place) for place, span in enumerate(spans) for time in span[:2])
    lost, last, lasting = 0.0, since, set[int]()
    for time, place in edges:
        lost, last = lost + (time - last) * max((shares[each] for each in lasting), default=0), time
        lasting ^= {place}
    return Uptime((until - since) / 86_400, len(spans), lost / 60, availability(lost, until - since))
