"""Discrete Bayes nets, and the questions that they answer exactly."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from truckroll_models.bayes.contraction import Array, log
from truckroll_models.bayes.elimination import Elimination, Term
from truckroll_models.bayes.errors import BadNetwork, BayesError, ImpossibleEvidence, TooLarge, unknown
from truckroll_models.bayes.factor import Factor
from truckroll_models.bayes.plan import Plan
from truckroll_models.bayes.variable import State, Variable

Evidence = Mapping[str, State]
Columns = Mapping[str, ArrayLike]
_Question = Callable[[Elimination, Sequence[int]], list[Term]]

MAX_BYTES = 2**31
# Below this, terms that matter may have underflowed, so the query is done again in logarithms.
_SMALLEST_SAFE = 1e-250
_CACHED_CELLS = 2**24
_CACHED_PLANS = 1024


class Explanation(NamedTuple):
    """The most probable states of some variables, and P(assignment | evidence)."""

    assignment: dict[str, str]
    probability: float


class Network:
    """A Bayes net. Add parents before their children.

    In every question, `evidence` maps variables to their observed states, and `soft` maps variables to a likelihood
    for each state. A question whose tables would take more than `max_bytes` raises TooLarge before any is made.
    """

    def __init__(self, *, max_bytes: int = MAX_BYTES) -> None:
        self.max_bytes = max_bytes
        self._variables: dict[str, Variable] = {}
        self._plans: dict[tuple[object, ...], Plan] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_plans": {}}

    def add(
        self,
        name: str,
        states: Sequence[str] = ("false", "true"),
        parents: Sequence[str] = (),
        table: ArrayLike = (),
    ) -> Self:
        """Adds a variable with `table[parent states..., state]` = P(state | parents).

        With two states the last axis may be left out. The entries are then the probabilities of the second state.
        """
        if name in self._variables:
            raise BadNetwork(f"there is already a variable {name!r}")
        if name in _names(parents):
            raise BadNetwork(f"{name} is its own parent, which is a cycle")
        above = [self.variable(parent) for parent in _names(parents)]
        self._variables[name] = Variable(len(self._variables), name, states, above, table)
        return self

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(self._variables)

    def variable(self, name: str) -> Variable:
        if name not in self._variables:
            raise unknown(name, "a variable of the net", self._variables)
        return self._variables[name]

    def states(self, name: str) -> tuple[str, ...]:
        return self.variable(name).states

    def parents(self, name: str) -> tuple[str, ...]:
        return tuple(parent.name for parent in self.variable(name).parents)

    def factor(self, name: str) -> Factor:
        """A copy of P(name | parents)."""
        return Factor({each: self.states(each) for each in (*self.parents(name), name)}, self.variable(name).table)

    def marginal(self, name: str, evidence: Evidence | None = None, soft: Columns | None = None) -> dict[str, float]:
        """P(name | evidence), by state."""
        [weights], _ = self._weigh(Elimination.joint, (name,), evidence or {}, soft or {})
        return _by_state(self._variables[name], weights)

    def marginals(
        self, names: Iterable[str] | None = None, evidence: Evidence | None = None, soft: Columns | None = None
    ) -> dict[str, dict[str, float]]:
        """The marginal of each of `names`, by default every unobserved variable, in two passes over the net."""
        evidence = evidence or {}
        names = tuple(name for name in self._variables if name not in evidence) if names is None else _names(names)
        if not names:
            self.joint((), evidence, soft)  # the evidence is checked all the same
            return {}
        try:
            tables, _ = self._weigh(Elimination.marginals, names, evidence, soft or {})
        except TooLarge:  # one at a time, more of the net can be pruned
            deepest_first = sorted(names, key=lambda name: -self._variables[name].number)  # to fail early, if at all
            found = {name: self.marginal(name, evidence, soft) for name in deepest_first}
            return {name: found[name] for name in names}
        return {name: _by_state(self._variables[name], weights) for name, weights in zip(names, tables, strict=True)}

    def joint(
        self,
        names: Iterable[str],
        evidence: Evidence | None = None,
        soft: Columns | None = None,
        *,
        rows: Columns | None = None,
    ) -> Array:
        """P(names | evidence), with an axis for each name.

        `rows` maps variables to equally long columns of state indices or names, and gives the result a first axis.
        `evidence` then holds in every row, and a likelihood in `soft` may be one for each row.
        """
        if rows is not None:
            posterior, log_evidence = self._weigh_rows(_names(names), evidence or {}, soft or {}, rows)
            if np.isneginf(log_evidence).any():
                raise ImpossibleEvidence(f"the evidence in row {log_evidence.argmin()} is impossible in this net")
            return posterior
        [weights], _ = self._weigh(Elimination.joint, _names(names), evidence or {}, soft or {})
        return np.asarray(weights / weights.sum())

    @overload
    def log_probability(self, evidence: Evidence | None = None, soft: Columns | None = None) -> float: ...
    @overload
    def log_probability(
        self, evidence: Evidence | None = None, soft: Columns | None = None, *, rows: Columns
    ) -> Array: ...
    def log_probability(
        self, evidence: Evidence | None = None, soft: Columns | None = None, *, rows: Columns | None = None
    ) -> float | Array:
        """ln P(evidence), or that of each of the `rows`. Impossible evidence gives -inf."""
        if rows is not None:
            return self._weigh_rows((), evidence or {}, soft or {}, rows)[1]
        try:
            [weight], log_scale = self._weigh(Elimination.joint, (), evidence or {}, soft or {})
        except ImpossibleEvidence:
            return -math.inf
        return math.log(weight) + log_scale

    def probability(self, evidence: Evidence | None = None, soft: Columns | None = None) -> float:
        """P(evidence), with each outcome weighted by its likelihoods in `soft`."""
        return math.exp(self.log_probability(evidence, soft))

    def map(self, names: Iterable[str], evidence: Evidence | None = None, soft: Columns | None = None) -> Explanation:
        """The most probable states of `names` together, with all other variables summed out."""
        names, evidence, soft = _names(names), evidence or {}, soft or {}
        free = tuple(name for name in names if name not in evidence)
        plan = self._plan(Elimination.maximum, free, evidence, soft, True)
        states = self._state_indices(evidence)
        best, *tables = plan.run(states, [self.variable(name).likelihood(soft[name]) for name in soft])
        if best == -math.inf:
            raise _impossible(evidence, soft)
        chosen = {self._variables[name].number: state for name, state in zip(evidence, states, strict=True)}
        for (*earlier, number), table in zip(plan.scopes[1:], tables, strict=True):
            chosen[number] = int(table[tuple(chosen[each] for each in earlier)].argmax())
        assignment = {name: self.states(name)[chosen[self._variables[name].number]] for name in names}
        return Explanation(assignment, min(1.0, math.exp(best - self.log_probability(evidence, soft))))

    def mpe(self, evidence: Evidence | None = None, soft: Columns | None = None) -> Explanation:
        """The most probable explanation: a state for every variable, the observed ones too."""
        return self.map(self._variables, evidence, soft)

    def _weigh(
        self, question: _Question, names: tuple[str, ...], evidence: Evidence, soft: Columns
    ) -> tuple[list[Array], float]:
        """Tables of P(names, evidence) / scale, and the logarithm of the scale."""
        plan = self._plan(question, names, evidence, soft, False)
        states = self._state_indices(evidence)
        likelihoods, log_scale = self._likelihoods(soft) if soft else ([], 0.0)
        tables = plan.run(states, likelihoods)
        if tables[0].item(0) > _SMALLEST_SAFE or tables[0].max() > _SMALLEST_SAFE:
            return tables, float(log_scale)
        tables = self._plan(question, names, evidence, soft, True).run(states, likelihoods)
        peak = tables[0].max()
        if peak == -math.inf:
            raise _impossible(evidence, soft)
        return [np.exp(table - peak) for table in tables], float(log_scale + peak)

    def _weigh_rows(
        self, names: tuple[str, ...], evidence: Evidence, soft: Columns, rows: Columns
    ) -> tuple[Array, Array]:
        """P(names | evidence) and ln P(evidence) for each row."""
        columns, count = self._columns(evidence, rows)
        likelihoods, log_scale = self._likelihoods(soft, count)
        likelihoods = [np.broadcast_to(each, (count, each.shape[-1])).T for each in likelihoods]
        shape = [len(self.states(name)) for name in names]
        if 8 * count * math.prod(shape) > self.max_bytes:
            raise TooLarge(f"the answer for {count:,} rows needs more memory than is allowed; ask for fewer at a time")

        def run(plan: Plan, chunk: slice | NDArray[np.intp]) -> Array:
            [table] = plan.run_rows(
                [each[chunk] for each in columns.values()], [each[:, chunk] for each in likelihoods]
            )
            return table.reshape(math.prod(shape), -1)

        weights, log_peak = np.empty((math.prod(shape), count)), np.zeros(count)
        plan = self._plan(Elimination.joint, names, columns, soft, False)
        for start in range(0, count, plan.chunk_rows):
            chunk = slice(start, start + plan.chunk_rows)
            weights[:, chunk] = run(plan, chunk)
        totals = weights.sum(axis=0)
        if (tiny := np.flatnonzero(totals <= _SMALLEST_SAFE)).size:
            plan = self._plan(Elimination.joint, names, columns, soft, True)
            for some in np.split(tiny, range(plan.chunk_rows, len(tiny), plan.chunk_rows)):
                logs = run(plan, some)
                log_peak[some] = logs.max(axis=0)
                weights[:, some] = np.exp(logs - np.nan_to_num(log_peak[some]))
            totals = np.maximum(weights.sum(axis=0), _SMALLEST_SAFE)
        weights /= totals
        return weights.T.reshape(count, *shape), log(totals) + log_peak + log_scale

    def _columns(self, evidence: Evidence, rows: Columns) -> tuple[dict[str, NDArray[np.intp]], int]:
        columns = {name: self.variable(name).state_indices(column) for name, column in rows.items()}
        lengths = {name: len(column) for name, column in columns.items()}
        if len(set(lengths.values())) != 1:
            raise BayesError(f"`rows` needs one or more columns of the same length, and has {lengths}")
        count = max(lengths.values())
        for name, state in zip(evidence, self._state_indices(evidence), strict=True):
            if name in columns:
                raise BayesError(f"{name} is in both `evidence` and `rows`")
            columns[name] = np.broadcast_to(np.intp(state), count)
        return columns, count

    def _likelihoods(self, soft: Columns, rows: int | None = None) -> tuple[list[Array], Array | float]:
        """Scaled to a peak of 1, so that no product overflows, with the logarithm of all that was taken out."""
        given = [self.variable(name).likelihood(weights, rows) for name, weights in soft.items()]
        scaled = [each / each.max(axis=-1, keepdims=True) for each in given]
        return scaled, sum((np.log(each.max(axis=-1)) for each in given), 0.0)

    def _state_indices(self, evidence: Evidence) -> list[int]:
        variables = self._variables
        try:
            return [variables[name].index[state] for name, state in evidence.items()]
        except KeyError:  # again, slowly, for the message
            return [self.variable(name).state_index(state) for name, state in evidence.items()]

    def _plan(
        self, question: _Question, names: tuple[str, ...], observed: Iterable[str], soft: Iterable[str], logs: bool
    ) -> Plan:
        key = (question, names, logs, *observed, None, *soft)
        if plan := self._plans.get(key):
            return plan
        if len(set(names)) < len(names):
            raise BayesError(f"a variable is asked for twice in {', '.join(names)}")
        targets, seen, weighted = ([self.variable(name).number for name in each] for each in (names, observed, soft))
        families = [
            ((*(parent.number for parent in variable.parents), variable.number), variable.table)
            for variable in self._with_ancestors([*names, *observed, *soft])
        ]
        sizes = [len(variable.states) for variable in self._variables.values()]
        elimination = Elimination(families, sizes, seen, weighted, self.max_bytes // 8)
        plan = Plan(elimination, question(elimination, targets), seen, logs=logs)
        held = list(self._plans.values())
        if len(held) >= _CACHED_PLANS or sum(each.cells for each in held) > _CACHED_CELLS:
            self._plans.clear()
        self._plans[key] = plan
        return plan

    def _with_ancestors(self, names: Iterable[str]) -> list[Variable]:
        """The only variables that matter: the tables of all others sum to 1."""
        wanted = set(names)
        for variable in reversed(self._variables.values()):
            if variable.name in wanted:
                wanted.update(parent.name for parent in variable.parents)
        return [variable for variable in self._variables.values() if variable.name in wanted]


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _by_state(variable: Variable, weights: Array) -> dict[str, float]:
    values = weights.tolist()
    total = sum(values)
    return {state: value / total for state, value in zip(variable.states, values)}  # noqa: B905 - a keyword slows `zip` by half


def _impossible(evidence: Evidence, soft: Columns) -> ImpossibleEvidence:
    parts = [f"{name}={state}" for name, state in evidence.items()] + [f"soft evidence on {name}" for name in soft]
    listed = ", ".join(parts[:12]) + (", ..." if len(parts) > 12 else "")
    return ImpossibleEvidence(f"the evidence is impossible in this net: {listed} has probability 0")
