"""The routes that act. Each action is an event, so it is journalled like any other and survives a restart.

A form says what it saw when it opened. If that has changed, the action is refused, and the refusal says who did what.
"""

import asyncio
import secrets
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from aiohttp import web
from msgspec import UNSET, UnsetType

from truckroll.decisions import Action, Dispatch, incident_of, names_in
from truckroll.engine.reasons import clock_time
from truckroll.engine.view import Window
from truckroll.events import (
    MAX_WINDOW_DAYS,
    YEAR_1990,
    Acknowledge,
    Mute,
    Name,
    Note,
    Outcome,
    Override,
    Result,
    Schedule,
    Signed,
    Text,
    utc,
)
from truckroll.inputs.common.parsed import Parsed, shown
from truckroll.web.common import BACKEND, Asked, placed, read_body, read_query, refusal, reply
from truckroll.web.console.asking import find_node
from truckroll.web.people import author
from truckroll.web.sharing import SHARED

routes = web.RouteTableDef()
ACTING = web.AppKey("acting", asyncio.Lock)  # held from an action's checks until its commit

_IGNORED = {
    "unknown_decision": "that decision is no longer open",
    "unknown_node": "that node is no longer in the node table",
    "no_time": "the daemon goes by the times in events, and has had none yet",
    "bad_time": "a time is before 1990 or after 2200",
    "too_many_windows": "the daemon holds as many windows as it can",
}


class _Signing(Asked, kw_only=True):
    by: Text | None = None
    note: Text | None = None
    ticket: Text | int | None = None


class _AtNode(_Signing, kw_only=True):
    node: Name


class _Finding(_AtNode, kw_only=True):
    result: Result
    decision: Name | None = None  # the dispatch that is meant
    corrects: Name | None = None  # or the earlier report, as an action's id
    was: Result | None = None  # or the result that the dispatch has, which this corrects
    closes: bool = True  # False: the form saw no open dispatch


class _Sending(_AtNode, kw_only=True):
    decision: Name | UnsetType | None = UNSET  # the node's job as the form saw it: none, or one to split it off


class _Merging(_Signing, kw_only=True):
    decision: Name
    into: Name


class _Noting(_Signing, kw_only=True):
    incident: Name
    node: Name | None = None


class _Which(_Signing, kw_only=True):
    """A maintenance window: by its id, by its node and times, or by both, to be sure that it has not changed."""

    id: Text | None = None
    node: Name | None = None
    start: datetime | None = None
    end: datetime | None = None
    title: Text | None = None


class _Work(_AtNode, kw_only=True):
    end: datetime
    start: datetime | None = None
    title: Text | None = None
    id: Text | None = None
    replaces: _Which | None = None


class _Unmuting(_AtNode, kw_only=True):
    was: datetime | None = None  # the end that the form saw


class _Muting(_Unmuting, kw_only=True):
    until: datetime
    shorten: bool = False


Shape = TypeVar("Shape", bound=_Signing)
Planner = Callable[[web.Request, Shape], list[Signed]]


class _Done(Exception):
    """The same person has done just that already, as when a request is sent again."""


def _action(method: str, path: str, shape: type[Shape]) -> Callable[[Planner[Shape]], Planner[Shape]]:
    """Signs and commits the events that the function returns, and answers with the last of them."""

    def register(plan: Planner[Shape]) -> Planner[Shape]:
        @routes.route(method, path)
        async def handle(request: web.Request) -> web.Response:
            asked = read_query(request, shape) if method == "DELETE" else await read_body(request, shape)
            asked.by = author(request, asked.by)
            async with request.app[ACTING]:
                try:
                    events = plan(request, asked)
                except _Done as done:
                    return reply(done.args[0])
                except ValueError as error:  # from an event's own checks
                    raise refusal(web.HTTPBadRequest, str(error)) from None
                for event in events:
                    event.by, event.note, event.ticket = asked.by, asked.note or None, asked.ticket or None
                ignored = await request.app[BACKEND].submit(Parsed([*events]), "console")
            request.app[SHARED].forget_answers()
            if reason := next((reason for reason in ignored if reason != "duplicate"), None):
                raise refusal(web.HTTPConflict, _IGNORED.get(reason, reason.replace("_", " ")))
            return reply(events[-1])

        return plan

    return register


