"""An engine as a stored snapshot, and back."""

from typing import Any

import msgspec
import numpy as np
import structlog
from pydantic import ValidationError

from truckroll.engine import Engine
from truckroll.engine.state import State
from truckroll.settings.policy import Policy
from truckroll.store.formats import snapshot
from truckroll.topology import Node, Topology
from truckroll_models.arrays import Records, Singles
from truckroll_models.fleet import Model
from truckroll_models.fleet.states import STATES, Cause

log = structlog.get_logger()


def encode(engine: Engine) -> bytes:
    state, arrays = engine.export()
    arrays |= {name: _named(arrays[name]) for name in arrays if name.endswith("belief")}
    nodes, model = msgspec.Raw(msgspec.json.encode(engine.topology.nodes)), msgspec.Raw(engine.model.to_json())
    setup = snapshot.StoredSetup(nodes, stored_policy(engine.policy), model)
    return snapshot.write(snapshot.Snapshot(setup, msgspec.to_builtins(state, str_keys=True), arrays))


def decode(blob: bytes, known: Topology | None = None) -> Engine:
    """Raises ValueError. If it has the `known` node table, it shares that."""
    setup, state, arrays = snapshot.read(blob)
    arrays |= {name: _unnamed(arrays[name]) for name in arrays if name.endswith("belief")}
    return Engine.restore(*_live(setup, known), msgspec.convert(state, State, str_keys=True), arrays)


def decode_setup(blob: bytes) -> tuple[Topology, Policy, Model]:
    """Raises ValueError."""
    return _live(snapshot.read_setup(blob))


def _named(belief: Singles) -> Records:
    """The belief with a named field for each state, so that the model may add and reorder them."""
    return np.ascontiguousarray(belief).view([(cause.name.lower(), belief.dtype) for cause in Cause])[:, 0]


def _unnamed(stored: Records) -> Singles:
    belief = np.zeros((len(stored), STATES), np.float32)
    for name in stored.dtype.names or ():
        belief[:, Cause[name.upper()]] = stored[name]
    return belief


def _live(setup: snapshot.StoredSetup, known: Topology | None = None) -> tuple[Topology, Policy, Model]:
    if known is None or msgspec.json.encode(known.nodes) != bytes(setup.nodes):
        known = Topology(msgspec.json.decode(setup.nodes, type=list[Node]))
    return known, live_policy(setup.settings), Model.from_json(bytes(setup.model))


def stored_policy(policy: Policy) -> dict[str, Any]:
    return policy.model_dump(mode="json", include=set(Policy.model_fields))


def live_policy(settings: dict[str, Any]) -> Policy:
    """The settings file takes over moments later, so a stored key that is no longer valid must not block the start."""
    try:
        return Policy.model_validate(settings)
    except ValidationError as error:
        place = error.errors()[0]["loc"][:2]
    table = settings[str(place[0])] if len(place) == 2 else None
    if isinstance(table, dict) and place[1] in table:
        del table[place[1]]
    elif not place or settings.pop(str(place[0]), ...) is ...:
        raise ValueError("the stored settings are unreadable")
    log.warning("a stored setting is no longer valid, so recovery takes its default", key=".".join(map(str, place)))
    return live_policy(settings)
