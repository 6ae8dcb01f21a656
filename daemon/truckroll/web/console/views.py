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
from truckroll.web.common import BACKEND, Asked, read_query
from truckroll.web.console import health
from truckroll.web.console.asking import Page, Paging, find_node
from truckroll.web.console.history import node_history
from truckroll.web.console.incidents import Ranking
from truckroll.web.console.outages import node_outages
from truckroll.web.console.rings import rings
from truckroll.web.console.staffing import staffing_plan
from truckroll.web.console.survey import TILES_ALONE, Survey
from truckroll.web.console.windows import coming_windows, holds_in_force
from truckroll.web.reach import Reaches
from truckroll.web.sharing import SHARED, Shared

Query = TypeVar("Query")
Reader = Callable[[Backend, Shared, Query], object]

routes = web.RouteTableDef()

_FIRST_FEW = Paging(limit=5)


class _OfNode(Asked, kw_only=True):
    node: Name


class _OfPast(_OfNode, kw_only=True):
    hours: Annotated[float, Meta(gt=0, le=24)] = 3


class _OfBranch(Paging, kw_only=True):
    under: Name | None = None


class _OfMap(_OfBranch, kw_only=True):
    tiles_from: Annotated[int, Meta(ge=0, le=1 << 31)] | None = None  # only that group, from this leaf on


class _OfRings(Paging, kw_only=True):
    node: Name | None = None


class _OfIncident(Paging, kw_only=True):
    incident: Name | None = None


class _OfOutages(Paging, kw_only=True):
    node: Name


class _OfNodes(_OfBranch, kw_only=True):
    q: Annotated[str, Meta(max_length=256)] = ""


def _view(path: str, shape: type[Query]) -> Callable[[Reader[Query]], Reader[Query]]:
    """Serves what the function returns as JSON. It is given the query string, read into `shape`."""

    def register(read: Reader[Query]) -> Reader[Query]:
        @routes.get(path)
        async def handle(request: web.Request) -> web.Response:
            backend, shared = request.app[BACKEND], request.app[SHARED]

            async def build() -> bytes:
                return msgspec.json.encode(read(backend, shared, read_query(request, shape)))

            return await shared.answer(request, build)

        return read

    return register


@_view("/api/summary", Asked)
def _summary(backend: Backend, shared: Shared, _: Asked) -> dict[str, Any]:
    view, vitals = backend.view(), backend.vitals()
    decisions = view.open_decisions()
    survey, ranking, kinds = (
        Survey(view, shared),
        Ranking(view, backend),
        Counter(each.kind for each in decisions),
    )
    jobs = ranking.jobs(Paging(limit=10))
    outlook, watching = shared.each_step(view, View.outlook), _waiting(view, survey, _FIRST_FEW)
    return {
        "time": utc(backend.now()),
        "timezone": view.policy.timezone,
        "clock": backend.settings.clock,
        "warnings": health.warnings(view, vitals),
        "events": view.accepted.total(),
        "rejected": view.rejected + vitals.refused,
        "nodes": len(view.topology),
        "states": survey.counts(),
        "subscribers": round(view.topology.subscribers.sum()),
        "subscribers_dark": survey.subscribers_dark,
        "subscribers_last_seen_dark": survey.last_seen_dark,
        "open": {kind: kinds[kind] for kind in ("dispatch", "staffing", "notice")},
        "unacknowledged": jobs.now.total,
        "cost_per_hour": ranking.cost_per_hour,
        "incidents": ranking.incidents(Paging(limit=6)),
        "jobs": jobs,
        "staffing": ranking.staffing(),
        "notices": ranking.notices(_FIRST_FEW, without={row["node"] for row in watching["items"]}),
        "watching": watching,
        "calls": outlook,
        "agents": outlook and staffing_plan(view, outlook),
        "spans_down": [span for span in view.spans() if span.down][:100],
        "hold_hours": view.policy.dispatch.hold_hours,
        "longest_window_hours": LONGEST_WINDOW_SECONDS // 3600,
        "has_subscribers": backend.settings.calls.subscribers is not None,
        "feeds": health.feeds(backend.settings, view, vitals),
        "receivers": health.receivers(vitals),
        "unmatched": _unmatched(backend, shared, _FIRST_FEW),
        "model": health.model_in_use(vitals),
        "mqtt": {"broker": vitals.broker, "topics": backend.settings.mqtt.topics},
        "needs_token": backend.settings.http.token is not None,
    }


@_view("/api/incidents", _OfIncident)
def _incidents(backend: Backend, _: Shared, query: _OfIncident) -> object:
    return Ranking(backend.view(), backend).incidents(query, query.incident)


@_view("/api/watching", Paging)
def _watching(backend: Backend, shared: Shared, paging: Paging) -> object:
    view = backend.view()
    return _waiting(view, Survey(view, shared), paging)


