"""The routes that read the stored outages, jobs and actions, and the reports on them."""

from collections.abc import Callable, Iterator
from datetime import datetime
from heapq import merge
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from aiohttp import web
from msgspec import Meta
from msgspec.structs import astuple

from truckroll.decisions import Action, Deed, Outage
from truckroll.events import YEAR_1990, YEAR_2200, Name, Text
from truckroll.inputs.common.parsed import shown
from truckroll.outputs.report import outages_as_csv
from truckroll.store import Store
from truckroll.store.jobs import Job
from truckroll.store.periods import Period, RecordTable, Wanted
from truckroll.store.report import as_of, compile_report
from truckroll.web.cache import CACHE
from truckroll.web.common import BACKEND, Parameters, Refusal, download, read_query, reply_page, time_zone, to_utc
from truckroll.web.upstream import UpstreamIndex

Entry = TypeVar("Entry", bound=Outage | Job | Action)
Time = datetime | Annotated[float, Meta(ge=0, le=YEAR_2200)]

routes = web.RouteTableDef()

_READ_AT_ONCE = 500
_MOST_SEARCHED = 50_000  # records, for one page of the log


class _PeriodQuery(Parameters, kw_only=True):
    since: Time = YEAR_1990
    until: Time = YEAR_2200
    hours: Annotated[float, Meta(gt=0, le=1e5)] | None = None  # the last so many, in place of `since`

    def period(self, request: web.Request) -> Period:
        since, until = (
            to_utc(request, time, name).timestamp() if isinstance(time, datetime) else time
            for name, time in (("since", self.since), ("until", self.until))
        )
        since = min(until, request.app[BACKEND].now()) - 3600 * self.hours if self.hours else since
        if until < since:
            raise Refusal(400, "the period ends before it begins")
        return Period(since, until)


class _Listing(_PeriodQuery, kw_only=True):
    node: Text | None = None
    incident: Name | None = None
    before: Name | None = None  # the id of the last record on the page before
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 1000

    def period(self, request: web.Request) -> Period:
        store = request.app[BACKEND].store
        last = store.outages.get(self.before) or store.jobs.get(self.before) or store.audit.get(self.before)
        if self.before and last is None:
            raise Refusal(404, f"the record {shown(self.before)} is gone; begin again at the first page")
        return super().period(request)._replace(before=_sort_key(last) if last else None)


class _AuditQuery(_Listing, kw_only=True):
    action: Deed | None = None
    by: Text | None = None
    ticket: Text | None = None
    decision: Name | None = None


class _LogQuery(_Listing, kw_only=True):
    kind: Literal["outage", "job", "action"] | None = None
    q: Annotated[str, Meta(max_length=256)] = ""


class _ReportQuery(_PeriodQuery, kw_only=True):
    offset: Annotated[int, Meta(ge=0, le=1 << 31)] = 0
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 1000
    format: Literal["json", "csv"] = "json"


@routes.get("/api/outages")
async def get_outages(request: web.Request) -> web.Response:
    """A node's outages include those from above it."""
    query, backend = read_query(request, _Listing), request.app[BACKEND]
    upstream = request.app[CACHE].per_table(backend.view(), UpstreamIndex).of(query.node) if query.node else None
    period, now = query.period(request), backend.now()

    def read(store: Store) -> tuple[list[Outage], str | None]:
        found = _walk(store.outages, period, node=upstream and upstream.sites, incident=query.incident)
        updated = (as_of(it, now) for it in found)
        return _page(updated, query.limit, lambda it: upstream is None or upstream.part_in(it) is not None)

    return reply_page(request, *await backend.read(read))


@routes.get("/api/audit")
async def get_audit(request: web.Request) -> web.Response:
    query = read_query(request, _AuditQuery)
    where = {name: getattr(query, name) or None for name in ("node", "incident", "action", "ticket", "decision")}
    period, where["author"] = query.period(request), query.by
    page = await request.app[BACKEND].read(lambda it: _page(_walk(it.audit, period, **where), query.limit))
    return reply_page(request, *page)


