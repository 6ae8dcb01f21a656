"""The daemon's life: it starts, leads or stands by, reloads, and stops."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress
from typing import Self, TypeVar
from urllib.parse import urlsplit

import msgspec
import structlog

from truckroll.clock import Clock
from truckroll.decisions import Decision
from truckroll.engine import Engine
from truckroll.engine.view import View
from truckroll.errors import BadSetup, Failure
from truckroll.inputs.common.parsed import Parsed
from truckroll.service.control.reloading import TableWatch, read_again
from truckroll.service.control.standby import POLL_SECONDS, RETRY_SECONDS, Standby
from truckroll.service.leader import BACKGROUND_TASKS, DELIVERY_TASKS, Leader
from truckroll.service.recording.recovery import recover
from truckroll.service.setup import Setup
from truckroll.service.tasks import Tasks, in_thread
from truckroll.service.warmup import run_compiling, warm_up
from truckroll.settings.daemon import Address, Settings
from truckroll.store import Store, Unavailable, open_store
from truckroll.store.files import DATABASE
from truckroll.web.app import serve_http
from truckroll.web.backend import Vitals

log = structlog.get_logger()

T = TypeVar("T")

_DRAIN_SECONDS = 2


class Service:
    """The daemon, as an async context manager, and the `Backend` of its HTTP server.

    Entering it recovers the state and binds the ports. Use it only on the event loop's thread. Read `engine`, `store`
    and `leader` afresh each time, since they can be replaced.
    """

    store: Store
    leader: Leader
    setup: Setup
    http_url: str

    def __init__(
        self, settings: Settings, clock: Clock | None = None, on_compiled: Callable[[int], None] | None = None
    ) -> None:
        """`on_compiled` is told how many kernels a first start has compiled so far, in place of the log."""
        self.settings = settings
        self.clock = clock or Clock()
        self.tasks = Tasks(lambda: hasattr(self, "store") and self.store.db.is_lost)
        self.observers: list[Callable[[list[Decision]], None]] = []  # called with decisions once they are committed
        self.reload_error: str | None = None
        self._started, self._compiled, self._on_compiled = False, 0, on_compiled
        self._decisions_made: Counter[tuple[str, str]] = Counter()
        self._standby: Standby | None = None
        self._term = AsyncExitStack()  # closes what the leader has opened
        self._leads = False
        self._tables = TableWatch(lambda: self.settings)
        self._reloading, self._readers = asyncio.Lock(), asyncio.Semaphore(2)

    @property
    def running(self) -> bool:
        return self._started and self._can_commit()

    @property
    def engine(self) -> Engine:
        return self.leader.recorder.engine

    @property
    def broker_address(self) -> Address:
        return self.leader.mqtt.link.address

    def obstacles(self) -> list[str]:
        """Why the daemon is not ready. Anyone may read this, so it names no host or path."""
        if self._compiled:
            return [f"compiling the model ({self._compiled} kernels so far)"]
        if self.running:
            return self.leader.obstacles()
        if self._started and self._standby:
            return ["the database cannot be used" if self._standby.error else "standing by"]
        return ["starting or stopping"]

    def absence(self) -> str:
        return self._standby.describe() if self._started and self._standby else "the daemon is starting or stopping"

    def view(self) -> View:
        return View(self.engine)

    def vitals(self) -> Vitals:
        return self.leader.vitals(self.reload_error, self._decisions_made)

    def now(self) -> float:
        return (self.engine.now if self.settings.clock == "events" else None) or self.clock.now()

    def translate(self, payload: bytes) -> Parsed:
        return self.setup.translator.translate(payload)

    async def submit(self, parsed: Parsed, source: str) -> Counter[str]:
        return await self.leader.intake.submit(parsed, source)

    async def read(self, reading: Callable[[Store], T]) -> T:
        def run() -> T:
            with open_store(self.settings.location, "reader") as store:
                return reading(store)

        async with self._readers:
            return await asyncio.to_thread(run)

    async def wait_ready(self) -> None:
        while self.obstacles():
            if self.tasks.failure:
                raise self.tasks.failure
            await asyncio.sleep(0.01)

    async def run_forever(self) -> None:
        """Raises whatever has stopped a part of the daemon."""
        await self.tasks.watch()

    async def reload(self, read_settings: Callable[[], Settings]) -> None:
        """Applies new settings and tables. If anything in them is bad, nothing changes."""
        async with self._reloading:
            if not self._started or self.tasks.failure:
                return
            before = self.setup
            await self._reload(read_settings)
            if self.reload_error or self.setup.lacks_rows_of(before):
                self._tables.on_change(lambda: self.reload(read_settings))

    async def _reload(self, read_settings: Callable[[], Settings]) -> None:
        await self._tables.wait_until_written()
        try:
            setup = await asyncio.to_thread(lambda: read_again(read_settings(), self.setup, self.clock.latest))
            if self._leads:
                self.leader.reconfigure(setup)
        except (Failure, Unavailable) as error:
            self.reload_error = str(error)
            log.error("the reload failed, and the old settings stay", cause=str(error))
            return
        setup.translator.pushed = self.setup.translator.pushed
        self.setup, self.settings, self.reload_error = setup, setup.settings, None
        if self._leads:
            await self.leader.restart_sources()
        log.info("reloaded", nodes=len(setup.topology))

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            store = None if self.settings.store.url else stack.enter_context(closing(Store(self.settings.state_dir)))
            self.http_url = await stack.enter_async_context(serve_http(self))
            self.setup = await run_compiling(self._prepare, self._tell_progress)
            self._compiled = 0
            stack.push_async_callback(self._stop)
            self.tasks.spawn("tables", self._tables.run())
            if store is None:
                self._standby = standby = Standby(self.settings.store, urlsplit(self.http_url).port or 0)
                await self._try_to_lead(standby)
                self.tasks.spawn("standby", self._follow_elections(standby))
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
        setup = Setup.read(self.settings, self.clock.latest)
        warm_up()
        return setup

    def _tell_progress(self, kernels: int) -> None:
        self._compiled = kernels
        if self._on_compiled:
            self._on_compiled(kernels)
        elif kernels % 10 == 1:
            log.info("compiling the model, as only a first start does", kernels=kernels)

    async def _follow_elections(self, standby: Standby) -> None:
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
                    if self._tables.have_changed:  # only the last leader may have been told to reload
                        await self._reload(lambda: self.settings)
                    await self._lead(store)
            except Unavailable as error:
                standby.failed(error)
                await self._step_down()

    async def _lead(self, store: Store) -> None:
        """Recovers the engine, and starts the parts that need it."""
        recovered = await in_thread(recover, store, self.setup.topology)
        if recovered is None and self._standby and (self.settings.state_dir / DATABASE).exists():
            raise BadSetup(
                f"{store.db.place} is empty, and {self.settings.state_dir} holds a state. To move it, run `truckroll"
                " backup` without store.url, and `truckroll restore` with it. To start afresh, move the folder aside."
            )
        if recovered and len(self.setup.topology) < len(recovered.engine.topology):  # the table may be half written
            self._tables.on_change(lambda: self.reload(lambda: self.settings))
        self.store = store
        self.leader = Leader(store, recovered, self.setup, self.clock, self.tasks, self._announce)
        await self.leader.start(self._term)
        broker = f"{self.broker_address}{' (embedded)' if self.settings.mqtt.url is None else ''}"
        model = self.leader.configurer.version
        log.info("started", http=self.http_url, broker=broker, nodes=len(self.setup.topology), model=model)
        self._leads = True

    def _announce(self, decisions: list[Decision]) -> None:
        for each in decisions:
            self._decisions_made[each.kind, each.status] += 1
            write = log.debug if each.status == "updated" else log.info
            fields = msgspec.to_builtins(each)
            write("decision", **{key: fields.get(key) for key in ("kind", "status", "id", "node", "time", "reason")})
        for observer in self.observers:
            observer(decisions)

    def _can_commit(self) -> bool:
        return self._leads and self.tasks.failure is None and not self.store.db.is_lost

    async def _step_down(self) -> None:
        self._leads = False
        await self.tasks.cancel(*DELIVERY_TASKS)  # first, or MQTT would take the session back from the new leader
        async with self._reloading:  # a reload that is under way may start some of them again
            await self.tasks.cancel(*DELIVERY_TASKS, *BACKGROUND_TASKS)
        await self._term.aclose()

    async def _stop(self) -> None:
        await self.tasks.cancel("standby", "reloads", "tables")
        async with self._reloading:  # a reload that is not one of those tasks would start the feeds again
            await self.tasks.cancel(*BACKGROUND_TASKS)
        if self._can_commit():
            await self.leader.outbox.drain(_DRAIN_SECONDS)
        await self.tasks.close()
        async with self._term:
            if self._standby:
                self._term.callback(self._standby.close)
            if self._can_commit():
                with suppress(Unavailable):
                    self.leader.recorder.snapshot()
