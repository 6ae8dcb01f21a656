"""Turns accounting records into `session` events.

Records are lost, repeated and delayed, so a Stop alone proves little. A subscriber is online while any session is, and
an end counts as a possible fault only if the NAS reports it of the last session, with a cause that fits a dead line.
Every other end has the cause `user`: the subscriber is no longer known to be online, and that is no sign of damage.
"""

from collections.abc import Iterable
from datetime import tzinfo
from itertools import takewhile
from math import inf
from statistics import median

from truckroll.events import Event, Session, utc
from truckroll.inputs.common.directory import Directory
from truckroll.inputs.common.parsed import Parsed, Problem, listed, shown
from truckroll.inputs.common.times import time_of
from truckroll.inputs.logs.merging import LogReader
from truckroll.inputs.radius import detail
from truckroll.inputs.radius.detail import Record
from truckroll.inputs.radius.naming import node_of, port_name, subscriber_of
from truckroll.inputs.radius.nases import Nas, Nases
from truckroll.inputs.radius.sessions import NOTICED_WITHIN, RESENT_WITHIN, NasSession, Subscriber, SubscriberIndex
from truckroll.inputs.tables.subscribers import Subscribers
from truckroll.settings.sources import TERMINATE_CAUSES, RadiusSettings

_SHUTDOWN_SECONDS = 120  # Stops this shortly before a NAS restarts are part of its shutdown
_TEARDOWN_SECONDS = 5  # in which a NAS ends all the sessions of one line
_TIMEOUT_INTERVALS = 2.5  # two interim updates in a row have to go missing
_SHORTEST_INTERVAL = 30
_MIN_INTERVALS_SEEN = 3
_REPEAT_SECONDS = 3600  # how often interim updates say again that a subscriber is online
_EXPIRY_CHECK_SECONDS = 30
_FORGET_SECONDS = 86_400
_ONLY_SERVICES = 1000  # so many records of services in a row show that a NAS sends none for their parent sessions
_MILLISECOND = 0.001


