"""Tables over named variables, for working through an inference by hand."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from truckroll_models.bayes.contraction import sum_product
from truckroll_models.bayes.errors import BayesError, ImpossibleEvidence, unknown


class Factor:
    """A number for each combination of states. `variables` gives each axis of `values` its name and states."""

    def __init__(self, variables: Mapping[str, Sequence[str]], values: ArrayLike) -> None:
        self.variables = {name: tuple(states) for name, states in variables.items()}
        self.values = np.array(values, float)
        shape = tuple(map(len, self.variables.values()))
        if self.values.shape != shape:
            raise BayesError(f"the values have the shape {self.values.shape}, and the variables need {shape}")
        if not (np.isfinite(self.values) & (self.values >= 0)).all():
            raise BayesError("a factor's values must be finite and not negative")

    def __repr__(self) -> str:
        return f"Factor({self.variables}, {self.values.tolist()})"

    def __mul__(self, other: "Factor") -> Self:
        for name, states in other.variables.items():
            if self.variables.get(name, states) != states:
                raise BayesError(
                    f"{name} has the states {self.variables[name]} in one factor and {states} in the other"
                )
        variables = self.variables | other.variables
        multiply = sum_product(list(self.variables), list(other.variables), list(variables))
        return type(self)(variables, multiply(self.values, other.values))

    def sum_out(self, *names: str) -> Self:
        return self._without(names, self.values.sum(self._axes(names)))

    def max_out(self, *names: str) -> Self:
        return self._without(names, self.values.max(self._axes(names)))

    def given(self, evidence: Mapping[str, str]) -> Self:
        """The part that agrees with the evidence. Variables that the factor lacks are ignored."""
        index: list[int | slice] = []
        for name, states in self.variables.items():
            if name in evidence and evidence[name] not in states:
                raise unknown(evidence[name], f"a state of {name}", states)
            index.append(states.index(evidence[name]) if name in evidence else slice(None))
        return self._without(list(evidence), self.values[tuple(index)])

    def normalised(self) -> Self:
        if not self.values.any():
            raise ImpossibleEvidence("every value of the factor is 0")
        return type(self)(self.variables, self.values / self.values.sum())

    def _axes(self, names: Sequence[str]) -> tuple[int, ...]:
        for name in names:
            if name not in self.variables:
                raise unknown(name, "a variable of the factor", self.variables)
        return tuple(axis for axis, name in enumerate(self.variables) if name in names)

    def _without(self, names: Sequence[str], values: ArrayLike) -> Self:
        return type(self)({name: states for name, states in self.variables.items() if name not in names}, values)
