"""The routes that act. Each action is an event, so it is journalled like any other and survives a restart.

A form sends the state that it showed when it was opened. If that has changed since, the action is refused, and the
refusal says who changed it.
"""

import asyncio
import secrets
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

from aiohttp import web
from msgspec import UNSET, UnsetType

from truckroll import events
from truckroll.decisions import Action, Dispatch, incident_of, names_in
from truckroll.engine.reasons import clock_time
from truckroll.engine.view import Window
from truckroll.events import MAX_WINDOW_DAYS, YEAR_1990, Name, Result, Signed, Text, utc
from truckroll.inputs.common.parsed import Parsed, shown
from truckroll.web.auth import author
from truckroll.web.cache import CACHE
from truckroll.web.common import BACKEND, Parameters, Refusal, read_body, read_query, reply, time_zone, to_utc
from truckroll.web.console.search import find_node

routes = web.RouteTableDef()
ACTING = web.AppKey("acting", asyncio.Lock)  # held from an action's checks until its commit

_REPORTS = ("close", "report", "correct")
_IGNORED = {
    "unknown_decision": "that decision is no longer open",
    "unknown_node": "that node is no longer in the node table",
    "no_time": "the daemon goes by the times in events, and has had none yet",
    "bad_time": "a time is before 1990 or after 2200",
    "too_many_windows": "the daemon holds as many windows as it can",
}


class _Signing(Parameters, kw_only=True):
    by: Text | None = None
    note: Text | None = None
    ticket: Text | int | None = None
    seen: Name | None = None  # the summary's `last_action` when the form opened


class _AtNode(_Signing, kw_only=True):
    node: Name


class _Report(_AtNode, kw_only=True):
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


class _WhichWindow(_Signing, kw_only=True):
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
    replaces: _WhichWindow | None = None


class _Unmuting(_AtNode, kw_only=True):
    was: datetime | None = None  # the end that the form saw


class _Muting(_Unmuting, kw_only=True):
    until: datetime
    shorten: bool = False


Shape = TypeVar("Shape", bound=_Signing)
Planner = Callable[[web.Request, Shape], list[Signed]]


class _Done(Exception):
    """The same person has already done this, as when a request is sent twice. Its argument is the event."""


def _action(method: str, path: str, shape: type[Shape]) -> Callable[[Planner[Shape]], Planner[Shape]]:
    """Signs and commits the events that the function returns, and answers with the last of them."""

    def register(plan: Planner[Shape]) -> Planner[Shape]:
        @routes.route(method, path)
        async def handle(request: web.Request) -> web.Response:
            asked = read_query(request, shape) if method == "DELETE" else await read_body(request, shape)
            asked.by = author(request, asked.by)
            async with request.app[ACTING]:
                try:
                    planned = plan(request, asked)
                except _Done as done:
                    return reply(done.args[0])
                except ValueError as error:  # from an event's own checks
                    raise Refusal(400, str(error)) from None
                for event in planned:
                    event.by, event.note, event.ticket = asked.by, asked.note or None, asked.ticket or None
                ignored = await request.app[BACKEND].submit(Parsed([*planned]), "console")
            request.app[CACHE].forget_answers()
            if reason := next((reason for reason in ignored if reason != "duplicate"), None):
                raise Refusal(409, _IGNORED.get(reason, reason.replace("_", " ")))
            return reply(planned[-1])

        return plan

    return register


@_action("POST", "/api/decisions/{id}/acknowledge", _Signing)
def _acknowledge(request: web.Request, asked: _Signing) -> list[Signed]:
    backend, event = request.app[BACKEND], events.Acknowledge(decision=request.match_info["id"], by=asked.by)
    if not (timeline := backend.store.decisions.timeline(event.decision)):
        raise Refusal(404, f"there is no decision {shown(event.decision)}")
    if timeline[-1].status == "resolved":
        raise Refusal(409, f"that decision is no longer open: {timeline[-1].reason}")
    if timeline[-1].acknowledged and (first := backend.store.audit.last(decision=event.decision, action="acknowledge")):
        raise _Done(event) if _is_repeat(asked, first) else _changed(request, first)
    return [event]


