"""What the broker keeps for each client: its subscriptions, and the messages that it has yet to acknowledge."""

import asyncio
from collections import deque
from functools import lru_cache
from itertools import cycle
from time import monotonic

import structlog
from msgspec import Struct
from msgspec.structs import replace
from paho.mqtt.client import topic_matches_sub

from truckroll.inputs.common.positions import Positions, Saved, Submit
from truckroll.inputs.mqtt.broker.packets import BAD_FILTER, Message, filter_fault, published
from truckroll.store import Unavailable

log = structlog.get_logger()

_KEPT_SECONDS = 7 * 86_400
_OWN_BYTES = 4 << 20  # of the daemon's own messages, which are all written again at each change
_RELAYED_BYTES = 64 << 20
_MESSAGE_BYTES = 200  # the overhead of a queued message
_WINDOW = 100  # messages of a queue that are sent ahead of their acknowledgements

matches = lru_cache(10_000)(topic_matches_sub)


class _Queue:
    """Messages for one subscriber, up to `limit` bytes. When it is full, it drops the oldest."""

    def __init__(self, limit: int, ids: range) -> None:
        self.sent: dict[int, Message] = {}
        self.waiting: deque[Message] = deque()
        self.has_overflowed = False
        self._room, self._ids = limit, cycle(ids)

    def add(self, message: Message) -> None:
        self.waiting.append(message)
        self._room -= _size(message)
        while self._room < 0 and self.waiting:
            self._room += _size(self.waiting.popleft())
            self.has_overflowed = True

    def send(self, writer: asyncio.StreamWriter) -> None:
        while self.waiting and len(self.sent) < _WINDOW:
            number = next(number for number in self._ids if number not in self.sent)
            self.sent[number] = self.waiting.popleft()
            writer.write(published(self.sent[number], number))

    def acknowledge(self, number: int) -> bool:
        if message := self.sent.pop(number, None):
            self._room += _size(message)
            self.has_overflowed &= bool(self.sent or self.waiting)
        return message is not None


def _size(message: Message) -> int:
    return _MESSAGE_BYTES + len(message.topic) + len(message.payload or b"")


class Session:
    """The daemon's own messages have their own queue, so that no flood of events pushes a dispatch out."""

    def __init__(self, client: str, *, is_durable: bool) -> None:
        self.client, self.is_durable = client, is_durable
        self.filters: dict[str, int] = {}
        self.received: set[int] = set()  # the ids of QoS 2 messages that are stored and not yet released
        self.own, self.relayed = _Queue(_OWN_BYTES, range(1, 1000)), _Queue(_RELAYED_BYTES, range(1000, 2000))
        self.writer: asyncio.StreamWriter | None = None
        self.left = monotonic()
        self._is_losing = False  # whether this connection has lost a message of QoS 0

    def attach(self, writer: asyncio.StreamWriter) -> None:
        self.writer, self._is_losing = writer, False
        # The limit exceeds all that can be queued for a slow subscriber, so that its pings are still read. A client
        # reaches it only by leaving the answers to its own packets unread.
        writer.transport.set_write_buffer_limits(3 * (_RELAYED_BYTES + _OWN_BYTES))
        for queue in (self.own, self.relayed):
            for number, message in queue.sent.items():
                writer.write(published(message, number, is_resent=True))
        self.send()

    def detach(self) -> None:
        self.writer, self.left = None, monotonic()

    def offer(self, message: Message, *, is_own: bool = False) -> None:
        if message.qos:
            queue = self.own if is_own else self.relayed
            had_overflowed = queue.has_overflowed
            queue.add(message)
            if queue.has_overflowed and not had_overflowed:
                what = "decisions" if is_own else "other clients' messages"
                log.error("a subscriber's queue is full, and loses its oldest", client=self.client, of=what)
            self.send()
        elif writer := self._open_writer():
            if writer.transport.get_write_buffer_size() < _RELAYED_BYTES * (1 + is_own):
                writer.write(published(message))
            elif not self._is_losing:
                self._is_losing = True
                log.error("a subscriber with QoS 0 cannot keep up, and loses messages", client=self.client)

    def send(self) -> None:
        if writer := self._open_writer():
            self.own.send(writer)
            self.relayed.send(writer)

    def _open_writer(self) -> asyncio.StreamWriter | None:
        return self.writer if self.writer and not self.writer.is_closing() else None


