"""One variable of a net, and the checks on what is said about it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from truckroll_models.bayes.contraction import Array
from truckroll_models.bayes.errors import BadNetwork, BayesError, ImpossibleEvidence, unknown

State = str | bool

# Published nets round their entries. Rows this close to 1 are rescaled, because pruning relies on exact sums.
ROW_TOLERANCE = 1e-4


class Variable:
    """`table[parent states..., state]` is P(state | parents)."""

    def __init__(
        self, number: int, name: str, states: Sequence[str], parents: Sequence["Variable"], table: ArrayLike
    ) -> None:
        self.number = number
        self.name = name
        self.states = tuple(states)
        self.parents = tuple(parents)
        if isinstance(states, str) or not self.states:
            raise BadNetwork(f"{name} needs a list of one or more states")
        for kind, names in (("state", self.states), ("parent", [parent.name for parent in parents])):
            for repeated in (repeated for repeated, count in Counter(names).items() if count > 1):
                raise BadNetwork(f"{name} lists the {kind} {repeated!r} twice")
        self.table = self._checked(table)
        self.table.flags.writeable = False  # plans are computed from it
        self.index: dict[State, int] = {state: i for i, state in enumerate(self.states)}
        if sorted(str(state).lower() for state in self.states) == ["false", "true"]:
            self.index |= {str(state).lower() == "true": i for i, state in enumerate(self.states)}

    def state_index(self, state: State) -> int:
        if state not in self.index:
            raise unknown(state, f"a state of {self.name}", self.states)
        return self.index[state]

    def state_indices(self, column: ArrayLike) -> NDArray[np.intp]:
        """A column of state indices, names or booleans, as indices."""
        values = np.asarray(column)
        if values.ndim != 1 or (values.size and values.dtype.kind not in "iubUO"):
            raise BayesError(f"the rows of {self.name} must be a flat list of state names or whole numbers")
        if values.dtype.kind in "iu":
            if values.size and not 0 <= values.min() <= values.max() < len(self.states):
                row = int(np.argmax((values < 0) | (values >= len(self.states))))
                raise BayesError(f"row {row}: {self.name} has states 0 to {len(self.states) - 1}, not {values[row]}")
            return values.astype(np.intp, copy=False)
        indices = np.full(len(values), -1, np.intp)
        for state, i in self.index.items():
            if isinstance(state, bool) == (values.dtype.kind == "b"):
                indices += (values == state) * (i + 1)
        for row in np.flatnonzero(indices < 0).tolist():
            indices[row] = self.state_index(values.item(row))
        return indices

    def likelihood(self, weights: ArrayLike, rows: int | None = None) -> Array:
        """Soft evidence, checked: a weight for each state, or with `rows` perhaps such a list for each row."""
        values = np.asarray(weights, float)
        if values.shape not in ((len(self.states),), (rows, len(self.states))):
            raise BayesError(f"soft evidence on {self.name} needs {len(self.states)} weights, not shape {values.shape}")
        if not (np.isfinite(values) & (values >= 0)).all():
            raise BayesError(f"soft evidence on {self.name} must be finite and not negative")
        if not values.any(axis=-1).all():
            raise ImpossibleEvidence(f"the soft evidence on {self.name} rules out every state")
        return values

    def _checked(self, given: ArrayLike) -> Array:
        rows = tuple(len(parent.states) for parent in self.parents)
        try:
            table = np.asarray(given, float)
        except (TypeError, ValueError):
            raise BadNetwork(f"the table of {self.name} is not a regular array of numbers") from None
        if len(self.states) == 2 and table.shape == rows:
            table = np.stack([1 - table, table], axis=-1)
        if table.shape != (*rows, len(self.states)):
            raise BadNetwork(f"the table of {self.name} has the shape {table.shape}, not {(*rows, len(self.states))}")
        totals: Array = table.sum(axis=-1, keepdims=True)
        for bad, fault in (
            (~(table >= 0), "has an entry that is not between 0 and 1"),
            (np.abs(totals - 1) > ROW_TOLERANCE, "sums to {:.6g}, not 1"),
        ):
            if bad.any():
                row = tuple(np.argwhere(bad)[0, :-1])
                where = ", ".join(
                    f"{parent.name}={parent.states[i]}" for parent, i in zip(self.parents, row, strict=True)
                )
                raise BadNetwork(f"P({self.name}{where and ' | '}{where}) {fault.format(totals[row].item())}")
        return np.asarray(table / totals)