@_action("POST", "/api/outcomes", _Report)
def _report_outcome(request: web.Request, asked: _Report) -> list[Signed]:
    """A report counts even if its dispatch has resolved by itself, since training learns from it."""
    audit, name = request.app[BACKEND].store.audit, _node_named(request, asked.node)
    event = events.Outcome(node=name, result=asked.result)
    # `last` is any report that the form did not know of.
    last = audit.last(decision=asked.decision, action=_REPORTS) if asked.decision else None
    if asked.corrects or asked.was:
        if (first := audit.get(asked.corrects) or last) is None or first.result is None:
            raise Refusal(404, "there is no such report on record")
        has_changed = asked.was not in (None, first.result)
        last = audit.last(node=first.node, corrects=first.id) or (first if has_changed else None)
        event.corrects = first.id
    if last:
        raise _Done(event) if _is_repeat(asked, last) and last.result == asked.result else _changed(request, last)
    if not event.corrects:
        event.node = _node_that_closes(request, asked, name)
    if not (event.corrects or asked.decision):
        _refuse_if_unseen(request, asked, name, _REPORTS)
    return [event]


def _node_that_closes(request: web.Request, asked: _Report, name: str) -> str:
    """The node that the report must name, if it is to close the dispatch that is meant and no other."""
    jobs = _jobs_at(request, name)
    meant = next((job for job in jobs if job.id == asked.decision), None)
    closable = [job for job in jobs if job.job == "generator" or asked.result != "generator_placed"]
    if meant and meant not in closable:
        raise Refusal(409, "that dispatch is for a repair, which a generator does not close")
    if closable and not asked.closes:
        raise Refusal(409, f"a dispatch has opened meanwhile, which this would close: {closable[0].reason}")
    if not closable or asked.decision in (None, closable[0].id):
        return name
    if not (other_end := meant and _name_of(request, meant)):
        raise Refusal(409, f"that dispatch is no longer open, or {name} has another to be closed first")
    return other_end


@_action("POST", "/api/dispatches", _Sending)
def _send_truck(request: web.Request, asked: _Sending) -> list[Signed]:
    event = events.Override(node=(name := _node_named(request, asked.node)), action="send")
    repairs = (job for job in _jobs_at(request, name) if job.job != "generator")
    job = next((job for job in repairs if name in job.nodes or (job.node, job.to) == (name, None)), None)
    if asked.decision is not UNSET and asked.decision != (job and job.id):
        last = request.app[BACKEND].store.audit.last(decision=job.id, action="send", node=name) if job else None
        now = f"has got a job: {job.reason}" if job else "has left that job, or it has ended"
        raise _Done(event) if last and _is_repeat(asked, last) else _changed(request, last, f"meanwhile {name} {now}")
    if job and asked.decision and (job.nodes in ((), (name,)) or (job.node, job.to) == (name, None)):
        raise Refusal(409, f"that job goes to {name}, or is for no other; split its other nodes off")
    return [event]


@_action("POST", "/api/merges", _Merging)
def _merge(request: web.Request, asked: _Merging) -> list[Signed]:
    backend, names = request.app[BACKEND], []
    for wanted in (asked.decision, asked.into):
        job = next(reversed(backend.store.decisions.timeline(wanted)), None)
        if not isinstance(job, Dispatch) or job.job == "generator" or asked.decision == asked.into:
            raise Refusal(400, "`decision` and `into` must be two repair dispatches")
        if job.status == "resolved":
            raise Refusal(409, f"the job at {job.node} has ended meanwhile: {job.reason}")
        if (name := _name_of(request, job)) is None:
            raise Refusal(409, f"each end of the job at {job.node} has another job; merge that first")
        names.append(name)
    return [events.Override(node=names[0], action="merge", into=names[1])]


