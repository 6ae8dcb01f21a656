"""Applies the journal's entries to the engine. Recovery is the same, from the last snapshot on."""

import time
from typing import NamedTuple, get_args

from truckroll.decisions import Decision, Forecast
from truckroll.engine import Engine, recovery
from truckroll.events import Acknowledge, Event, Reading
from truckroll.learning import watched_nodes
from truckroll.store import DamagedState, Store, snapshot
from truckroll.store.database import CALLER_KEY
from truckroll.store.journal import Entry, encode_events
from truckroll.topology import Topology
from truckroll_models.fleet import Model

_READINGS = frozenset(get_args(Reading))  # quicker than isinstance

Rejected = list[tuple[Event, str]]


class Applied(NamedTuple):
    decisions: list[Decision]
    rejected: Rejected


class LiveEngine:
    """The engine after the entry `seq`, with the history for training that it has gathered since the last snapshot."""

    def __init__(self, engine: Engine, seq: int = 0) -> None:
        self.engine, self.seq = engine, seq
        self.history = bytearray()
        self.entries = 0
        self.seconds = 0.0  # about what a recovery would spend on those entries
        self.unreadable: list[str] = []  # what its recovery had to leave out
        self._watched = watched_nodes(engine.topology)

    def apply(self, entry: Entry) -> Applied:
        began, rejected, topology = time.thread_time(), [], self.engine.topology
        self.engine.on_reject = lambda event, reason: rejected.append((event, reason))
        if entry.change:
            output = entry.change.apply(self.engine)
            self._watched = self._watched if self.engine.topology is topology else watched_nodes(self.engine.topology)
        elif entry.events:
            output = self.engine.feed(entry.events, entry.received)
            kept = Entry(self._for_training(entry.events, rejected), entry.received)
            self.history += encode_events(kept.dated(self.seq + 1))
        else:
            output = [] if entry.received is None else self.engine.tick(entry.received)
        self.seq, self.entries = self.seq + 1, self.entries + 1
        self.seconds += time.thread_time() - began
        return Applied([each for each in output if not isinstance(each, Forecast)], rejected)

    def _for_training(self, events: list[Event], rejected: Rejected) -> list[Event]:
        if (watched := self._watched) is not None:
            events = [
                event for event in events if type(event) not in _READINGS or getattr(event, "node", None) in watched
            ]
        if useless := {id(event) for event, reason in rejected if type(event) in _READINGS or reason == "future"}:
            events = [event for event in events if id(event) not in useless]
        return events


def recover(store: Store, known: Topology | None = None) -> LiveEngine | None:
    """The engine as it was at the last commit, or None in a new store. It only reads."""
    try:
        if (saved := store.journal.snapshot()) is None:
            if store.journal.last:
                raise ValueError("the snapshot is missing")
            return None
        # The key and the model are checked now, so that damage is found before anything has been written.
        bytes.fromhex(store.notes.text(CALLER_KEY) or "")
        if chosen := store.models.chosen():
            Model.from_json(store.models.body(chosen.version))
        live = LiveEngine(snapshot.decode(saved.engine, known), saved.seq)
        for _, entry in store.journal.entries(saved.seq, live.unreadable.append):
            _adopt_acknowledged(live.engine, entry, store)
            live.apply(entry)
        if live.seq != store.journal.last:
            raise ValueError(live.unreadable[-1] if live.unreadable else "the journal has a gap")
    except ValueError as error:
        raise DamagedState(store.db.place, error) from None
    return live


def _adopt_acknowledged(engine: Engine, entry: Entry, store: Store) -> None:
    """After an upgrade the replay may have opened the decision under another id, or not yet."""
    if Acknowledge in map(type, entry.events):
        wanted = {event.decision for event in entry.events if isinstance(event, Acknowledge)}
        for decision_id in sorted(wanted - {decision.id for decision in engine.open_decisions()}):
            if (timeline := store.decisions.timeline(decision_id)) and timeline[-1].status != "resolved":
                recovery.adopt(engine.network, engine.deciders, timeline[:1])
