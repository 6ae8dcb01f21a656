"""Keeps the engine's windows equal to those of a feed that is fetched again and again."""

import asyncio

import aiohttp
from msgspec import Struct
from msgspec.structs import replace

from truckroll.events import Feed, seconds
from truckroll.inputs.common.parsed import Parsed, Problem, Unreadable
from truckroll.inputs.common.positions import Submit
from truckroll.inputs.feeds.fetcher import Fetcher
from truckroll.inputs.translator import DAY, Translator
from truckroll.inputs.windows.bulletins import Document, Noticeboard, Window
from truckroll.settings.sources import FeedSettings

_LOOK_AHEAD = 60 * DAY


class FeedState(Struct):
    windows: dict[str, Window] = {}  # those that the engine has from this feed
    ledger: Noticeboard | None = None  # the stored format fixes this field's name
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
        self._feed, self._translator, self._states = feed, translator, states
        self._fetcher = Fetcher(feed, http)
        self._state = states.feeds.setdefault(feed.name, FeedState())
        self._last_found: set[str] = set()  # the windows that the last poll found
        self._reported: set[Problem] = set()
        self._announced: str | None = None  # the error that the engine has been told since the start

    async def poll(self, commit: Submit, now: float) -> None:
        """Submits only what has changed, also across a restart, so that an operator's change to a window stands."""
        state, parsed = self._state, Parsed()
        try:
            files, shortfall = await self._fetcher.fetch(now)
            document = await asyncio.to_thread(self._read, files, now)
        except Unreadable as failure:
            error: str | None = str(failure)
        else:
            parsed = Parsed([*self._changes(document, now, is_complete=not shortfall)], self._new_problems(document))
            error = shortfall or _unreadable_entries(document)
        error = error and error[:500]
        if error != state.error or error != self._announced:
            parsed.events.append(Feed(name=self._feed.name, error=error))
        state.error = self._announced = error
        await commit(parsed)

    def _changes(self, document: Document, now: float, *, is_complete: bool) -> list[Window]:
        """The windows that are new or have changed, and cancellations for those that have gone."""
        state = self._state
        board = state.ledger = state.ledger or Noticeboard()
        board.withdraw_all()
        board.forget_old(now)
        entered = board.enter(document.bulletins, self._translator.directory, now)
        present = {str(window.id): window for window in entered if not window.cancelled}
        changed = [window for key, window in present.items() if state.windows.get(key) != window]
        # After a restart there is no copy of a link that fails, so a window that has gone may be that link's. Keep it.
        accounted_for = self._last_found | {str(window.id) for window in entered}
        unsure = {key: window for key, window in state.windows.items() if not is_complete and key not in accounted_for}
        cancelled = self._states.cancellations(self._feed.name, present | unsure, now)
        state.windows, self._last_found = present | unsure, set(present)
        return changed + cancelled

    def _new_problems(self, document: Document) -> list[Problem]:
        new = [problem for problem in document.problems if problem not in self._reported]
        self._reported = set(document.problems)
        return [replace(problem, where=f"feed {self._feed.name}, {problem.where}") for problem in new]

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
