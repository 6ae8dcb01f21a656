"""Fetches all of a feed of windows: a file, a page, further pages, or the alerts that an index links to."""

import asyncio
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import aiohttp
from yarl import URL

from truckroll.inputs.common import http
from truckroll.inputs.common.parsed import Unreadable
from truckroll.inputs.formats import Format, sniff, trimmed
from truckroll.inputs.windows.weather import cap, nws
from truckroll.settings.sources import FeedSettings

MAX_FEED_BYTES = 64 << 20
MAX_LINKED_ALERTS = 1000
MAX_PAGES = 100
_TIMEOUT_SECONDS = 30
_SECONDS_FOR_LINKS = 60  # in one poll; the rest wait for the next
_FRESH_SECONDS = 1800  # some agencies change an alert and leave its entry as it was
_TOO_LARGE = f"it is larger than {MAX_FEED_BYTES >> 20} MiB, which is the limit"


class Fetched(NamedTuple):
    files: list[bytes]
    shortfall: str | None = None  # why some of the feed is missing or out of date


class _Linked(NamedTuple):
    entry: str
    fetched: float
    data: bytes


class Fetcher:
    def __init__(self, feed: FeedSettings, session: aiohttp.ClientSession) -> None:
        self._feed, self._session = feed, session
        self._linked: dict[str, _Linked] = {}
        self._dead: dict[str, str] = {}  # the links that failed when they were last tried, and why

    async def fetch(self, now: float) -> Fetched:
        """Raises Unreadable."""
        if self._feed.url is None:
            return Fetched([await asyncio.to_thread(_read_file, self._feed.path or Path())])
        url = _address(URL(), self._feed.url.get_secret_value())
        url = url.with_scheme("https") if url.scheme == "webcal" else url
        data = await self._get(url)
        if (kind := sniff(data)) is Format.NWS:
            return Fetched(await self._pages(url, data))
        entries = await asyncio.to_thread(cap.linked_alerts, trimmed(data)) if kind is Format.CAP else {}
        return await self._follow(url, entries, now) if entries else Fetched([data])

    async def _pages(self, url: URL, first: bytes) -> list[bytes]:
        pages = {url: first}
        while link := await asyncio.to_thread(nws.next_page, trimmed(pages[url])):
            if (url := _on_the_same_server(url, link)) in pages:
                break
            if len(pages) == MAX_PAGES:
                raise Unreadable(f"it has more than {MAX_PAGES} pages, which is the limit")
            pages[url] = await self._get(url, sum(map(len, pages.values())))
        return list(pages.values())

    async def _follow(self, index: URL, entries: dict[str, str], now: float) -> Fetched:
        """Fetches the linked alerts. One that fails keeps its last good copy, and does not stop the others."""
        if len(entries) > MAX_LINKED_ALERTS:
            raise Unreadable(f"it links to {len(entries):,} alerts, and the limit is {MAX_LINKED_ALERTS:,}")
        kept = self._linked = {link: self._linked[link] for link in entries if link in self._linked}
        changed = [link for link in entries if link not in kept or kept[link].entry != entries[link]]
        stale = [link for link in kept if now - kept[link].fetched > _FRESH_SECONDS]
        # The links that failed last time come last, so that those which hang do not use up the others' time.
        due = sorted(dict.fromkeys(changed + stale), key=self._dead.__contains__)
        self._dead, deadline, causes = {}, monotonic() + _SECONDS_FOR_LINKS, []
        for link in due:
            if monotonic() > deadline:
                causes.append("its server is too slow")
                continue
            try:
                others = sum(len(linked.data) for other, linked in kept.items() if other != link)
                data = await self._get(_on_the_same_server(index, link), others)
                await asyncio.to_thread(cap.read, trimmed(data))  # an error page must not be kept
                kept[link] = _Linked(entries[link], now, data)
            except Unreadable as error:
                causes.append(self._dead.setdefault(link, str(error)))
        shortfall = None
        if causes:
            shortfall = f"{len(causes):,} of its {len(entries):,} linked alerts cannot be read: {causes[0]}"
        if not kept:
            raise Unreadable(shortfall)
        return Fetched([linked.data for linked in kept.values()], shortfall)

    async def _get(self, url: URL, bytes_so_far: int = 0) -> bytes:
        status, body = await http.get(self._session, url, {}, _TIMEOUT_SECONDS, follow_redirects=True)
        if status != 200:
            raise Unreadable(f"its server answered with status {status}")
        if bytes_so_far + len(body) > MAX_FEED_BYTES:
            raise Unreadable(_TOO_LARGE)
        return body


def _address(base: URL, link: str) -> URL:
    try:
        return base.join(URL(link))
    except ValueError:
        raise Unreadable("an address is not valid") from None


def _on_the_same_server(page: URL, link: str) -> URL:
    """Refuses a link to another server, so that a feed cannot aim the daemon at the inside of the network."""
    url = _address(page, link)
    if (url.host, url.explicit_port) != (page.host, page.explicit_port):
        raise Unreadable("it links to another server, and such links are not followed")
    return url.with_scheme(page.scheme)


def _read_file(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FEED_BYTES:
            raise Unreadable(_TOO_LARGE)
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(f"{path}: {error.strerror}") from None
