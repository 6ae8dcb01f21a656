"""Opens a file that a rotation may have compressed."""

import bz2
import errno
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
_BUFFER_BYTES = 1 << 16
_HEAD_BYTES = 4096


def is_compressed(path: Path) -> bool:
    return path.suffix in _OPENERS


def plain_name(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if f".{suffix}" in _OPENERS else name


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """Yields the uncompressed file. Raises OSError, or Failure if it cannot be decompressed."""
    try:
        raw = io.BufferedReader(_Reopened(path), _BUFFER_BYTES)
        with _OPENERS[path.suffix](raw) if is_compressed(path) else raw as file:
            yield file
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        if getattr(error, "errno", None):
            raise
        raise Failure(f"{path}: it cannot be unpacked ({error})") from None


class _Reopened(io.RawIOBase):
    """Holds the file open only during a read, since a hundred routers' logs of a month exceed the limit on open files.

    Its first bytes show whether the name still stands for the same file. The inode would not, after `copytruncate`.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._position, self._head = path, 0, b""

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
            head = os.pread(file.fileno(), _HEAD_BYTES, 0)
        if not head.startswith(self._head):
            raise FileNotFoundError(errno.ENOENT, "it was replaced while it was being read", str(self._path))
        self._position, self._head = self._position + count, head
        return count
