import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from pydantic import ValidationError

from tests.inputs.samples import NOW, at, calendar, cap, collection, entry, feature, info, notice, reasons, spans
from truckroll.events import Feed
from truckroll.inputs.common.http import session
from truckroll.inputs.common.parsed import Parsed
from truckroll.inputs.feeds import fetcher
from truckroll.inputs.feeds.poller import FeedStates, Poller
from truckroll.inputs.runner import run_feeds
from truckroll.settings.sources import SourceSettings

WIND = ("north", at(12), at(18))


@pytest.fixture
async def site():
    """A web server that answers with `site.pages[path]`: bytes, or a status."""

    async def answer(request):
        server.requests.append(request)
        page = server.pages[request.path]
        return web.Response(status=page) if isinstance(page, int) else web.Response(body=page)

    app = web.Application()
    app.router.add_get("/{name}", answer)
    async with TestServer(app) as server:
        server.pages, server.requests = {}, []
        yield server


@pytest.fixture
async def poll(site, translator_with):
    """Serves a page, polls it once, and returns what was submitted."""
    translator = translator_with(feeds=[{"name": "nws", "url": str(site.make_url("/feed?key=hunter2"))}])
    async with session() as http:
        poller = Poller(translator.settings.feeds[0], translator, http, FeedStates())

        async def poll(page, now=NOW):
            site.pages["/feed"], submitted = page, asyncio.Queue()
            await poller.poll(submitted.put, now)
            return Parsed() if submitted.empty() else submitted.get_nowait()

        yield poll


@pytest.fixture
def running(translator_with, positions):
    @asynccontextmanager
    async def run(**settings):
        translator, submitted = translator_with(**settings), asyncio.Queue()

        async def submit(parsed):
            positions.update(parsed.positions or {})
            if parsed.events or parsed.problems:
                submitted.put_nowait(parsed)

        task = asyncio.create_task(run_feeds(translator.settings, translator, submit, positions, lambda: NOW))
        try:
            yield lambda: asyncio.wait_for(submitted.get(), 60)
        finally:
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    return run


async def test_only_changes_are_submitted_and_a_vanished_window_is_cancelled(poll, site):
    page = collection(feature("a"), feature("b", "TXZ001"))
    first = await poll(page)
    assert (spans(first), reasons(first), first.events[0].time) == ([WIND], ["unmatched"], None)
    assert await poll(page) == Parsed()
    [update] = (await poll(collection(feature("c", sent=11, end=20, references=[{"identifier": "a"}])))).events
    [again] = (await poll(collection(feature("d", sent=12, end=21, references=[{"identifier": "c"}])))).events
    [gone] = (await poll(collection())).events
    assert [(w.id, w.end) for w in (update, again, gone)] == [
        ("a@north", at(20)),
        ("a@north", at(21)),
        ("a@north", None),
    ]
    assert gone.cancelled
    assert site.requests[0].headers["User-Agent"].startswith("truckroll/")


async def test_a_window_that_ran_its_course_is_not_cancelled(poll):
    await poll(collection(feature("a")))
    assert await poll(collection(), now=at(19).timestamp()) == Parsed()


@pytest.mark.parametrize(
    "page",
    [503, b"", b"<html><body>Log in</body></html>", b'{"title": "Error"}', calendar(notice())[:-16], collection({})],
)
async def test_a_failing_feed_keeps_its_windows_and_raises_one_notice(poll, page):
    await poll(collection(feature("a")))
    [failure] = (await poll(page)).events
    assert (type(failure), failure.name, bool(failure.error)) == (Feed, "nws", True)
    assert await poll(page) == Parsed()
    assert (await poll(collection(feature("a")))).events == [Feed(name="nws")]


async def test_a_failure_never_quotes_the_address(poll, site):
    await site.close()
    assert (await poll(b"")).events == [Feed(name="nws", error="its server cannot be reached")]


async def test_a_feed_past_the_limit_is_refused(poll, monkeypatch):
    monkeypatch.setattr(fetcher, "MAX_FEED_BYTES", 100)
    assert "the limit" in (await poll(collection(feature("a")))).events[0].error


def index(*links, updated="noon"):
    items = "".join(f"<item><link>{link}</link><pubDate>{updated}</pubDate></item>" for link in links)
    return f"<rss><channel>{items}</channel></rss>".encode()


