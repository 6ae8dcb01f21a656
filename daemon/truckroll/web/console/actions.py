"""The routes that act. Each action is an event, so it is journalled like any other and survives a restart."""

import secrets
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo

from aiohttp import web

from truckroll.decisions import Dispatch
from truckroll.events import (
    MAX_WINDOW_DAYS,
    YEAR_1990,
    Acknowledge,
    Event,
    Mute,
    Name,
    Outcome,
    Override,
    Schedule,
    Text,
    utc,
)
from truckroll.inputs.parsed import Parsed, shown
from truckroll.web.common import BACKEND, reply
from truckroll.web.console.asking import Asked, find_node, read_body, read_query, refusal
from truckroll.web.console.sharing import SHARED

routes = web.RouteTableDef()

_IGNORED = {
    "unknown_decision": "that decision is no longer open",
    "no_time": "the daemon goes by the times in events, and has had none yet",
    "bad_time": "a time is before 1990 or after 2200",
    "too_many_windows": "the daemon holds as many windows as it can",
}


class _Acknowledging(Asked, kw_only=True):
    by: Text | None = None


class _Finding(Asked, kw_only=True):
    node: Name
    result: Literal["repaired", "no_fault", "power", "upstream", "generator_placed"]
    decision: Name | None = None  # the dispatch that is meant, lest a stale screen close a later one


class _Which(Asked, kw_only=True):
    """A maintenance window: by its id or, if it has none, by its node and times."""

    id: Text | None = None
    node: Name | None = None
    start: datetime | None = None
    end: datetime | None = None


class _Work(Asked, kw_only=True):
    node: Name
    end: datetime
    start: datetime | None = None
    title: Text | None = None
    id: Text | None = None
    replaces: _Which | None = None  # one without an id, which goes in the same commit


class _AtNode(Asked, kw_only=True):
    node: Name


class _Overriding(_AtNode, kw_only=True):
    by: Text | None = None


class _Muting(_AtNode, kw_only=True):
    until: datetime
    shorten: bool = False


@routes.post("/api/decisions/{id}/acknowledge")
async def acknowledge(request: web.Request) -> web.Response:
    asked, decision = await read_body(request, _Acknowledging), request.match_info["id"]
    if not request.app[BACKEND].decisions.timeline(decision):
        raise refusal(web.HTTPNotFound, f"there is no decision {shown(decision)}")
    return await _submit(request, Acknowledge(decision=decision, by=asked.by))


@routes.post("/api/outcomes")
async def report_outcome(request: web.Request) -> web.Response:
    """It counts also if the dispatch has resolved meanwhile, since the crew's finding is a label for training."""
    asked = await read_body(request, _Finding)
    name = _node_named(request, asked.node)
    jobs = _jobs_at(request, name)
    closable = [job.id for job in jobs if job.job == "generator" or asked.result != "generator_placed"]
    if asked.decision in {job.id for job in jobs}.difference(closable):
        raise refusal(web.HTTPConflict, "that dispatch is for a repair, which a generator does not close")
    if closable and asked.decision not in (None, closable[0]):
        raise refusal(web.HTTPConflict, f"that dispatch is no longer open, or {name} has another to be closed first")
    return await _submit(request, Outcome(node=name, result=asked.result))


@routes.post("/api/dispatches")
async def send_truck(request: web.Request) -> web.Response:
    asked = await read_body(request, _Overriding)
    return await _submit(request, Override(node=_node_named(request, asked.node), action="send", by=asked.by))


@routes.post("/api/retirements")
async def retire(request: web.Request) -> web.Response:
    asked = await read_body(request, _Overriding)
    return await _submit(request, Override(node=_node_named(request, asked.node), action="retire", by=asked.by))


@routes.delete("/api/holds")
async def lift_hold(request: web.Request) -> web.Response:
    return await _submit(request, Override(node=_node_named(request, read_query(request, _AtNode).node), action="lift"))


@routes.post("/api/maintenance")
async def enter_maintenance(request: web.Request) -> web.Response:
    asked = await read_body(request, _Work)
    node, name = _node_named(request, asked.node), asked.id or f"console-{secrets.token_hex(6)}"
    start = _placed(request, asked.start, "start") if asked.start else utc(request.app[BACKEND].now())
    if (end := _coming(request, asked.end, "end")) == start:
        raise refusal(web.HTTPBadRequest, "the window ends when it starts")
    try:
        window = Schedule(id=name, node=node, start=start, end=end, title=asked.title or None)
    except ValueError as error:
        raise refusal(web.HTTPBadRequest, str(error)) from None
    return await _submit(request, *(_cancellations(request, asked.replaces) if asked.replaces else ()), window)


