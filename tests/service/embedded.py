import asyncio
from contextlib import AsyncExitStack

from tests.service.rig import CONFIG, START, http, lines, metric
from truckroll.clock import Clock
from truckroll.service.daemon import Service
from truckroll.settings.daemon import Settings


class Time:
    """A clock that stands still until it is moved. `error` is how wrong the wall clock is."""

    def __init__(self, now=START):
        self.now, self.error = now, 0

    def clock(self):
        return Clock(wall=lambda: self.now + self.error, steady=lambda: self.now)


async def eventually(condition):
    async with asyncio.timeout(120):
        while not (result := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return result


class Embedded:
    def __init__(self, folder, time=None, ready=True, **options):
        loopback = {"listen": "127.0.0.1:0"}
        defaults = {"state_dir": folder / "state", "nodes": CONFIG / "nodes.csv", "http": loopback, "broker": loopback}
        self.settings = Settings(**defaults | options)
        self.service = Service(self.settings, time and time.clock())
        self.decisions = []
        self.service.observers.append(self.decisions.extend)
        self._ready, self._stack = ready, AsyncExitStack()

    async def __aenter__(self):
        await self._stack.enter_async_context(self.service)
        if self._ready:
            await self.service.wait_ready()
        return self

    async def __aexit__(self, *_):
        await self.stop()

    async def stop(self):
        await self._stack.aclose()

    @property
    def engine(self):
        return self.service.engine

    async def request(self, path, data=None, headers=None, **options):
        return await asyncio.to_thread(http, self.service.http_url + path, data, headers, **options)

    async def post(self, events):
        return await self.request("/api/events", lines(events))

    async def metric(self, name, **labels):
        return metric((await self.request("/metrics")).body, name, **labels)
