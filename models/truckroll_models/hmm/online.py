"""Filtering, one observation at a time."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from . import kernels
from .arrays import Floats, log
from .names import MISSING, Names
from .steps import predict
from .trellis import ImpossibleSequence


class Forecast(NamedTuple):
    states: dict[Hashable, float]
    symbols: dict[Hashable, float]


class Filter:
    """The belief about the present state, in constant memory. `HMM.filter` makes one."""

    def __init__(
        self, states: Names, symbols: Names, inputs: Names | None, initial: Floats, matrices: Floats, table: Floats
    ) -> None:
        self._states, self._symbols, self._inputs = states, symbols, inputs
        self._matrices, self._emissions = matrices, table[1:].T
        # In logarithms, so that no run of evidence, however long, can rule out a state for good.
        self._log_belief, self._log_matrices, self._log_table = log(initial), log(matrices), log(table)
        self.steps = 0
        self.log_likelihood = 0.0

    @property
    def belief(self) -> dict[Hashable, float]:
        """P(state | observations so far). Before the first, the initial distribution."""
        return self._states.label(np.exp(self._log_belief))

    def update(self, observation: Any, input: Hashable = None) -> dict[Hashable, float]:
        """Takes the next observation and returns the new belief. One that raises an error changes nothing."""
        prior, belief = self._log_belief.copy(), self._log_belief.copy()
        if self.steps:
            kernels.log_predict(belief, self._log_matrices[self._matrix(input)], prior)
        evidence = kernels.log_condition(prior, self._log_table[self._symbols.code(observation) - MISSING], belief)
        if evidence == -np.inf:
            raise ImpossibleSequence(0, self.steps)
        self._log_belief, self.steps, self.log_likelihood = belief, self.steps + 1, self.log_likelihood + evidence
        return self.belief

    def forecast(self, steps: int = 1, inputs: Any = None) -> Forecast:
        """The state and the symbol `steps` after the last observation. `inputs` is one for all, or one a step."""
        if steps < 0:
            raise ValueError("a forecast cannot look back")
        belief, skipped = np.exp(self._log_belief)[None], 0 if self.steps else 1  # nothing leads into the first step
        if self._inputs is None or not self._inputs.is_sequence(inputs):
            moves = max(steps - skipped, 0)
            matrix = self._matrices[self._matrix(inputs) if moves else 0]
            while moves:
                belief = predict(belief, matrix) if moves & 1 else belief
                matrix, moves = predict(matrix, matrix), moves >> 1
                matrix /= matrix.sum(axis=1, keepdims=True)  # or squaring would compound the rounding
        else:
            picks = self._inputs.encode(inputs)
            if len(picks) != steps:
                raise ValueError(f"there are {len(picks)} inputs for {steps} steps")
            for pick in picks[skipped:]:
                belief = predict(belief, self._matrices[pick])
        return Forecast(self._states.label(belief[0]), self._symbols.label(belief[0] @ self._emissions))

    def _matrix(self, input: Any) -> int:
        if self._inputs is not None:
            return self._inputs.code(input)
        if input is not None:
            raise ValueError("this model takes no inputs")
        return 0