@_action("POST", "/api/decisions/{id}/acknowledge", _Signing)
def _acknowledge(request: web.Request, asked: _Signing) -> list[Signed]:
    backend, event = request.app[BACKEND], Acknowledge(decision=request.match_info["id"], by=asked.by)
    if not (timeline := backend.store.decisions.timeline(event.decision)):
        raise refusal(web.HTTPNotFound, f"there is no decision {shown(event.decision)}")
    if timeline[-1].status == "resolved":
        raise refusal(web.HTTPConflict, f"that decision is no longer open: {timeline[-1].reason}")
    if timeline[-1].acknowledged and (first := backend.store.audit.last(decision=event.decision, action="acknowledge")):
        raise _Done(event) if _is_repeat(asked, first) else _changed(request, first)
    return [event]


@_action("POST", "/api/outcomes", _Finding)
def _report_outcome(request: web.Request, asked: _Finding) -> list[Signed]:
    """It counts also if the dispatch has resolved by itself, since the crew's finding is a label for training."""
    audit, name = request.app[BACKEND].store.audit, _node_named(request, asked.node)
    event, jobs = Outcome(node=name, result=asked.result), _jobs_at(request, name)
    last = audit.last(decision=asked.decision, action=("close", "report", "correct")) if asked.decision else None
    if asked.corrects or asked.was:
        if (first := audit.get(asked.corrects) or last) is None or first.result is None:
            raise refusal(web.HTTPNotFound, "there is no such report on record")
        last = audit.last(node=first.node, corrects=first.id) or (
            first if asked.was not in (None, first.result) else None
        )
        event.corrects = first.id
    if last:
        raise _Done(event) if _is_repeat(asked, last) and last.result == asked.result else _changed(request, last)
    if event.corrects:
        return [event]
    closable = [job for job in jobs if job.job == "generator" or asked.result != "generator_placed"]
    if any(job.id == asked.decision and job not in closable for job in jobs):
        raise refusal(web.HTTPConflict, "that dispatch is for a repair, which a generator does not close")
    if closable and not asked.closes:
        raise refusal(
            web.HTTPConflict, f"a dispatch has opened meanwhile, which this would close: {closable[0].reason}"
        )
    if closable and asked.decision not in (None, closable[0].id):
        job = next((job for job in jobs if job.id == asked.decision), None)
        if not (other_name := job and _name_of(request, job)):
            raise refusal(
                web.HTTPConflict, f"that dispatch is no longer open, or {name} has another to be closed first"
            )
        event.node = other_name
    return [event]


@_action("POST", "/api/dispatches", _Sending)
def _send_truck(request: web.Request, asked: _Sending) -> list[Signed]:
    event = Override(node=(name := _node_named(request, asked.node)), action="send")
    repairs = (job for job in _jobs_at(request, name) if job.job != "generator")
    job = next((job for job in repairs if name in job.nodes or (job.node, job.to) == (name, None)), None)
    if asked.decision is not UNSET and asked.decision != (job and job.id):
        last = request.app[BACKEND].store.audit.last(decision=job.id, action="send", node=name) if job else None
        now = f"has got a job: {job.reason}" if job else "has left that job, or it has ended"
        raise _Done(event) if last and _is_repeat(asked, last) else _changed(request, last, f"meanwhile {name} {now}")
    if job and asked.decision and (job.nodes in ((), (name,)) or (job.node, job.to) == (name, None)):
        raise refusal(web.HTTPConflict, f"that job goes to {name}, or is for no other; split its other nodes off")
    return [event]


