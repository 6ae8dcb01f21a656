"""The routes that read. None of them changes the engine."""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec
import numpy as np
from aiohttp import web
from msgspec import Meta

from truckroll.decisions import Dispatch
from truckroll.engine import Engine
from truckroll.engine.reports import explain, node_report, why_no_truck
from truckroll.engine.staffing import Outlook, outlook
from truckroll.events import Name, utc
from truckroll.web.common import SERVICE
from truckroll.web.console import health
from truckroll.web.console.asking import Asked, Page, Paging, find_node, present_time, read_query
from truckroll.web.console.history import node_history
from truckroll.web.console.incidents import Ranking
from truckroll.web.console.sharing import SHARED, Shared
from truckroll.web.console.survey import Survey

if TYPE_CHECKING:
    from truckroll.service import Service

Query = TypeVar("Query")
View = Callable[["Service", Shared, Query], object]

routes = web.RouteTableDef()

_FIRST_FEW = Paging(limit=5)


class _OfNode(Asked, kw_only=True):
    node: Name


class _OfPast(_OfNode, kw_only=True):
    hours: Annotated[float, Meta(gt=0, le=24)] = 3


class _OfBranch(Paging, kw_only=True):
    under: Name | None = None


class _OfNodes(_OfBranch, kw_only=True):
    q: Annotated[str, Meta(max_length=256)] = ""


def _view(path: str, shape: type[Query]) -> Callable[[View[Query]], View[Query]]:
    """Serves what the function returns as JSON. It is given the query string, read into `shape`."""

    def register(view: View[Query]) -> View[Query]:
        @routes.get(path)
        async def handle(request: web.Request) -> web.Response:
            service, shared = request.app[SERVICE], request.app[SHARED]

            def build() -> bytes:
                return msgspec.json.encode(view(service, shared, read_query(request, shape)))

            return web.Response(body=shared.answer(request, build), content_type="application/json")

        return view

    return register


@_view("/api/summary", Asked)
def _summary(service: "Service", shared: Shared, _: Asked) -> dict[str, Any]:
    engine, decisions = service.engine, service.engine.open_decisions()
    survey, ranking, kinds = Survey(engine, shared), Ranking(engine), Counter(each.kind for each in decisions)
    return {
        "time": utc(present_time(service)),
        "timezone": engine.policy.timezone,
        "clock": service.settings.clock,
        "warnings": health.warnings(service),
        "events": engine.accepted.total(),
        "rejected": engine.rejected + service.intake.refusals.counts,
        "nodes": len(engine.topology),
        "states": survey.counts(),
        "subscribers": round(engine.topology.subscribers.sum()),
        "subscribers_dark": survey.subscribers_dark,
        "open": {kind: kinds[kind] for kind in ("dispatch", "staffing", "notice")},
        "unacknowledged": sum(isinstance(each, Dispatch) and not each.acknowledged for each in decisions),
        "cost_per_hour": ranking.cost_per_hour,
        "incidents": ranking.page(Paging(limit=6), service.store.decisions),
        "watching": _watching(service, shared, _FIRST_FEW),
        "calls": shared.each_step(engine, _call_outlook),
        "feeds": health.feeds(service),
        "receivers": health.receivers(service),
        "unmatched": _unmatched(service, shared, _FIRST_FEW),
        "model": health.model_in_use(service),
        "mqtt": {"broker": str(service.broker_address), "topics": service.settings.mqtt.topics},
        "needs_token": service.settings.http.token is not None,
    }


@_view("/api/incidents", Paging)
def _incidents(service: "Service", _: Shared, paging: Paging) -> object:
    return Ranking(service.engine).page(paging, service.store.decisions)


@_view("/api/watching", Paging)
def _watching(service: "Service", shared: Shared, paging: Paging) -> object:
    survey = Survey(service.engine, shared)
    nodes = survey.without_a_truck()
    items = []
    for row in survey.rows(nodes[paging.span]):
        reading, why = why_no_truck(service.engine, row.node)
        figures = {"damage_probability": reading.probability, "threshold": reading.threshold}
        items.append({**msgspec.to_builtins(row), **figures, "why": why})
    return Page(len(nodes), items)


