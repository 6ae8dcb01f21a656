"""Reads what is added to the logs in a folder, however they are named, rotated, copied or compressed."""

import os
import re
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from glob import escape
from hashlib import sha256
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from truckroll.errors import Failure
from truckroll.inputs.logs.compressed import is_compressed, opened, plain_name

BLOCK_BYTES = 1 << 16
_MAX_FIRST_RECORD_BYTES = 4096
_RECENT_BYTES = 8 << 20  # of a file that is met for the first time, at least so much is read
_ACTIVE_SECONDS = 86_400
_UNKNOWN = sys.maxsize  # the length of a compressed file that has not been read yet
_ROTATED = re.compile(r"([-._].*(\d|old))?")  # .1, -20260316 or .old


class Layout(NamedTuple):
    """How one program names and frames its logs."""

    is_log: Callable[[str], object]  # by a file's name
    timestamp: re.Pattern[bytes]  # finds a record's Unix time
    complete_length: Callable[[bytes], int] = lambda data: data.rfind(b"\n") + 1  # how many bytes are whole records
    first_seconds: float = 600  # at the first start, older records only set the reader's state


class Bookmark(Struct):
    """The exact position in the queue log, as formats 1 and 2 stored it."""

    opening: str  # the first characters of a file
    offset: int


class Block(NamedTuple):
    path: Path
    offset: int
    data: bytes


def blocks(path: Path, layout: Layout, offset: int = 0, size: int | None = None) -> Iterator[Block]:
    """Whole records, up to about `size`. With no size, the file is finished, and its last bytes count as a record."""
    with opened(path) as file:
        file.seek(offset)
        data = b""
        while size is None or offset < size:
            data += file.read(BLOCK_BYTES - len(data))
            is_full = len(data) == BLOCK_BYTES
            if size is None and not is_full:
                end = len(data)
            elif not (end := layout.complete_length(data)) and is_full:
                end = BLOCK_BYTES  # a record that is longer than a block is cut
            if not end:
                return
            yield Block(path, offset, data[:end])
            data, offset = data[end:], offset + end


class _FileInfo(NamedTuple):
    size: int
    mtime_ns: int
    fingerprint: bytes  # a digest of its first record
    length: int  # uncompressed
    damage: str | None = None


