"""MQTT 3.1.1's packets, as a server reads and writes them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from truckroll.inputs.aiomqtt_acks import LONGEST_HEADER, variable_integer
from truckroll.inputs.payload import MAX_MESSAGE_BYTES

CONNECT, CONNACK, PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP = range(0x10, 0x80, 0x10)
SUBSCRIBE, SUBACK, UNSUBSCRIBE, UNSUBACK, PINGREQ, PINGRESP, DISCONNECT = range(0x80, 0xF0, 0x10)
ACCEPTED, WRONG_VERSION, BAD_ID, NOT_AUTHORIZED = 0, 1, 2, 5  # in a CONNACK
BAD_FILTER = 0x80  # in a SUBACK

_CLEAN, _WILL, _WILL_RETAIN, _PASSWORD, _USERNAME = 2, 4, 32, 64, 128
_RESENT = 8
_MOST_LEVELS = 200  # of a filter, which paho matches by recursion
_TOPIC = re.compile(r"[^+#\0]+")
_FILTER = re.compile(r"(?=.)((\+|[^/+#\0]*)/)*(\+|#|[^/+#\0]*)", re.DOTALL)


class Message(Struct, frozen=True, gc=False):
    topic: str
    payload: bytes | None  # None if it was too large
    qos: int = 1
    retain: bool = False


class Login(NamedTuple):
    version: int
    client: str = ""
    is_clean: bool = True
    keep_alive: int = 0
    will: Message | None = None
    username: bytes = b""
    password: bytes = b""


class Packet(NamedTuple):
    kind: int
    id: int = 0
    message: Message | None = None
    login: Login | None = None
    filters: tuple[tuple[str, int], ...] = ()  # each with its QoS


class Splitter:
    def __init__(self) -> None:
        self._buffer = bytearray()
        self._at = 0  # beyond the buffer while a message that is too large is skipped

    def feed(self, chunk: bytes) -> Iterator[Packet]:
        """The packets that are now whole. Raises ValueError or ConnectionError at one that breaks the protocol."""
        buffer, used = self._buffer, min(self._at, len(self._buffer))
        del buffer[:used]
        buffer += chunk
        self._at -= used
        while True:
            try:
                length, body = variable_integer(buffer, self._at + 1)
            except IndexError:  # a header is cut in two
                return
            is_whole = length <= MAX_MESSAGE_BYTES + LONGEST_HEADER
            if (end := body + (length if is_whole else LONGEST_HEADER)) > len(buffer):
                return
            first, self._at = buffer[self._at], body + length
            yield _packet(first, _Fields(bytes(buffer[body:end])), is_whole)


class _Fields:
    def __init__(self, data: bytes) -> None:
        self._data, self.left = data, len(data)

    def take(self, count: int) -> bytes:
        if count > self.left:
            raise ValueError("a packet is shorter than its fields")
        start, self.left = len(self._data) - self.left, self.left - count
        return self._data[start : start + count]

    def number(self, size: int = 2) -> int:
        return int.from_bytes(self.take(size))

    def counted(self) -> bytes:
        return self.take(self.number())

    def topic(self) -> str:
        if not _TOPIC.fullmatch(topic := self.counted().decode()):
            raise ValueError("a message's topic is empty or has a wildcard")
        return topic


def _packet(first: int, fields: _Fields, is_whole: bool) -> Packet:
    kind, qos = first & 0xF0, first >> 1 & 3
    if kind == PUBLISH and qos < 3:
        topic, number = fields.topic(), fields.number() if qos else 0
        payload = fields.take(fields.left) if is_whole and fields.left <= MAX_MESSAGE_BYTES else None
        return Packet(kind, number, Message(topic, payload, qos, retain=bool(first & 1)))
    if kind == CONNECT:
        return Packet(kind, login=_login(fields))
    if kind in (SUBSCRIBE, UNSUBSCRIBE) and is_whole:
        number, filters = fields.number(), []
        while fields.left:
            filters.append((fields.counted().decode(), fields.number(1) if kind == SUBSCRIBE else 0))
        return Packet(kind, number, filters=tuple(filters))
    if kind in (PUBACK, PUBREL):
        return Packet(kind, fields.number())
    if kind in (PINGREQ, DISCONNECT):
        return Packet(kind)
    raise ValueError(f"no packet that a client sends here starts with the byte {first:#04x}")


def _login(fields: _Fields) -> Login:
    if fields.counted() not in (b"MQTT", b"MQIsdp"):
        raise ValueError("it does not speak MQTT")
    if (version := fields.number(1)) != 4:
        return Login(version)
    flags, keep_alive, client = fields.number(1), fields.number(), fields.counted().decode()
    will = None
    if flags & _WILL:
        will = Message(fields.topic(), fields.counted(), flags >> 3 & 3, retain=bool(flags & _WILL_RETAIN))
    username, password = (fields.counted() if flags & given else b"" for given in (_USERNAME, _PASSWORD))
    return Login(version, client, bool(flags & _CLEAN), keep_alive, will, username, password)


def is_filter(text: str) -> bool:
    return text.count("/") < _MOST_LEVELS and bool(_FILTER.fullmatch(text))


def encoded(first: int, body: bytes = b"") -> bytes:
    header, length = bytearray([first]), len(body)
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes([*header, length]) + body


def published(message: Message, number: int = 0, *, is_resent: bool = False) -> bytes:
    topic = message.topic.encode()
    head = len(topic).to_bytes(2) + topic + (number.to_bytes(2) if message.qos else b"")
    return encoded(PUBLISH | _RESENT * is_resent | message.qos << 1 | message.retain, head + (message.payload or b""))
