"""The daemon's side of MQTT: its link to a broker or the embedded one, and notices when no events can arrive."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

import msgspec

from truckroll.engine import staffing
from truckroll.errors import Refused
from truckroll.events import Feed
from truckroll.inputs.mqtt.broker import EmbeddedBroker
from truckroll.inputs.mqtt.link import Message, MqttLink
from truckroll.service.intake.batching import Intake
from truckroll.service.intake.faults import FaultNotices
from truckroll.service.setup import Setup
from truckroll.service.tasks import Tasks
from truckroll.settings.daemon import MqttSettings, Settings
from truckroll.store import Store, Unavailable

AWAY_SECONDS = 120  # without a broker, before a notice
SILENT_STEPS = 10  # without a first event, before a notice
_FORECAST_SECONDS = 1  # a backlog ends many steps a second, and only the last one's forecast matters


def mqtt_settings(settings: Settings) -> MqttSettings:
    """`settings.mqtt`, with the client id and the topics that a shard needs."""
    mqtt, shards = settings.mqtt, settings.shards
    if shards.name is None:
        return mqtt
    topics = (*mqtt.topics, f"{shards.topic}/+") if shards.others else mqtt.topics
    # Two clients of one name would throw each other off the broker.
    client_id = mqtt.client_id if "client_id" in mqtt.model_fields_set else f"{mqtt.client_id}-{shards.name}"
    return mqtt.model_copy(update={"topics": tuple(dict.fromkeys(topics)), "client_id": client_id})


class Mqtt:
    link: MqttLink | EmbeddedBroker

    def __init__(self, store: Store, intake: Intake, tasks: Tasks, setup: Callable[[], Setup]) -> None:
        self._notes, self._recorder, self._intake = store.notes, intake.recorder, intake
        self._tasks, self._setup, self._settings = tasks, setup, mqtt_settings(setup().settings)
        self._started = self._up_at = time.monotonic()
        self._notices = FaultNotices("broker", intake)
        self._has_old_notice = bool(self._notes.text("broker"))  # release 0.1.0 reported the broker as a feed

    async def open(self, stack: AsyncExitStack) -> None:
        if self._settings.url is None:
            settings, topics = self._setup().settings.broker, self._settings.topics
            broker = EmbeddedBroker(settings, topics, self._commit, self._recorder.positions, self._intake.submit)
            self.link = await stack.enter_async_context(broker.listening())
        else:
            self.link = self._new_link()
        self._tasks.spawn("mqtt", self.link.run())

    async def follow_settings(self) -> None:
        before, self._settings = self._settings, mqtt_settings(self._setup().settings)
        if not isinstance(self.link, MqttLink):
            self.link.topics = self._settings.topics
        elif self._settings != before:
            await self._tasks.cancel("mqtt")
            self.link = self._new_link()
            self._tasks.spawn("mqtt", self.link.run())

    async def publish_decision(self, kind: str, payload: bytes) -> None:
        await self.link.publish(f"{self._settings.decisions_topic}/{kind}", payload)

    async def publish_forecasts(self) -> None:
        """A shard sends its call forecast after each step. One that is lost is soon replaced, so none is stored."""
        step = None
        while True:
            await asyncio.sleep(_FORECAST_SECONDS)
            engine, settings = self._recorder.engine, self._setup().settings
            if settings.shards.decides or engine.now is None or engine.next_step == step:
                continue
            step, forecast = engine.next_step, staffing.shard_forecast(engine.deciders.desk, engine.network, engine.now)
            if settings.clock == "events":  # its time would pull the other shard's clock past that shard's events
                forecast.time = None
            topic = f"{settings.shards.topic}/{settings.shards.name}"
            with suppress(ConnectionError, Refused):
                await self.link.publish(topic, msgspec.json.encode(forecast))

    def report_faults(self) -> None:
        """Call it several times a second. Raises Unavailable."""
        if not self._intake.pacer.has_time:
            return
        if self._has_old_notice:
            self._intake.report(Feed(name="mqtt"))
            self._recorder.set_note("broker", None)
            self._has_old_notice = False
        self._notices.update(self._faults())

    async def _commit(self, messages: list[Message]) -> None:
        await self._intake.from_broker(messages, self._setup().translator.translate)

    def _new_link(self) -> MqttLink:
        settings, backlogs = self._settings, self._intake.pacer.backlogs
        used = {*(self._notes.text("topics") or "").splitlines(), *settings.topics}
        session = f"{settings.client_id} at {settings.address}"

        def connected() -> None:
            backlogs.expect_broker(connected=True)
            if self._notes.text("session") != session:
                with suppress(Unavailable):
                    self._recorder.set_note("session", session)

        with suppress(Unavailable):
            self._recorder.set_note("topics", "\n".join(sorted(used)))
        backlogs.expect_broker(connected=False)
        had_session = self._notes.text("session") == session
        return MqttLink(settings, self._commit, connected, former_topics=used, had_session=had_session)

    def _faults(self) -> dict[str, str | None]:
        """The cause of each fault, or None where all is well. What cannot be judged yet is left out."""
        link, settings, now = self.link, self._setup().settings, time.monotonic()
        reported = self._notices.open
        faults = dict.fromkeys(reported.keys() - {"subscription"}) if link.error is None else {}
        if isinstance(link, MqttLink):
            faults |= link.faults()
        if link.error is None:
            self._up_at = now
        elif settings.clock == "wall" and now - self._up_at > AWAY_SECONDS:
            faults["connection"] = reported.get("connection") or f"{link.address} cannot be used ({link.error})"
        if self._intake.has_had_events or settings.clock == "events":
            faults["subscription"] = None
        elif link.error is None and now - self._started > SILENT_STEPS * max(settings.step_seconds, 6):
            faults["subscription"] = (
                f"no usable event has arrived since the start; see that something publishes under"
                f" {', '.join(self._settings.topics)}, and that the broker's ACL lets this client read it"
            )
        return faults
