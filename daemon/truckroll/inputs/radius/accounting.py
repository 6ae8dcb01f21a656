"""Turns accounting records into each subscriber's comings and goings.

Records are lost, repeated and delayed, so a Stop alone proves little. A subscriber is online while any session is, and
an end counts as a possible fault only if the NAS reports it of the last session, with a cause that fits a dead line.
Every other end has the cause `user`: the subscriber is no longer known to be online, and that is no sign of damage.
"""

from collections.abc import Iterable
from datetime import tzinfo
from itertools import takewhile
from math import inf
from statistics import median

from truckroll.events import Event, Session, seconds, utc
from truckroll.inputs.common.directory import Directory
from truckroll.inputs.common.parsed import Parsed, Problem, shown
from truckroll.inputs.radius import detail
from truckroll.inputs.radius.detail import Record
from truckroll.inputs.radius.naming import node_of, port_name, subscriber_of
from truckroll.inputs.radius.nases import Nas, Nases
from truckroll.inputs.radius.sessions import NOTICED_WITHIN, RESENT_WITHIN, Login, Roll, Subscriber
from truckroll.inputs.tables.subscribers import Subscribers
from truckroll.settings.sources import TERMINATE_CAUSES, RadiusSettings

_SHUTDOWN_SECONDS = 120  # before a restart, in which a NAS's Stops are part of it
_TEARDOWN_SECONDS = 5  # in which a NAS ends all the sessions of one line
_PATIENCE = 2.5  # intervals: two interim updates in a row have to go missing
_SHORTEST_INTERVAL = 30
_GAPS_NEEDED = 3
_REPEAT_SECONDS = 3600  # how often interim updates say again that a subscriber is online
_SWEEP_SECONDS = 30
_FORGET_SECONDS = 86_400
_ONLY_SERVICES = 1000  # records in a row
_TICK = 0.001


