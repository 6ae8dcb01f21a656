"""Events in, and beliefs and decisions out."""

import asyncio
from typing import Annotated, Literal

import msgspec
from aiohttp import web

from truckroll.events import Event, Schedule, Signed
from truckroll.inputs.common.parsed import Parsed, shown
from truckroll.inputs.mqtt.link import TOO_LARGE
from truckroll.inputs.native.payload import MAX_MESSAGE_BYTES
from truckroll.web.common import BACKEND, Asked, read_query, refuse, reply, reply_page
from truckroll.web.people import author

routes = web.RouteTableDef()
UPLOADS = web.AppKey("uploads", asyncio.Semaphore)
MAX_UPLOADS = 32  # the rest wait unread, which is how overload slows a sender
_UPLOAD_SECONDS = 30
_PROBLEMS_SHOWN = 100


@routes.post("/api/events")
async def post_events(request: web.Request) -> web.Response:
    backend = request.app[BACKEND]
    async with request.app[UPLOADS]:
        try:
            if (request.content_length or 0) > MAX_MESSAGE_BYTES:
                raise web.HTTPRequestEntityTooLarge(MAX_MESSAGE_BYTES, request.content_length or 0)
            async with asyncio.timeout(_UPLOAD_SECONDS):
                parsed = backend.translate(await request.read())
        except web.HTTPRequestEntityTooLarge:
            await backend.submit(Parsed([], [TOO_LARGE]), "http")
            return refuse(413, str(TOO_LARGE))
        except TimeoutError:
            return refuse(408, f"the body did not arrive within {_UPLOAD_SECONDS} s")
        except (web.RequestPayloadError, ConnectionError):
            return refuse(400, "the body is cut short, or is not in its stated encoding")
        if name := author(request, None):
            _sign(parsed.events, name)
        ignored = await backend.submit(parsed, "http")
    answer = {
        "accepted": len(parsed.events) - ignored.total(),
        "rejected": len(parsed.problems) + ignored.total(),
        "ignored": dict(ignored),
        "problems": parsed.problems[:_PROBLEMS_SHOWN],
    }
    # A sender such as Zabbix posts all that it has, and takes a 400 for a failure of its own.
    understood = parsed.left_out or any(each.reason in ("unmatched", "unmeasured") for each in parsed.problems)
    if parsed.problems and not (parsed.events or understood):
        return reply({"error": str(parsed.problems[0]), **answer}, 400)
    return reply(answer)


def _sign(events: list[Event], name: str) -> None:
    for event in events:
        if isinstance(event, Schedule) and event.source == "calendar":
            event.made_by = "calendar"  # though a person has posted it
        if isinstance(event, Signed):
            event.by = name


@routes.get("/api/nodes/{node:.+}")
async def get_node(request: web.Request) -> web.Response:
    name, view = request.match_info["node"], request.app[BACKEND].view()
    node = view.topology.index.get(name)
    return refuse(404, f"there is no node {shown(name)}") if node is None else reply(view.report(node))


class _DecisionQuery(Asked, kw_only=True):
    kind: Literal["dispatch", "staffing", "notice"] | None = None
    status: Literal["open", "resolved"] | None = None
    node: str | None = None
    before: Annotated[int, msgspec.Meta(ge=0, le=1 << 62)] | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 1000


@routes.get("/api/decisions")
async def get_decisions(request: web.Request) -> web.Response:
    query = read_query(request, _DecisionQuery)
    resolved = None if query.status is None else query.status == "resolved"
    page = request.app[BACKEND].store.decisions.page(
        kind=query.kind, node=query.node, resolved=resolved, before=query.before, limit=query.limit
    )
    return reply_page(request, *page)


@routes.get("/api/decisions/{id}")
async def get_decision(request: web.Request) -> web.Response:
    timeline = request.app[BACKEND].store.decisions.timeline(request.match_info["id"])
    return reply(timeline) if timeline else refuse(404, f"there is no decision {shown(request.match_info['id'])}")
