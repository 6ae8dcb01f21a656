"""Why a node's belief is what it is: the likeliest cause, since when, and what each kind of evidence did."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from truckroll_models import hmm
from truckroll_models.fleet.dynamics import INPUTS, Dynamics
from truckroll_models.fleet.filtering import Fleet, Posterior
from truckroll_models.fleet.signals import Floats
from truckroll_models.fleet.states import CLEAR, CONDITION_OF, DAMAGE_OF, PING_PATTERN, STATES, Damage, Outage

_HEALTHY = np.eye(STATES)[0]
_SMALLEST = 1e-30  # likelihoods come from a record in single precision


class Cause(NamedTuple):
    damage: Damage
    outage: Outage
    probability: float


def likeliest_cause(fleet: Fleet, node: int, now: Posterior) -> Cause:
    """The MAP state, with the rest of the network's message as soft evidence. `now` is from `Fleet.peek`."""
    soft = {"Before": fleet.belief[node], "Seen": now.message[0].ravel() / now.message[0].max()}
    best = fleet.dynamics.network.map(["Damage", "Outage"], fleet.dynamics.inputs_of(int(now.context[0])), soft)
    return Cause(Damage[best.assignment["Damage"].upper()], Outage[best.assignment["Outage"].upper()], best.probability)


class Episode(NamedTuple):
    """One node's recent steps, from a time when it was healthy."""

    context: NDArray[np.int32]
    storm: NDArray[np.bool_]
    pings: Floats  # [step, pattern]
    calls: Floats  # [step, condition]
    message: Floats  # [step, condition]: those two, and the word of the nodes above and below

    def steps_in_trouble(self, dynamics: Dynamics) -> int:
        """How long the node has been in trouble, on the likeliest path."""
        inputs = (2 * self.context + self.storm).astype(np.int32)
        path = hmm.viterbi(
            _start(dynamics, inputs), dynamics.square, self.message + _SMALLEST, inputs, None, CONDITION_OF
        ).path
        return len(path) - 1 - int(np.flatnonzero(path == 0).max(initial=-1))

    def damage_without(self, dynamics: Dynamics) -> dict[str, float]:
        """P(Damage) now, on `all` the evidence, and with each kind of it left out."""
        pings = self.pings[:, PING_PATTERN[CLEAR]]
        own = pings * self.calls
        others = np.divide(self.message, own, out=np.ones_like(own), where=own > _SMALLEST)
        others = np.where(own > _SMALLEST, others, others.max(axis=1, where=own > _SMALLEST, initial=0, keepdims=True))

        def damage(likelihoods: Floats, storm: NDArray[np.bool_] = self.storm, unset: str | None = None) -> float:
            values = dict(zip(("Plant", *INPUTS), np.unravel_index(self.context, dynamics.shape), strict=True))
            context = np.ravel_multi_index([value * (name != unset) for name, value in values.items()], dynamics.shape)
            inputs = (2 * context + storm).astype(np.int32)
            beliefs = hmm.smooth(
                _start(dynamics, inputs), dynamics.square, likelihoods + _SMALLEST, inputs, None, CONDITION_OF
            )
            return float(beliefs[-1] @ (DAMAGE_OF != Damage.NONE))

        return {
            "all": damage(self.message),
            "pings": damage(self.calls * others),
            "calls": damage(pings * others),
            "other nodes": damage(own),
            "weather": damage(self.message, np.zeros_like(self.storm), unset="Warned"),
            "maintenance": damage(self.message, unset="Sched"),
            "power": damage(self.message, unset="MainsLost"),
        }


def _start(dynamics: Dynamics, inputs: NDArray[np.int32]) -> Floats:
    return np.asarray(_HEALTHY @ dynamics.square[inputs[0]])
