import pytest
from aiohttp import web

from tests.outputs.support import Daemon, Hook
from truckroll.outputs import courier


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(courier, "FIRST_BACKOFF_SECONDS", 0.01)
    monkeypatch.setattr(courier, "MAX_BACKOFF_SECONDS", 0.1)


@pytest.fixture
async def listen():
    """Starts a receiver on loopback."""
    started = []

    async def start(kind=Hook, port=0, tls=None):
        hook, app = kind(), web.Application()
        app.router.add_route("*", "/{path:.*}", hook.handle)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
        hook.url = f"http{'s' if tls else ''}://127.0.0.1:{runner.addresses[0][1]}/s3cret-path"
        started.append((hook, runner))
        return hook

    yield start
    for hook, runner in started:
        hook.gate.set()
        await runner.cleanup()


@pytest.fixture
async def start(tmp_path):
    """Starts a daemon, each time on the same database."""
    daemons = []

    def start(**settings):
        daemons.append(Daemon(tmp_path / "state.db", **settings))
        return daemons[-1]

    yield start
    for daemon in daemons:
        await daemon.stop()
