"""MQTT 3.1.1's packets, as a server reads and writes them."""

import re
from typing import NamedTuple

from msgspec import Struct

from truckroll.inputs.mqtt import wire

ACCEPTED, WRONG_VERSION, BAD_ID, NOT_AUTHORIZED = 0, 1, 2, 5  # in a CONNACK
BAD_FILTER = 0x80  # in a SUBACK

_RESENT = 8
_MOST_LEVELS = 200  # of a filter, which paho matches by recursion
_TOPIC = re.compile(r"[^+#\0]+")
_FILTER = re.compile(r"(?=.)((\+|[^/+#\0]*)/)*(\+|#|[^/+#\0]*)", re.DOTALL)


class Message(Struct, frozen=True, gc=False):
    topic: str
    payload: bytes | None  # None if it was too large
    qos: int = 1
    retain: bool = False


class Connect(NamedTuple):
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
    connect: Connect | None = None
    filters: tuple[tuple[str, int], ...] = ()  # each with its QoS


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


def read(first: int, body: bytes, is_whole: bool) -> Packet:
    """Raises ValueError at a packet that breaks the protocol."""
    kind, qos = first & 0xF0, first >> 1 & 3
    if kind == wire.PUBLISH and qos < 3:
        topic, number, payload = wire.read_publish(first, body, is_whole, wire.V311)
        return Packet(kind, int.from_bytes(number), Message(_topic(topic), payload, qos, retain=bool(first & 1)))
    fields = _Fields(body)
    if kind == wire.CONNECT:
        return Packet(kind, connect=_connect(fields))
    if kind in (wire.SUBSCRIBE, wire.UNSUBSCRIBE) and is_whole:
        packet_id, filters = fields.number(), []
        while fields.left:
            filters.append((fields.counted().decode(), fields.number(1) if kind == wire.SUBSCRIBE else 0))
        return Packet(kind, packet_id, filters=tuple(filters))
    if kind in (wire.PUBACK, wire.PUBREL):
        return Packet(kind, fields.number())
    if kind in (wire.PINGREQ, wire.DISCONNECT):
        return Packet(kind)
    raise ValueError(f"no packet that a client sends here starts with the byte {first:#04x}")


def _topic(data: bytes) -> str:
    if not _TOPIC.fullmatch(topic := data.decode()):
        raise ValueError("a message's topic is empty or has a wildcard")
    return topic


def _connect(fields: _Fields) -> Connect:
    if fields.counted() not in (b"MQTT", b"MQIsdp"):
        raise ValueError("it does not speak MQTT")
    if (version := fields.number(1)) != wire.V311:
        return Connect(version)
    flags, keep_alive, client = fields.number(1), fields.number(), fields.counted().decode()
    will = None
    if flags & wire.WILL:
        will = Message(
            _topic(fields.counted()), fields.counted(), flags >> 3 & 3, retain=bool(flags & wire.WILL_RETAIN)
        )
    username, password = (fields.counted() if flags & given else b"" for given in (wire.USERNAME, wire.PASSWORD))
    return Connect(version, client, bool(flags & wire.CLEAN), keep_alive, will, username, password)


def filter_fault(text: str) -> str | None:
    if text.startswith("$share/"):  # as a plain filter it would match nothing, and its subscriber would never know
        return "the embedded broker has no shared subscriptions"
    return None if text.count("/") < _MOST_LEVELS and _FILTER.fullmatch(text) else "it is not a topic filter"


def published(message: Message, number: int = 0, *, is_resent: bool = False) -> bytes:
    first = wire.PUBLISH | _RESENT * is_resent | message.qos << 1 | message.retain
    head = wire.counted(message.topic) + (number.to_bytes(2) if message.qos else b"")
    return wire.encoded(first, head + (message.payload or b""))