@_action("POST", "/api/merges", _Merging)
def _merge(request: web.Request, asked: _Merging) -> list[Signed]:
    backend, names = request.app[BACKEND], []
    for wanted in (asked.decision, asked.into):
        job = next(reversed(backend.store.decisions.timeline(wanted)), None)
        if not isinstance(job, Dispatch) or job.job == "generator" or asked.decision == asked.into:
            raise refusal(web.HTTPBadRequest, "`decision` and `into` must be two repair dispatches")
        if job.status == "resolved":
            raise refusal(web.HTTPConflict, f"the job at {job.node} has ended meanwhile: {job.reason}")
        if (name := _name_of(request, job)) is None:
            raise refusal(web.HTTPConflict, f"each end of the job at {job.node} has another job; merge that first")
        names.append(name)
    return [Override(node=names[0], action="merge", into=names[1])]


@_action("POST", "/api/notes", _Noting)
def _add_note(request: web.Request, asked: _Noting) -> list[Signed]:
    backend, view = request.app[BACKEND], request.app[BACKEND].view()
    logs: tuple[Any, ...] = (backend.store.jobs, backend.store.outages, backend.store.audit)
    known = [each for log in logs for each in log.latest(limit=1, incident=asked.incident)]
    known += [each for each in view.open_decisions() if incident_of(each) == asked.incident]
    if not (known or backend.store.decisions.timeline(asked.incident)):
        raise refusal(web.HTTPNotFound, f"there is no incident {shown(asked.incident)}")
    nodes = (asked.node, *(getattr(each, "node", None) for each in known))
    node = next((name for name in nodes if name in view.topology.index), None)
    return [Note(incident=asked.incident, node=node, note=asked.note, ticket=asked.ticket)]


@_action("POST", "/api/retirements", _AtNode)
def _retire(request: web.Request, asked: _AtNode) -> list[Signed]:
    return [Override(node=_node_named(request, asked.node), action="retire")]


@_action("DELETE", "/api/holds", _AtNode)
def _lift_hold(request: web.Request, asked: _AtNode) -> list[Signed]:
    return [Override(node=_node_named(request, asked.node), action="lift")]


@_action("POST", "/api/maintenance", _Work)
def _enter_maintenance(request: web.Request, asked: _Work) -> list[Signed]:
    node, name = _node_named(request, asked.node), asked.id or f"console-{secrets.token_hex(6)}"
    start = placed(request, asked.start, "start") if asked.start else utc(request.app[BACKEND].now())
    if (end := _coming(request, asked.end, "end")) == start:
        raise refusal(web.HTTPBadRequest, "the window ends when it starts")
    window = Schedule(id=name, node=node, start=start, end=end, title=asked.title or None, made_by="person")
    wanted = (name, node, start.timestamp(), end.timestamp(), window.title)
    is_there = any((it.id, it.node, it.start, it.end, it.title) == wanted for it in _windows(request))
    if asked.replaces is None or is_there:
        return [window]
    old = _window_meant(request, asked.replaces)
    return [window] if old.id == name else [_cancellation(old), window]


@_action("DELETE", "/api/maintenance", _Which)
def _cancel_maintenance(request: web.Request, which: _Which) -> list[Signed]:
    return [_cancellation(_window_meant(request, which))]


@_action("POST", "/api/mutes", _Muting)
def _mute(request: web.Request, asked: _Muting) -> list[Signed]:
    backend = request.app[BACKEND]
    name, until = _node_named(request, asked.node), _coming(request, asked.until, "until")
    if until.timestamp() > backend.now() + MAX_WINDOW_DAYS * 86_400:
        raise refusal(web.HTTPBadRequest, f"a mute can last {MAX_WINDOW_DAYS} days at most")
    muted = _muted_until(request, name, asked.was, until)
    if muted and muted > until and not (asked.shorten or asked.was):
        end = muted.astimezone(ZoneInfo(backend.settings.timezone))
        raise refusal(web.HTTPConflict, f"{name} is already muted until {end:%F %R}; change that mute to shorten it")
    return [Mute(node=name, until=until)]


