"""Serves the broker's clients. An event is committed before its message is acknowledged or passed on."""

import asyncio
import hmac
import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, closing, suppress
from itertools import starmap, takewhile
from typing import NamedTuple, Self
from uuid import uuid4

import structlog

from truckroll.errors import Failure
from truckroll.inputs.common.positions import Positions, Submit
from truckroll.inputs.mqtt import wire
from truckroll.inputs.mqtt.broker import packets
from truckroll.inputs.mqtt.broker.packets import Connect, Message, Packet
from truckroll.inputs.mqtt.broker.sessions import Session, Sessions, matches
from truckroll.inputs.mqtt.link import TOO_LARGE, Commit
from truckroll.inputs.mqtt.wire import encoded
from truckroll.settings.daemon import Address, BrokerSettings

log = structlog.get_logger()

_LOGIN_SECONDS = 30
_SAVE_AGAIN_SECONDS = 2
_REFUSALS = {
    packets.WRONG_VERSION: "it must speak MQTT 3.1.1",
    packets.NOT_AUTHORIZED: "its user name or password is wrong",
    packets.BAD_ID: "a durable session needs a client id",
}
_KEEP_ALIVE_FACTOR = 1.5  # of a client's keep-alive, as MQTT has it
_READ_BYTES = 1 << 18
_SHARED = re.compile(r"^\$share/[^/]*/")  # ignored in `mqtt.topics`, since the daemon is the group's only member


class _Connection(NamedTuple):
    writer: asyncio.StreamWriter
    ended: asyncio.Event