@pytest.mark.parametrize("dead", [404, b"<html>Log in</html>"])
async def test_a_dead_link_costs_no_other_alert_and_raises_a_notice_until_it_works(poll, site, dead):
    site.pages |= {"/a.xml": dead, "/b.xml": cap("b", info())}
    window, notice = (await poll(index("a.xml", "b.xml"))).events
    assert (window.id, notice.error[:40]) == ("b@north", "1 of its 2 linked alerts cannot be read:")
    assert await poll(index("a.xml", "b.xml")) == Parsed()
    site.pages["/c.xml"] = cap("c", info("Fog"))
    [gone] = (await poll(index("a.xml", "c.xml"))).events
    assert (gone.id, gone.cancelled) == ("b@north", True)
    site.pages["/a.xml"] = cap("a", info())
    window, notice = (await poll(index("a.xml"))).events
    assert (window.id, notice) == ("a@north", Feed(name="nws"))


async def test_a_link_that_is_dead_after_a_restart_keeps_its_window(running, site):
    site.pages |= {"/feed": index("a.xml"), "/a.xml": cap("a", info())}
    async with running(feeds=[{"name": "w", "url": str(site.make_url("/feed"))}]) as following:
        assert spans(await following()) == [WIND]
    site.pages["/a.xml"] = 503
    async with running(feeds=[{"name": "w", "url": str(site.make_url("/feed"))}]) as following:
        assert [type(event) for event in (await following()).events] == [Feed]


@pytest.mark.parametrize(("updated", "wait"), [("later", 60), ("noon", 3600)])
async def test_a_changed_alert_at_a_known_address_is_read_again(poll, site, updated, wait):
    site.pages["/a.xml"] = cap("a", info())
    await poll(index("a.xml"))
    site.pages["/a.xml"] = cap("a", info(end=20))
    assert spans(await poll(index("a.xml", updated=updated), NOW + wait)) == [("north", at(12), at(20))]


async def test_every_page_is_read_and_a_page_that_fails_cancels_nothing(poll, site):
    def page(following, *features):
        return json.dumps({"features": features, "pagination": {"next": str(site.make_url(following))}}).encode()

    site.pages |= {"/2": page("/3", feature("b", "MTZ400")), "/3": page("/4")}
    assert [window.id for window in (await poll(page("/2", feature("a")))).events] == ["a@north", "b@south"]
    site.pages["/2"] = 500
    assert [type(event) for event in (await poll(page("/2", feature("a")))).events] == [Feed]
    site.pages["/2"] = page("/2", feature("b", "MTZ400"))
    assert (await poll(page("/2", feature("a")))).events == [Feed(name="nws")]


async def test_an_index_is_followed_once_and_only_on_its_own_server(poll, site):
    site.pages["/a.xml"] = cap("a", info())
    assert spans(await poll(index("a.xml"))) == [WIND]
    assert await poll(index("a.xml")) == Parsed()
    assert [request.path for request in site.requests] == ["/feed", "/a.xml", "/feed"]
    async with TestServer(web.Application()) as other:
        assert "another server" in (await poll(index(other.make_url("/a.xml")))).events[0].error


@pytest.mark.parametrize("feed_is_kept", [True, False])
async def test_a_window_that_vanishes_during_a_restart_is_cancelled(running, tmp_path, feed_is_kept):
    path = tmp_path / "work.ics"
    path.write_bytes(calendar(notice()))
    async with running(feeds=[{"name": "work", "path": path}]) as following:
        [opened] = (await following()).events
    path.write_bytes(calendar())
    async with running(feeds=[{"name": "work", "path": path}] * feed_is_kept) as following:
        [closed] = (await following()).events
    assert (closed.id, closed.cancelled) == (opened.id, True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"feeds": [{"name": "a"}]}, "either a `url` or a `path`"),
        ({"feeds": [{"name": "a", "url": "file:///x"}]}, "starts with https://"),
        ({"feeds": [{"name": "a", "path": "x"}] * 2}, "same name"),
        ({"calls": {"queue_log": "x"}}, "name the support `queues`"),
        ({"calls": {"country": "England"}}, "two-letter country code"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValidationError, match=message):
        SourceSettings(**settings)


async def test_an_entry_that_cannot_be_read_is_the_feeds_error_while_the_others_count(poll):
    page = calendar(notice(), entry("SUMMARY:hub-1", start="tomorrow", uid="other"))
    window, failure = (await poll(page)).events
    assert (window.node, failure.error.startswith("1 of its entries cannot be read")) == ("hub-1", True)
    assert await poll(page) == Parsed()
    assert (await poll(calendar(notice()))).events == [Feed(name="nws")]