class _Stored(Struct):
    filters: dict[str, int]
    messages: list[Message]  # only the daemon's own, since events can name callers


class StoredSessions(Struct):
    sessions: dict[str, _Stored] = {}


class Sessions:
    """With `submit`, durable subscribers outlast a restart. Raises Failure if their stored position is damaged."""

    def __init__(self, positions: Positions, submit: Submit | None) -> None:
        self._saved, self._submit = Saved(positions, "broker", StoredSessions()), submit
        self._saving, self._has_changed = asyncio.Lock(), False
        self._sessions: dict[str, Session] = {}
        self._retained: dict[str, Message] = {}
        for client, stored in self._saved.state.sessions.items():
            session = self._sessions[client] = Session(client, is_durable=True)
            session.filters = dict(stored.filters)
            for message in stored.messages:
                session.own.add(message)

    def begin(self, client: str, *, is_clean: bool) -> tuple[Session, bool]:
        """The client's session, and whether it had that before."""
        self._expire()
        if (known := self._sessions.get(client)) and not is_clean:
            return known, True
        self._has_changed |= known is not None
        self._sessions[client] = Session(client, is_durable=not is_clean)
        return self._sessions[client], False

    def end(self, session: Session) -> None:
        session.detach()
        if not session.is_durable:
            del self._sessions[session.client]

    def subscribe(self, session: Session, topics: str, qos: int) -> int:
        """Returns the QoS that is granted. Decisions come at least once, so 2 would promise too much."""
        if fault := filter_fault(topics):
            log.warning("a subscription is refused", client=session.client, topics=topics[:200], cause=fault)
            return BAD_FILTER
        session.filters[topics] = min(qos, 1)
        self._has_changed |= session.is_durable
        return session.filters[topics]

    def unsubscribe(self, session: Session, topics: str) -> None:
        session.filters.pop(topics, None)
        self._has_changed |= session.is_durable

    def offer_retained(self, session: Session, topics: str) -> None:
        for message in self._retained.values():
            if matches(topics, message.topic):
                session.offer(replace(message, qos=min(message.qos, session.filters[topics])))

    def acknowledge(self, session: Session, number: int) -> None:
        session.relayed.acknowledge(number)
        self._has_changed |= session.own.acknowledge(number) and session.is_durable
        session.send()

    def route(self, message: Message, *, is_own: bool = False) -> None:
        if message.payload is None:
            return
        if message.retain and message.payload:
            self._retained[message.topic] = message
        elif message.retain:
            self._retained.pop(message.topic, None)
        if is_own:
            self._expire()
        for session in self._sessions.values():
            if granted := [qos for topics, qos in session.filters.items() if matches(topics, message.topic)]:
                session.offer(replace(message, qos=min(message.qos, max(granted)), retain=False), is_own=is_own)
                self._has_changed |= is_own and session.is_durable

    async def save(self) -> bool:
        """Whether all changes so far are on disk."""
        async with self._saving:
            if self._has_changed and self._submit:
                self._has_changed = False
                self._saved.state.sessions = {
                    client: _Stored(dict(session.filters), [*session.own.sent.values(), *session.own.waiting])
                    for client, session in self._sessions.items()
                    if session.is_durable and session.filters
                }
                try:
                    await self._saved.commit(self._submit)
                except Unavailable:
                    self._has_changed = True
                    return False
            return True

    def _expire(self) -> None:
        for client, session in list(self._sessions.items()):
            if session.writer is None and monotonic() - session.left > _KEPT_SECONDS:
                del self._sessions[client]
                self._has_changed = True
                if untold := len(session.own.sent) + len(session.own.waiting):
                    log.error("a subscriber has stayed away for a week, and is forgotten", client=client, lost=untold)
