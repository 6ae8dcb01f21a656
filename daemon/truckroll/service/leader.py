"""The parts of the daemon that need the engine, and their periodic work.

With SQLite the daemon leads from its start to its stop. With PostgreSQL each term as the leader has a new `Leader`.
Periodic work is skipped while the store cannot be written, and is done at a later turn.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from math import inf
from zoneinfo import ZoneInfo

from truckroll.clock import Clock
from truckroll.decisions import Decision
from truckroll.inputs.translator import pushed_windows
from truckroll.outputs.channels import open_channels
from truckroll.outputs.outbox import Outbox
from truckroll.service.intake.batching import Intake
from truckroll.service.intake.faults import FaultNotices
from truckroll.service.intake.pacing import Pacer
from truckroll.service.recording.configuring import Configurer
from truckroll.service.recording.reconciling import Reconciler
from truckroll.service.recording.recorder import Recorder
from truckroll.service.recording.recovery import LiveEngine
from truckroll.service.setup import Setup
from truckroll.service.sources.feeds import read_feeds
from truckroll.service.sources.mqtt import Mqtt
from truckroll.service.tasks import Tasks
from truckroll.service.training.schedule import Retraining
from truckroll.settings.receivers import MQTT
from truckroll.store import Store, Unavailable
from truckroll.web.backend import Unmatched, Vitals

BACKGROUND_TASKS = ("training", "feeds", "clock", "upkeep", "shards")
DELIVERY_TASKS = ("mqtt", "intake", "outbox")  # at a stop, these run on while the receivers get their last messages
_TICK_SECONDS, _UPKEEP_SECONDS = 0.1, 1.0


class Leader:
    def __init__(
        self,
        store: Store,
        recovered: LiveEngine | None,
        setup: Setup,
        clock: Clock,
        tasks: Tasks,
        announce: Callable[[list[Decision]], None],
    ) -> None:
        """`recovered` is None in a new store. `announce` is given the decisions of each commit. Raises Unavailable."""
        self._store, self._setup, self._clock, self._tasks = store, setup, clock, tasks
        wall = clock if setup.settings.clock == "wall" else None
        self.outbox = Outbox(store.db, clock.now)
        self.recorder = recorder = Recorder(store, self.outbox, recovered or LiveEngine(setup.new_engine()), announce)
        self.pacer = Pacer(recorder, wall)
        self.reconciler = Reconciler(store, recorder, self.outbox, wall.latest() if wall else inf)
        recorder.hold = lambda: self.pacer.backlogs.holding or self.reconciler.holding
        recorder.screen = self.reconciler.screen
        self.outbox.is_live = lambda: not self.pacer.backlogs.holding
        self.intake = Intake(recorder, self.pacer, store.caller_key())
        self.configurer = Configurer(store, recorder)
        self.mqtt = Mqtt(store, self.intake, tasks, lambda: self._setup)
        self.retraining = Retraining(store, setup.settings.location, recorder, clock)
        setup.translator.pushed = pushed_windows(recorder.positions)
        if recovered is None:
            recorder.snapshot()
        self._open_receivers(setup)  # first, or they would miss what the next two lines resolve
        self.reconciler.agree()
        self.configurer.apply(setup, clock.now())

    async def start(self, term: AsyncExitStack) -> None:
        """`term` closes what is opened here."""
        term.callback(self.intake.close)
        await self.mqtt.open(term)
        self._tasks.spawn("feeds", read_feeds(self._setup, self.intake, self._clock))
        self._tasks.spawn("intake", self.intake.run())
        self._tasks.spawn("outbox", self.outbox.run())
        self._tasks.spawn("clock", self._run_ticks())
        self._tasks.spawn("upkeep", self._run_upkeep())
        self._tasks.spawn("training", self._run_trainings())
        self._tasks.spawn("shards", self.mqtt.publish_forecasts())
        await asyncio.sleep(0)  # the feeds announce their backlogs before any event is taken

    def reconfigure(self, setup: Setup) -> None:
        """Gives the engine and the outbox a new setup. Call `restart_sources` next. Raises Failure or Unavailable."""
        self.configurer.apply(setup, self._clock.now())
        self._open_receivers(setup)
        self._setup = setup

    async def restart_sources(self) -> None:
        self.intake.refusals.forget_matched(self._setup.translator.directory)
        await self._tasks.cancel("feeds")
        self._tasks.spawn("feeds", read_feeds(self._setup, self.intake, self._clock))
        if not self._setup.settings.training.enabled:  # a training that is under way must not replace the model either
            await self._tasks.cancel("training")
            self._tasks.spawn("training", self._run_trainings())
        await self.mqtt.follow_settings()

    def obstacles(self) -> list[str]:
        errors = {
            "not subscribed at the broker": self.mqtt.link.error,
            "the store cannot be written": self.recorder.error,
        }
        return [obstacle for obstacle, error in errors.items() if error]

    def vitals(self, reload_error: str | None, decisions_made: Counter[tuple[str, str]]) -> Vitals:
        refusals, link, now = self.intake.refusals, self.mqtt.link, self.intake.now()
        return Vitals(
            now=self._clock.now(),
            clock_jump=self._clock.ignored,
            catching_up=self.pacer.backlogs.holding,
            reload_error=reload_error,
            broker=str(link.address),
            broker_error=link.error,
            broker_connections=link.connections,
            store_error=self.recorder.error,
            store_bytes=self._store.db.size(),
            feeds=self.intake.feeds,
            receivers=self.outbox.health(),
            refused=refusals.counts,
            unmatched=[Unmatched(it.name, it.count, it.last_seen) for it in refusals.still_unmatched(now)],
            refusals=refusals.latest,
            decisions_made=decisions_made,
            model=self.configurer.model,
            training_now=self.retraining.pid is not None,
            last_training=self._store.models.last_training(),
            timings=self.intake.commit_seconds.collect(),
        )

    def _open_receivers(self, setup: Setup) -> None:
        zone = ZoneInfo(setup.settings.timezone)
        self.recorder.set_receivers(open_channels(setup.settings, setup.topology, self.mqtt.publish_decision, zone))

    async def _run_ticks(self) -> None:
        clock, receivers = FaultNotices("clock", self.intake), FaultNotices("receiver", self.intake)
        while True:
            with suppress(Unavailable):
                self._tick(clock)
            await asyncio.sleep(_TICK_SECONDS)
            with suppress(Unavailable):
                self.mqtt.report_faults()
                self._report_receivers(receivers)

    def _tick(self, notices: FaultNotices) -> None:
        if self.mqtt.link.error is None:  # a broker that is away may be queueing events
            self.pacer.tick()
        notices.update({"of this machine": self._clock.fault() if self._setup.settings.clock == "wall" else None})
        self.reconciler.follow_up()
        self.recorder.release()
        if self.recorder.snapshot_due:
            self.recorder.snapshot()

    def _report_receivers(self, notices: FaultNotices) -> None:
        causes = dict.fromkeys(notices.open) | self.outbox.faults()
        if self.mqtt.link.error:  # the broker has a notice of its own
            causes.pop(MQTT, None)
        notices.update(causes)

    async def _run_upkeep(self) -> None:
        while True:
            await asyncio.sleep(_UPKEEP_SECONDS)
            with suppress(Unavailable):
                self.recorder.prune(self._setup.settings.retention)
                self.configurer.follow_chosen_model(self._setup)

    async def _run_trainings(self) -> None:
        while True:
            await asyncio.sleep(_UPKEEP_SECONDS)
            settings = self._setup.settings.training
            if self.retraining.due(settings) and not self.pacer.backlogs.holding:
                await self.retraining.train(settings, self.configurer.version)
