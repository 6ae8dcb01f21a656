"""Compression with a checksum, so that a damaged row is noticed when it is read."""

import sqlite3
import threading
from collections.abc import Sequence

import zstandard


class _Codecs(threading.local):  # they cannot be shared between threads, and are slow to make
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def pack(data: bytes | bytearray) -> bytes:
    return _codecs.compressor.compress(data)


def pack_parts(parts: Sequence[bytes | memoryview]) -> bytes:
    """As `pack` would their concatenation, which is never made."""
    stream = _codecs.compressor.compressobj(size=sum(map(len, parts)))
    return b"".join([*map(stream.compress, parts), stream.flush()])


def unpack(blob: bytes) -> bytes:
    try:
        return _codecs.decompressor.decompress(blob)
    except (zstandard.ZstdError, TypeError) as error:
        raise sqlite3.DatabaseError(f"a stored row is unreadable ({error})") from None
