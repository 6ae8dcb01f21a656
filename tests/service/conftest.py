from contextlib import AsyncExitStack, ExitStack

import pytest
from typer.testing import CliRunner

from tests.service.embedded import Embedded
from tests.service.rig import Daemon, Hook, Mosquitto
from truckroll.backoff import Backoff
from truckroll.cli import build_app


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
def command(tmp_path, monkeypatch):
    """Runs a command in the test's folder and in this process, which spares a second of imports."""

    def run(*arguments):
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path)
            return CliRunner().invoke(build_app(arguments[:1]), arguments, catch_exceptions=False)

    return run


@pytest.fixture
def brisk(monkeypatch):
    """Shortens the waits that tell a backlog from live events."""
    for name, seconds in {"QUIET": 0.3, "SETTLE": 0.3, "LULL": 0.2}.items():
        monkeypatch.setattr(f"truckroll.service.intake.backlogs.{name}", seconds)


@pytest.fixture
async def embedded(tmp_path, monkeypatch):
    """Starts the service in this process, which is quicker and takes a clock."""
    monkeypatch.setattr("truckroll.service.leader._UPKEEP_SECONDS", 0.1)
    async with AsyncExitStack() as stack:
        yield lambda **options: stack.enter_async_context(Embedded(tmp_path, **options))
