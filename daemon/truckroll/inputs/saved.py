"""The small files in which sources keep their place across a restart."""

from pathlib import Path
from typing import Generic, TypeVar

import msgspec
import structlog

from truckroll.errors import Failure
from truckroll.store.files import write_whole
from truckroll.store.formats import FORMAT

T = TypeVar("T")


log = structlog.get_logger()


class _Envelope(msgspec.Struct):
    version: int
    state: msgspec.Raw


class Saved(Generic[T]):
    """`state` as it was last saved at `path`, or `empty`. With no path it lives in memory only."""

    def __init__(self, path: Path | None, empty: T) -> None:
        self._path = path
        self._written = msgspec.json.encode(empty)
        self.state = empty
        if path is None or not path.exists():
            return
        try:
            envelope = msgspec.json.decode(path.read_bytes(), type=_Envelope)
            if envelope.version != FORMAT:
                raise ValueError(f"it has format {envelope.version}, and this release reads format {FORMAT}")
            self.state = msgspec.json.decode(envelope.state, type=type(empty))
            self._written = bytes(envelope.state)
        except (OSError, ValueError) as error:
            raise Failure(f"{path} cannot be read ({error}); move it away to start without it") from None

    def save(self) -> bool:
        """Whether the state is on disk. If the disk is full, it stays in memory and the next call tries again."""
        if self._path is None or (encoded := msgspec.json.encode(self.state)) == self._written:
            return True
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(self._path, msgspec.json.encode(_Envelope(FORMAT, msgspec.Raw(encoded))))
            self._written = encoded
        except OSError as error:
            log.warning("cannot save the state of a source", path=str(self._path), cause=error.strerror)
        return self._written == encoded