@_action("POST", "/api/notes", _Noting)
def _add_note(request: web.Request, asked: _Noting) -> list[Signed]:
    backend, view = request.app[BACKEND], request.app[BACKEND].view()
    logs: tuple[Any, ...] = (backend.store.jobs, backend.store.outages, backend.store.audit)
    known = [each for log in logs for each in log.latest(limit=1, incident=asked.incident)]
    known += [each for each in view.open_decisions() if incident_of(each) == asked.incident]
    if not (known or backend.store.decisions.timeline(asked.incident)):
        raise Refusal(404, f"there is no incident {shown(asked.incident)}")
    nodes = (asked.node, *(getattr(each, "node", None) for each in known))
    node = next((name for name in nodes if name in view.topology.index), None)
    return [events.Note(incident=asked.incident, node=node, note=asked.note, ticket=asked.ticket)]


@_action("POST", "/api/retirements", _AtNode)
def _retire(request: web.Request, asked: _AtNode) -> list[Signed]:
    name = _node_named(request, asked.node)
    _refuse_if_unseen(request, asked, name, ("send", "acknowledge", "retire"))
    return [events.Override(node=name, action="retire")]


@_action("DELETE", "/api/holds", _AtNode)
def _lift_hold(request: web.Request, asked: _AtNode) -> list[Signed]:
    name = _node_named(request, asked.node)
    _refuse_if_unseen(request, asked, name, (*_REPORTS, "lift"))
    return [events.Override(node=name, action="lift")]


@_action("POST", "/api/maintenance", _Work)
def _enter_maintenance(request: web.Request, asked: _Work) -> list[Signed]:
    node, name = _node_named(request, asked.node), asked.id or f"console-{secrets.token_hex(6)}"
    start = to_utc(request, asked.start, "start") if asked.start else utc(request.app[BACKEND].now())
    if (end := _future_time(request, asked.end, "end")) == start:
        raise Refusal(400, "the window ends when it starts")
    window = events.Schedule(id=name, node=node, start=start, end=end, title=asked.title or None, made_by="person")
    wanted = (name, node, start.timestamp(), end.timestamp(), window.title)
    is_there = any((it.id, it.node, it.start, it.end, it.title) == wanted for it in _windows(request))
    if asked.replaces is None or is_there:
        return [window]
    old = _window_meant(request, asked.replaces)
    return [window] if old.id == name else [_cancellation(old), window]


@_action("DELETE", "/api/maintenance", _WhichWindow)
def _cancel_maintenance(request: web.Request, which: _WhichWindow) -> list[Signed]:
    return [_cancellation(_window_meant(request, which))]


@_action("POST", "/api/mutes", _Muting)
def _mute(request: web.Request, asked: _Muting) -> list[Signed]:
    backend = request.app[BACKEND]
    name, until = _node_named(request, asked.node), _future_time(request, asked.until, "until")
    if until.timestamp() > backend.now() + MAX_WINDOW_DAYS * 86_400:
        raise Refusal(400, f"a mute can last {MAX_WINDOW_DAYS} days at most")
    muted = _muted_until(request, name, asked.was, until)
    if muted and muted > until and not (asked.shorten or asked.was):
        end = muted.astimezone(time_zone(request))
        raise Refusal(409, f"{name} is already muted until {end:%F %R}; change that mute to shorten it")
    _refuse_if_unseen(request, asked, name, ("mute", "unmute"))
    return [events.Mute(node=name, until=until)]


@_action("DELETE", "/api/mutes", _Unmuting)
def _unmute(request: web.Request, asked: _Unmuting) -> list[Signed]:
    event = events.Mute(node=_node_named(request, asked.node), until=utc(YEAR_1990))
    if _muted_until(request, event.node, asked.was, None) is None:
        raise _Done(event)
    return [event]


def _is_repeat(asked: _Signing, done: Action) -> bool:
    return asked.by == done.by and (asked.note or None) in (None, done.note)


