"""What the HTTP handlers need from the daemon. The service provides it, so imports point one way."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from prometheus_client import Metric

from truckroll.engine.view import View
from truckroll.inputs.common.parsed import Parsed
from truckroll.outputs.sender import Health
from truckroll.settings.daemon import Settings
from truckroll.store import Store
from truckroll.store.models import ModelVersion, TrainingRun

T = TypeVar("T")


class Unmatched(NamedTuple):
    """A name that no node has."""

    name: str
    times: int
    last_seen: float


class Vitals(NamedTuple):
    """How the daemon's parts are doing at this moment. An error is None while its part works."""

    now: float
    clock_jump: float
    catching_up: bool
    reload_error: str | None
    broker: str
    broker_error: str | None
    broker_connections: int
    store_error: str | None
    store_bytes: int
    feeds: dict[str, str | None]  # the error of each feed that has answered or failed since the start
    receivers: list[Health]
    refused: Counter[str]  # before the engine saw them, by reason
    unmatched: list[Unmatched]  # the latest last
    refusals: Sequence[tuple[float, str, str, str]]  # the time, source, reason and cause of each; the latest last
    decisions_made: Counter[tuple[str, str]]  # by kind and status
    model: ModelVersion
    training_now: bool
    last_training: TrainingRun | None
    timings: Iterable[Metric]


class Backend(Protocol):
    """Only `settings`, `running`, `obstacles` and `absence` may be used while it is not running."""

    @property
    def settings(self) -> Settings: ...

    @property
    def running(self) -> bool: ...

    @property
    def store(self) -> Store: ...

    async def read(self, reading: Callable[[Store], T]) -> T:
        """Runs the function on its own thread and connection, so that a long query holds up no event."""

    def obstacles(self) -> list[str]:
        """Why the daemon is not ready."""

    def absence(self) -> str:
        """Why it is not running, and which daemon leads instead."""

    def view(self) -> View:
        """The engine's state. It is valid only until the next `await`."""

    def vitals(self) -> Vitals: ...

    def now(self) -> float:
        """The time that an operator's action would count at."""

    def translate(self, payload: bytes) -> Parsed: ...

    async def submit(self, parsed: Parsed, source: str) -> Counter[str]:
        """Returns, once committed, how many events the engine ignored for each reason. Raises Unavailable."""
