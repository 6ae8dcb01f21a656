"""Starts the daemon's parts, keeps them running, and stops them in order."""

import asyncio
import sqlite3
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from typing import Self
from zoneinfo import ZoneInfo

import structlog

from truckroll.engine import Engine
from truckroll.errors import Failure
from truckroll.events import Window
from truckroll.inputs.feeds import Backlog, run_feeds
from truckroll.inputs.parsed import Parsed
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
from truckroll.service.resuming import resume
from truckroll.service.rewinding import Checkpoints
from truckroll.service.setup import Setup
from truckroll.service.tasks import Tasks
from truckroll.service.timekeeper import Timekeeper
from truckroll.service.training import Retraining
from truckroll.service.warmup import run_compiling, warm_up
from truckroll.settings.daemon import Address, Settings
from truckroll.store import Store, Unavailable
from truckroll.store.models import ModelVersion
from truckroll.topology import Topology
from truckroll.web.app import serve_http
from truckroll_models.fleet import Model

log = structlog.get_logger()


class Service:
    """The daemon, as an async context manager. Entering it recovers the state and binds the ports.

    Everything on it belongs to the event loop's thread. Read `engine` afresh each time, since it can be replaced.
    """

    store: Store
    outbox: Outbox
    recorder: Recorder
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
        self.tasks = Tasks(settings.state_dir)
        self.announce = Announcer(lambda: self.engine.next_step)
        self.observers = self.announce.observers  # called with decisions once they are committed
        self.reload_error: str | None = None
        self._started, self._compiled, self._on_compiled = False, 0, on_compiled
        self._tables = TableWatch(lambda: self.settings)
        self._reloading = asyncio.Lock()

    @property
    def running(self) -> bool:
        return self._started and self.tasks.failure is None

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
        if not self.running:
            return ["starting or stopping"]
        found = {"not subscribed at the broker": self.link.error, "the store cannot be written": self.recorder.error}
        return [obstacle for obstacle, error in found.items() if error]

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
            if not self.running:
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
            self._adopt_setup()
        except (Failure, Unavailable) as error:
            self.setup, self.reload_error = before, str(error)
            log.error("the reload failed, and the old settings stay", cause=str(error))
            return
        self.settings, self.reload_error = self.setup.settings, None
        self.intake.refusals.forget_matched(self.setup.translator.directory)
        await self.tasks.cancel("feeds")
        self._start_feeds()
        if not self.settings.training.enabled:  # a training that is under way must not replace the model either
            await self.tasks.cancel("training")
            self.tasks.spawn("training", upkeep.keep_learning(self))
        await self.messaging.follow_settings()
        log.info("reloaded", nodes=len(self.setup.topology))

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self.store = stack.enter_context(closing(Store(self.settings.state_dir, "owner")))
            self.http_url = await stack.enter_async_context(serve_http(ServiceBackend(self)))
            self.setup, running = await run_compiling(self._prepare, self._tell_progress)
            self._compiled = 0
            if running and len(self.setup.topology) < len(running.engine.topology):
                self._tables.on_change(lambda: self.reload(lambda: self.settings))
            try:
                self._open_recorder(running)
            except (Unavailable, sqlite3.OperationalError) as error:
                raise Failure(f"cannot start: {error}") from None
            await self.messaging.open(stack)
            stack.push_async_callback(self._stop)
            self._start_feeds()
            self.tasks.spawn("intake", self.intake.run())
            self.tasks.spawn("outbox", self.outbox.run())
            self.tasks.spawn("clock", upkeep.keep_time(self))
            self.tasks.spawn("receiver watch", upkeep.watch_receivers(self))
            self.tasks.spawn("upkeep", upkeep.keep_house(self))
            self.tasks.spawn("training", upkeep.keep_learning(self))
            self.tasks.spawn("tables", self._tables.run())
            self.tasks.spawn("shards", shards.publish_forecasts(self))
            self._stack = stack.pop_all()
        self._started = True
        broker = f"{self.link.address}{' (embedded)' if self.settings.mqtt.url is None else ''}"
        log.info("started", http=self.http_url, broker=broker, nodes=len(self.setup.topology), model=self.model.version)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._started = False
        await self._stack.aclose()
        log.info("stopped")

    def _prepare(self) -> tuple[Setup, Running | None]:
        """The slow part of a start. It runs in a thread, so that health checks are answered meanwhile."""
        running = recover(self.settings.state_dir)
        setup = self._read(self.settings, running.engine.topology if running else None)
        warm_up()
        return setup, running

    def _tell_progress(self, kernels: int) -> None:
        self._compiled = kernels
        if self._on_compiled:
            self._on_compiled(kernels)
        elif kernels % 10 == 1:
            log.info("compiling the model, as only a first start does", kernels=kernels)

    def _read(self, settings: Settings, known: Topology | None) -> Setup:
        return Setup.read(settings, settings.state_dir, self.clock.now, known)

    def _open_recorder(self, running: Running | None) -> None:
        key = self.store.caller_key()
        self.outbox = Outbox(self.store.db, self.clock.now)
        fresh = running is None
        running = running or Running(Engine(self.setup.topology, self.settings.policy, self.setup.model or Model()))
        self.recorder = Recorder(self.store, self.outbox, running)
        clock = self.clock if self.settings.clock == "wall" else None
        checkpoints = Checkpoints(self.store, self.recorder, lambda: self.setup.topology)
        self.timekeeper = Timekeeper(self.store, self.recorder, clock, checkpoints, self.announce)
        self.intake = Intake(self.recorder, self.timekeeper, key, self.announce)
        self.configurer = Configurer(self.store, self.recorder, self.announce)
        self.messaging = Messaging(self.store, self.recorder, self.intake, self.tasks, lambda: self.setup)
        self.retraining = Retraining(self.store, self.recorder, self.clock)
        if fresh:
            self.recorder.snapshot()
        self._open_receivers()  # first, or they would not hear what the start resolves
        self.announce(resume(self.store, self.recorder))
        self.configurer.adopt(self.setup, self.clock.now())

    def _adopt_setup(self) -> None:
        self.configurer.adopt(self.setup, self.clock.now())
        self._open_receivers()

    def _open_receivers(self) -> None:
        setup = self.setup
        zone = ZoneInfo(setup.settings.timezone)
        with self.recorder.writing():
            self.outbox.configure(open_channels(setup.settings, setup.topology, self.messaging.publish_decision, zone))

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
            self.timekeeper.expect_feed(place := Place())
            return Backlog(partial(submit, place=place), partial(self.timekeeper.backlogs.feeds.discard, place))

        async def run() -> None:
            self.timekeeper.backlogs.feeds.clear()  # those of before a reload
            sources = (self.settings, self.setup.translator, submit, self.store.folder, self.clock.now)
            await run_feeds(*sources, self.intake.feed_answered, self.settings.step_seconds, backlog)

        self.tasks.spawn("feeds", run())

    async def _stop(self) -> None:
        await self.tasks.cancel("reloads", "tables")
        async with self._reloading:  # a reload that is not one of those tasks would start the feeds again
            await self.tasks.cancel("training", "feeds", "clock", "upkeep", "broker watch", "receiver watch")
        if self.tasks.failure is None:
            await self.outbox.drain(seconds=2)
        await self.tasks.close()
        if self.tasks.failure is None:
            with suppress(Unavailable):
                self.recorder.snapshot()