@routes.get("/api/log")
async def get_log(request: web.Request) -> web.Response:
    """`node` includes all below it, and what affected it from above. `q` searches the text fields of each record."""
    query, view = read_query(request, _LogQuery), request.app[BACKEND].view()
    topology, upstream = view.topology, query.node and request.app[CACHE].per_table(view, UpstreamIndex).of(query.node)
    period, words, top = query.period(request), query.q.casefold().split(), topology.index.get(query.node or "")
    below = range(0) if top is None else range(top, topology.end[top])
    incidents = set[str | None]()  # those of the node's outages, whose jobs may have gone to another node

    def concerns_node(entry: Outage | Job | Action) -> bool:
        ends = (entry.node or "", entry.to or "")
        if not upstream or any(end == query.node or topology.index.get(end, -1) in below for end in ends):
            return True
        if isinstance(entry, Outage):
            return upstream.part_in(entry) is not None
        return (entry.node in upstream.above and not entry.to) or entry.incident in incidents

    def read(store: Store) -> bytes:
        if upstream:
            had = store.outages.latest(period._replace(before=None), node=upstream.sites)
            incidents.update(it.incident for it in had if upstream.part_in(it))
        logs: dict[str, RecordTable[Any]] = {"outage": store.outages, "job": store.jobs, "action": store.audit}
        kinds = (_walk(logs[kind], period, incident=query.incident) for kind in logs if query.kind in (None, kind))
        latest_first = merge(*kinds, key=_sort_key, reverse=True)
        entries, before = _page(latest_first, query.limit, lambda it: concerns_node(it) and _has_words(it, words))
        return msgspec.json.encode({"items": entries, "before": before, "unknown_node": bool(upstream) and top is None})

    return await request.app[CACHE].answer(request, lambda: request.app[BACKEND].read(read))


@routes.get("/api/report")
async def get_report(request: web.Request) -> web.Response:
    query, backend = read_query(request, _ReportQuery), request.app[BACKEND]
    (since, until, _), topology = query.period(request), backend.view().topology

    def read(store: Store) -> bytes:
        report = compile_report(store, topology, since, until)
        if query.format == "csv":
            return outages_as_csv(report, time_zone(request))
        report.outages = report.outages[query.offset : query.offset + query.limit]
        return msgspec.json.encode(report)

    if query.format == "csv":
        return download("outages.csv", await backend.read(read))
    return await request.app[CACHE].answer(request, lambda: backend.read(read))


def _has_words(entry: Outage | Job | Action, words: list[str]) -> bool:
    text = " ".join(each for each in astuple(entry) if isinstance(each, str)).casefold() if words else ""
    return all(word in text for word in words)


def _sort_key(entry: Outage | Job | Action) -> tuple[float, str]:
    time = entry.start if isinstance(entry, Outage) else entry.opened if isinstance(entry, Job) else entry.time
    return time.timestamp(), entry.id


def _walk(log: RecordTable[Entry], period: Period, **where: Wanted) -> Iterator[Entry]:
    while len(found := log.latest(period, _READ_AT_ONCE, **where)) == _READ_AT_ONCE:
        yield from found
        period = period._replace(before=_sort_key(found[-1]))
    yield from found


def _page(
    entries: Iterator[Entry], limit: int, is_wanted: Callable[[Entry], bool] = lambda _: True
) -> tuple[list[Entry], str | None]:
    """A page, and the `before` of the next one if there is any. A long search stops early, with a short page."""
    found: list[Entry] = []
    for searched, entry in enumerate(entries, 1):
        if is_wanted(entry):
            found.append(entry)
        if found[limit:] or searched == _MOST_SEARCHED:
            return found[:limit], (found[limit - 1] if found[limit:] else entry).id
    return found, None
