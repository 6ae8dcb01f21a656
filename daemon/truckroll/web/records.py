"""The routes that read the records: outages, actions, the log of both with the jobs, and reports."""

from collections.abc import Callable, Iterator
from datetime import datetime
from heapq import merge
from typing import Annotated, Any, Literal, TypeVar
from zoneinfo import ZoneInfo

import msgspec
from aiohttp import web
from msgspec import Meta
from msgspec.structs import astuple

from truckroll.decisions import Action, Deed, Outage
from truckroll.events import YEAR_1990, YEAR_2200, Name, Text
from truckroll.inputs.common.parsed import shown
from truckroll.outputs.spreadsheet import as_csv
from truckroll.store import Store
from truckroll.store.jobs import Job
from truckroll.store.periods import Period, RecordTable, Wanted
from truckroll.store.report import Row, as_of, compile_report
from truckroll.web.common import BACKEND, Asked, download, placed, read_query, refusal, reply_page
from truckroll.web.reach import Reaches
from truckroll.web.sharing import SHARED

Entry = TypeVar("Entry", bound=Outage | Job | Action)
Time = datetime | Annotated[float, Meta(ge=0, le=YEAR_2200)]

routes = web.RouteTableDef()

_READ_AT_ONCE = 500
_MOST_SEARCHED = 50_000  # records, for one page of the log


class _Span(Asked, kw_only=True):
    since: Time = YEAR_1990
    until: Time = YEAR_2200
    hours: Annotated[float, Meta(gt=0, le=1e5)] | None = None  # the last so many, in place of `since`

    def period(self, request: web.Request) -> Period:
        since, until = (
            placed(request, time, name).timestamp() if isinstance(time, datetime) else time
            for name, time in (("since", self.since), ("until", self.until))
        )
        since = min(until, request.app[BACKEND].now()) - 3600 * self.hours if self.hours else since
        if until < since:
            raise refusal(web.HTTPBadRequest, "the period ends before it begins")
        return Period(since, until)


class _Listing(_Span, kw_only=True):
    node: Text | None = None
    incident: Name | None = None
    before: Name | None = None  # the id of the last record on the page before
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 1000

    def period(self, request: web.Request) -> Period:
        backend = request.app[BACKEND]
        last = (
            backend.store.outages.get(self.before)
            or backend.store.jobs.get(self.before)
            or backend.store.audit.get(self.before)
        )
        if self.before and last is None:
            raise refusal(web.HTTPNotFound, f"the record {shown(self.before)} is gone; begin again at the first page")
        return super().period(request)._replace(before=_place(last) if last else None)


class _OfAudit(_Listing, kw_only=True):
    action: Deed | None = None
    by: Text | None = None
    ticket: Text | None = None
    decision: Name | None = None


class _OfLog(_Listing, kw_only=True):
    kind: Literal["outage", "job", "action"] | None = None
    q: Annotated[str, Meta(max_length=256)] = ""


class _OfReport(_Span, kw_only=True):
    offset: Annotated[int, Meta(ge=0, le=1 << 31)] = 0
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 1000
    format: Literal["json", "csv"] = "json"


@routes.get("/api/outages")
async def get_outages(request: web.Request) -> web.Response:
    """A node's outages include those from above it."""
    query, backend = read_query(request, _Listing), request.app[BACKEND]
    reach = request.app[SHARED].each_table(backend.view(), Reaches).of(query.node) if query.node else None
    period, now = query.period(request), backend.now()

    def read(store: Store) -> tuple[list[Outage], str | None]:
        found = _walk(store.outages, period, node=reach and reach.sites, incident=query.incident)
        return _page(
            (as_of(it, now) for it in found), query.limit, lambda it: reach is None or reach.part_in(it) is not None
        )

    return reply_page(request, *await backend.read(read))


