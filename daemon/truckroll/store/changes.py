"""What moves the engine besides events and ticks. Each is an entry of the journal, so recovery applies it too."""

from typing import Any

import msgspec
from msgspec import Struct

from truckroll.clock import set_clock
from truckroll.decisions import Decision, Forecast
from truckroll.engine import Engine, recovery
from truckroll.settings.policy import Policy
from truckroll.store.snapshot import live_policy, stored_policy
from truckroll.topology import Node, Topology
from truckroll_models.fleet import Model

OPENING = b'{"change":'


class _Change(Struct, tag_field="change", tag=str.lower, omit_defaults=True):
    pass


class Reconfigure(_Change):
    """What is left out stays as it is."""

    nodes: Topology | None = None
    settings: Policy | None = None
    model: str | None = None  # a model file

    def apply(self, engine: Engine) -> list[Decision | Forecast]:
        kept = Topology() if engine.is_learning else engine.topology
        model = engine.model if self.model is None else Model.from_json(self.model.encode())
        return engine.reconfigure(kept if self.nodes is None else self.nodes, self.settings or engine.policy, model)


class SetClock(_Change):
    now: float
    is_jump: bool = False

    def apply(self, engine: Engine) -> list[Decision | Forecast]:
        set_clock(engine, self.now, self.is_jump)
        return engine.deciders.ledger.take()


class Agree(_Change):
    """Makes the engine agree with what the receivers have been told."""

    still_open: list[Decision]
    ended: list[str] = []  # ids of resolved decisions that the engine still has open
    finished: list[recovery.Finished] = []  # jobs that ended in a time that the engine has missed
    is_behind: bool = False  # the engine has yet to reach the time at which they were told

    def apply(self, engine: Engine) -> list[Decision | Forecast]:
        recovery.agree(engine.network, engine.deciders, self.still_open, self.ended, self.finished)
        return [] if self.is_behind else [*recovery.corrections(engine.deciders, self.still_open, engine.now or 0)]


Change = Reconfigure | SetClock | Agree


def encode(change: Change) -> bytes:
    return msgspec.json.encode(change, enc_hook=lambda it: it.nodes if isinstance(it, Topology) else stored_policy(it))


def decode(body: bytes) -> Change:
    """Raises ValueError."""

    def live(kind: type, plain: Any) -> object:
        return Topology(msgspec.convert(plain, list[Node])) if kind is Topology else live_policy(plain)

    change: Change = msgspec.json.decode(body, type=Change, dec_hook=live)
    return change
