"""Evidence that comes and goes one variable at a time."""

from collections.abc import Iterable
from typing import Self

from numpy.typing import ArrayLike

from truckroll_models.bayes.contraction import Array
from truckroll_models.bayes.network import Explanation, Network
from truckroll_models.bayes.variable import State


class Case:
    """What is known so far, with a net's questions asked on it. Many cases can share one net, and its plans."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.evidence: dict[str, State] = {}
        self.soft: dict[str, Array] = {}

    def observe(self, name: str, state: State) -> Self:
        """Replaces what was known about `name`."""
        self.network.variable(name).state_index(state)
        self.soft.pop(name, None)
        self.evidence[name] = state
        return self

    def weigh(self, name: str, likelihood: ArrayLike) -> Self:
        """Replaces what was known about `name` with soft evidence: P(what was seen | state), for each state."""
        self.soft[name] = self.network.variable(name).likelihood(likelihood).copy()
        self.evidence.pop(name, None)
        return self

    def retract(self, name: str) -> Self:
        self.network.variable(name)
        self.evidence.pop(name, None)
        self.soft.pop(name, None)
        return self

    def marginal(self, name: str) -> dict[str, float]:
        return self.network.marginal(name, self.evidence, self.soft)

    def marginals(self, names: Iterable[str] | None = None) -> dict[str, dict[str, float]]:
        return self.network.marginals(names, self.evidence, self.soft)

    def joint(self, names: Iterable[str]) -> Array:
        return self.network.joint(names, self.evidence, self.soft)

    def probability(self) -> float:
        return self.network.probability(self.evidence, self.soft)

    def map(self, names: Iterable[str]) -> Explanation:
        return self.network.map(names, self.evidence, self.soft)

    def mpe(self) -> Explanation:
        return self.network.mpe(self.evidence, self.soft)