class Accounting(LogReader):
    """Takes the records of every NAS, in the order in which they arrived."""

    layout = detail.LAYOUT

    def __init__(self, directory: Directory, subscribers: Subscribers, settings: RadiusSettings, zone: tzinfo) -> None:
        self._directory, self._table, self._zone = directory, subscribers, zone
        numbers = {str(TERMINATE_CAUSES.index(cause) + 1) for cause in settings.fault_causes}
        self._fault_causes = {"", *settings.fault_causes, *numbers}
        self._subscribers, self._nases = SubscriberIndex(), Nases()
        self._expired_at = self._forgot_at = -inf
        self._parsed, self._services = Parsed(), 0

    def records(self, data: bytes, line: int = 1) -> list[Record | Problem]:
        return detail.read(data, self._zone, line)

    def to_events(self, records: Iterable[Record | Problem], now: float | None = None) -> Parsed:
        """The events for these records, and for the sessions that have timed out by `now`."""
        for record in records:
            if isinstance(record, Problem):
                self._parsed.problems.append(record)
            else:
                self._expire_sessions(record.arrived)
                self._apply(record)
        if now is not None:
            self._expire_sessions(now)
        parsed, self._parsed = self._parsed, Parsed()
        parsed.left_out, self._services = ("record of a service inside a session",) * self._services, 0
        return parsed

    def present_state(self) -> list[Event]:
        """The latest event of each subscriber."""
        return sorted((each.last_event for each in self._subscribers if each.last_event), key=time_of)

    @property
    def error(self) -> str | None:
        if silent := _names(nas for nas in self._nases if nas.is_silent):
            return f"accounting from {silent} has stopped, so it is not known who is online there"
        if partial := _names(nas for nas in self._nases if nas.services >= _ONLY_SERVICES):
            return f"accounting from {partial} tells only of services; turn it on for their parent sessions too"
        return None

    def _apply(self, record: Record) -> None:
        nas = self._nases.sender(record.nas)
        nas.arrived, nas.is_silent = record.arrived, False
        if record.status == "service":
            self._services += 1
            nas.services += not nas.live
        elif record.status == "restart":
            for each in dict.fromkeys((nas, *self._nases.matching(record.nas))):
                self._restart(each, record.time)
        elif session := self._session_of(record, nas):
            nas.services = 0
            if record.status == "stop":
                self._stop(session, record)
            elif record.time >= nas.restarted:
                self._start_or_update(session, record)

    def _session_of(self, record: Record, nas: Nas) -> NasSession | None:
        """Finds or opens the record's session. Returns None for a repeated or outdated record."""
        user, station, node = subscriber_of(record, self._table)
        subscriber = self._subscribers.subscriber(user, station, nas, record.session)
        session = subscriber.session_of(record, nas)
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
            subscriber.add(session := NasSession(subscriber, nas, record.session, station, None, record.began))
        if node or session.node is None:
            session.node = node or node_of(record, self._directory)
        self._announce_split(self._subscribers.split_shared_name(user, session, record.time))
        return session if record.time >= session.subscriber.replaced_before else None

    def _announce_split(self, sessions: list[NasSession]) -> None:
        """A shared user name has become several subscribers. Reports as online those whom the engine does not know."""
        for session in sessions:
            subscriber = session.subscriber
            if session in session.nas.live and not (subscriber.last_event and subscriber.node == session.node):
                subscriber.node = session.node
                self._emit(subscriber, session.last_seen, up=True)

    def _move(self, session: NasSession, nas: Nas) -> None:
        """Moves a session to the NAS that now reports it: its own under a new address, or a standby."""
        if session.nas is not nas:
            if session.nas.names.overlap(nas.names):
                self._nases.merge(session.nas, nas)
            else:
                session.close()
            session.nas = nas

    def _start_or_update(self, session: NasSession, record: Record) -> None:
        nas, last_event = session.nas, session.subscriber.last_event
        if record.status == "start":
            session.began = record.began
        else:
            if session.updated is not None and (gap := record.time - session.updated) >= _SHORTEST_INTERVAL:
                session.interval = gap
                nas.intervals += [gap] if session in nas.live else []
            session.updated = max(record.time, session.updated or -inf)
        session.last_seen, session.interval = max(session.last_seen, record.time), record.interval or session.interval
        session.close()
        nas.live[session] = None
        is_known_online = last_event and last_event.up and record.time - time_of(last_event) < _REPEAT_SECONDS
        if record.status == "start" or not is_known_online:
            self._set_node(session, record)
            self._emit(session.subscriber, record.time, up=True)

    def _stop(self, session: NasSession, record: Record) -> None:
        subscriber, nas, last_event = session.subscriber, session.nas, session.subscriber.last_event
        began = next((time for time in (session.began, record.began) if time is not None), -inf)
        # A Stop for an unknown session says nothing new if the subscriber has already gone offline since it began.
        is_new = session.last_seen > -inf or last_event is None or last_event.up or began > time_of(last_event)
        session.ended, session.is_superseded = record.time, False
        # IPv4 and IPv6 can be two sessions, and the NAS may give the true cause for only one of them.
        if record.cause in self._fault_causes:
            subscriber.line_lost = record.time
        session.close()
        subscriber.supersede_before(began)
        # A later session counts even if its updates have gone missing, since this Stop says nothing of it.
        is_replaced = any(other.ended is None and (other.began or -inf) > began for other in subscriber.sessions)
        if subscriber.is_online or is_replaced or not is_new:
            return
        # Some NASes send Accounting-On at a change of their settings, and keep their sessions.
        outlived_restart = max(began, session.last_seen, record.time - NOTICED_WITHIN) >= nas.restarted
        is_fault = abs(record.time - subscriber.line_lost) <= _TEARDOWN_SECONDS and outlived_restart
        if is_fault or last_event is None or last_event.up:
            self._set_node(session, record)
            self._emit(subscriber, record.time, up=False, is_fault=is_fault)
        if is_fault:
            nas.dropped.append(session)

    def _restart(self, nas: Nas, time: float) -> None:
        nas.restarted = max(nas.restarted, time)
        for session in [session for session in nas.live if session.last_seen <= time]:
            self._time_out(session, time)
        for session in nas.dropped:
            last_event = session.subscriber.last_event
            counts_as_fault = last_event and not last_event.up and not last_event.cause
            if counts_as_fault and 0 <= time - (session.ended or 0) <= _SHUTDOWN_SECONDS:
                self._emit(session.subscriber, time, up=False)
        nas.dropped.clear()

    def _expire_sessions(self, now: float) -> None:
        """Ends the sessions whose interim updates have stopped. Otherwise a NAS that is cut off would look healthy."""
        if abs(now - self._expired_at) < _EXPIRY_CHECK_SECONDS:
            return
        self._expired_at, expired = now, []
        for nas in self._nases:
            while nas.dropped and now - (nas.dropped[0].ended or 0) > 2 * _SHUTDOWN_SECONDS:
                nas.dropped.popleft()
            overdue = _overdue(nas, now)
            if overdue and now - nas.arrived > median(nas.intervals):
                # The whole NAS is silent. If its sessions ended one by one, each new count would show the rest online.
                due = max(nas.arrived, min(due for due, _ in overdue))
                overdue, nas.is_silent = [(due, session) for session in nas.live], True
            expired += overdue
            nas.is_silent &= now - nas.arrived < _FORGET_SECONDS
        for due, session in sorted(expired, key=lambda pair: pair[0]):
            self._time_out(session, due)
        if abs(now - self._forgot_at) > _FORGET_SECONDS:
            self._forgot_at = now
            self._subscribers.forget(now - _FORGET_SECONDS)

    def _time_out(self, session: NasSession, time: float) -> None:
        session.close()
        if not session.subscriber.is_online:
            self._emit(session.subscriber, time, up=False)

    def _set_node(self, session: NasSession, record: Record) -> None:
        session.subscriber.node = session.node
        if session.node is None:
            port = port_name(record)
            cause = f"the subscriber table has no one node for the user, and no node has {shown(port)} in its `hosts`"
            self._parsed.problems.append(Problem("unmatched", f"line {record.line}", cause, port))

    def _emit(self, subscriber: Subscriber, time: float, *, up: bool, is_fault: bool = False) -> None:
        """Adds an event. It is dated after the subscriber's previous one, since the engine goes by event time."""
        last_event = subscriber.last_event
        is_up_again = up and last_event and last_event.up and last_event.node == subscriber.node
        if last_event and is_up_again and time - time_of(last_event) < RESENT_WITHIN:
            return
        subscriber.last_event = Session(
            time=utc(max(time, time_of(last_event) + _MILLISECOND) if last_event else time),
            subscriber=subscriber.name,
            up=up,
            node=subscriber.node,
            cause=None if up or is_fault else "user",
        )
        self._parsed.events.append(subscriber.last_event)


