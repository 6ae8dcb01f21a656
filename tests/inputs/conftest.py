import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.inputs.samples import ACCESS, NOW
from truckroll.inputs.logs import follower
from truckroll.inputs.runner import run_feeds
from truckroll.inputs.translator import Translator
from truckroll.settings.sources import SourceSettings
from truckroll.topology import Node, Topology

NODES = [
    Node("north", zones=("MTZ301", "MTZ302")),
    Node("hub-1", "north", hosts=("10.0.0.1",), circuits=("IC-100001", "IC-100002")),
    Node("elm-street", "hub-1", hosts=("Elm.example.net", "2001:db8::1")),
    Node("hub-10", "north", circuits=("IC-100010",)),
    Node("south", zones=("MTZ400", "30049")),
    Node("oak", "south"),
]


@pytest.fixture
def translator_with():
    def build(nodes=NODES, **settings):
        return Translator(Topology(nodes), SourceSettings(**settings), lambda: NOW)

    return build


@pytest.fixture
def translator(translator_with):
    return translator_with()


@pytest.fixture(scope="session")
def formats(shared):
    return shared / "data/formats"


@pytest.fixture
def positions():
    """As the sources have committed them."""
    return {}


@pytest.fixture
def follow(translator_with, positions, monkeypatch):
    """Yields a function that waits for so many events."""
    monkeypatch.setattr(follower, "_SCAN_SECONDS", 0.01)

    @asynccontextmanager
    async def run(now=lambda: NOW, **settings):
        translator, heard = translator_with(ACCESS, **settings), asyncio.Queue()

        async def submit(parsed):
            positions.update(parsed.positions or {})
            for event in parsed.events:
                heard.put_nowait(event)

        async def events(count):
            return [await asyncio.wait_for(heard.get(), 60) for _ in range(count)]

        task = asyncio.create_task(run_feeds(translator.settings, translator, submit, positions, now))
        try:
            yield events
        finally:
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    return run
