"""The format of a snapshot: a checksum, the header's length, a JSON header, and then the arrays' raw bytes."""

from itertools import accumulate, pairwise
from typing import Any, TypeVar
from zlib import crc32

import msgspec
import numpy as np
from msgspec import Raw, Struct
from numpy.typing import NDArray

FORMAT_VERSION = 1

State = TypeVar("State")


class _Header(Struct):
    format: int
    sizes: dict[str, int]
    state: Raw


def pack(state: object, arrays: dict[str, NDArray[Any]]) -> list[bytes | memoryview]:
    """The parts of a snapshot. They share memory with the arrays."""
    raw = {name: np.ascontiguousarray(array).reshape(-1).view(np.uint8).data for name, array in arrays.items()}
    sizes = {name: len(data) for name, data in raw.items()}
    header = msgspec.json.encode(_Header(FORMAT_VERSION, sizes, Raw(msgspec.json.encode(state))))
    parts: list[bytes | memoryview] = [len(header).to_bytes(8), header, *raw.values()]
    checksum = 0
    for part in parts:
        checksum = crc32(part, checksum)
    return [checksum.to_bytes(4), *parts]


def unpack(blob: bytes, kind: type[State]) -> tuple[State, dict[str, memoryview]]:
    """Raises ValueError."""
    body = memoryview(blob)[4:]
    if not body or crc32(body).to_bytes(4) != blob[:4]:
        raise ValueError("the snapshot is damaged: its checksum does not match")
    arrays_start = 8 + int.from_bytes(body[:8])
    header = msgspec.json.decode(body[8:arrays_start], type=_Header)
    if header.format != FORMAT_VERSION:
        raise ValueError(f"the snapshot has format {header.format}, and this release reads format {FORMAT_VERSION}")
    spans = pairwise(accumulate(header.sizes.values(), initial=arrays_start))
    arrays = {name: body[start:end] for name, (start, end) in zip(header.sizes, spans, strict=True)}
    return msgspec.json.decode(header.state, type=kind), arrays
