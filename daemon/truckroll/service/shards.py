"""A shard's part in staffing: it publishes its call forecast, or listens for the others'."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from truckroll.engine import staffing
from truckroll.errors import Refused
from truckroll.settings.daemon import MqttSettings, Settings

if TYPE_CHECKING:
    from truckroll.service.daemon import Service

_PAUSE_SECONDS = 1  # a backlog ends many steps a second, and only the last one's forecast matters


def mqtt_settings(settings: Settings) -> MqttSettings:
    """`settings.mqtt`, with what a shard needs besides."""
    mqtt, shards = settings.mqtt, settings.shards
    if shards.name is None:
        return mqtt
    topics = (*mqtt.topics, f"{shards.topic}/+") if shards.others else mqtt.topics
    # Two clients of one name would throw each other off the broker.
    client_id = mqtt.client_id if "client_id" in mqtt.model_fields_set else f"{mqtt.client_id}-{shards.name}"
    return mqtt.model_copy(update={"topics": tuple(dict.fromkeys(topics)), "client_id": client_id})


async def publish_forecasts(service: "Service") -> None:
    """After each step, if another instance decides. A forecast that is lost is soon replaced, so none is stored."""
    stepped = asyncio.Event()
    service.announce.step_observers.append(stepped.set)
    try:
        while await stepped.wait():
            stepped.clear()
            await _publish(service)
    finally:
        service.announce.step_observers.remove(stepped.set)


async def _publish(service: "Service") -> None:
    engine, shards = service.engine, service.settings.shards
    if not shards.decides and engine.now is not None:
        forecast = staffing.shard_forecast(engine.deciders.desk, engine.network, engine.now)
        if service.settings.clock == "events":  # its time would pull the other's clock past its own events
            forecast.time = None
        with suppress(ConnectionError, Refused):
            await service.link.publish(f"{shards.topic}/{shards.name}", msgspec.json.encode(forecast))
        await asyncio.sleep(_PAUSE_SECONDS)
