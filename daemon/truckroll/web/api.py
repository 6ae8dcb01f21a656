"""Events in, and beliefs and decisions out."""

import asyncio
from typing import Annotated, Literal

import msgspec
from aiohttp import web

from truckroll.events import Event, Schedule, Signed
from truckroll.inputs.common.parsed import Parsed, shown
from truckroll.inputs.mqtt.link import TOO_LARGE
from truckroll.inputs.native.payload import MAX_MESSAGE_BYTES
from truckroll.web.auth import author
from truckroll.web.common import BACKEND, Parameters, Refusal, read_query, reply, reply_page

routes = web.RouteTableDef()
UPLOADS = web.AppKey("uploads", asyncio.Semaphore)
MAX_UPLOADS = 32  # further ones wait unread, so that an overload slows the senders down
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
            raise Refusal(413, str(TOO_LARGE)) from None
        except TimeoutError:
            raise Refusal(408, f"the body did not arrive within {_UPLOAD_SECONDS} s") from None
        except (web.RequestPayloadError, ConnectionError):
            raise Refusal(400, "the body is cut short, or is not in its stated encoding") from None
        if name := author(request, None):
            _sign(parsed.events, name)
        ignored = await backend.submit(parsed, "http")
    answer = {
        "accepted": len(parsed.events) - ignored.total(),
        "rejected": len(parsed.problems) + ignored.total(),
        "ignored": dict(ignored),
        "problems": parsed.problems[:_PROBLEMS_SHOWN],
    }
    # Zabbix posts all its values, and would log a 400 as a failure. So input that merely matches no node gets a 200.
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
    if name not in view.topology.index:
        raise Refusal(404, f"there is no node {shown(name)}")
    return reply(view.report(view.topology.index[name]))


class _DecisionQuery(Parameters, kw_only=True):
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
    if not (timeline := request.app[BACKEND].store.decisions.timeline(request.match_info["id"])):
        raise Refusal(404, f"there is no decision {shown(request.match_info['id'])}")
    return reply(timeline)