class Folder:
    """A file is identified by its first record, which stays the same when it is renamed, copied or compressed."""

    def __init__(self, path: Path, layout: Layout, bookmark: Bookmark | None = None) -> None:
        self._path, self._layout, self._bookmark = path, layout, bookmark
        self._seen: dict[Path, _FileInfo] = {}
        self._offsets: dict[bytes, int] = {}
        self.error: str | None = None  # in the last scan, or in reading since

    def scan(self, since: float, now: float) -> list[Iterator[Block]]:
        """The unread blocks of each file. A file that is seen for the first time is read from `since` or earlier."""
        self.error, before, self._seen = None, self._seen, {}
        self._look_at_files(before, since, now)
        if not self.error:  # a scan misses a file that is renamed meanwhile, so the offsets outlast one scan
            present = {seen.fingerprint for seen in (*before.values(), *self._seen.values())}
            self._offsets = {key: offset for key, offset in self._offsets.items() if key in present}
        # While a file is being copied, the longer copy is read. While it is being compressed, the original is.
        ranked = sorted(self._seen.items(), key=lambda item: (not is_compressed(item[0]), item[1].size))
        best = {seen.fingerprint: (path, seen) for path, seen in ranked}.values()
        return [self._unread_blocks(path, seen) for path, seen in best if seen.length > self._offsets[seen.fingerprint]]

    def _look_at_files(self, before: dict[Path, _FileInfo], since: float, now: float) -> None:
        lengths = {(seen.fingerprint, seen.mtime_ns): seen.length for seen in before.values() if not seen.damage}
        for path in sorted(self._logs(), key=is_compressed):
            is_active = True
            try:
                status, known = path.stat(), before.get(path)
                is_active = status.st_mtime > (since if is_compressed(path) else min(since, now - _ACTIVE_SECONDS))
                if known and known[:2] == (status.st_size, status.st_mtime_ns):
                    self._seen[path] = known
                    self.error = self.error or (known.damage if is_active else None)
                else:
                    self._register(path, status, lengths, since if is_active else None)
            except (OSError, Failure) as error:
                # One that is being compressed cannot be unpacked yet, and its original is still there.
                if is_active and not (is_compressed(path) and path.with_suffix("") in self._seen):
                    self._failed(error)

    def _logs(self) -> list[Path]:
        if self._path.is_dir():
            walk, is_log = os.walk(self._path, onerror=self._failed), self._layout.is_log
            logs = [Path(folder, name) for folder, _, names in walk for name in names if is_log(plain_name(name))]
            if not logs:
                self.error = self.error or f"{self._path}: it holds no log yet"
            return logs
        name = self._path.name
        beside = self._path.parent.glob(f"{escape(name)}?*")
        return [self._path, *(path for path in beside if _ROTATED.fullmatch(plain_name(path.name), len(name)))]

    def _register(
        self, path: Path, status: os.stat_result, lengths: dict[tuple[bytes, int], int], since: float | None
    ) -> None:
        """With no `since`, the file is too old to matter, and what it holds now is never read."""
        if not (head := self._first_record(path)):
            return
        fingerprint, length = sha256(head).digest(), status.st_size
        if is_compressed(path):  # logrotate keeps a file's time, so one that is known need not be unpacked
            length = lengths.get((fingerprint, status.st_mtime_ns), _UNKNOWN)
        if fingerprint not in self._offsets:
            if self._bookmark and head.startswith(self._bookmark.opening.encode()):
                self._offsets[fingerprint] = self._bookmark.offset
            else:
                self._offsets[fingerprint] = length if since is None else self._offset_at(path, length, since)
        self._seen[path] = _FileInfo(status.st_size, status.st_mtime_ns, fingerprint, length)

    def _first_record(self, path: Path) -> bytes:
        """Returns nothing until a whole record has been written."""
        head = _read(path, 0, _MAX_FIRST_RECORD_BYTES)
        text = head.lstrip()
        end = bisect_left(range(len(text) + 1), 1, key=lambda length: self._layout.complete_length(text[:length]))
        return text[:end] if end <= len(text) or len(head) == _MAX_FIRST_RECORD_BYTES else b""

    def _offset_at(self, path: Path, length: int, since: float) -> int:
        """The offset of a record from no later than `since`."""

        def time_in(data: bytes) -> float:
            return float(found[1]) if (found := self._layout.timestamp.search(data)) else since

        if is_compressed(path):  # it can be read only from its start, so it cannot be bisected
            offset = 0
            with suppress(Failure):  # the damage is reported when the file is read
                for block in takewhile(lambda block: time_in(block.data) < since, blocks(path, self._layout)):
                    offset = block.offset
            return offset
        offsets = range(max(length - _RECENT_BYTES, 0))
        offset = bisect_left(offsets, since, key=lambda at: time_in(_read(path, at, BLOCK_BYTES))) - 2 * BLOCK_BYTES
        return offset + self._layout.complete_length(_read(path, offset, BLOCK_BYTES)) if offset > 0 else 0

    def _unread_blocks(self, path: Path, seen: _FileInfo) -> Iterator[Block]:
        damage, start = None, self._offsets[seen.fingerprint]
        try:
            for block in blocks(path, self._layout, start, seen.length):
                # It was rotated since the scan, and the next scan finds it. A later rotation makes the read fail.
                if block.offset == start and sha256(self._first_record(path)).digest() != seen.fingerprint:
                    return
                self._offsets[seen.fingerprint] = block.offset + len(block.data)
                yield block
        except OSError as error:
            self._failed(error)
            return
        except Failure as error:
            self.error = damage = str(error)[-500:]
        if is_compressed(path):  # it is not unpacked again unless it changes
            self._seen[path] = seen._replace(length=self._offsets[seen.fingerprint], damage=damage)

    def _failed(self, error: OSError | Failure) -> None:
        if isinstance(error, Failure):
            self.error = self.error or str(error)[-500:]
        elif not isinstance(error, FileNotFoundError) or error.filename == str(self._path):  # else it was rotated
            self.error = self.error or f"{error.filename}: {error.strerror}"[-500:]


def _read(path: Path, offset: int, count: int) -> bytes:
    with opened(path) as file:
        file.seek(offset)
        return file.read(count)
