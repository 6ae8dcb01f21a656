import pytest
from aiohttp import web

from tests.outputs.support import Alertmanager, Daemon, Hook
from truckroll.backoff import Backoff
from truckroll.outputs import sender
from truckroll.settings.store import StoreSettings
from truckroll.store.database import candidate
from truckroll.store.sqlite import Sqlite


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(sender, "BACKOFF", Backoff(first=0.005, longest=0.02))
    monkeypatch.setattr(sender, "REFUSAL_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(sender, "SHORTEN_EVERY_SECONDS", 0)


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
def database(request, tmp_path):
    """SQLite, unless a test asks for PostgreSQL too."""
    if getattr(request, "param", "sqlite") == "sqlite":
        (db := Sqlite(tmp_path / "outbox", "owner")).execute("PRAGMA synchronous = OFF")
    else:
        (db := candidate(StoreSettings(url=request.getfixturevalue("database_url")))).try_to_lead()
    yield db
    db.close()


@pytest.fixture
async def start(database):
    """Starts a daemon, each time on the same database."""
    daemons = []

    def start(**settings):
        daemons.append(Daemon(database, **settings))
        return daemons[-1]

    yield start
    for daemon in daemons:
        await daemon.stop()


@pytest.fixture
async def alertmanager(program, tmp_path, free_port, listen):
    found = program("prometheus-alertmanager", "alertmanager")
    server = Alertmanager(found, tmp_path, free_port(), pager=await listen(), mail=await listen())
    server.start()
    yield server
    server.stop()
