"""The routes that read. None of them changes the engine."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from aiohttp import web
from msgspec import Meta

from truckroll.engine.view import LONGEST_WINDOW_SECONDS, View
from truckroll.events import Name, utc
from truckroll.web.backend import Backend
from truckroll.web.cache import CACHE, Cache
from truckroll.web.common import BACKEND, Parameters, read_query
from truckroll.web.console import health
from truckroll.web.console.history import node_history
from truckroll.web.console.incidents import Ranking
from truckroll.web.console.nodes import TILES_ALONE, NodeStates, Troubles
from truckroll.web.console.outages import node_outages
from truckroll.web.console.paging import Page, Paging
from truckroll.web.console.rings import rings
from truckroll.web.console.search import find_node
from truckroll.web.console.staffing import staffing_plan
from truckroll.web.console.windows import coming_windows, holds_in_force
from truckroll.web.upstream import UpstreamIndex

Query = TypeVar("Query")
Reader = Callable[[Backend, Cache, Query], Any]

routes = web.RouteTableDef()

_FIRST_FEW = Paging(limit=5)


class _NodeQuery(Parameters, kw_only=True):
    node: Name


class _HistoryQuery(_NodeQuery, kw_only=True):
    hours: Annotated[float, Meta(gt=0, le=24)] = 3


class _BranchQuery(Paging, kw_only=True):
    under: Name | None = None


class _MapQuery(_BranchQuery, kw_only=True):
    tiles_from: Annotated[int, Meta(ge=0, le=1 << 31)] | None = None  # only that group, from this leaf on


class _RingsQuery(Paging, kw_only=True):
    node: Name | None = None


class _IncidentQuery(Paging, kw_only=True):
    incident: Name | None = None


class _PastQuery(Paging, kw_only=True):
    node: Name


class _NodesQuery(_BranchQuery, kw_only=True):
    q: Annotated[str, Meta(max_length=256)] = ""


def _view(path: str, shape: type[Query]) -> Callable[[Reader[Query]], Reader[Query]]:
    """Serves what the function returns as JSON. It is given the query string, read into `shape`."""

    def register(read: Reader[Query]) -> Reader[Query]:
        @routes.get(path)
        async def handle(request: web.Request) -> web.Response:
            backend, cache = request.app[BACKEND], request.app[CACHE]

            async def build() -> bytes:
                return msgspec.json.encode(read(backend, cache, read_query(request, shape)))

            return await cache.answer(request, build)

        return read

    return register


@_view("/api/summary", Parameters)
def _summary(backend: Backend, cache: Cache, _: Parameters) -> dict[str, Any]:
    view, vitals = backend.view(), backend.vitals()
    troubles, ranking = cache.per_decision(view, Troubles), Ranking(backend, cache)
    kinds = Counter(each.kind for each in view.open_decisions())
    jobs = ranking.jobs(Paging(limit=10))
    outlook, watching = cache.per_step(view, View.outlook), _watching(backend, cache, _FIRST_FEW)
    plan = outlook and staffing_plan(outlook, view.open_decisions())
    return {
        "time": utc(backend.now()),
        "timezone": view.policy.timezone,
        "clock": backend.settings.clock,
        "warnings": health.warnings(view, vitals),
        "events": view.accepted.total(),
        "rejected": view.rejected + vitals.refused,
        "nodes": len(view.topology),
        "states": troubles.counts,
        "subscribers": round(view.topology.subscribers.sum()),
        "subscribers_dark": troubles.subscribers_dark,
        "subscribers_last_seen_dark": troubles.last_seen_dark,
        "open": {kind: kinds[kind] for kind in ("dispatch", "staffing", "notice")},
        "unacknowledged": jobs.now.total,
        "cost_per_hour": ranking.cost_per_hour,
        "incidents": ranking.incidents(Paging(limit=6)),
        "jobs": jobs,
        "staffing": ranking.staffing(),
        "notices": ranking.notices(_FIRST_FEW, without={row["node"] for row in watching["items"]}),
        "watching": watching,
        "calls": plan,
        "agents": plan and {"next": plan["next"], "hours": plan["hours"]},
        "spans_down": [span for span in cache.per_step(view, View.spans) if span.down][:100],
        "last_action": last.id if (last := backend.store.audit.last()) else "none",
        "hold_hours": view.policy.dispatch.hold_hours,
        "longest_window_hours": LONGEST_WINDOW_SECONDS // 3600,
        "has_subscribers": backend.settings.calls.subscribers is not None,
        "feeds": health.feeds(backend.settings, view, vitals, cache.per_decision(view, View.heard)),
        "receivers": list(map(health.receiver, vitals.receivers)),
        "unmatched": _unmatched(backend, cache, _FIRST_FEW),
        "model": health.model_in_use(vitals),
        "mqtt": {"broker": vitals.broker, "topics": backend.settings.mqtt.topics},
        "needs_token": backend.settings.http.token is not None,
    }


@_view("/api/incidents", _IncidentQuery)
def _incidents(backend: Backend, cache: Cache, query: _IncidentQuery) -> object:
    return Ranking(backend, cache).incidents(query, query.incident)


@_view("/api/watching", Paging)
def _watching(backend: Backend, cache: Cache, paging: Paging) -> dict[str, Any]:
    view = backend.view()
    troubles = cache.per_decision(view, Troubles)
    items = [
        msgspec.to_builtins(row) | view.waiting(view.topology.index[row.node])._asdict()
        for row in NodeStates(view, cache).rows(troubles.waiting_alone[paging.indices])
    ]
    return {"total": len(troubles.waiting_alone), "items": items, "together": troubles.waiting_together}


@_view("/api/nodes", _NodesQuery)
def _nodes(backend: Backend, cache: Cache, query: _NodesQuery) -> object:
    view = backend.view()
    states, top = NodeStates(view, cache), _top(view, cache, query)
    page = states.search(query.q, query) if query.q.strip() else states.children(top, query)
    path = [view.topology.names[node] for node in view.topology.lineage(top)]
    return {"path": path, "total": page.total, "items": page.items}


@_view("/api/map", _MapQuery)
def _map(backend: Backend, cache: Cache, query: _MapQuery) -> object:
    view, first = backend.view(), query.tiles_from
    states, top = NodeStates(view, cache), _top(view, cache, query)
    return states.map(top, query) if first is None else Page(1, [states.group(top, slice(first, first + TILES_ALONE))])


@_view("/api/rings", _RingsQuery)
def _rings(backend: Backend, cache: Cache, query: _RingsQuery) -> object:
    view = backend.view()
    return query.of(rings(view, cache, query.node and view.topology.names[find_node(view, cache, query.node)]))


@_view("/api/explanation", _NodeQuery)
def _explanation(backend: Backend, cache: Cache, query: _NodeQuery) -> object:
    view, now = backend.view(), backend.now()
    node = find_node(view, cache, query.node)
    [row], listed = NodeStates(view, cache).rows(np.array([node])), view.topology.nodes[node]
    path = [view.topology.names[above] for above in view.topology.lineage(node)]
    holds = [it for it in view.holds() if (it.node in path if it.kind == "mute" else listed.name in (it.node, it.to))]
    muted = {hold.node for hold in holds if hold.kind == "mute"}
    windows = (each for each in view.windows() if each.node in path)
    return {
        **msgspec.to_builtins(row),
        **msgspec.structs.asdict(view.report(node)),
        **msgspec.structs.asdict(view.explain(node)),
        "path": path[:-1],
        "muted_by": next((name for name in reversed(path) if name in muted), None),
        "holds": holds_in_force(view, holds, now, Paging()).items,
        "maintenance": coming_windows(windows, "schedule", now, _FIRST_FEW),
        "open": Ranking(backend, cache).about(listed.name, Paging()).items,
        "reported": (report := view.last_report(node)) and msgspec.structs.asdict(report) | {"time": utc(report.time)},
        "pinged": view.is_pinged(node),
        "readings": view.readings(node),
        "distrusted": view.distrusted(node),
        "threshold_is_fixed": view.policy.dispatch.threshold is not None,
        "plant": listed.plant,
        "hosts": listed.hosts,
        "circuits": listed.circuits,
        "details": dict(listed.details),
    }


@_view("/api/history", _HistoryQuery)
def _history(backend: Backend, cache: Cache, query: _HistoryQuery) -> object:
    view = backend.view()
    return node_history(view, backend.store.decisions, find_node(view, cache, query.node), query.hours)


@_view("/api/past", _PastQuery)
def _past(backend: Backend, cache: Cache, query: _PastQuery) -> object:
    view = backend.view()
    node = find_node(view, cache, query.node)
    upstream = cache.per_table(view, UpstreamIndex).of(view.topology.names[node])
    return node_outages(backend, upstream, float(view.topology.behind[node]), query)


@_view("/api/maintenance", Paging)
def _maintenance(backend: Backend, _: Cache, paging: Paging) -> object:
    return coming_windows(backend.view().windows(), "schedule", backend.now(), paging)


@_view("/api/alerts", Paging)
def _alerts(backend: Backend, _: Cache, paging: Paging) -> object:
    return coming_windows(backend.view().windows(), "alert", backend.now(), paging)


@_view("/api/holds", Paging)
def _holds(backend: Backend, _: Cache, paging: Paging) -> object:
    return holds_in_force(view := backend.view(), view.holds(), backend.now(), paging)


@_view("/api/mutes", Paging)
def _mutes(backend: Backend, _: Cache, paging: Paging) -> object:
    view = backend.view()
    page = holds_in_force(view, (hold for hold in view.holds() if hold.kind == "mute"), backend.now(), paging)
    return Page(page.total, [{"node": mute["node"], "until": mute["until"]} for mute in page.items])


@_view("/api/unmatched", Paging)
def _unmatched(backend: Backend, _: Cache, paging: Paging) -> object:
    page = paging.of(backend.vitals().unmatched[::-1])
    return Page(page.total, [{"name": u.name, "count": u.times, "last_seen": utc(u.last_seen)} for u in page.items])


@_view("/api/refusals", Paging)
def _refusals(backend: Backend, _: Cache, paging: Paging) -> object:
    latest = reversed(backend.vitals().refusals)
    return paging.of([{"time": utc(it[0]), "source": it[1], "reason": it[2], "cause": it[3]} for it in latest])


def _top(view: View, cache: Cache, query: _BranchQuery) -> int:
    return -1 if query.under is None else find_node(view, cache, query.under)