class _PacketReader:
    """Reads a client's packets. Only the time spent waiting for it counts against its keep-alive."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self.timeout: float | None = _LOGIN_SECONDS

    async def batches(self) -> AsyncGenerator[list[Packet], None]:
        """All the packets that have arrived, until the client is gone or has broken the protocol."""
        framer, fault = wire.Framer(), None
        while fault is None:
            batch: list[Packet] = []
            try:
                if not (chunk := await self._chunk()):
                    return
                batch.extend(starmap(packets.read, framer.feed(chunk)))
            except (ValueError, OSError) as error:
                fault = str(error)
            if batch:
                yield batch
        log.warning("an MQTT client is dropped", peer=self._writer.get_extra_info("peername"), cause=fault)

    async def _chunk(self) -> bytes:
        # Not asyncio.timeout, which after a stall of the daemon would cancel a read whose bytes have come.
        reading = asyncio.create_task(self._read())
        try:
            if not (await asyncio.wait([reading], timeout=self.timeout))[0]:
                self._writer.transport.abort()
                raise TimeoutError(f"it has sent or taken nothing for {self.timeout:g} s")
            return reading.result()
        finally:
            reading.cancel()

    async def _read(self) -> bytes:
        with suppress(OSError):  # what it sent before it left still counts
            await self._writer.drain()
        with suppress(OSError):
            return await self._reader.read(_READ_BYTES)
        return b""


class EmbeddedBroker:
    """Stands in for `MqttLink` when the settings name no broker."""

    address: Address
    error: str | None = None
    connections = 1

    def __init__(
        self,
        settings: BrokerSettings,
        topics: Sequence[str],
        commit: Commit,
        positions: Positions | None = None,
        submit: Submit | None = None,
    ) -> None:
        self._settings, self.topics, self._commit = settings, topics, commit
        self._sessions = Sessions(positions or {}, submit)
        self._logged_peers: set[str] = set()
        self._connected: dict[str, _Connection] = {}
        self._arrivals: asyncio.Queue[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = asyncio.Queue()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[Self]:
        try:
            server = await asyncio.start_server(
                lambda *client: self._arrivals.put_nowait(client), *self._settings.address, limit=_READ_BYTES
            )
        except OSError as error:
            raise Failure(
                f"the embedded broker cannot listen on {self._settings.listen}: {error.strerror}."
                " If a broker runs there already, set mqtt.url to it; otherwise change broker.listen."
            ) from None
        with closing(server):
            host, port = server.sockets[0].getsockname()[:2]
            self.address = Address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)
            yield self

    async def run(self) -> None:
        """Raises what a commit raises."""
        try:
            async with asyncio.TaskGroup() as clients:
                while True:
                    clients.create_task(self._serve(*await self._arrivals.get()))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def publish(self, topic: str, payload: bytes) -> None:
        """Returns once the message is on disk for the durable subscribers."""
        self._sessions.route(Message(topic, payload), is_own=True)
        while not await self._sessions.save():  # noqa: ASYNC110, as nothing tells when a disk has room again
            await asyncio.sleep(_SAVE_AGAIN_SECONDS)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        incoming = _PacketReader(reader, writer)
        with closing(writer):
            async with aclosing(incoming.batches()) as batches:
                first = await anext(batches, None)
                if not first or (connect := first[0].connect) is None:
                    return
                if refusal := self._refusal(connect):
                    self._log_refusal(writer.get_extra_info("peername"), refusal)
                    writer.write(encoded(wire.CONNACK, bytes([0, refusal])))
                    return
                incoming.timeout, batch = _KEEP_ALIVE_FACTOR * connect.keep_alive or None, first[1:]
                async with self._session(connect, writer) as session:
                    while await self._answer(session, batch, writer):
                        if not (batch := await anext(batches, [])):
                            writer.close()
                            await self._commit_and_route([connect.will] if connect.will else [])
                            return

    def _refusal(self, connect: Connect) -> int:
        if connect.version != wire.V311:
            return packets.WRONG_VERSION
        if password := self._settings.password:
            wanted = f"{self._settings.username}\0{password.get_secret_value()}".encode()
            if not hmac.compare_digest(connect.username + b"\0" + connect.password, wanted):
                return packets.NOT_AUTHORIZED
        return packets.ACCEPTED if connect.client or connect.is_clean else packets.BAD_ID

    def _log_refusal(self, peer: tuple[str, int] | None, refusal: int) -> None:
        """A wrong version is logged once for each peer, since many clients try MQTT 5 first at each connection."""
        if refusal == packets.WRONG_VERSION and peer:
            if peer[0] in self._logged_peers:
                return
            self._logged_peers.add(peer[0])
        log.warning("an MQTT client is refused", peer=peer, cause=_REFUSALS[refusal])

    @asynccontextmanager
    async def _session(self, connect: Connect, writer: asyncio.StreamWriter) -> AsyncIterator[Session]:
        client = connect.client or uuid4().hex
        # Wait for the earlier connection to finish its commit, so that a resent message is known to be a repeat.
        while earlier := self._connected.get(client):
            log.warning("an MQTT client has taken over from another with its id", client=client)
            earlier.writer.transport.abort()
            await earlier.ended.wait()
        self._connected[client] = _Connection(writer, asyncio.Event())
        session, is_present = self._sessions.begin(client, is_clean=connect.is_clean)
        try:
            writer.write(encoded(wire.CONNACK, bytes([is_present, packets.ACCEPTED])))
            session.attach(writer)
            yield session
        finally:
            self._sessions.end(session)
            self._connected.pop(client).ended.set()

    async def _answer(self, session: Session, batch: list[Packet], writer: asyncio.StreamWriter) -> bool:
        """Returns whether the client stays."""
        sent = list(takewhile(lambda packet: packet.kind != wire.DISCONNECT, batch))
        await self._commit_and_route(_without_repeats(sent, session.received))
        answers = b"".join(self._handle_packet(session, packet) for packet in sent)
        if any(packet.kind != wire.PUBLISH for packet in sent):  # a publisher does not wait for others' changes
            await self._sessions.save()
        if not writer.is_closing():
            writer.write(answers)
        for topics in (topics for packet in sent if packet.kind == wire.SUBSCRIBE for topics, _ in packet.filters):
            if topics in session.filters:
                self._sessions.offer_retained(session, topics)
        return len(sent) == len(batch)

    def _handle_packet(self, session: Session, packet: Packet) -> bytes:
        """Returns the answer."""
        number = packet.id.to_bytes(2)
        match packet.kind:
            case wire.PUBLISH if packet.message and packet.message.qos:
                return encoded(wire.PUBACK if packet.message.qos == 1 else wire.PUBREC, number)
            case wire.PUBREL:
                return encoded(wire.PUBCOMP, number)
            case wire.PUBACK:
                self._sessions.acknowledge(session, packet.id)
            case wire.SUBSCRIBE:
                granted = (self._sessions.subscribe(session, topics, qos) for topics, qos in packet.filters)
                return encoded(wire.SUBACK, number + bytes(granted))
            case wire.UNSUBSCRIBE:
                for topics, _ in packet.filters:
                    self._sessions.unsubscribe(session, topics)
                return encoded(wire.UNSUBACK, number)
            case wire.PINGREQ:
                return encoded(wire.PINGRESP)
        return b""

    async def _commit_and_route(self, messages: list[Message]) -> None:
        wanted, events = [_SHARED.sub("", topics) for topics in self.topics], []
        for message in messages:
            if any(matches(topics, message.topic) for topics in wanted):
                events.append((message.payload, False))
            elif message.payload is None:
                log.warning("a message is not passed on", topic=message.topic[:200], cause=TOO_LARGE.message)
        if events:
            await self._commit(events)
        for message in messages:
            self._sessions.route(message)


def _without_repeats(batch: list[Packet], received: set[int]) -> list[Message]:
    """The batch's messages, less the QoS 2 repeats. A packet id stands for one message until its PUBREL."""
    messages = []
    for packet in batch:
        if packet.kind == wire.PUBREL:
            received.discard(packet.id)
        elif (message := packet.message) and not (message.qos == 2 and packet.id in received):
            messages.append(message)
            if message.qos == 2:
                received.add(packet.id)
    return messages
