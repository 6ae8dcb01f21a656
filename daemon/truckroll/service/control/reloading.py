"""Reads the settings and the tables again, and guards against a table that is caught half written."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import structlog

from truckroll.errors import BadSetup
from truckroll.service.setup import Setup
from truckroll.settings.daemon import Settings
from truckroll.topology import Topology

log = structlog.get_logger()

_STILL_SECONDS = 0.3
_LONGEST_WRITE_SECONDS = 10
_WATCH_SECONDS = 900
_FIXED = ("state_dir", "store", "clock", "broker", "log")


def read_again(settings: Settings, before: Setup, now: Callable[[], float]) -> Setup:
    """Raises BadSetup."""
    setup = Setup.read(_with_fixed_parts(settings, before.settings), now, before.topology)
    _refuse_if_cut(settings.nodes, setup.topology, before.topology)
    return setup


def _with_fixed_parts(new: Settings, old: Settings) -> Settings:
    """`new`, with the old value of each setting that only a restart can change."""
    if old.nodes and not new.nodes:  # as when the file is caught half written
        raise BadSetup("the settings no longer name a node table; restart the daemon if that is meant")
    fixed = [name for name in _FIXED if getattr(new, name) != getattr(old, name)]
    if new.http.model_copy(update={"token": old.http.token}) != old.http:
        fixed.append("http")  # with its token, which was checked for the other address
    if (new.mqtt.url is None) != (old.mqtt.url is None):
        fixed.append("mqtt")
    if fixed:
        log.warning("some changes need a restart", settings=fixed)
    return new.model_copy(update={name: getattr(old, name) for name in fixed})


def _refuse_if_cut(table: Path | None, new: Topology, old: Topology) -> None:
    """Raises BadSetup if the new table is the old one up to the middle of a line."""
    whole = new.nodes[:-1]
    if table and 0 < len(new) < len(old) and whole == old.nodes[: len(whole)] and new.nodes[-1] not in old.nodes:
        with suppress(OSError):
            if not table.read_bytes().rstrip(b"\0").endswith((b"\n", b"\r")):
                raise BadSetup(f"{table} ends in the middle of a line, as if half written; if not, end that line")


class TableWatch:
    """SIGHUP may come while an export is still writing a table. A reload that suspects this has it read again."""

    def __init__(self, settings: Callable[[], Settings]) -> None:
        self._settings = settings
        self._read = self._stamps()
        self._again: Callable[[], Awaitable[None]] | None = None
        self._until = 0.0

    async def wait_until_written(self) -> None:
        """Waits until the tables have stopped changing. Call it just before reading them."""
        self._again, deadline = None, time.monotonic() + _LONGEST_WRITE_SECONDS
        while time.monotonic() < deadline:
            self._read = self._stamps()
            await asyncio.sleep(_STILL_SECONDS)
            if self._stamps() == self._read:
                return

    @property
    def have_changed(self) -> bool:
        return self._stamps() != self._read

    def on_change(self, again: Callable[[], Awaitable[None]]) -> None:
        self._again, self._until = again, time.monotonic() + _WATCH_SECONDS

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_STILL_SECONDS)
            if self._again and time.monotonic() < self._until and self.have_changed:
                log.info("a table has changed since it was read in part, and is read again")
                await self._again()

    def _stamps(self) -> dict[Path, tuple[int, int]]:
        settings, stamps = self._settings(), {}
        for table in filter(None, (settings.nodes, settings.calls.subscribers)):
            with suppress(OSError):
                stamps[table] = (status := table.stat()).st_size, status.st_mtime_ns
        return stamps