@_action("DELETE", "/api/mutes", _Unmuting)
def _unmute(request: web.Request, asked: _Unmuting) -> list[Signed]:
    event = Mute(node=_node_named(request, asked.node), until=utc(YEAR_1990))
    if _muted_until(request, event.node, asked.was, None) is None:
        raise _Done(event)
    return [event]


def _is_repeat(asked: _Signing, done: Action) -> bool:
    return asked.by == done.by and (asked.note or None) in (None, done.note)


def _changed(request: web.Request, last: Action | None, otherwise: str = "") -> web.HTTPClientError:
    if last is None:
        return refusal(web.HTTPConflict, otherwise)
    backend = request.app[BACKEND]
    time = clock_time(last.time.timestamp(), backend.now(), ZoneInfo(backend.settings.timezone))
    who = last.by or ("its calendar" if last.source == "calendar" else "somebody")
    return refusal(web.HTTPConflict, f"meanwhile, at {time}, {who} {last.text}")


def _node_named(request: web.Request, typed: str) -> str:
    view = request.app[BACKEND].view()
    return view.topology.names[find_node(view, request.app[SHARED], typed)]


def _jobs_at(request: web.Request, name: str) -> list[Dispatch]:
    """In the order in which reports close them: the node's repair, its generator, then its spans and shared jobs."""
    dispatches = (each for each in request.app[BACKEND].view().open_decisions() if isinstance(each, Dispatch))
    here = (each for each in dispatches if name in names_in(each))
    return sorted(here, key=lambda each: (each.to is not None or each.node != name, each.job == "generator"))


def _name_of(request: web.Request, job: Dispatch) -> str | None:
    """Events know a job by a node, which for a span must be an end that no other job claims first."""
    ends = filter(None, (job.node, job.to))
    return next((name for name in ends if _jobs_at(request, name)[:1] == [job]), None)


def _windows(request: web.Request) -> list[Window]:
    return [each for each in request.app[BACKEND].view().windows() if each.kind == "schedule"]


def _window_meant(request: web.Request, which: _Which) -> Window:
    seen = None
    if which.node and which.start and which.end:
        seen = (which.node, placed(request, which.start, "start"), placed(request, which.end, "end"))
    elif which.id is None:
        raise refusal(web.HTTPBadRequest, "name the window by `id`, or by `node`, `start` and `end`")
    for it in _windows(request):
        is_as_seen = seen in (None, (it.node, utc(it.start), utc(it.end))) and which.title in (None, it.title or "")
        if it.id == which.id and is_as_seen:
            return it
    audit = request.app[BACKEND].store.audit
    if seen and (last := audit.last(window_id=which.id) if which.id else audit.last(node=which.node, action="cancel")):
        raise _changed(request, last)
    named = f"window {shown(which.id)}" if which.id and not seen else "window with that node, start and end"
    raise refusal(web.HTTPNotFound, f"there is no maintenance {named}")


def _cancellation(it: Window) -> Schedule:
    place: dict[str, Any] = {"node": it.node, "start": it.start, "end": it.end} if it.id is None else {"id": it.id}
    return Schedule(**place, cancelled=True, made_by="person")


def _muted_until(request: web.Request, name: str, was: datetime | None, wanted: datetime | None) -> datetime | None:
    backend = request.app[BACKEND]
    until = next((utc(it.until) for it in backend.view().holds() if (it.kind, it.node) == ("mute", name)), None)
    if was and until not in (was := placed(request, was, "was"), wanted) and (until or was.timestamp() > backend.now()):
        raise _changed(request, backend.store.audit.last(node=name, action=("mute", "unmute")), "the mute has changed")
    return until


def _coming(request: web.Request, moment: datetime, field: str) -> datetime:
    if (coming := placed(request, moment, field)).timestamp() <= request.app[BACKEND].now():
        raise refusal(web.HTTPBadRequest, f"{moment:%F %R} has already passed (`{field}`)")
    return coming