def _refuse_if_unseen(request: web.Request, asked: _Signing, node: str, deeds: tuple[str, ...]) -> None:
    """Refuses if a colleague has done one of these at the node since the form opened."""
    audit = request.app[BACKEND].store.audit
    if asked.seen and (last := audit.last(node=node, action=deeds)) and last.by != asked.by:
        seen = audit.get(asked.seen)
        if seen is None or (seen.time, seen.id) < (last.time, last.id):
            raise _changed(request, last)


def _changed(request: web.Request, last: Action | None, otherwise: str = "") -> Refusal:
    if last is None:
        return Refusal(409, otherwise)
    time = clock_time(last.time.timestamp(), request.app[BACKEND].now(), time_zone(request))
    who = last.by or ("its calendar" if last.source == "calendar" else "somebody")
    return Refusal(409, f"meanwhile, at {time}, {who} {last.text}")


def _node_named(request: web.Request, typed: str) -> str:
    view = request.app[BACKEND].view()
    return view.topology.names[find_node(view, request.app[CACHE], typed)]


def _jobs_at(request: web.Request, name: str) -> list[Dispatch]:
    """In the order in which reports close them: the node's repair, its generator, then its spans and shared jobs."""
    dispatches = (each for each in request.app[BACKEND].view().open_decisions() if isinstance(each, Dispatch))
    here = (each for each in dispatches if name in names_in(each))
    return sorted(here, key=lambda each: (each.to is not None or each.node != name, each.job == "generator"))


def _name_of(request: web.Request, job: Dispatch) -> str | None:
    """An event names a job by its node. For a span, that must be an end at which no other job comes first."""
    ends = filter(None, (job.node, job.to))
    return next((name for name in ends if _jobs_at(request, name)[:1] == [job]), None)


def _windows(request: web.Request) -> list[Window]:
    return [each for each in request.app[BACKEND].view().windows() if each.kind == "schedule"]


def _window_meant(request: web.Request, which: _WhichWindow) -> Window:
    seen = None
    if which.node and which.start and which.end:
        seen = (which.node, to_utc(request, which.start, "start"), to_utc(request, which.end, "end"))
    elif which.id is None:
        raise Refusal(400, "name the window by `id`, or by `node`, `start` and `end`")
    for it in _windows(request):
        is_as_seen = seen in (None, (it.node, utc(it.start), utc(it.end))) and which.title in (None, it.title or "")
        if it.id == which.id and is_as_seen:
            return it
    audit = request.app[BACKEND].store.audit
    if seen and (last := audit.last(window_id=which.id) if which.id else audit.last(node=which.node, action="cancel")):
        raise _changed(request, last)
    named = f"window {shown(which.id)}" if which.id and not seen else "window with that node, start and end"
    raise Refusal(404, f"there is no maintenance {named}")


def _cancellation(it: Window) -> events.Schedule:
    place: dict[str, Any] = {"node": it.node, "start": it.start, "end": it.end} if it.id is None else {"id": it.id}
    return events.Schedule(**place, cancelled=True, made_by="person")


def _muted_until(request: web.Request, name: str, was: datetime | None, wanted: datetime | None) -> datetime | None:
    """When the node's mute ends. Refuses if that is neither what the form saw nor what it wants."""
    backend, was = request.app[BACKEND], was and to_utc(request, was, "was")
    until = next((utc(it.until) for it in backend.view().holds() if (it.kind, it.node) == ("mute", name)), None)
    if was and until not in (was, wanted) and (until or was.timestamp() > backend.now()):
        raise _changed(request, backend.store.audit.last(node=name, action=("mute", "unmute")), "the mute has changed")
    return until


def _future_time(request: web.Request, moment: datetime, field: str) -> datetime:
    if (coming := to_utc(request, moment, field)).timestamp() <= request.app[BACKEND].now():
        raise Refusal(400, f"{moment:%F %R} has already passed (`{field}`)")
    return coming
