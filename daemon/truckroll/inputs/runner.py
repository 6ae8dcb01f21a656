"""Runs the sources that the daemon has to fetch for itself: polled feeds, and the logs of other servers."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from truckroll.events import Feed
from truckroll.inputs.common.http import session
from truckroll.inputs.common.parsed import Parsed
from truckroll.inputs.common.positions import Positions, Saved, Submit
from truckroll.inputs.feeds.poller import FeedStates, Poller
from truckroll.inputs.formats import Format
from truckroll.inputs.logs.follower import Follower
from truckroll.inputs.prometheus.poller import PrometheusPoller
from truckroll.inputs.translator import Translator
from truckroll.settings.sources import SourceSettings

_RETRY_SECONDS = 30


class Backlog(NamedTuple):
    """Where a source submits its events, and how it says that it has read all that it missed while stopped."""

    submit: Submit
    end: Callable[[], None] = lambda: None


async def run_feeds(
    settings: SourceSettings,
    translator: Translator,
    submit: Submit,
    positions: Positions,
    now: Callable[[], float],
    on_answer: Callable[[str], None] = lambda _: None,
    step_seconds: int = 60,
    backlog: Callable[[], Backlog] | None = None,
) -> None:
    """Runs until it is cancelled. `submit` returns once the events are committed. Raises Failure on damaged state."""
    # Register all four before the first await, or one could move the clock before another has begun its backlog.
    metrics, radius, zabbix, calls = (backlog() if backlog else Backlog(submit) for _ in range(4))
    states = Saved(positions, "feeds", FeedStates())
    await _remove_old_feeds(states, {feed.name for feed in settings.feeds}, submit, now())

    async def keep_polling(poller: Poller, name: str, every: float) -> None:
        while True:
            await poller.poll(partial(states.commit, submit), now())
            if not (error := states.state.feeds[name].error):
                on_answer(name)
            await asyncio.sleep(min(every, _RETRY_SECONDS) if error else every)

    async with session() as http, asyncio.TaskGroup() as tasks:
        prometheus = PrometheusPoller(translator, http, metrics.submit, positions, step_seconds, now, on_answer)
        tasks.create_task(prometheus.run(metrics.end))
        for feed in settings.feeds:
            tasks.create_task(keep_polling(Poller(feed, translator, http, states.state), feed.name, feed.every_seconds))
        for kind, path, missed in (
            (Format.RADIUS, settings.radius.detail, radius),
            (Format.ZABBIX, settings.zabbix.export, zabbix),
            (Format.QUEUE_LOG, settings.calls.queue_log, calls),
        ):
            follower = Follower(kind.name.lower(), translator.log_reader(kind), positions, missed.submit, now)
            tasks.create_task(follower.run(path, on_answer, missed.end))
        await asyncio.Event().wait()


async def _remove_old_feeds(states: Saved[FeedStates], wanted: set[str], submit: Submit, now: float) -> None:
    """Cancels the windows and resolves the notices of feeds that are no longer in the settings."""
    for name in sorted(states.state.feeds.keys() - wanted):
        parsed = Parsed([*states.state.cancellations(name, {}, now)])
        parsed.events += [Feed(name=name)] if states.state.feeds[name].error else []
        del states.state.feeds[name]
        await states.commit(submit, parsed)
