"""Tells which subscriber and which session a record is about."""

from collections.abc import Iterator
from itertools import permutations
from math import inf

from msgspec import Struct

from truckroll.events import Session
from truckroll.inputs.common.times import time_of
from truckroll.inputs.radius.detail import Record
from truckroll.inputs.radius.nases import Nas

RESENT_WITHIN = 60  # seconds for which a NAS may repeat a packet without stating the delay
NOTICED_WITHIN = 900  # seconds in which a NAS finds that a replaced router has gone
_SESSIONS_KEPT = 8  # of one subscriber


class NasSession(Struct, eq=False):
    """One accounting session on a NAS."""

    subscriber: "Subscriber"
    nas: Nas
    id: str
    station: str
    node: str | None
    began: float | None
    last_seen: float = -inf
    updated: float | None = None
    interval: float = 0
    ended: float | None = None
    is_superseded: bool = False  # it has had no Stop, and is taken to have ended when a later session began

    def close(self) -> None:
        self.nas.live.pop(self, None)


class Subscriber(Struct, eq=False):
    name: str
    sessions: list[NasSession] = []  # the oldest first
    replaced_before: float = -inf  # sessions with no record since then were replaced, and their Stops were lost
    line_lost: float = -inf  # when a Stop last had a cause that fits a dead line
    node: str | None = None
    last_event: Session | None = None

    @property
    def is_online(self) -> bool:
        return any(session in session.nas.live for session in self.sessions)

    def session_of(self, record: Record, nas: Nas) -> NasSession | None:
        """Finds the record's session. Ids are unique only within a NAS, so at another NAS the start must match too."""
        elsewhere = None
        for session in self.sessions:
            if session.id != record.session:
                continue
            if session.nas is nas:
                return session
            if session.began is None or record.began is None:
                elsewhere = session if session.nas.names.overlap(nas.names) else elsewhere
            elif abs(session.began - record.began) <= RESENT_WITHIN:
                elsewhere = session
        return elsewhere

    def supersede_before(self, time: float) -> None:
        """Closes the sessions that have had no record since a later one began. Their Stops are taken to be lost."""
        self.replaced_before = max(self.replaced_before, time)
        for session in self.sessions:
            if session.ended is None and session.last_seen < time:
                session.ended, session.is_superseded = time, True
                session.close()

    def add(self, session: NasSession) -> None:
        self.sessions = [each for each in self.sessions if (each.nas, each.id) != (session.nas, session.id)] + [session]
        if len(self.sessions) > _SESSIONS_KEPT:
            self.sessions.pop(0).close()


class SubscriberIndex:
    """A user name is one subscriber until several stations prove to use it at once. Then each station is one."""

    def __init__(self) -> None:
        self._by_name: dict[str, Subscriber] = {}
        self._shared: dict[str, str] = {}  # each shared user name, and the station that keeps the plain name
        # The subscriber of each session under a shared name, since a Stop may name no station.
        self._owners: dict[tuple[str, Nas, str], Subscriber] = {}

    def __iter__(self) -> Iterator[Subscriber]:
        return iter(self._by_name.values())

    def subscriber(self, user: str, station: str, nas: Nas, session_id: str) -> Subscriber:
        if user not in self._shared:
            return self._named(user)
        if not station and (owner := self._owners.get((user, nas, session_id))):
            return owner
        name = user if station == self._shared[user] else f"{user[:64]}/{station}"[:256]
        owner = self._owners[user, nas, session_id] = self._named(name)
        return owner

    def split_shared_name(self, user: str, current: NasSession, time: float) -> list[NasSession]:
        """If this session shows the name to be shared, gives each station a subscriber, and returns their sessions."""
        whole, sessions = current.subscriber, current.subscriber.sessions
        if user in self._shared or not _is_shared(sessions, current, time):
            return []
        # The plain name goes to a station whose state matches the last event that was sent under that name.
        gone = sorted((each for each in sessions if each.ended is not None), key=lambda each: -(each.ended or 0))
        keeper = next(iter([session for session in sessions if session in session.nas.live] or gone), current)
        self._shared[user], whole.sessions, whole.replaced_before = keeper.station, [], -inf
        for session in sessions:
            session.subscriber = self.subscriber(user, session.station, session.nas, session.id)
            session.subscriber.add(session)
        return sessions

    def forget(self, before: float) -> None:
        """Forgets the subscribers who have been offline since before that time."""
        self._by_name = {
            name: each
            for name, each in self._by_name.items()
            if each.is_online or (each.last_event and time_of(each.last_event) > before)
        }
        self._owners = {
            key: each
            for key, each in self._owners.items()
            if any(session.id == key[2] and session in session.nas.live for session in each.sessions)
        }

    def _named(self, name: str) -> Subscriber:
        return self._by_name.get(name) or self._by_name.setdefault(name, Subscriber(name))


def _is_shared(sessions: list[NasSession], current: NasSession, time: float) -> bool:
    """Whether the sessions are those of several subscribers, and not of one who has replaced a router.

    A new router overlaps with the old one only until the NAS notices, and does not log in within a minute of it.
    """
    stations = [session for session in sessions if session.station]
    if all(session.station == current.station for session in stations):
        return False
    if len({session.station for session in stations if session is current or session in session.nas.live}) > 2:
        return True
    for first, second in permutations(stations, 2):
        lead = _began(second, time) - _began(first, time)
        if first.station != second.station and lead >= 0 and current in (first, second):
            last = time if first is current else first.last_seen if first.ended is None else first.ended
            if last - _began(second, time) > NOTICED_WITHIN or (lead < RESENT_WITHIN and first.ended is None):
                return True
    return False


def _began(session: NasSession, time: float) -> float:
    return next(moment for moment in (session.began, session.ended, session.updated, time) if moment is not None)
