"""Follows the logs that FreeRADIUS, Zabbix and Asterisk write.

The stored position is the time of the last committed record. After a restart the reader rebuilds its state from the
records before that time, so no subscriber's name has to be stored. The engine drops the few events that come twice.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from math import inf, isfinite
from pathlib import Path
from time import monotonic

from msgspec import Struct
from msgspec.structs import replace

from truckroll.events import Feed, Session
from truckroll.inputs.common.parsed import Parsed
from truckroll.inputs.common.positions import Positions, Saved, Submit
from truckroll.inputs.common.times import time_of
from truckroll.inputs.logs.folder import Bookmark, Folder
from truckroll.inputs.logs.merging import LogReader, Run, in_order_of_arrival

_SCAN_SECONDS = 0.5
_MAX_SCAN_SHARE = 0.05  # a folder of very many files is scanned less often, to stay within this share of the time
_SCANS_TIMED = 5  # the quickest of these counts as a scan's cost, so one stall delays nothing
_LONGEST_PAUSE = 10
_ROTATION_SCANS = 6  # a log may be missing for so many scans before a notice opens
_RECORDS_IN_A_BATCH = 2000
_OVERLAP_SECONDS = 5  # files are not written in quite the order of their records' times
_LOOK_BACK_SECONDS = 3600
_OLDEST_STATE = 23 * 3600  # the engine takes nothing that is over a day old


class Progress(Struct):
    arrived: float | None = None
    error: str | None = None
    ids: dict[str, float] = {}  # the ids and times of the last events, which a restart reads again
    bookmark: Bookmark | None = None  # set by an upgrade, and cleared once a record has been read


class Follower:
    def __init__(
        self, name: str, reader: LogReader, positions: Positions, submit: Submit, now: Callable[[], float]
    ) -> None:
        """Raises Failure on damaged state."""
        self._name, self._reader, self._submit, self._now = name, reader, submit, now
        self._saved = Saved(positions, name.replace("_", "-"), Progress())
        self._is_first_start = self._saved.state.arrived is None
        self._lag = 0.0  # how far the records' clock is behind the daemon's

    async def run(self, path: Path | None, on_answer: Callable[[str], None], caught_up: Callable[[], None]) -> None:
        """Runs until it is cancelled. With no path, it only closes the notice of a source that is no longer set."""
        progress = self._saved.state
        if path is None:
            caught_up()
            progress.arrived = progress.bookmark = None
            await self._report(None)
            return
        layout, failures, costs = self._reader.layout, 0, deque([0.0], maxlen=_SCANS_TIMED)
        folder = Folder(path, layout, progress.bookmark)
        history_ends = (progress.arrived or self._now() - layout.first_seconds) - _OVERLAP_SECONDS
        while True:
            started, now = monotonic(), self._now()
            files = await asyncio.to_thread(folder.scan, (progress.arrived or history_ends) - _LOOK_BACK_SECONDS, now)
            costs.append(monotonic() - started)
            await self._catch_up(in_order_of_arrival(self._reader, files, history_ends), history_ends > -inf, now)
            caught_up()
            if files or not folder.error:  # otherwise the older records have yet to be read
                progress.arrived, history_ends = progress.arrived or history_ends, -inf
            failures = failures + 1 if folder.error else 0
            if not failures:
                on_answer(self._name)
            if not failures or failures > _ROTATION_SCANS:
                await self._report(folder.error or self._reader.error)
            await asyncio.sleep(min(max(_SCAN_SECONDS, min(costs) / _MAX_SCAN_SHARE), _LONGEST_PAUSE))

    async def _catch_up(self, runs: Iterator[Run], is_backlog: bool, scanned: float) -> None:
        progress, is_finished = self._saved.state, False
        while not is_finished:
            batch, arrived, is_finished = await asyncio.to_thread(self._next_batch, runs, scanned)
            if arrived is not None and not is_backlog:
                self._lag = self._now() - arrived
            # A session with no node has been reported as a problem already.
            usable = (event for event in batch.events if not (isinstance(event, Session) and event.node is None))
            batch.events = [event for event in usable if event.id not in progress.ids]
            if arrived is not None:
                progress.arrived, progress.bookmark = min(arrived, self._now()), None
                ids = progress.ids | {str(event.id): time_of(event) for event in batch.events if event.id}
                progress.ids = {name: time for name, time in ids.items() if time >= progress.arrived - _OVERLAP_SECONDS}
            await self._saved.commit(self._submit, batch)

    def _next_batch(self, runs: Iterator[Run], scanned: float) -> tuple[Parsed, float | None, bool]:
        """The next events, when the last of their records arrived, and whether there are no more."""
        batch, arrived, count = Parsed(), None, 0
        for run in runs:
            if not run.is_history:
                self._end_history(batch)
            parsed = self._reader.to_events(run.records)
            if not run.is_history:
                where = f"{run.path.parent.name}/{run.path.name}" + f" from byte {run.offset:,}" * bool(run.offset)
                batch.events += parsed.events
                batch.problems += [replace(problem, where=f"{where}, {problem.where}") for problem in parsed.problems]
                arrived = run.arrived if isfinite(run.arrived) else arrived
            if (count := count + len(run.records)) >= _RECORDS_IN_A_BATCH:
                return batch, arrived, False
        if count:
            self._end_history(batch)
        else:  # sessions time out as of the scan, since records may have come during a stall after it
            batch.events += self._reader.to_events([], scanned - self._lag).events
        return batch, arrived, True

    def _end_history(self, batch: Parsed) -> None:
        """At the first start, tells the engine the state that the older records have built up."""
        if self._is_first_start:
            self._is_first_start, oldest = False, self._now() - _OLDEST_STATE
            batch.events += [event for event in self._reader.present_state() if time_of(event) > oldest]

    async def _report(self, error: str | None) -> None:
        was, self._saved.state.error = self._saved.state.error, error
        await self._saved.commit(self._submit, Parsed([Feed(name=self._name, error=error)] if error != was else []))
