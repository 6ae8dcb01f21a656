"""Takes a prober's results to the broker, and keeps them while it is away."""

from collections import deque
from collections.abc import Iterable
from itertools import islice

import msgspec

from truckroll.errors import Failure, Refused
from truckroll.events import Event
from truckroll.inputs.mqtt.client import BrokerError, Client
from truckroll.inputs.mqtt.link import publisher
from truckroll.settings.daemon import MqttSettings

MAX_WAITING = 1_000_000  # results; the oldest go first
_LARGEST_MESSAGE = 400  # results, which is about 64 KiB


class Publisher:
    def __init__(self, settings: MqttSettings, topic: str) -> None:
        self._settings, self._topic = settings, topic
        self._waiting: deque[bytes] = deque(maxlen=MAX_WAITING)
        self._in_a_message = _LARGEST_MESSAGE

    async def publish(self, events: Iterable[Event]) -> None:
        """Raises Failure, and then keeps what is unsent for the next call."""
        self._waiting += map(msgspec.json.encode, events)
        try:
            while self._waiting:
                async with publisher(self._settings) as client:
                    await self._drain(client)
        except (Refused, BrokerError) as error:
            raise Failure(f"cannot publish to the broker: {error}") from None

    async def _drain(self, client: Client) -> None:
        """If a message fails, halves the size of the next and returns, since some brokers hang up on a large one."""
        while lines := list(islice(self._waiting, self._in_a_message)):
            try:
                await client.deliver(self._topic, b"\n".join(lines))
            except (Refused, BrokerError):
                self._in_a_message = len(lines) // 2 or _LARGEST_MESSAGE
                if len(lines) == 1:  # then its size was not the cause
                    raise
                return
            for _ in lines:
                self._waiting.popleft()
