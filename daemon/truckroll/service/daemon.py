"""Starts the daemon's parts, keeps them running, and stops them in order."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from math import inf
from typing import Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import structlog

from truckroll.engine import Engine
from truckroll.errors import BadSetup, Failure
from truckroll.events import Window
from truckroll.inputs.common.parsed import Parsed
from truckroll.inputs.runner import Backlog, run_feeds
from truckroll.inputs.translator import pushed_windows
from truckroll.outputs.channels import open_channels
from truckroll.outputs.outbox import Outbox
from truckroll.service import shards, upkeep
from truckroll.service.announcer import Announcer
from truckroll.service.backend import ServiceBackend
from truckroll.service.backlogs import Place
from truckroll.service.clock import Clock
from truckroll.service.configuring import Configurer
from truckroll.service.intake import Intake
from truckroll.service.messaging import Link, Messaging
from truckroll.service.recorder import Recorder, Running, recover
from truckroll.service.reloading import TableWatch, refuse_if_cut, with_fixed_parts
from truckroll.service.resuming import Resumption
from truckroll.service.setup import Setup
from truckroll.service.standby import POLL_SECONDS, RETRY_SECONDS, Standby
from truckroll.service.tasks import Tasks, in_thread
from truckroll.service.timekeeper import Timekeeper
from truckroll.service.training import Retraining
from truckroll.service.warmup import run_compiling, warm_up
from truckroll.settings.daemon import Address, Settings
from truckroll.store import Store, Unavailable
from truckroll.store.files import DATABASE
from truckroll.store.models import ModelVersion
from truckroll.topology import Topology
from truckroll.web.app import serve_http
from truckroll_models.fleet import Model

log = structlog.get_logger()

_CHORES = ("training", "feeds", "clock", "upkeep", "broker watch", "receiver watch", "shards")
_MOVERS = ("mqtt", "intake", "outbox")  # these go on while the receivers get their last messages
_DRAIN_SECONDS = 2


class Service:
    """The daemon, as an async context manager. Entering it recovers the state and binds the ports.

    Everything on it belongs to the event loop's thread. Read `engine` afresh each time, since it can be replaced.
    With PostgreSQL it may stand by. Each time that it comes to lead is like a start, and makes these parts anew.
    """

    store: Store
    outbox: Outbox
    recorder: Recorder
    resumption: Resumption
    configurer: Configurer
    timekeeper: Timekeeper
    intake: Intake
    messaging: Messaging
    retraining: Retraining
    setup: Setup
    http_url: str

    def __init__(
        self, settings: Settings, clock: Clock | None = None, on_compiled: Callable[[int], None] | None = None
    ) -> None:
        """`on_compiled` hears how many kernels a first start has compiled so far, in place of the log."""
        self.settings = settings
        self.clock = clock or Clock()
        self.tasks = Tasks(lambda: hasattr(self, "store") and self.store.db.is_lost)
        self.announce = Announcer(lambda: self.engine.next_step)
        self.observers = self.announce.observers  # called with decisions once they are committed
        self.reload_error: str | None = None
        self._started, self._compiled, self._on_compiled = False, 0, on_compiled
        self._standby: Standby | None = None
        self._term = AsyncExitStack()  # closes what it holds as the leader
        self._leads = False
        self._tables = TableWatch(lambda: self.settings)
        self._reloading = asyncio.Lock()

    @property
    def running(self) -> bool:
        return self._started and self._leads and self.tasks.failure is None and not self.store.db.is_lost

    @property
    def engine(self) -> Engine:
        return self.recorder.engine

    @property
    def link(self) -> Link:
        return self.messaging.link

    @property
    def broker_address(self) -> Address:
        return self.link.address

    @property
    def model(self) -> ModelVersion:
        return self.configurer.model

    def obstacles(self) -> list[str]:
        """Why the daemon is not ready. Anyone may read this, so it names no host or path."""
        if self._compiled:
            return [f"compiling the model ({self._compiled} kernels so far)"]
        if not self.running and self._started and (standby := self._standby):
            return ["the database cannot be used" if standby.error else "standing by"]
        if not self.running:
            return ["starting or stopping"]
        found = {"not subscribed at the broker": self.link.error, "the store cannot be written": self.recorder.error}
        return [obstacle for obstacle, error in found.items() if error]

    def absence(self) -> str:
        if not (self._started and (standby := self._standby)):
            return "the daemon is starting or stopping"
        if standby.leader:
            return f"this daemon is standing by, and {standby.leader} leads"
        return (
            "this daemon cannot use its database; its log says why" if standby.error else "the lead is changing hands"
        )

    async def wait_ready(self) -> None:
        while self.obstacles():
            if self.tasks.failure:
                raise self.tasks.failure
            await asyncio.sleep(0.01)

    async def run_forever(self) -> None:
        """Raises whatever has stopped a part of the daemon."""
        await self.tasks.watch()

    async def submit(self, parsed: Parsed, source: str = "api") -> Counter[str]:
        """Returns, once committed, how many events the engine ignored for each reason. Raises Unavailable."""
        return await self.intake.submit(parsed, source)

    async def reload(self, read_settings: Callable[[], Settings]) -> None:
        """Takes up new settings and tables. If anything in them is bad, nothing changes."""
        async with self._reloading:
            if not self._started or self.tasks.failure:
                return
            await self._tables.before_reading()
            before = self.setup
            await self._reload(read_settings)
            if self.reload_error or self.setup.lacks_rows_of(before):
                self._tables.on_change(lambda: self.reload(read_settings))

    async def _reload(self, read_settings: Callable[[], Settings]) -> None:
        before = self.setup

        def read() -> Setup:
            setup = self._read(with_fixed_parts(read_settings(), self.settings), before.topology)
            refuse_if_cut(setup.settings.nodes, setup.topology, before.topology)
            return setup

        try:
            self.setup = await asyncio.to_thread(read)
            self.setup.translator.pushed = before.translator.pushed
            if self._leads:
                self.configurer.adopt(self.setup, self.clock.now())
                self._open_receivers()
        except (Failure, Unavailable) as error:
            self.setup, self.reload_error = before, str(error)
            log.error("the reload failed, and the old settings stay", cause=str(error))
            return
        self.settings, self.reload_error = self.setup.settings, None
        if self._leads:
            await self._restart_sources()
        log.info("reloaded", nodes=len(self.setup.topology))

    async def _restart_sources(self) -> None:
        self.intake.refusals.forget_matched(self.setup.translator.directory)
        await self.tasks.cancel("feeds")
        self._start_feeds()
        if not self.settings.training.enabled:  # a training that is under way must not replace the model either
            await self.tasks.cancel("training")
            self.tasks.spawn("training", upkeep.keep_learning(self))
        await self.messaging.follow_settings()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            store = None if self.settings.store.url else stack.enter_context(closing(Store(self.settings.state_dir)))
            self.http_url = await stack.enter_async_context(serve_http(ServiceBackend(self)))
            self.setup = await run_compiling(self._prepare, self._tell_progress)
            self._compiled = 0
            stack.push_async_callback(self._stop)
            self.tasks.spawn("tables", self._tables.run())
            if store is None:
                self._standby = standby = Standby(self.settings, urlsplit(self.http_url).port or 0)
                await self._try_to_lead(standby)
                self.tasks.spawn("standby", self._take_turns(standby))
            else:
                try:
                    await self._lead(store)
                except Unavailable as error:
                    raise Failure(f"cannot start: {error}") from None
            self._stack = stack.pop_all()
        self._started = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._started = False
        await self._stack.aclose()
        log.info("stopped")

    def _prepare(self) -> Setup:
        """The slow part of a start. It runs in a thread, so that health checks are answered meanwhile."""
        setup = self._read(self.settings, None)
        warm_up()
        return setup

    def _tell_progress(self, kernels: int) -> None:
        self._compiled = kernels
        if self._on_compiled:
            self._on_compiled(kernels)
        elif kernels % 10 == 1:
            log.info("compiling the model, as only a first start does", kernels=kernels)

    def _read(self, settings: Settings, known: Topology | None) -> Setup:
        return Setup.read(settings, self.clock.latest, known)

    async def _take_turns(self, standby: Standby) -> None:
        while True:
            if self._leads:
                await standby.deposed.wait()
                log.error("this daemon has lost its database, and no longer leads")
                await self._step_down()
            else:
                await asyncio.sleep(RETRY_SECONDS if standby.error else POLL_SECONDS)
            await self._try_to_lead(standby)

    async def _try_to_lead(self, standby: Standby) -> None:
        if store := await standby.try_to_lead():
            self._term.callback(store.close)
            try:
                async with self._reloading:
                    if self._tables.have_changed:  # the last leader may have been told to reload, and we not
                        await self._tables.before_reading()
                        await self._reload(lambda: self.settings)
                    await self._lead(store)
            except Unavailable as error:
                standby.failed(error)
                await self._step_down()

    async def _lead(self, store: Store) -> None:
        """Recovers the engine, and starts all that needs it."""
        running = await in_thread(recover, store, self.setup.topology)
        if running is None and self._standby and (self.settings.state_dir / DATABASE).exists():
            raise BadSetup(
                f"{store.db.place} is empty, and {self.settings.state_dir} holds a state. To move it, run `truckroll"
                " backup` without store.url, and `truckroll restore` with it. To start afresh, move the folder aside."
            )
        if running and len(self.setup.topology) < len(running.engine.topology):
            self._tables.on_change(lambda: self.reload(lambda: self.settings))
        self._assemble(store, running)
        self._term.callback(self.intake.close)
        await self.messaging.open(self._term)
        self._start_feeds()
        self.tasks.spawn("intake", self.intake.run())
        self.tasks.spawn("outbox", self.outbox.run())
        self.tasks.spawn("clock", upkeep.keep_time(self))
        self.tasks.spawn("receiver watch", upkeep.watch_receivers(self))
        self.tasks.spawn("upkeep", upkeep.keep_house(self))
        self.tasks.spawn("training", upkeep.keep_learning(self))
        self.tasks.spawn("shards", shards.publish_forecasts(self))
        broker = f"{self.link.address}{' (embedded)' if self.settings.mqtt.url is None else ''}"
        log.info("started", http=self.http_url, broker=broker, nodes=len(self.setup.topology), model=self.model.version)
        self._leads = True

    def _assemble(self, store: Store, running: Running | None) -> None:
        self.store, setup, is_new = store, self.setup, running is None
        self.outbox = Outbox(store.db, self.clock.now)
        running = running or Running(Engine(setup.topology, self.settings.policy, setup.model or Model()))
        self.recorder = recorder = Recorder(store, self.outbox, running, self.announce)
        clock = self.clock if self.settings.clock == "wall" else None
        self.timekeeper = timekeeper = Timekeeper(recorder, clock)
        self.resumption = resumption = Resumption(store, recorder, self.outbox, clock.latest() if clock else inf)
        recorder.hold = lambda: timekeeper.holding or resumption.holding
        recorder.screen, self.outbox.is_live = resumption.screen, lambda: not timekeeper.holding
        self.intake = Intake(recorder, timekeeper, store.caller_key())
        self.configurer = Configurer(store, recorder)
        self.messaging = Messaging(store, recorder, self.intake, self.tasks, lambda: self.setup)
        self.retraining = Retraining(store, self.settings.location, recorder, self.clock)
        setup.translator.pushed = pushed_windows(recorder.positions)
        if is_new:
            recorder.snapshot()
        self._open_receivers()  # first, or they would not hear what the start resolves
        resumption.agree()
        self.configurer.adopt(setup, self.clock.now())

    def _open_receivers(self) -> None:
        settings, publish = self.setup.settings, self.messaging.publish_decision
        self.recorder.set_receivers(open_channels(settings, self.setup.topology, publish, ZoneInfo(settings.timezone)))

    def _start_feeds(self) -> None:
        async def submit(parsed: Parsed, place: Place | None = None) -> None:
            undated = self.settings.clock == "events" and any(isinstance(event, Window) for event in parsed.events)
            while undated and self.engine.now is None:  # noqa: ASYNC110 - a window is sent once, and must not be refused
                await asyncio.sleep(0.2)
            while True:
                with suppress(Unavailable):
                    await self.intake.submit(parsed, "feed", place or Place())
                    return
                await asyncio.sleep(1)

        def backlog() -> Backlog:
            self.timekeeper.backlogs.expect_feed(place := Place())
            return Backlog(partial(submit, place=place), partial(self.timekeeper.backlogs.feeds.discard, place))

        async def run() -> None:
            self.timekeeper.backlogs.feeds.clear()  # those of before a reload
            sources = (self.settings, self.setup.translator, submit, self.recorder.positions, self.clock.latest)
            await run_feeds(*sources, self.intake.feed_answered, self.settings.step_seconds, backlog)

        self.tasks.spawn("feeds", run())

    async def _step_down(self) -> None:
        self._leads = False
        await self.tasks.cancel(*_MOVERS)  # at once, or it would take the broker's session back from the new leader
        async with self._reloading:  # which may be starting some of them again
            await self.tasks.cancel(*_MOVERS, *_CHORES)
        await self._term.aclose()

    async def _stop(self) -> None:
        await self.tasks.cancel("standby", "reloads", "tables")
        async with self._reloading:  # a reload that is not one of those tasks would start the feeds again
            await self.tasks.cancel(*_CHORES)
        if is_sound := self._leads and self.tasks.failure is None and not self.store.db.is_lost:
            await self.outbox.drain(_DRAIN_SECONDS)
        await self.tasks.close()
        async with self._term:
            if self._standby:
                self._term.callback(self._standby.close)
            if is_sound and self.tasks.failure is None:
                with suppress(Unavailable):
                    self.recorder.snapshot()
