"""Tells which subscriber and which session a record is about."""

from collections.abc import Iterator
from itertools import permutations
from math import inf

from msgspec import Struct

from truckroll.events import Session, seconds
from truckroll.inputs.radius.detail import Record
from truckroll.inputs.radius.nases import Nas

RESENT_WITHIN = 60  # seconds for which a NAS may repeat a packet with no word of the delay
NOTICED_WITHIN = 900  # seconds in which a NAS finds that a replaced router has gone
_LOGINS_KEPT = 8  # of one subscriber


class Login(Struct, eq=False):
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
    logins: list[Login] = []  # the oldest first
    replaced_before: float = -inf  # sessions with no record since then were replaced, and their Stops were lost
    line_lost: float = -inf  # when a Stop last had a cause that fits a dead line
    node: str | None = None
    last_event: Session | None = None

    @property
    def is_online(self) -> bool:
        return any(login in login.nas.live for login in self.logins)

    def login_of(self, record: Record, nas: Nas) -> Login | None:
        """Ids are unique only within a NAS, so under other names the session has to have begun at the same time."""
        elsewhere = None
        for login in self.logins:
            if login.id != record.session:
                continue
            if login.nas is nas:
                return login
            if login.began is None or record.began is None:
                elsewhere = login if login.nas.names.overlap(nas.names) else elsewhere
            elif abs(login.began - record.began) <= RESENT_WITHIN:
                elsewhere = login
        return elsewhere

    def supersede_before(self, time: float) -> None:
        """Closes the sessions that have had no record since a later one began. Their Stops are taken to be lost."""
        self.replaced_before = max(self.replaced_before, time)
        for login in self.logins:
            if login.ended is None and login.last_seen < time:
                login.ended, login.is_superseded = time, True
                login.close()

    def add(self, login: Login) -> None:
        self.logins = [each for each in self.logins if (each.nas, each.id) != (login.nas, login.id)] + [login]
        if len(self.logins) > _LOGINS_KEPT:
            self.logins.pop(0).close()


class SubscriberIndex:
    """A user name is one subscriber until several stations prove to use it at once. Then each station is one."""

    def __init__(self) -> None:
        self._by_name: dict[str, Subscriber] = {}
        self._shared: dict[str, str] = {}  # each shared user name, and the station that keeps the plain name
        # Whose session each one under a shared name is, since a Stop may name no station.
        self._owners: dict[tuple[str, Nas, str], Subscriber] = {}

    def __iter__(self) -> Iterator[Subscriber]:
        return iter(self._by_name.values())

    def subscriber(self, user: str, station: str, nas: Nas, session: str) -> Subscriber:
        if user not in self._shared:
            return self._named(user)
        if not station and (owner := self._owners.get((user, nas, session))):
            return owner
        name = user if station == self._shared[user] else f"{user[:64]}/{station}"[:256]
        owner = self._owners[user, nas, session] = self._named(name)
        return owner

    def split_shared_name(self, user: str, current: Login, time: float) -> list[Login]:
        """If this session shows the name to be shared, gives each station a subscriber, and returns their sessions."""
        whole, logins = current.subscriber, current.subscriber.logins
        if user in self._shared or not _is_shared(logins, current, time):
            return []
        # The plain name goes to a station whose state matches the last event that was sent under that name.
        gone = sorted((login for login in logins if login.ended is not None), key=lambda login: -(login.ended or 0))
        keeper = next(iter([login for login in logins if login in login.nas.live] or gone), current)
        self._shared[user], whole.logins, whole.replaced_before = keeper.station, [], -inf
        for login in logins:
            login.subscriber = self.subscriber(user, login.station, login.nas, login.id)
            login.subscriber.add(login)
        return logins

    def forget(self, before: float) -> None:
        """Forgets the subscribers who have been offline since before that time."""
        self._by_name = {
            name: each
            for name, each in self._by_name.items()
            if each.is_online or (each.last_event and seconds(each.last_event.time or 0) > before)
        }
        self._owners = {
            key: each
            for key, each in self._owners.items()
            if any(login.id == key[2] and login in login.nas.live for login in each.logins)
        }

    def _named(self, name: str) -> Subscriber:
        return self._by_name.get(name) or self._by_name.setdefault(name, Subscriber(name))


def _is_shared(logins: list[Login], current: Login, time: float) -> bool:
    """Whether the sessions are those of several subscribers, and not of one who has replaced a router.

    A new router overlaps with the old one only until the NAS notices, and does not log in within a minute of it.
    """
    stations = [login for login in logins if login.station]
    if all(login.station == current.station for login in stations):
        return False
    if len({login.station for login in stations if login is current or login in login.nas.live}) > 2:
        return True
    for first, second in permutations(stations, 2):
        lead = _began(second, time) - _began(first, time)
        if first.station != second.station and lead >= 0 and current in (first, second):
            last = time if first is current else first.last_seen if first.ended is None else first.ended
            if last - _began(second, time) > NOTICED_WITHIN or (lead < RESENT_WITHIN and first.ended is None):
                return True
    return False


def _began(login: Login, time: float) -> float:
    return next(moment for moment in (login.began, login.ended, login.updated, time) if moment is not None)
