"""The format of a snapshot: a checksum, then MessagePack that holds JSON for the records and raw bytes for arrays."""

from typing import Any, TypeVar
from zlib import crc32

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

FORMAT_VERSION = 1

State = TypeVar("State")


class _Envelope(Struct):
    format: int
    state: memoryview
    arrays: dict[str, memoryview]


def pack(state: object, arrays: dict[str, NDArray[Any]]) -> bytes:
    raw = {name: np.ascontiguousarray(array).reshape(-1).view(np.uint8).data for name, array in arrays.items()}
    body = msgspec.msgpack.encode(_Envelope(FORMAT_VERSION, memoryview(msgspec.json.encode(state)), raw))
    return crc32(body).to_bytes(4) + body


def unpack(blob: bytes, kind: type[State]) -> tuple[State, dict[str, memoryview]]:
    """Raises ValueError."""
    body = memoryview(blob)[4:]
    if not body or crc32(body).to_bytes(4) != blob[:4]:
        raise ValueError("the snapshot is damaged: its checksum does not match")
    envelope = msgspec.msgpack.decode(body, type=_Envelope)
    if envelope.format != FORMAT_VERSION:
        raise ValueError(f"the snapshot has format {envelope.format}, and this release reads format {FORMAT_VERSION}")
    return msgspec.json.decode(envelope.state, type=kind), envelope.arrays
