"""One connection to a broker, which hands over messages in batches and acknowledges them only when told to.

paho can defer acknowledgements too, but it spends four system calls on each message. That alone costs several times
what the daemon needs to decode, store and process an event.
"""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from itertools import cycle
from typing import Any, NamedTuple, cast

from paho.mqtt.client import connack_string
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from truckroll.errors import Refused
from truckroll.inputs.mqtt import wire
from truckroll.inputs.mqtt.wire import V5, V311, counted, encoded
from truckroll.settings.tls import certificate_remedy

ANSWER_SECONDS = 5
KEEP_ALIVE_SECONDS = 30
VERSIONS = (V5, V311)  # in MQTT 5 a broker can say that it refuses a message

_SUBSCRIBE_SECONDS = 600
_WINDOW = 5000  # messages that the broker may send ahead of our acknowledgements
_UNANSWERED_PINGS = 3
_FAILURE, _UNSUPPORTED_VERSION, _SESSION_TAKEN_OVER = 0x80, 0x84, 0x8E
_PUBACK = bytes([wire.PUBACK, 2])

Message = tuple[bytes | None, bool]  # the payload, or None if it was too large; whether the broker had retained it


class BrokerError(ConnectionError):
    """There is no connection, or it is of no more use."""


class _UnsupportedVersion(BrokerError):
    """The broker may lack this version of MQTT. It should say so, but some hang up or never answer."""


class Login(NamedTuple):
    hostname: str
    port: int
    username: str | None = None
    password: str | None = None
    tls: ssl.SSLContext | None = None
    client_id: str | None = None  # of a session that the broker is to keep
    session_seconds: int = 0


@asynccontextmanager
async def connected(
    login: Login, versions: Sequence[int] = VERSIONS, patience: float | None = None
) -> AsyncIterator["Client"]:
    """Connects with the first of the versions that the broker speaks. Raises BrokerError."""
    for version in versions:
        with closing(Client(version, patience or ANSWER_SECONDS)) as client:
            try:
                await client.log_in(login)
            except _UnsupportedVersion:
                if version == versions[-1]:
                    raise
            else:
                yield client
                return


