"""The link to the broker: it keeps a session, reconnects, and acknowledges what has been committed."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from math import inf
from urllib.parse import unquote, urlsplit

import structlog

from truckroll.backoff import Backoff
from truckroll.inputs.common.parsed import Problem
from truckroll.inputs.mqtt.client import BrokerError, Client, Login, connected
from truckroll.inputs.mqtt.client import Message as Message
from truckroll.inputs.native.payload import MAX_MESSAGE_BYTES
from truckroll.settings.daemon import MqttSettings

log = structlog.get_logger()

TOO_LARGE = Problem("too_large", "message", f"it has more than {MAX_MESSAGE_BYTES:,} bytes, which is the limit")

_LINGER_SECONDS = 0.02
_RECONNECT = Backoff(first=0.1, longest=5)
LOSS_TOLD_SECONDS = 3600
RIVAL_SECONDS = 120
_RIVAL_DROPS = 4  # connections that end within RIVAL_SECONDS, from a broker that does not say why

Commit = Callable[[list[Message]], Awaitable[None]]


def login_of(settings: MqttSettings) -> Login:
    """A login without a persistent session. The certificates are read each time, as they get renewed."""
    assert settings.url and settings.address
    url = urlsplit(settings.url.get_secret_value())
    username = settings.username or unquote(url.username or "")
    password = settings.password.get_secret_value() if settings.password else unquote(url.password or "")
    try:
        return Login(*settings.address, username or None, password or None, settings.tls())
    except ValueError as error:
        raise BrokerError(str(error)) from None


def publisher(settings: MqttSettings) -> AbstractAsyncContextManager[Client]:
    return connected(login_of(settings))


class MqttLink:
    def __init__(
        self,
        settings: MqttSettings,
        commit: Commit,
        on_connect: Callable[[], None],
        *,
        former_topics: Iterable[str] = (),
        had_session: bool = False,
    ) -> None:
        """The broker's session may still be subscribed to `former_topics`."""
        assert settings.address
        self.settings, self._commit, self._on_connect = settings, commit, on_connect
        self._had_session = had_session
        self._lost_at = self._rival_at = -inf
        self._drops = deque([-inf], maxlen=_RIVAL_DROPS)
        self._dropped = False  # the last connection ended, and no attempt has failed since
        self._shortfall: str | None = None
        self._session_seconds = round(settings.session_days * 86_400)
        self._former_topics = sorted(set(former_topics) - set(settings.topics))
        self._client: Client | None = None
        self._connected = asyncio.Event()
        self.address = settings.address
        self.error: str | None = "not connected yet"  # None while subscribed
        self.connections = 0

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                await self._session()
            except BrokerError as error:
                cause = str(error)
                if self.error != cause:
                    log.warning("no broker; trying again", broker=str(self.address), cause=cause)
                failures = 1 if self.error is None else failures + 1
                self.error = cause
            await asyncio.sleep(_RECONNECT.seconds(failures))

    def faults(self) -> dict[str, str]:
        """The reasons why the daemon may miss events although it can connect, each under the name of its notice."""
        now, faults = time.monotonic(), {}
        if now - self._lost_at < LOSS_TOLD_SECONDS:
            faults["session"] = (
                "it was lost, with any events that were queued for the daemon; see that the broker has persistence,"
                " and keeps sessions for mqtt.session_days"
            )
        if now - self._rival_at < RIVAL_SECONDS:
            faults["login"] = (
                f"another client seems to use the client id {self.settings.client_id!r}, and takes a share of the"
                " events; give each daemon its own mqtt.client_id"
            )
        if self._shortfall:
            faults["queue"] = self._shortfall
        return faults

    async def publish(self, topic: str, payload: bytes) -> None:
        """Waits for a connection, and returns once the broker has the message. Raises ConnectionError, or Refused."""
        while self._client is None:
            await self._connected.wait()
        await self._client.deliver(topic, payload)

    async def _session(self) -> None:
        dropped, self._dropped = self._dropped, False
        login = login_of(self.settings)._replace(
            client_id=self.settings.client_id, session_seconds=self._session_seconds
        )
        async with connected(login) as client:
            self._client = client
            self._connected.set()
            try:
                self._check_session(client, dropped)
                self._on_connect()
                async with asyncio.TaskGroup() as tasks:
                    # Together, because the answer to the subscription waits behind whatever the broker had queued.
                    tasks.create_task(self._subscribe(client))
                    await self._receive(client)
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
            finally:
                self._dropped = not client.was_refused  # some brokers also hang up after a refusal
                if client.taken_over:
                    self._rival_at = time.monotonic()
                self._connected.clear()
                self._client = None

    def _check_session(self, client: Client, was_dropped: bool) -> None:
        now = time.monotonic()
        if self._had_session and not client.session_present:
            self._lost_at = now
        self._had_session = True
        # If the broker keeps dropping us, yet accepts each new connection at once, another client has our id.
        if was_dropped:
            self._drops.append(now)
            if now - self._drops[0] < RIVAL_SECONDS:
                self._rival_at = now

    async def _subscribe(self, client: Client) -> None:
        shortfall = None
        if (seconds := getattr(client.granted, "SessionExpiryInterval", inf)) < self._session_seconds:
            shortfall = (
                f"it is kept for only {seconds / 86_400:.3g} days, so a longer stop loses events;"
                " raise the broker's limit, or lower mqtt.session_days"
            )
        for topic, qos in zip(self.settings.topics, await client.subscribe(self.settings.topics), strict=False):
            if qos == 0:
                shortfall = f"only QoS 0 is granted on {topic}, so a stop or a crash loses events; allow QoS 1"
        self._shortfall = shortfall
        if self._former_topics:
            await client.unsubscribe(self._former_topics)
        self.error = None
        self.connections += 1
        log.info("subscribed", broker=str(self.address), topics=list(self.settings.topics))

    async def _receive(self, client: Client) -> None:
        previous = 0
        while True:
            messages, receipt = await client.receive()
            await self._commit(messages)
            client.acknowledge(receipt)
            # A commit costs as much as a hundred messages, so wait for more to gather. That is no use while the
            # broker's window is full and it waits for acknowledgements, which shows as batches of equal size.
            window_full = len(messages) == previous >= 10
            if not window_full and sum(len(payload or b"") for payload, _ in messages[:1000]) < 1 << 16:
                await asyncio.sleep(_LINGER_SECONDS)
            previous = len(messages)