def _names(nases: Iterable[Nas]) -> str:
    return listed(sorted(shown(nas.names.best_first()[0], 40) for nas in nases), most=5)


def _outlived_its_successor(record: Record, session: NasSession) -> bool:
    """Whether this Stop shows that the session ran beside the later one, as a service's parent or IPv4 beside IPv6."""
    last_event = session.subscriber.last_event
    if record.status != "stop" or not session.is_superseded or last_event is None or last_event.up:
        return False
    ends_with_it = abs(record.time - time_of(last_event)) <= _TEARDOWN_SECONDS
    return ends_with_it or record.time > (session.ended or 0) + NOTICED_WITHIN


def _is_repeat(record: Record, session: NasSession) -> bool:
    """Whether the record is a late one of the session that has ended, and not of a new session with the same id."""
    if session.ended is None:
        return False
    is_new = record.began is not None and record.began >= max(session.ended, (session.began or -inf) + RESENT_WITHIN)
    return not is_new and (record.status == "stop" or record.time <= session.ended + RESENT_WITHIN)


def _overdue(nas: Nas, now: float) -> list[tuple[float, NasSession]]:
    """The sessions whose interim updates have stopped, each with the time at which it timed out."""
    if len(nas.intervals) < _MIN_INTERVALS_SEEN:
        return []
    usual = median(nas.intervals)
    quiet = takewhile(lambda session: session.last_seen + _TIMEOUT_INTERVALS * usual < now, nas.live)
    deadlines = ((each.last_seen + _TIMEOUT_INTERVALS * max(usual, each.interval), each) for each in quiet)
    return [(due, each) for due, each in deadlines if due < now]