class Client(asyncio.Protocol):
    """Serves one connection only, because packet ids mean other messages on the next.

    Its methods raise BrokerError.
    """

    def __init__(self, version: int, patience: float) -> None:
        self._version, self._timeout = version, patience
        self._no_properties = b"\0" * (version == V5)
        self._transport: asyncio.Transport | None = None
        self._framer = wire.Framer()
        self._messages: list[Message] = []
        self._acks = bytearray()
        self._arrived = asyncio.Event()
        self._ids = cycle(range(1, 1 << 16))
        self._answers: dict[int, asyncio.Future[bytes | None]] = {}  # by packet id, or by -type for those without
        self._publishing = asyncio.Lock()  # a broker may allow only one unacknowledged message
        self._pinging: asyncio.TimerHandle | None = None
        self._unanswered_pings = 0
        self._close_cause: str | None = None
        self.granted: Any = None  # the properties of an MQTT 5 broker's CONNACK
        self.session_present = self.taken_over = self.was_refused = False

    async def log_in(self, login: Login) -> None:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._timeout):
                await loop.create_connection(lambda: self, login.hostname, login.port, ssl=login.tls)
        except (OSError, UnicodeError) as error:
            raise BrokerError(_cause(error)) from None
        keep_alive = max(KEEP_ALIVE_SECONDS, round(self._timeout))
        try:
            answer = await self._request(-wire.CONNACK, _connect(login, self._version, keep_alive), self._timeout)
        except BrokerError as error:
            raise _UnsupportedVersion(str(error)) from None
        if len(answer) < 2 + len(self._no_properties) or answer[1] == _UNSUPPORTED_VERSION:
            raise _UnsupportedVersion("the broker speaks neither MQTT 5 nor 3.1.1")
        if code := answer[1]:
            raise BrokerError(_reason(PacketTypes.CONNACK, code) if code >= _FAILURE else connack_string(code))
        self.session_present = bool(answer[0] & 1)
        if self._version == V5:
            self.granted = _granted(answer[2:])
        seconds = (getattr(self.granted, "ServerKeepAlive", 0) or keep_alive) / 2
        self._pinging = loop.call_later(seconds, self._ping, seconds)

    async def subscribe(self, topics: Sequence[str]) -> list[int]:
        """Asks for QoS 1, and returns what is granted. The answer waits behind whatever the broker had queued."""
        answer = await self._change_subscription(wire.SUBSCRIBE, b"".join(counted(topic) + b"\1" for topic in topics))
        granted = list(answer[-len(topics) :])
        for topic, code in zip(topics, granted, strict=False):
            if code >= _FAILURE:
                self.was_refused = True
                reason = _reason(PacketTypes.SUBACK, code)
                raise BrokerError(f"the broker refused the subscription to {topic}: {reason}")
        return granted

    async def unsubscribe(self, topics: Sequence[str]) -> None:
        await self._change_subscription(wire.UNSUBSCRIBE, b"".join(map(counted, topics)))

    async def deliver(self, topic: str, payload: bytes) -> None:
        """Returns once the broker has taken the message. Raises Refused."""
        qos, number = min(1, getattr(self.granted, "MaximumQoS", 1)), next(self._ids)
        head = counted(topic) + number.to_bytes(2) * qos + self._no_properties
        packet = encoded(wire.PUBLISH | qos << 1, head + payload)
        if len(packet) > (limit := getattr(self.granted, "MaximumPacketSize", len(packet))):  # it would hang up
            raise Refused(f"the message has {len(packet):,} bytes, and the broker takes {limit:,}")
        if not qos:  # the answer to a ping shows at least that it has arrived
            number, packet = -wire.PINGRESP, packet + encoded(wire.PINGREQ)
        async with self._publishing:
            answer = await self._request(number, packet, 3 * self._timeout)
        if answer and answer[0] >= _FAILURE:
            self.was_refused = True
            raise Refused(f"the broker refused the message on {topic}: {_reason(PacketTypes.PUBACK, answer[0])}")

    async def receive(self) -> tuple[list[Message], bytes]:
        """All that has arrived, and the receipt to pass to `acknowledge`. Reading pauses while a batch is in hand."""
        while not self._messages:
            self._open_transport().resume_reading()
            self._arrived.clear()
            await self._arrived.wait()
        batch = self._messages, bytes(self._acks)
        self._messages, self._acks = [], bytearray()
        return batch

    def acknowledge(self, receipt: bytes) -> None:
        with suppress(BrokerError):  # the broker then sends them again
            self._send(receipt)

    def close(self) -> None:
        with suppress(BrokerError):
            self._send(encoded(wire.DISCONNECT))
        self._finish("the connection is closed")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._finish("the broker closed the connection" + f": {exc}" * isinstance(exc, ssl.SSLError))

    def data_received(self, data: bytes) -> None:
        self._unanswered_pings = 0
        try:
            for first, body, is_whole in self._framer.feed(data):
                if first & 0xF0 == wire.PUBLISH:
                    _, number, payload = wire.read_publish(first, body, is_whole, self._version)
                    self._messages.append((payload, first & 1 == 1))
                    if number:  # we subscribe at QoS 1, so it is never 2
                        self._acks += _PUBACK + number
                else:
                    self._handle_packet(first, body)
        except ValueError as error:
            self._finish(f"the server does not keep to MQTT: {error}")
        if self._messages and self._transport:
            self._transport.pause_reading()
            self._arrived.set()

    def _handle_packet(self, kind: int, body: bytes) -> None:
        if kind == wire.DISCONNECT:
            code = int.from_bytes(body[:1])
            self.taken_over = code == _SESSION_TAKEN_OVER
            self._finish(f"the broker closed the connection: {_reason(PacketTypes.DISCONNECT, code)}")
            return
        if kind in (wire.PUBACK, wire.SUBACK, wire.UNSUBACK):
            number, body = int.from_bytes(body[:2]), body[2:]
        elif kind in (wire.CONNACK, wire.PINGRESP):
            number = -kind
        else:
            raise ValueError(f"no packet that a broker sends here starts with the byte {kind:#04x}")
        if answer := self._answers.pop(number, None):
            answer.set_result(body)

    async def _change_subscription(self, kind: int, filters: bytes) -> bytes:
        number = next(self._ids)
        packet = encoded(kind | 2, number.to_bytes(2) + self._no_properties + filters)
        return await self._request(number, packet, _SUBSCRIBE_SECONDS)

    async def _request(self, number: int, packet: bytes, seconds: float) -> bytes:
        self._send(packet)
        if not self._messages:
            self._open_transport().resume_reading()
        answer: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        self._answers[number] = answer
        try:
            # Not asyncio.timeout, which after a stall of the daemon would give up on an answer that has come.
            await asyncio.wait([answer], timeout=seconds)
        finally:
            self._answers.pop(number, None)
        if not answer.done() or (body := answer.result()) is None:
            raise BrokerError(self._close_cause or f"the broker did not answer in {seconds:g} s")
        return body

    def _ping(self, seconds: float) -> None:
        """Counts unanswered pings and not seconds, so that the daemon's own stall does not look like a dead broker."""
        if self._unanswered_pings == _UNANSWERED_PINGS:
            self._finish("the broker has stopped answering")
        elif self._transport and not self._transport.is_closing():
            self._unanswered_pings += self._transport.is_reading()
            self._transport.write(encoded(wire.PINGREQ))
            self._pinging = asyncio.get_running_loop().call_later(seconds, self._ping, seconds)

    def _send(self, data: bytes) -> None:
        self._open_transport().write(data)

    def _open_transport(self) -> asyncio.Transport:
        if self._transport is None or self._transport.is_closing():
            raise BrokerError(self._close_cause or "the broker closed the connection")
        return self._transport

    def _finish(self, cause: str) -> None:
        transport, self._transport, self._close_cause = self._transport, None, self._close_cause or cause
        if transport:
            transport.abort()
        if self._pinging:
            self._pinging.cancel()
        while self._answers:
            self._answers.popitem()[1].set_result(None)
        self._arrived.set()


