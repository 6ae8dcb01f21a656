"""Runs the sources that the daemon polls or follows, and submits their events to the intake."""

import asyncio
from contextlib import suppress
from functools import partial

from truckroll.clock import Clock
from truckroll.events import Window
from truckroll.inputs.common.parsed import Parsed
from truckroll.inputs.runner import Backlog, run_feeds
from truckroll.service.intake.backlogs import Progress
from truckroll.service.intake.batching import Intake
from truckroll.service.setup import Setup
from truckroll.store import Unavailable


async def read_feeds(setup: Setup, intake: Intake, clock: Clock) -> None:
    """Runs until it is cancelled."""
    backlogs = intake.pacer.backlogs

    async def submit(parsed: Parsed, progress: Progress | None = None) -> None:
        # A feed sends each window only once, and an engine that has no time yet would refuse it.
        while not intake.pacer.has_time and any(isinstance(it, Window) for it in parsed.events):  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        while True:
            with suppress(Unavailable):
                await intake.submit(parsed, "feed", progress)
                return
            await asyncio.sleep(1)

    def backlog() -> Backlog:
        backlogs.expect_feed(progress := Progress())
        return Backlog(partial(submit, progress=progress), partial(backlogs.feeds.discard, progress))

    backlogs.feeds.clear()  # those from before a reload
    sources = (setup.settings, setup.translator, submit, intake.recorder.positions, clock.latest)
    await run_feeds(*sources, intake.feed_answered, setup.settings.step_seconds, backlog)
