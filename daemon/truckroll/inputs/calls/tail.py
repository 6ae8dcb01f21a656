"""Follows a log as it grows, through rotation by renaming or by copying, and across restarts."""

import os
from glob import escape
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

_CHUNK_BYTES = 1 << 18


class Position(Struct):
    """A file is known by how it starts, which a copy keeps and a reused inode does not."""

    opening: str = ""
    offset: int = 0
    line: int = 1
    error: str | None = None


def _opening(file: BinaryIO) -> str:
    """The time and call id of the first line, and not its caller. Empty until that line is whole."""
    line, newline, _ = os.pread(file.fileno(), 4096, 0).lstrip().partition(b"\n")
    return "|".join(line.decode(errors="replace").split("|")[:2])[:100] if newline else ""


class Tail:
    def __init__(self, path: Path, position: Position) -> None:
        self._path = path
        self._position = position
        self._file: BinaryIO | None = None

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def read(self) -> list[bytes]:
        """The next whole lines, which come again until `advance` is called. Raises OSError."""
        if self._file and not self._position.opening:  # it was empty, and may have been written and renamed since
            self._position.opening = _opening(self._file)
        if self._file is None or not self._holds_position(self._file):
            self.close()
            self._file = self._find()
        if lines := self._lines(self._file):
            return lines
        # The writer stays with a renamed file until it is told to reopen, which shows as lines in the new one.
        with self._path.open("rb") as current:
            if _opening(current) in ("", self._position.opening):
                return []
        if lines := self._lines(self._file):
            return lines
        self.close()
        self._file = self._from_the_top()
        return self._lines(self._file)

    def advance(self, lines: list[bytes]) -> None:
        self._position.offset += sum(map(len, lines))
        self._position.line += len(lines)

    def _lines(self, file: BinaryIO) -> list[bytes]:
        if not self._position.opening:
            return []
        data = os.pread(file.fileno(), _CHUNK_BYTES, self._position.offset)
        end = data.rfind(b"\n") + 1 or (len(data) if len(data) == _CHUNK_BYTES else 0)
        return data[:end].splitlines(keepends=True)

    def _holds_position(self, file: BinaryIO) -> bool:
        return _opening(file) == self._position.opening and os.fstat(file.fileno()).st_size >= self._position.offset

    def _find(self) -> BinaryIO:
        """The file that was being read, under whatever name it has now, or else the present log."""
        rotated = sorted(self._path.parent.glob(f"{escape(self._path.name)}*")) if self._position.opening else []
        for path in filter(Path.is_file, rotated):
            file = path.open("rb")
            if self._holds_position(file):
                return file
            file.close()
        return self._from_the_top()

    def _from_the_top(self) -> BinaryIO:
        file = self._path.open("rb")
        self._position.opening, self._position.offset, self._position.line = _opening(file), 0, 1
        return file
