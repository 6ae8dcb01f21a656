"""The daemon's side of MQTT: the link to a broker or the embedded one, and notices when it cannot hear."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

import structlog

from truckroll.events import Feed
from truckroll.inputs.mqtt.broker import EmbeddedBroker
from truckroll.inputs.mqtt.link import Message, MqttLink
from truckroll.service import shards
from truckroll.service.faults import Faults
from truckroll.service.intake import Intake
from truckroll.service.recorder import Recorder
from truckroll.service.setup import Setup
from truckroll.service.tasks import Tasks
from truckroll.store import Store, Unavailable

log = structlog.get_logger()

AWAY_SECONDS = 120
SILENT_STEPS = 10
_BEAT_SECONDS = 0.1


Link = MqttLink | EmbeddedBroker


class Messaging:
    link: Link

    def __init__(
        self, store: Store, recorder: Recorder, intake: Intake, tasks: Tasks, setup: Callable[[], Setup]
    ) -> None:
        self._store, self._recorder, self._intake, self._tasks, self._setup = store, recorder, intake, tasks, setup
        self._settings = shards.mqtt_settings(setup().settings)
        self._started = self._up_at = time.monotonic()
        self._notices = Faults("broker", recorder, intake)

    async def open(self, stack: AsyncExitStack) -> None:
        if self._settings.url is None:
            positions, submit = self._recorder.positions, self._intake.submit
            broker = EmbeddedBroker(
                self._setup().settings.broker, self._settings.topics, self._commit, positions, submit
            )
            self.link = await stack.enter_async_context(broker.listening())
        else:
            self.link = self._new_link()
        self._tasks.spawn("mqtt", self.link.run())
        self._tasks.spawn("broker watch", self._watch())

    async def follow_settings(self) -> None:
        before, self._settings = self._settings, shards.mqtt_settings(self._setup().settings)
        if not isinstance(self.link, MqttLink):
            self.link.topics = self._settings.topics
        elif self._settings != before:
            await self._tasks.cancel("mqtt")
            self.link = self._new_link()
            self._tasks.spawn("mqtt", self.link.run())

    async def publish_decision(self, kind: str, payload: bytes) -> None:
        await self.link.publish(f"{self._settings.decisions_topic}/{kind}", payload)

    async def _commit(self, messages: list[Message]) -> None:
        await self._intake.from_broker(messages, self._setup().translator.translate)

    def _new_link(self) -> MqttLink:
        settings, store = self._settings, self._store
        used = {*(store.note("topics") or "").splitlines(), *settings.topics}
        session = f"{settings.client_id} at {settings.address}"

        def connected() -> None:
            self._intake.timekeeper.backlogs.expect_broker(connected=True)
            if store.note("session") != session:
                with suppress(Unavailable), self._recorder.writing():
                    store.set_note("session", session)

        with suppress(Unavailable), self._recorder.writing():
            store.set_note("topics", "\n".join(sorted(used)))
        self._intake.timekeeper.backlogs.expect_broker(connected=False)
        had_session = store.note("session") == session
        return MqttLink(settings, self._commit, connected, former_topics=used, had_session=had_session)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_BEAT_SECONDS)
            if not self._intake.has_time:
                continue
            with suppress(Unavailable):
                if self._store.note("broker"):  # the one notice that release 0.1.0 had
                    self._intake.report(Feed(name="mqtt"))
                    with self._recorder.writing():
                        self._store.set_note("broker", None)
                self._notices.tell(self._faults())

    def _faults(self) -> dict[str, str | None]:
        """The cause of each fault, or None where all is well. What cannot be judged yet is left out."""
        link, settings, now = self.link, self._setup().settings, time.monotonic()
        told = self._notices.told
        faults = dict.fromkeys(told.keys() - {"subscription"}) if link.error is None else {}
        if isinstance(link, MqttLink):
            faults |= link.faults()
        if link.error is None:
            self._up_at = now
        elif settings.clock == "wall" and now - self._up_at > AWAY_SECONDS:
            faults["connection"] = told.get("connection") or f"{link.address} cannot be used ({link.error})"
        if self._intake.heard or settings.clock == "events":
            faults["subscription"] = None
        elif link.error is None and now - self._started > SILENT_STEPS * max(settings.step_seconds, 6):
            faults["subscription"] = (
                f"no usable event has arrived since the start; see that something publishes under"
                f" {', '.join(self._settings.topics)}, and that the broker's ACL lets this client read it"
            )
        return faults
