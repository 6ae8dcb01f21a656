"""Keeps the daemon up to date with its Prometheus servers, and reads what it missed while it was down."""

import asyncio
from collections.abc import Callable, Sequence
from zlib import crc32

import aiohttp
import msgspec

from truckroll.events import Feed
from truckroll.inputs.common.parsed import Parsed
from truckroll.inputs.common.positions import Positions, Saved, Submit
from truckroll.inputs.native.payload import decode
from truckroll.inputs.prometheus.figures import MAX_SCRAPE_INTERVAL
from truckroll.inputs.prometheus.reader import Reader, no_results_message, open_readers, read_until, server_error
from truckroll.inputs.translator import Translator

# In milliseconds. A step is read once its scrapes have had Prometheus's usual time limit to finish, and its events
# should reach the engine just before the engine's own step ends.
_SCRAPE_TIME = 10_000
_LEAD = _SCRAPE_TIME + 5000
_MAX_CATCH_UP = 86_400_000


class Position(msgspec.Struct):
    read_to: dict[str, int] = {}  # Unix milliseconds, by a digest of the query
    error: str | None = None
    parts: dict[str, dict[str, list[str]]] = {}  # by the same digest: the parts of each subject that has several


class Servers(msgspec.Struct):
    servers: dict[str, Position] = {}


class PrometheusPoller:
    def __init__(
        self,
        translator: Translator,
        http: aiohttp.ClientSession,
        submit: Submit,
        positions: Positions,
        step_seconds: int,
        now: Callable[[], float],
        on_answer: Callable[[str], None] = lambda _: None,
    ) -> None:
        """Raises Failure on damaged state."""
        self._submit, self._step, self._now, self._on_answer = submit, step_seconds * 1000, now, on_answer
        self._saved = Saved(positions, "prometheus", Servers())
        self._servers = {each.name: open_readers(each, translator, http) for each in translator.settings.prometheus}
        self._announced: dict[str, str | None] = {}
        self._began = self._readable_until()
        for name, readers in self._servers.items():
            position = self._saved.state.servers.setdefault(name, Position())
            for reader in readers:
                position.read_to.setdefault(_key(reader), self._began)
                reader.parts.expect(position.parts.get(_key(reader), {}))

    async def run(self, caught_up: Callable[[], None] = lambda: None) -> None:
        """Runs until it is cancelled."""
        await self.poll(list(self._servers))  # together, since the engine takes a backlog only in time order
        caught_up()
        await self._remove_old_servers()
        async with asyncio.TaskGroup() as tasks:
            for name in self._servers:
                tasks.create_task(self._keep_polling(name))

    async def poll(self, names: Sequence[str]) -> None:
        """Each poll reads the last minutes again, since a sample can be stored long after the time that it bears."""
        end = self._readable_until()
        readers = [reader for name in names for reader in self._servers[name]]
        for reader in readers:
            read_to = self._saved.state.servers[reader.server].read_to[_key(reader)]
            start = min(max(read_to, end - _MAX_CATCH_UP), end) - MAX_SCRAPE_INTERVAL
            reader.position = start - (start + _LEAD) % self._step  # whole steps, so the engine knows a repeat
        async for progress in read_until(readers, end, self._step, -_LEAD):
            last = Parsed()
            for run in progress.lines:
                if last.events or last.problems:
                    await self._submit(last)
                last = decode(run)
            last.problems += progress.problems
            for name in names:
                self._update_position(name)
            await self._saved.commit(self._submit, last)
        for name in names:
            error = server_error(self._servers[name])
            if not error and end > self._began + MAX_SCRAPE_INTERVAL:
                error = no_results_message(self._servers[name])
            await self._announce(name, error)
            if not error:
                self._on_answer(name)

    def _update_position(self, name: str) -> None:
        position, readers = self._saved.state.servers[name], self._servers[name]
        position.read_to = {_key(each): max(position.read_to[_key(each)], each.position) for each in readers}
        position.parts = {}
        for reader in readers:  # two queries may differ only in their labels, and so share a digest
            position.parts.setdefault(_key(reader), {}).update(reader.parts.shared)

    def _readable_until(self) -> int:
        """The end of the last step that can be read."""
        moment = int(self._now() * 1000) - _SCRAPE_TIME
        return moment - (moment + _LEAD) % self._step

    async def _keep_polling(self, name: str) -> None:
        while True:
            due = self._readable_until() + self._step + _SCRAPE_TIME
            await asyncio.sleep(due / 1000 - self._now() + 0.01)
            await self.poll([name])

    async def _announce(self, name: str, error: str | None) -> None:
        position = self._saved.state.servers[name]
        # A fault is announced again after a restart, even if it is the stored one.
        if error == position.error == self._announced.get(name):
            return
        position.error = self._announced[name] = error
        await self._saved.commit(self._submit, Parsed([Feed(name=name, error=error)]))

    async def _remove_old_servers(self) -> None:
        """Resolves the notices of servers that are no longer in the settings."""
        positions = self._saved.state.servers
        for name in sorted(positions.keys() - self._servers.keys()):
            await self._announce(name, None)
            del positions[name]
        await self._saved.commit(self._submit)


def _key(reader: Reader) -> str:
    return f"{crc32(msgspec.json.encode([reader.query.type, reader.query.figures])):08x}"
