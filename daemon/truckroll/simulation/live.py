"""Publishes a made-up ISP over MQTT as its time passes."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from itertools import count

from truckroll.errors import Failure
from truckroll.inputs.mqtt import client as mqtt_client
from truckroll.inputs.mqtt.client import VERSIONS, BrokerError, Client, Login
from truckroll.simulation.facts import DAY
from truckroll.simulation.network import Climate, SimulatedNetwork
from truckroll.simulation.recording import Publication, Recording
from truckroll.simulation.world import simulate

PATIENCE_SECONDS = 40  # for a broker that is slow, since it may share a busy machine


def minutes(
    network: SimulatedNetwork, climate: Climate, seed: int, first: datetime
) -> Iterator[tuple[Recording, int, list[Publication]]]:
    """Each minute's messages, from `first` on. Each day is drawn by itself, so that memory stays bounded."""
    midnight = first.replace(hour=0, minute=0, second=0, microsecond=0)
    for day in count():
        recording = Recording(simulate(network, climate, seed, 1, day), midnight + timedelta(days=day))
        joined = max(0, (first - recording.start) // timedelta(minutes=1))
        for minute in range(joined, DAY):
            messages = list(recording.messages(minute))
            if minute == joined:
                messages += recording.earlier_windows(minute)
            yield recording, minute, messages


@asynccontextmanager
async def connected_to(login: Login, versions: Sequence[int] = VERSIONS) -> AsyncIterator[Client]:
    """Raises Failure if the broker goes away, or stops answering."""
    try:
        async with mqtt_client.connected(login, versions, PATIENCE_SECONDS) as client:
            yield client
    except BrokerError as error:
        raise Failure(f"cannot publish to {login.hostname}: {error}") from None


async def publish(client: Client, message: Publication) -> None:
    await client.deliver(f"truckroll/events/{message.region}/simulated", message.payload.encode())


async def publish_paced(
    client: Client, played: Iterable[tuple[Recording, int, list[Publication]]], first: datetime, speed: float
) -> int:
    """Publishes at `speed` times real time, or with no pauses if that is 0. Returns the number of events."""
    clock = asyncio.get_running_loop().time
    began, events, upcoming = clock(), 0, iter(played)
    # In a thread, since drawing a large network's day would starve the connection's keep-alive.
    while following := await asyncio.to_thread(lambda: next(upcoming, None)):
        recording, minute, messages = following
        for message in messages:
            if speed:
                due = (recording.time(minute, message.second) - first).total_seconds() / speed
                await asyncio.sleep(began + due - clock())
            await publish(client, message)
            events += message.payload.count("\n")
    return events