@routes.get("/api/audit")
async def get_audit(request: web.Request) -> web.Response:
    query = read_query(request, _OfAudit)
    where = {name: getattr(query, name) or None for name in ("node", "incident", "action", "ticket", "decision")}
    period, where["author"] = query.period(request), query.by
    page = await request.app[BACKEND].read(lambda it: _page(_walk(it.audit, period, **where), query.limit))
    return reply_page(request, *page)


@routes.get("/api/log")
async def get_log(request: web.Request) -> web.Response:
    """`node` takes in all below it, and what reached it from elsewhere. `q` looks for words in what a line shows."""
    query, view = read_query(request, _OfLog), request.app[BACKEND].view()
    topology, reach = view.topology, query.node and request.app[SHARED].each_table(view, Reaches).of(query.node)
    period, words, top = query.period(request), query.q.casefold().split(), topology.index.get(query.node or "")
    below = range(0) if top is None else range(top, topology.end[top])

    shared = set[str | None]()  # the incidents of the node's outages, whose jobs may go to another

    def is_wanted(entry: Outage | Job | Action) -> bool:
        ends = (entry.node or "", entry.to or "")
        if reach and not any(end == query.node or topology.index.get(end, -1) in below for end in ends):
            from_above = entry.node in reach.above and not entry.to
            if not (reach.part_in(entry) if isinstance(entry, Outage) else from_above or entry.incident in shared):
                return False
        text = " ".join(each for each in astuple(entry) if isinstance(each, str)).casefold() if words else ""
        return all(word in text for word in words)

    def read(store: Store) -> bytes:
        if reach:
            had = store.outages.latest(period._replace(before=None), node=reach.sites)
            shared.update(it.incident for it in had if reach.part_in(it))
        logs: dict[str, RecordTable[Any]] = {
            "outage": store.outages,
            "job": store.jobs,
            "action": store.audit,
        }
        kinds = (
            _walk(log, period, incident=query.incident) for kind, log in logs.items() if query.kind in (None, kind)
        )
        entries, before = _page(merge(*kinds, key=_place, reverse=True), query.limit, is_wanted)
        return msgspec.json.encode({"items": entries, "before": before, "unknown_node": bool(reach) and top is None})

    return await request.app[SHARED].answer(request, lambda: request.app[BACKEND].read(read))


@routes.get("/api/report")
async def get_report(request: web.Request) -> web.Response:
    query, backend = read_query(request, _OfReport), request.app[BACKEND]
    (since, until, _), topology = query.period(request), backend.view().topology
    zone = ZoneInfo(backend.settings.timezone)

    def read(store: Store) -> bytes:
        report = compile_report(store, topology, since, until)
        if query.format == "csv":
            return as_csv(Row.__struct_fields__, map(astuple, report.outages), zone)
        report.outages = report.outages[query.offset : query.offset + query.limit]
        return msgspec.json.encode(report)

    if query.format == "csv":
        return download("outages.csv", await backend.read(read))
    return await request.app[SHARED].answer(request, lambda: backend.read(read))


def _place(entry: Outage | Job | Action) -> tuple[float, str]:
    time = entry.start if isinstance(entry, Outage) else entry.opened if isinstance(entry, Job) else entry.time
    return time.timestamp(), entry.id


def _walk(log: RecordTable[Entry], period: Period, **where: Wanted) -> Iterator[Entry]:
    while len(found := log.latest(period, _READ_AT_ONCE, **where)) == _READ_AT_ONCE:
        yield from found
        period = period._replace(before=_place(found[-1]))
    yield from found


def _page(
    entries: Iterator[Entry], limit: int, is_wanted: Callable[[Entry], bool] = lambda _: True
) -> tuple[list[Entry], str | None]:
    """Also where the next page begins, if there is one. A search that finds little stops early, with a short page."""
    found: list[Entry] = []
    for searched, entry in enumerate(entries, 1):
        if is_wanted(entry):
            found.append(entry)
        if found[limit:] or searched == _MOST_SEARCHED:
            return found[:limit], (found[limit - 1] if found[limit:] else entry).id
    return found, None
