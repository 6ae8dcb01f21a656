"""MQTT's framing and fields, for both the client and the embedded broker."""

from collections.abc import Iterator

from truckroll.inputs.native.payload import MAX_MESSAGE_BYTES

CONNECT, CONNACK, PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP = range(0x10, 0x80, 0x10)
SUBSCRIBE, SUBACK, UNSUBSCRIBE, UNSUBACK, PINGREQ, PINGRESP, DISCONNECT = range(0x80, 0xF0, 0x10)
CLEAN, WILL, WILL_RETAIN, PASSWORD, USERNAME = 2, 4, 32, 64, 128  # a CONNECT's flags
V311, V5 = 4, 5

_LONGEST_HEADER = 1 << 17  # of a PUBLISH: its topic and properties
_LONGEST_PACKET = MAX_MESSAGE_BYTES + _LONGEST_HEADER


class Framer:
    """Cuts a byte stream into packets. Of one that is too large it keeps only the start, so memory stays bounded."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._skipping = 0
        self._needed = 0

    def feed(self, chunk: bytes) -> Iterator[tuple[int, bytes, bool]]:
        """Each packet's first byte, its body, and whether that is whole. Raises ValueError."""
        self._buffer += chunk
        if len(self._buffer) < self._needed:
            return
        data, at, self._needed = bytes(self._buffer), self._skipping, 0
        size = len(data)
        while at + 1 < size:
            length, start = data[at + 1], at + 2
            if length > 127:
                try:
                    length, start = _variable_integer(data, at + 1)
                except IndexError:  # the length is cut in two
                    break
            is_whole = length <= _LONGEST_PACKET
            if (end := start + (length if is_whole else _LONGEST_HEADER)) > size:
                self._needed = end - at
                break
            yield data[at], data[start:end], is_whole
            at = start + length
        del self._buffer[:at]
        self._skipping = max(0, at - size)


def read_publish(first: int, body: bytes, is_whole: bool, version: int) -> tuple[bytes, bytes, bytes | None]:
    """The topic, the id unless the QoS is 0, and the payload unless it is too large. Raises ValueError."""
    try:
        topic_end = 2 + (body[0] << 8 | body[1])
        start = id_end = topic_end + 2 if first & 0b110 else topic_end
        if version == V5:
            start = sum(_variable_integer(body, start)) if body[start] else start + 1
    except IndexError:
        start = len(body) + 1
    if start > len(body):
        raise ValueError("a packet is shorter than its fields")
    fits = is_whole and len(body) - start <= MAX_MESSAGE_BYTES
    return body[2:topic_end], body[topic_end:id_end], body[start:] if fits else None


def encoded(first: int, body: bytes = b"") -> bytes:
    header, length = bytearray([first]), len(body)
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes([*header, length]) + body


def counted(text: str) -> bytes:
    data = text.encode()
    return len(data).to_bytes(2) + data


def _variable_integer(data: bytes, at: int) -> tuple[int, int]:
    """The value, and where it ends."""
    value = 0
    for i in range(4):
        value |= (data[at + i] & 127) << 7 * i
        if data[at + i] < 128:
            return value, at + i + 1
    raise ValueError("a packet's length has more than four bytes")
