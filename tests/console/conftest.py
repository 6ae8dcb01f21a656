from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.scene import COLUMNS, NODES, TOKEN, Isp, Stage

PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def isp(tmp_path_factory):
    """Shared by a module's tests, which leave it as they found it."""
    rows = [dict(zip(COLUMNS, row, strict=True)) for row in NODES]
    with Stage(tmp_path_factory.mktemp("isp"), rows, tables="[staffing]\nagents = 2") as daemon:
        yield daemon.break_down()


@pytest.fixture
def new_isp(tmp_path):
    with Isp(tmp_path) as daemon:
        yield daemon.start()


@pytest.fixture
def stage(tmp_path):
    with ExitStack() as running:
        yield lambda rows, **settings: running.enter_context(Stage(tmp_path, rows, **settings))


# Playwright holds the thread's event loop while it runs, so it must be gone before any other module's async test.
@pytest.fixture(scope="module")
def browser(program):
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium", "chromium-browser", "google-chrome"))


def _visits(browser):
    """Opens the console. The test fails if a script does, breaks the security policy, or turns to another site."""
    contexts, faults = [], []

    def open_page(daemon, place="", name="noc", ready=".view", **options):
        defaults = {"http_credentials": {"username": "noc", "password": TOKEN}, "timezone_id": "Asia/Tokyo"}
        contexts.append(browser.new_context(**defaults | options))
        if name:
            contexts[-1].add_init_script(f"localStorage.name ??= {name!r}")
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda note: "Failed to load" in note.text or note.type != "error" or faults.append(note))
        page.on("request", lambda sent: sent.url.startswith((daemon.url, "data:")) or faults.append(sent.url))
        page.goto(f"{daemon.url}/#/{place}")
        page.wait_for_selector(ready)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


visit = pytest.fixture(_visits, name="visit")
lasting_visit = pytest.fixture(_visits, name="lasting_visit", scope="module")
