"""Opens a file that a rotation may have compressed."""

import bz2
import gzip
import io
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from truckroll.errors import Failure

_OPENERS: dict[str, Callable[[Any], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def is_compressed(path: Path) -> bool:
    return path.suffix in _OPENERS


def plain_name(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if f".{suffix}" in _OPENERS else name


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """Its plain bytes. Raises OSError, or Failure if they cannot be unpacked."""
    try:
        with _OPENERS.get(path.suffix, io.BufferedReader)(_Reopened(path)) as file:
            yield file
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        if getattr(error, "errno", None):
            raise
        raise Failure(f"{path}: it cannot be unpacked ({error})") from None


class _Reopened(io.RawIOBase):
    """Open only during a read, since a month of a hundred routers is more files than a process may have."""

    def __init__(self, path: Path) -> None:
        self._path, self._position = path, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position}[whence]
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        with self._path.open("rb", buffering=0) as file:
            file.seek(self._position)
            count = file.readinto(buffer)
        self._position += count
        return count