def _waiting(view: View, survey: Survey, paging: Paging) -> dict[str, Any]:
    nodes, together = survey.without_a_truck()
    items = [
        msgspec.to_builtins(row) | view.waiting(view.topology.index[row.node])._asdict()
        for row in survey.rows(nodes[paging.span])
    ]
    return {"total": len(nodes), "items": items, "together": together}


@_view("/api/nodes", _OfNodes)
def _nodes(backend: Backend, shared: Shared, query: _OfNodes) -> object:
    view = backend.view()
    survey, top = Survey(view, shared), _top(view, shared, query)
    page = survey.search(query.q, query) if query.q.strip() else survey.children(top, query)
    path = [view.topology.names[node] for node in view.topology.lineage(top)]
    return {"path": path, "total": page.total, "items": page.items}


@_view("/api/map", _OfMap)
def _map(backend: Backend, shared: Shared, query: _OfMap) -> object:
    view, first = backend.view(), query.tiles_from
    survey, top = Survey(view, shared), _top(view, shared, query)
    return survey.map(top, query) if first is None else Page(1, [survey.group(top, slice(first, first + TILES_ALONE))])


@_view("/api/rings", _OfRings)
def _rings(backend: Backend, shared: Shared, query: _OfRings) -> object:
    view = backend.view()
    return query.of(rings(view, shared, query.node and view.topology.names[find_node(view, shared, query.node)]))


@_view("/api/explanation", _OfNode)
def _explanation(backend: Backend, shared: Shared, query: _OfNode) -> object:
    view, now = backend.view(), backend.now()
    node = find_node(view, shared, query.node)
    [row], listed = Survey(view, shared).rows(np.array([node])), view.topology.nodes[node]
    path = [view.topology.names[above] for above in view.topology.lineage(node)]
    holds = [
        hold
        for hold in view.holds()
        if (hold.node in path if hold.kind == "mute" else listed.name in (hold.node, hold.to))
    ]
    muted = {hold.node for hold in holds if hold.kind == "mute"}
    return {
        **msgspec.to_builtins(row),
        **msgspec.structs.asdict(view.report(node)),
        **msgspec.structs.asdict(view.explain(node)),
        "path": path[:-1],
        "muted_by": next((name for name in reversed(path) if name in muted), None),
        "holds": holds_in_force(view, holds, now, Paging()).items,
        "maintenance": coming_windows(
            (each for each in view.windows() if each.node in path), "schedule", now, _FIRST_FEW
        ),
        "open": Ranking(view, backend).about(listed.name, Paging()).items,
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


@_view("/api/history", _OfPast)
def _history(backend: Backend, shared: Shared, query: _OfPast) -> object:
    view = backend.view()
    return node_history(view, backend.store.decisions, find_node(view, shared, query.node), query.hours)


@_view("/api/past", _OfOutages)
def _past(backend: Backend, shared: Shared, query: _OfOutages) -> object:
    view = backend.view()
    node = find_node(view, shared, query.node)
    reach = shared.each_table(view, Reaches).of(view.topology.names[node])
    return node_outages(backend, reach, float(view.topology.behind[node]), query)


@_view("/api/maintenance", Paging)
def _maintenance(backend: Backend, _: Shared, paging: Paging) -> object:
    return coming_windows(backend.view().windows(), "schedule", backend.now(), paging)


@_view("/api/alerts", Paging)
def _alerts(backend: Backend, _: Shared, paging: Paging) -> object:
    return coming_windows(backend.view().windows(), "alert", backend.now(), paging)


@_view("/api/holds", Paging)
def _holds(backend: Backend, _: Shared, paging: Paging) -> object:
    return holds_in_force(view := backend.view(), view.holds(), backend.now(), paging)


@_view("/api/mutes", Paging)
def _mutes(backend: Backend, _: Shared, paging: Paging) -> object:
    page = holds_in_force(
        view := backend.view(), (hold for hold in view.holds() if hold.kind == "mute"), backend.now(), paging
    )
    return Page(page.total, [{"node": mute["node"], "until": mute["until"]} for mute in page.items])


@_view("/api/unmatched", Paging)
def _unmatched(backend: Backend, _: Shared, paging: Paging) -> object:
    page = paging.of(backend.vitals().unmatched[::-1])
    return Page(page.total, [{"name": u.name, "count": u.times, "last_seen": utc(u.last_seen)} for u in page.items])


@_view("/api/refusals", Paging)
def _refusals(backend: Backend, _: Shared, paging: Paging) -> object:
    latest = reversed(backend.vitals().refusals)
    return paging.of([{"time": utc(it[0]), "source": it[1], "reason": it[2], "cause": it[3]} for it in latest])


def _top(view: View, shared: Shared, query: _OfBranch) -> int:
    return -1 if query.under is None else find_node(view, shared, query.under)