class Accounting:
    """Takes the records of every NAS, in the order in which they arrived."""

    layout = detail.LAYOUT

    def __init__(self, directory: Directory, subscribers: Subscribers, settings: RadiusSettings, zone: tzinfo) -> None:
        self._directory, self._table, self._zone = directory, subscribers, zone
        numbers = {str(TERMINATE_CAUSES.index(cause) + 1) for cause in settings.fault_causes}
        self._fault_causes = {"", *settings.fault_causes, *numbers}
        self._roll, self._nases = Roll(), Nases()
        self._swept = self._forgot = -inf
        self._news, self._services = Parsed(), 0

    def records(self, data: bytes, line: int = 1) -> list[Record | Problem]:
        return detail.read(data, self._zone, line)

    def absorb(self, records: Iterable[Record | Problem], now: float | None = None) -> Parsed:
        """What the records change, and what the lack of any more until `now` does."""
        for record in records:
            if isinstance(record, Problem):
                self._news.problems.append(record)
            else:
                self._sweep(record.arrived)
                self._hear(record)
        if now is not None:
            self._sweep(now)
        news, self._news = self._news, Parsed()
        news.left_out, self._services = ("record of a service inside a session",) * self._services, 0
        return news

    def present_state(self) -> list[Event]:
        """The latest event of each subscriber."""
        return sorted((each.told for each in self._roll if each.told), key=_when)

    @property
    def trouble(self) -> str | None:
        if silent := _listed([nas for nas in self._nases if nas.is_silent]):
            return f"accounting from {silent} has stopped, so it is not known who is online there"
        if partial := _listed([nas for nas in self._nases if nas.services >= _ONLY_SERVICES]):
            return f"accounting from {partial} tells only of services; turn it on for their parent sessions too"
        return None

    def _hear(self, record: Record) -> None:
        nas = self._nases.sender(record.nas)
        nas.arrived, nas.is_silent = record.arrived, False
        if record.status == "service":
            self._services += 1
            nas.services += not nas.live
        elif record.status == "restart":
            for each in dict.fromkeys((nas, *self._nases.answering_to(record.nas))):
                self._restart(each, record.time)
        elif session := self._session_of(record, nas):
            nas.services = 0
            if record.status == "stop":
                self._stop(session, record)
            elif record.time >= nas.restarted:
                self._alive(session, record)

    def _session_of(self, record: Record, nas: Nas) -> Login | None:
        """None if the record is no news."""
        user, station, node = subscriber_of(record, self._table)
        subscriber = self._roll.subscriber(user, station, nas, record.session)
        session = subscriber.login_of(record, nas)
        if session and _outlived_its_successor(record, session):
            return session
        if session and _is_repeat(record, session):
            return None
        if session is None and record.status == "stop" and record.began == record.time:
            return None  # a failed log-in, which some NASes account for
        if session and session.ended is None:
            self._move(session, nas)
        elif record.time < subscriber.replaced_before:
            return None
        else:
            subscriber.add(session := Login(subscriber, nas, record.session, station, None, record.began))
        if node or session.node is None:
            session.node = node or node_of(record, self._directory)
        for other in self._roll.divide(user, session, record.time):
            if other in other.nas.live and not (other.subscriber.told and other.subscriber.node == other.node):
                other.subscriber.node = other.node
                self._tell(other.subscriber, other.heard, up=True)
        return session if record.time >= session.subscriber.replaced_before else None

    def _move(self, session: Login, nas: Nas) -> None:
        """Either its NAS has a new address, or a standby has taken the session over."""
        if session.nas is not nas:
            if session.nas.names.overlap(nas.names):
                self._nases.merge(session.nas, nas)
            else:
                session.close()
            session.nas = nas

    def _alive(self, session: Login, record: Record) -> None:
        nas, told = session.nas, session.subscriber.told
        if record.status == "start":
            session.began = record.began
        else:
            if session.updated is not None and (gap := record.time - session.updated) >= _SHORTEST_INTERVAL:
                session.interval = gap
                nas.gaps += [gap] if session in nas.live else []
            session.updated = max(record.time, session.updated or -inf)
        session.heard, session.interval = max(session.heard, record.time), record.interval or session.interval
        session.close()
        nas.live[session] = None
        if record.status == "start" or not (told and told.up) or record.time - _when(told) >= _REPEAT_SECONDS:
            self._place(session, record)
            self._tell(session.subscriber, record.time, up=True)

    def _stop(self, session: Login, record: Record) -> None:
        subscriber, nas, told = session.subscriber, session.nas, session.subscriber.told
        began = next((time for time in (session.began, record.began) if time is not None), -inf)
        is_news = session.heard > -inf or told is None or told.up or began > _when(told)
        session.ended, session.is_superseded = record.time, False
        # IPv4 and IPv6 can be two sessions, and the NAS may give the true cause for only one of them.
        if record.cause in self._fault_causes:
            subscriber.line_lost = record.time
        session.close()
        subscriber.replaced_before = max(subscriber.replaced_before, began)
        for other in subscriber.logins:
            if other.ended is None and other.heard < began:
                other.ended, other.is_superseded = began, True
                other.close()
        # A later session counts even if its updates have gone missing, since this Stop says nothing of it.
        is_replaced = any(other.ended is None and (other.began or -inf) > began for other in subscriber.logins)
        if subscriber.is_online or is_replaced or not is_news:
            return
        # Some NASes send Accounting-On at a change of their settings, and keep their sessions.
        outlived_restart = max(began, session.heard, record.time - NOTICED_WITHIN) >= nas.restarted
        is_fault = abs(record.time - subscriber.line_lost) <= _TEARDOWN_SECONDS and outlived_restart
        if is_fault or told is None or told.up:
            self._place(session, record)
            self._tell(subscriber, record.time, up=False, is_fault=is_fault)
        if is_fault:
            nas.dropped.append(session)

    def _restart(self, nas: Nas, time: float) -> None:
        nas.restarted = max(nas.restarted, time)
        for session in [session for session in nas.live if session.heard <= time]:
            self._lose_track(session, time)
        for session in nas.dropped:
            told = session.subscriber.told
            if 0 <= time - (session.ended or 0) <= _SHUTDOWN_SECONDS and told and not told.up and not told.cause:
                self._tell(session.subscriber, time, up=False)
        nas.dropped.clear()

    def _sweep(self, now: float) -> None:
        """Otherwise a NAS that is cut off would leave its subscribers online, as proof that all is well."""
        if abs(now - self._swept) < _SWEEP_SECONDS:
            return
        self._swept, lapsed = now, []
        for nas in self._nases:
            while nas.dropped and now - (nas.dropped[0].ended or 0) > 2 * _SHUTDOWN_SECONDS:
                nas.dropped.popleft()
            overdue = _overdue(nas, now)
            if overdue and now - nas.arrived > median(nas.gaps):
                # All go at once. One by one, each new count of the rest would vouch for a NAS that may be cut off.
                due = max(nas.arrived, min(due for due, _ in overdue))
                overdue, nas.is_silent = [(due, session) for session in nas.live], True
            lapsed += overdue
            nas.is_silent &= now - nas.arrived < _FORGET_SECONDS
        for due, session in sorted(lapsed, key=lambda pair: pair[0]):
            self._lose_track(session, due)
        if abs(now - self._forgot) > _FORGET_SECONDS:
            self._forgot = now
            self._roll.forget(now - _FORGET_SECONDS)

    def _lose_track(self, session: Login, time: float) -> None:
        session.close()
        if not session.subscriber.is_online:
            self._tell(session.subscriber, time, up=False)

    def _place(self, session: Login, record: Record) -> None:
        session.subscriber.node = session.node
        if session.node is None:
            port = port_name(record)
            cause = f"the subscriber table has no one node for the user, and no node has {shown(port)} in its `hosts`"
            self._news.problems.append(Problem("unmatched", f"line {record.line}", cause, port))

    def _tell(self, subscriber: Subscriber, time: float, *, up: bool, is_fault: bool = False) -> None:
        """The engine goes by event time, so what is known last has to be dated last."""
        told = subscriber.told
        if told and told.up and up and told.node == subscriber.node and time - _when(told) < RESENT_WITHIN:
            return
        subscriber.told = Session(
            time=utc(max(time, _when(told) + _TICK) if told else time),
            subscriber=subscriber.name,
            up=up,
            node=subscriber.node,
            cause=None if up or is_fault else "user",
        )
        self._news.events.append(subscriber.told)