@routes.delete("/api/maintenance")
async def cancel_maintenance(request: web.Request) -> web.Response:
    which = read_query(request, _Which)
    if not (cancellations := _cancellations(request, which)):
        named = f"window {shown(which.id)}" if which.id else "window with that node, start and end"
        raise refusal(web.HTTPNotFound, f"there is no maintenance {named}")
    return await _submit(request, *cancellations)


@routes.post("/api/mutes")
async def mute(request: web.Request) -> web.Response:
    asked, backend = await read_body(request, _Muting), request.app[BACKEND]
    name, until = _node_named(request, asked.node), _coming(request, asked.until, "until")
    if until.timestamp() > backend.now() + MAX_WINDOW_DAYS * 86_400:
        raise refusal(web.HTTPBadRequest, f"a mute can last {MAX_WINDOW_DAYS} days at most")
    muted = max((hold.until for hold in backend.view().holds() if (hold.kind, hold.node) == ("mute", name)), default=0)
    if muted > until.timestamp() and not asked.shorten:
        end = datetime.fromtimestamp(muted, ZoneInfo(backend.settings.timezone))
        raise refusal(web.HTTPConflict, f"{name} is already muted until {end:%F %R}; change that mute to shorten it")
    return await _submit(request, Mute(node=name, until=until))


@routes.delete("/api/mutes")
async def unmute(request: web.Request) -> web.Response:
    name = _node_named(request, read_query(request, _AtNode).node)
    return await _submit(request, Mute(node=name, until=utc(YEAR_1990)))


def _node_named(request: web.Request, typed: str) -> str:
    view = request.app[BACKEND].view()
    return view.topology.names[find_node(view, request.app[SHARED], typed)]


def _jobs_at(request: web.Request, name: str) -> list[Dispatch]:
    """In the order in which reports close them: the node's repair, its generator, then its spans and shared jobs."""
    dispatches = (each for each in request.app[BACKEND].view().open_decisions() if isinstance(each, Dispatch))
    here = (each for each in dispatches if name in (each.node, each.to, *each.nodes))
    return sorted(here, key=lambda each: (each.to is not None or each.node != name, each.job == "generator"))


def _cancellations(request: web.Request, which: _Which) -> list[Schedule]:
    windows = [each for each in request.app[BACKEND].view().windows() if each.kind == "schedule"]
    if which.id is not None:
        return [Schedule(id=each.id, cancelled=True) for each in windows if each.id == which.id]
    if which.node is None or which.start is None or which.end is None:
        raise refusal(web.HTTPBadRequest, "name the window by `id`, or by `node`, `start` and `end`")
    meant = (None, which.node, _placed(request, which.start, "start"), _placed(request, which.end, "end"))
    return [
        Schedule(node=each.node, start=each.start, end=each.end, cancelled=True)
        for each in windows
        if (each.id, each.node, utc(each.start), utc(each.end)) == meant
    ]


def _placed(request: web.Request, moment: datetime, field: str) -> datetime:
    """A time without an offset is in the daemon's time zone, which is the one that the console shows."""
    if not 1990 < moment.year < 2200:
        raise refusal(web.HTTPBadRequest, f"`{field}` is in the year {moment.year}")
    if moment.tzinfo is None:
        zone = ZoneInfo(request.app[BACKEND].settings.timezone)
        moment = moment.replace(tzinfo=zone)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            cause = f"the clocks change in {zone} at {moment:%F %R}, so `{field}` comes twice or never"
            raise refusal(web.HTTPBadRequest, cause)
    return utc(moment.timestamp())


def _coming(request: web.Request, moment: datetime, field: str) -> datetime:
    if (placed := _placed(request, moment, field)).timestamp() <= request.app[BACKEND].now():
        raise refusal(web.HTTPBadRequest, f"{moment:%F %R} has already passed (`{field}`)")
    return placed


async def _submit(request: web.Request, *events: Event) -> web.Response:
    """Answers with the last event, once all are on disk. Doing the same again is no error."""
    ignored = await request.app[BACKEND].submit(Parsed([*events]), "console")
    request.app[SHARED].forget_answers()
    if reason := next((reason for reason in ignored if reason != "duplicate"), None):
        raise refusal(web.HTTPConflict, _IGNORED.get(reason, reason.replace("_", " ")))
    return reply(events[-1])
