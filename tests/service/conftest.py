from contextlib import AsyncExitStack, ExitStack

import pytest

from tests.service.embedded import Embedded
from tests.service.rig import Daemon, Hook, Mosquitto
from truckroll.backoff import Backoff


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def mosquitto(program, tmp_path, stack, monkeypatch):
    monkeypatch.setattr("truckroll.inputs.mqtt.link._RECONNECT", Backoff(first=0.1, longest=0.3))
    return stack.enter_context(Mosquitto(program("mosquitto"), tmp_path)).start()


@pytest.fixture
def hook(stack):
    return stack.enter_context(Hook())


@pytest.fixture
def daemon(tmp_path, stack):
    """Sets up the real process, without starting it."""
    return lambda *arguments, **options: stack.enter_context(Daemon(tmp_path, *arguments, **options))


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    """The settings for each kind of database."""
    return {"url": request.getfixturevalue("database_url")} if request.param == "postgres" else {}


@pytest.fixture
def brisk(monkeypatch):
    """Shortens the waits that tell a backlog from live events."""
    for name, seconds in {"QUIET": 0.3, "SETTLE": 0.3, "LULL": 0.2}.items():
        monkeypatch.setattr(f"truckroll.service.backlogs.{name}", seconds)


@pytest.fixture
async def embedded(tmp_path):
    """Starts the service in this process, which is quicker and takes a clock."""
    async with AsyncExitStack() as stack:
        yield lambda **options: stack.enter_async_context(Embedded(tmp_path, **options))