def _when(event: Event) -> float:
    return seconds(event.time or 0)


def _listed(nases: list[Nas]) -> str:
    names = sorted(nas.names.best_first()[0] for nas in nases)
    return ", ".join(shown(name, 40) for name in names[:5]) + ", ..." * (len(names) > 5)


def _outlived_its_successor(record: Record, session: Login) -> bool:
    """Whether this Stop shows that the session ran beside the later one, as a service's parent or IPv4 beside IPv6."""
    told = session.subscriber.told
    if record.status != "stop" or not session.is_superseded or told is None or told.up:
        return False
    return abs(record.time - _when(told)) <= _TEARDOWN_SECONDS or record.time > (session.ended or 0) + NOTICED_WITHIN


def _is_repeat(record: Record, session: Login) -> bool:
    """Whether it is a straggler of a session that has ended. A NAS can also use the same id again."""
    if session.ended is None:
        return False
    is_new = record.began is not None and record.began >= max(session.ended, (session.began or -inf) + RESENT_WITHIN)
    return not is_new and (record.status == "stop" or record.time <= session.ended + RESENT_WITHIN)


def _overdue(nas: Nas, now: float) -> list[tuple[float, Login]]:
    """The sessions whose interim updates have stopped, each with the time at which that became plain."""
    if len(nas.gaps) < _GAPS_NEEDED:
        return []
    usual = median(nas.gaps)
    unheard = takewhile(lambda session: session.heard + _PATIENCE * usual < now, nas.live)
    return [(due, each) for each in unheard if (due := each.heard + _PATIENCE * max(usual, each.interval)) < now]
