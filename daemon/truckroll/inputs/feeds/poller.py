"""Keeps the engine's windows equal to those of a feed that is fetched again and again."""

import asyncio

import aiohttp
from msgspec import Struct

from truckroll.events import Feed, seconds
from truckroll.inputs.common.parsed import Parsed, Problem, Unreadable
from truckroll.inputs.common.positions import Submit
from truckroll.inputs.feeds.fetcher import Fetcher
from truckroll.inputs.translator import DAY, Translator
from truckroll.inputs.windows.bulletins import Document, Noticeboard, Window
from truckroll.settings.sources import FeedSettings

_LOOK_AHEAD = 60 * DAY


class FeedState(Struct):
    windows: dict[str, Window] = {}  # that the engine has from this feed
    ledger: Noticeboard | None = None
    error: str | None = None


class FeedStates(Struct):
    feeds: dict[str, FeedState] = {}

    def cancellations(self, name: str, present: dict[str, Window], now: float) -> list[Window]:
        """Cancellations for the windows that have left the feed before their end, and that no other feed has."""
        elsewhere = {key for other, state in self.feeds.items() if other != name for key in state.windows}
        return [
            type(window)(id=key, node=window.node, cancelled=True)
            for key, window in self.feeds[name].windows.items()
            if key not in present and key not in elsewhere and seconds(window.end or 0) > now
        ]


class Poller:
    def __init__(
        self, feed: FeedSettings, translator: Translator, http: aiohttp.ClientSession, states: FeedStates
    ) -> None:
        self._feed = feed
        self._translator = translator
        self._fetcher = Fetcher(feed, http)
        self._states = states
        self._state = states.feeds.setdefault(feed.name, FeedState())
        self._last_found: set[str] = set()  # the windows that the last poll found
        self._reported: set[Problem] = set()
        self._announced: str | None = None

    async def poll(self, commit: Submit, now: float) -> None:
        """Submits only what has changed, also across a restart, so that an operator's change to a window stands."""
        state, name = self._state, self._feed.name
        try:
            files, shortfall = await self._fetcher.fetch(now)
            document = await asyncio.to_thread(self._read, files, now)
        except Unreadable as failure:
            state.error = str(failure)[:500]
            await commit(Parsed([Feed(name=name, error=state.error)] if self._announced != state.error else []))
            self._announced = state.error
            return
        board = state.ledger = state.ledger or Noticeboard()
        board.withdraw_all()
        board.forget_old(now)
        entered = board.enter(document.bulletins, self._translator.directory, now)
        present = {str(window.id): window for window in entered if not window.cancelled}
        changed = {key: window for key, window in present.items() if state.windows.get(key) != window}
        parsed = Parsed([*changed.values()])
        # After a restart there is no copy of a link that fails, so a window that has gone may be that link's. Keep it.
        accounted_for = self._last_found | {str(window.id) for window in entered}
        unsure = {key: window for key, window in state.windows.items() if shortfall and key not in accounted_for}
        parsed.events += self._states.cancellations(name, present | unsure, now)
        fault = shortfall or _unreadable_entries(document)
        if (error := fault and fault[:500]) != state.error or error != self._announced:
            parsed.events.append(Feed(name=name, error=error))
        parsed.problems = [
            Problem(problem.reason, f"feed {name}, {problem.where}", problem.message, problem.name)
            for problem in document.problems
            if problem not in self._reported
        ]
        state.windows, state.error = present | unsure, error
        self._last_found, self._reported, self._announced = set(present), set(document.problems), error
        await commit(parsed)

    def _read(self, files: list[bytes], now: float) -> Document:
        whole = Document()
        for data in files:
            document = self._translator.read_document(data, now - DAY, now + _LOOK_AHEAD)
            whole.bulletins += document.bulletins
            whole.problems += document.problems
        if whole.faults and not whole.bulletins:
            raise Unreadable(str(whole.faults[0]))
        return whole


def _unreadable_entries(document: Document) -> str | None:
    faults = document.faults
    return f"{len(faults):,} of its entries cannot be read, such as {faults[0]}" if faults else None