@_view("/api/nodes", _OfNodes)
def _nodes(service: "Service", shared: Shared, query: _OfNodes) -> object:
    engine, top = service.engine, _top(service, query)
    survey = Survey(engine, shared)
    page = survey.search(query.q, query) if query.q.strip() else survey.children(top, query)
    path = [engine.topology.names[node] for node in engine.topology.lineage(top)]
    return {"path": path, "total": page.total, "items": page.items}


@_view("/api/map", _OfBranch)
def _map(service: "Service", shared: Shared, query: _OfBranch) -> object:
    return Survey(service.engine, shared).map(_top(service, query), query)


@_view("/api/explanation", _OfNode)
def _explanation(service: "Service", shared: Shared, query: _OfNode) -> object:
    engine, node = service.engine, find_node(service.engine, query.node)
    [row], listed = Survey(engine, shared).rows(np.array([node])), engine.topology.nodes[node]
    path = [engine.topology.names[above] for above in engine.topology.lineage(node)]
    now, mutes = present_time(service), engine.network.facts.muted_until
    return {
        **msgspec.to_builtins(row),
        **msgspec.structs.asdict(node_report(engine, query.node)),
        **msgspec.structs.asdict(explain(engine, query.node)),
        "path": path[:-1],
        "muted_by": next((name for name in reversed(path) if mutes.get(name, 0) > now), None),
        "threshold_is_fixed": engine.policy.dispatch.threshold is not None,
        "plant": listed.plant,
        "details": dict(listed.details),
    }


@_view("/api/history", _OfPast)
def _history(service: "Service", _: Shared, query: _OfPast) -> object:
    return node_history(service, find_node(service.engine, query.node), query.hours)


@_view("/api/maintenance", Paging)
def _maintenance(service: "Service", _: Shared, paging: Paging) -> object:
    return _windows(service, "schedule", paging)


@_view("/api/alerts", Paging)
def _alerts(service: "Service", _: Shared, paging: Paging) -> object:
    return _windows(service, "alert", paging)


@_view("/api/mutes", Paging)
def _mutes(service: "Service", _: Shared, paging: Paging) -> object:
    now, mutes = present_time(service), service.engine.network.facts.muted_until
    page = paging.of(sorted((until, node) for node, until in mutes.items() if until > now))
    return Page(page.total, [{"node": node, "until": utc(until)} for until, node in page.items])


@_view("/api/unmatched", Paging)
def _unmatched(service: "Service", _: Shared, paging: Paging) -> object:
    page = paging.of(list(reversed(service.intake.refusals.unmatched.values())))
    return Page(page.total, [{"name": u.name, "count": u.count, "last_seen": utc(u.last_seen)} for u in page.items])


def _call_outlook(engine: Engine) -> Outlook | None:
    return None if engine.now is None else outlook(engine.deciders.desk, engine.network, engine.now)


def _top(service: "Service", query: _OfBranch) -> int:
    return -1 if query.under is None else find_node(service.engine, query.under)


def _windows(service: "Service", kind: str, paging: Paging) -> Page[dict[str, Any]]:
    """Those that have yet to end, the earliest first. The engine files one that has an id under `kind/id`."""
    now, versions = present_time(service), service.engine.network.facts.windows.versions
    ahead = [(key, span) for key, v in versions.items() if (span := v.span) and span.kind == kind and span.end > now]
    page = paging.of(sorted(ahead, key=lambda entry: entry[1].start))
    items = [
        {
            "id": key.removeprefix(f"{kind}/") if key.startswith(f"{kind}/") else None,
            "node": span.node,
            "start": utc(span.start),
            "end": utc(span.end),
            "title": span.title,
        }
        for key, span in page.items
    ]
    return Page(page.total, items)
