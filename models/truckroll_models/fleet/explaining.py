"""Why a node's belief is what it is: the likeliest cause, since when, and what each kind of evidence did."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from truckroll_models import hmm
from truckroll_models.fleet.dynamics import INPUTS, Dynamics
from truckroll_models.fleet.filtering import Fleet, Posterior
from truckroll_models.fleet.signals import Floats
from truckroll_models.fleet.states import (
    CLEAR,
    CONDITION_OF,
    DAMAGE_OF,
    DARK,
    PING_PATTERN,
    SILENT,
    STATES,
    Damage,
    Outage,
)

_HEALTHY = np.eye(STATES)[0]
_SMALLEST = 1e-30  # likelihoods come from a record in single precision


def likeliest_state(fleet: Fleet, node: int, now: Posterior) -> tuple[Damage, Outage]:
    """The MAP state, with the rest of the network's message as soft evidence. `now` is from `Fleet.peek`."""
    soft = {"Before": fleet.belief[node], "Seen": now.message[0].ravel() / now.message[0].max()}
    best = fleet.dynamics.network.map(["Damage", "Outage"], fleet.dynamics.inputs_of(int(now.context[0])), soft)
    return Damage[best.assignment["Damage"].upper()], Outage[best.assignment["Outage"].upper()]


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
        """P(Damage) now, on `all` the evidence, and with each kind of it left out.

        Leaving out the pings leaves out everyone's, or a hub's children would say the same in its stead.
        """
        message, calls = self.message + _SMALLEST, self.calls + _SMALLEST
        # Pings cannot tell silent damage from none, so that ratio is the work of calls alone, here or below.
        only_calls, answering = calls.copy(), message[:, CLEAR] > 0.01 * message[:, DARK]
        only_calls[answering, SILENT] = (calls[:, CLEAR] * message[:, SILENT] / message[:, CLEAR])[answering]

        def damage(likelihoods: Floats, storm: NDArray[np.bool_] = self.storm, unset: str | None = None) -> float:
            values = dict(zip(("Plant", *INPUTS), np.unravel_index(self.context, dynamics.shape), strict=True))
            context = np.ravel_multi_index([value * (name != unset) for name, value in values.items()], dynamics.shape)
            inputs = (2 * context + storm).astype(np.int32)
            scaled = likelihoods / likelihoods.max(axis=1, keepdims=True) + _SMALLEST
            beliefs = hmm.smooth(_start(dynamics, inputs), dynamics.square, scaled, inputs, None, CONDITION_OF)
            return float(beliefs[-1] @ (DAMAGE_OF != Damage.NONE))

        return {
            "all": damage(message),
            "pings": damage(only_calls),
            "calls": damage(message / only_calls),
            "other nodes": damage((self.pings[:, PING_PATTERN[CLEAR]] + _SMALLEST) * calls),
            "weather": damage(message, np.zeros_like(self.storm), unset="Warned"),
            "maintenance": damage(message, unset="Sched"),
            "power": damage(message, unset="MainsLost"),
        }


def _start(dynamics: Dynamics, inputs: NDArray[np.int32]) -> Floats:
    return np.asarray(_HEALTHY @ dynamics.square[inputs[0]])