def _connect(login: Login, version: int, keep_alive: int) -> bytes:
    properties: Any = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    properties.SessionExpiryInterval, properties.ReceiveMaximum = login.session_seconds, _WINDOW
    flags = wire.CLEAN * (login.client_id is None)
    names = counted(login.client_id or f"truckroll{os.urandom(7).hex()}")  # some brokers refuse to make one up
    if login.username is not None:
        flags, names = flags | wire.USERNAME, names + counted(login.username)
        if login.password is not None:
            flags, names = flags | wire.PASSWORD, names + counted(login.password)
    head = counted("MQTT") + bytes([version, flags]) + keep_alive.to_bytes(2)
    return encoded(wire.CONNECT, head + properties.pack() * (version == V5) + names)


def _granted(data: bytes) -> Any:
    try:
        return Properties(PacketTypes.CONNACK).unpack(data)[0]  # type: ignore[no-untyped-call]
    except Exception as error:  # paho raises many kinds
        raise BrokerError(f"the broker's properties cannot be read ({type(error).__name__})") from None


def _reason(kind: int, code: int) -> str:
    with suppress(KeyError, ValueError):
        return str(ReasonCode(kind, identifier=code))
    return f"reason {code:#04x}"


def _cause(error: Exception) -> str:
    if isinstance(error, ConnectionError) and error.errno:  # asyncio's own words are "Connect call failed"
        return os.strerror(error.errno)
    usual = "timed out" if isinstance(error, TimeoutError) else "the broker closed the connection"
    return f"{error}{certificate_remedy(error)}" or usual
