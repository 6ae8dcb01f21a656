"""An aiomqtt client that hands over messages in batches, and acknowledges them only when told to.

aiomqtt 2 acknowledges on receipt, and paho below it spends three system calls and a turn of the event loop on each
message. So PUBLISH packets are taken out of the byte stream here, and paho sees only the rest. This is the one file
that touches the private parts of either library.
"""

import asyncio
import struct
from typing import Any, cast

import aiomqtt
from paho.mqtt.enums import MQTTErrorCode

_PUBLISH, _PUBACK = 0x30, 0x40
_READ_BYTES = 1 << 18
_LONGEST_HEADER = 1 << 17  # the topic and the properties
_puback = struct.Struct("!BBH").pack

Message = tuple[bytes | None, bool]  # the payload, or None if it was too large; whether the broker had retained it


class PacketSplitter:
    """Splits an MQTT byte stream into messages, the acknowledgements that they are owed, and all other packets."""

    def __init__(self, has_properties: bool, max_payload: int) -> None:
        self.messages: list[Message] = []
        self.acks = bytearray()
        self.others = bytearray()
        self._has_properties, self._max_payload = has_properties, max_payload
        self._partial = b""
        self._skipping = 0

    def feed(self, chunk: bytes) -> None:
        data, at = self._partial + chunk, self._skipping
        size = len(data)
        try:
            while at < size:
                first, length, body = data[at], data[at + 1], at + 2
                if length > 127:
                    length, body = _variable_integer(data, at + 1)
                end = body + length
                if end > size and (length <= self._max_payload + _LONGEST_HEADER or size - body < 4):
                    break
                if first & 0xF0 != _PUBLISH:
                    self.others += data[at:end]
                else:
                    start = body + 2 + (data[body] << 8 | data[body + 1])
                    if first & 0b110:  # we subscribe at QoS 1, so it is never 2
                        self.acks += _puback(_PUBACK, 2, data[start] << 8 | data[start + 1])
                        start += 2
                    if self._has_properties and end <= size:
                        start = sum(_variable_integer(data, start)) if data[start] else start + 1
                    fits = end <= size and end - start <= self._max_payload
                    self.messages.append((data[start:end] if fits else None, first & 1 == 1))
                at = end
        except IndexError:  # a header is cut in two
            pass
        self._partial, self._skipping = data[at:], max(0, at - size)


def _variable_integer(data: bytes, at: int) -> tuple[int, int]:
    """The value, and where it ends."""
    value = 0
    for i in range(4):
        value |= (data[at + i] & 127) << 7 * i
        if data[at + i] < 128:
            return value, at + i + 1
    raise ConnectionError("the broker sent a malformed packet")


class BatchClient(aiomqtt.Client):
    """Good for one connection, because an acknowledgement means another message on the next."""

    def __init__(self, hostname: str, port: int, *, max_payload: int, **options: Any) -> None:
        super().__init__(hostname, port, **options)
        self._splitter = PacketSplitter(options["protocol"] == aiomqtt.ProtocolVersion.V5, max_payload)
        self._arrived = asyncio.Event()
        self._answered = False
        self._disconnected.add_done_callback(self._on_lost)
        self._paho = cast(Any, self._client)
        self._recv, self._paho._sock_recv = self._paho._sock_recv, self._recv_other_packets
        self._paho_read, self._paho.loop_read = self._paho.loop_read, self._read

    @property
    def unanswered(self) -> bool:
        """The broker took the connection, and has sent nothing."""
        return self._misc_task is not None and not self._answered

    async def receive(self) -> tuple[list[Message], bytes]:
        """All that has arrived, and the receipt to pass to `acknowledge`. The socket is read only meanwhile."""
        splitter = self._splitter
        while not splitter.messages:
            if self._disconnected.done() or self._paho.socket() is None:
                raise aiomqtt.MqttError("the connection was lost")
            self._arrived.clear()
            self._loop.add_reader(self._paho.socket(), self._read)
            await self._arrived.wait()
        batch = splitter.messages, bytes(splitter.acks)
        splitter.messages, splitter.acks = [], bytearray()
        return batch

    def acknowledge(self, receipt: bytes) -> None:
        if receipt and self._paho.socket() is not None:
            self._paho._packet_queue(_PUBACK, receipt, 0, 1)

    def abandon(self) -> None:
        """Closes the socket, which aiomqtt leaves open after a refused or timed-out connection."""
        self._paho._sock_close()

    def _read(self) -> MQTTErrorCode:
        try:
            self._paho_read()
            while (sock := self._paho.socket()) and (self._splitter.others or getattr(sock, "pending", int)()):
                self._paho_read()
        except Exception as error:  # whatever a broker sends, it must cost no more than the connection
            if not self._disconnected.done():
                self._disconnected.set_exception(error)
        if self._paho.socket() is None and not self._connected.done():
            self._connected.set_exception(aiomqtt.MqttError("the broker closed the connection without an answer"))
        if self._splitter.messages or self._disconnected.done():
            self._arrived.set()
            if sock := self._paho.socket():
                self._loop.remove_reader(sock)
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def _recv_other_packets(self, size: int) -> bytes:
        others, read = self._splitter.others, 0
        while not others and read < _READ_BYTES:  # TLS gives one record at a time
            if not (chunk := self._recv(_READ_BYTES)):
                return b""
            self._splitter.feed(chunk)
            self._answered = True
            read += len(chunk)
        if not others:
            raise BlockingIOError
        taken = bytes(others[:size])
        del others[:size]
        return taken

    def _on_lost(self, lost: asyncio.Future[None]) -> None:
        if not lost.cancelled():
            lost.exception()  # `receive` reports it, so asyncio need not
        self._arrived.set()
