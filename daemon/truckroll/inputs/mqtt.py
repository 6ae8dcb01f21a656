"""The link to the broker: it keeps a session, reconnects, and acknowledges what has been committed."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from math import inf
from typing import Any, cast
from urllib.parse import unquote, urlsplit

import aiomqtt
import structlog
from aiomqtt import ProtocolVersion
from aiomqtt.exceptions import MqttConnectError
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from truckroll.backoff import Backoff
from truckroll.inputs.aiomqtt_acks import BatchClient, HeedfulClient
from truckroll.inputs.aiomqtt_acks import Message as Message
from truckroll.inputs.parsed import Problem
from truckroll.inputs.payload import MAX_MESSAGE_BYTES
from truckroll.settings.daemon import MqttSettings
from truckroll.settings.tls import certificate_remedy

log = structlog.get_logger()

TOO_LARGE = Problem("too_large", "message", f"it has more than {MAX_MESSAGE_BYTES:,} bytes, which is the limit")

ANSWER_SECONDS = 5
_BEHIND_A_QUEUE_SECONDS = 600
_WINDOW = 5000  # messages that the broker may send ahead of our acknowledgements
_LINGER_SECONDS = 0.02
_RECONNECT = Backoff(first=0.1, longest=5)
_UNSUPPORTED_VERSION = 132
_REFUSED = 128
LOSS_TOLD_SECONDS = 3600
RIVAL_SECONDS = 120
_RIVAL_DROPS = 4  # connections that end within RIVAL_SECONDS, from a broker that does not say why

Commit = Callable[[list[Message]], Awaitable[None]]


def client_options(settings: MqttSettings) -> dict[str, Any]:
    """The arguments with which an `aiomqtt.Client` reaches the broker of `settings.url`."""
    assert settings.url and settings.address
    url = urlsplit(settings.url.get_secret_value())
    return {
        "hostname": settings.address.host,
        "port": settings.address.port,
        "username": settings.username or unquote(url.username or "") or None,
        "password": settings.password.get_secret_value() if settings.password else unquote(url.password or "") or None,
        "tls_context": settings.tls(),
    }


@asynccontextmanager
async def publisher(settings: MqttSettings) -> AsyncIterator[HeedfulClient]:
    """A connection with no session. It tries MQTT 5 first, in which a broker can say that it refuses a message."""
    async with AsyncExitStack() as stack:
        for version in (ProtocolVersion.V5, ProtocolVersion.V311):
            client = HeedfulClient(**client_options(settings), protocol=version, timeout=ANSWER_SECONDS)
            stack.callback(client.abandon)
            try:
                await stack.enter_async_context(client)
                break
            except aiomqtt.MqttError as error:
                if version == ProtocolVersion.V311:
                    raise aiomqtt.MqttError(f"{error}{certificate_remedy(error)}") from None
        yield client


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
        self._versions = [ProtocolVersion.V5, ProtocolVersion.V311]
        self._had_session = had_session
        self._lost_at = self._rival_at = -inf
        self._drops = deque([-inf], maxlen=_RIVAL_DROPS)
        self._dropped = False  # the last connection ended, and no attempt has failed since
        self._shortfall: str | None = None
        self._session_seconds = round(settings.session_days * 86_400)
        self._former_topics = sorted(set(former_topics) - set(settings.topics))
        self._client: BatchClient | None = None
        self._connected = asyncio.Event()
        self.address = settings.address
        self.error: str | None = "not connected yet"  # None while subscribed
        self.connections = 0

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                await self._session()
            except aiomqtt.MqttError as error:
                cause = f"{error}{certificate_remedy(error)}"
                if self.error != cause:
                    log.warning("no broker; trying again", broker=str(self.address), cause=cause)
                failures = 1 if self.error is None else failures + 1
                self.error = cause
            await asyncio.sleep(_RECONNECT.seconds(failures))

    def faults(self) -> dict[str, str]:
        """What makes the daemon miss events even though it gets a connection, by the part that is at fault."""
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
        try:
            await self._client.deliver(topic, payload)
        except aiomqtt.MqttError as error:
            raise ConnectionError(str(error)) from None

    async def _session(self) -> None:
        client = self._new_client()
        try:
            async with client, asyncio.TaskGroup() as tasks:
                self._client = client
                self._connected.set()
                self._versions.sort(key=lambda version: -version)  # the next connection tries the better one again
                self._check_session(client)
                self._on_connect()
                # Together, because the answer to the subscription waits behind whatever the broker had queued.
                tasks.create_task(self._subscribe(client))
                await self._receive(client)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        except aiomqtt.MqttError as error:
            # A broker that knows only 3.1.1 should say so, but some hang up or never answer. So try each in turn.
            if client.unanswered or (isinstance(error, MqttConnectError) and error.rc == _UNSUPPORTED_VERSION):
                self._versions.reverse()
            raise
        finally:
            self._dropped = self._connected.is_set() and not client.was_refused  # which may end it too
            if client.taken_over:
                self._rival_at = time.monotonic()
            self._connected.clear()
            self._client = None
            client.abandon()

    def _check_session(self, client: BatchClient) -> None:
        now = time.monotonic()
        if self._had_session and not client.session_present:
            self._lost_at = now
        self._had_session = True
        # A broker that drops us time and again, and is there at once each time, is handing the session to another.
        if self._dropped:
            self._drops.append(now)
            if now - self._drops[0] < RIVAL_SECONDS:
                self._rival_at = now

    async def _subscribe(self, client: BatchClient) -> None:
        shortfall = None
        if (seconds := getattr(client.granted, "SessionExpiryInterval", inf)) < self._session_seconds:
            shortfall = (
                f"it is kept for only {seconds / 86_400:.3g} days, so a longer stop loses events;"
                " raise the broker's limit, or lower mqtt.session_days"
            )
        granted = await client.subscribe(
            [(topic, 1) for topic in self.settings.topics], timeout=_BEHIND_A_QUEUE_SECONDS
        )
        for topic, answer in zip(self.settings.topics, granted, strict=False):
            code = answer.value if isinstance(answer, ReasonCode) else cast(int, answer)
            if code >= _REFUSED:
                client.was_refused = True
                raise aiomqtt.MqttError(f"the broker refused the subscription to {topic}: {answer}")
            if code == 0:
                shortfall = f"only QoS 0 is granted on {topic}, so a stop or a crash loses events; allow QoS 1"
        self._shortfall = shortfall
        if self._former_topics:
            await client.unsubscribe(self._former_topics, timeout=_BEHIND_A_QUEUE_SECONDS)
        self.error = None
        self.connections += 1
        log.info("subscribed", broker=str(self.address), topics=list(self.settings.topics))

    async def _receive(self, client: BatchClient) -> None:
        previous = 0
        while True:
            messages, receipt = await client.receive()
            await self._commit(messages)
            client.acknowledge(receipt)
            # A commit costs as much as a hundred messages, so let some gather. None would if the broker is waiting
            # for us, and a full window shows as batches of one size.
            window_full = len(messages) == previous >= 10
            if not window_full and sum(len(payload or b"") for payload, _ in messages[:1000]) < 1 << 16:
                await asyncio.sleep(_LINGER_SECONDS)
            previous = len(messages)

    def _new_client(self) -> BatchClient:
        session: dict[str, Any] = {"clean_session": False}
        if self._versions[0] == ProtocolVersion.V5:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval = self._session_seconds
            properties.ReceiveMaximum = _WINDOW
            session = {"clean_start": False, "properties": properties}
        try:
            options = client_options(self.settings)  # for each connection, since certificates are renewed
        except ValueError as error:
            raise aiomqtt.MqttError(str(error)) from None
        identity: dict[str, Any] = {"identifier": self.settings.client_id, "protocol": self._versions[0]}
        return BatchClient(
            max_payload=MAX_MESSAGE_BYTES, keepalive=30, timeout=ANSWER_SECONDS, **options, **identity, **session
        )
