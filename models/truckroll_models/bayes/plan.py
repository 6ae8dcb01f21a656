"""An elimination made ready to run for any values of the same observed variables.

Whatever depends on few of them is tabulated at once, for all their values. A query looks those tables up and does the
contractions that are left, which for a handful of observed variables are none.
"""

import math
from collections.abc import Sequence
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from truckroll_models.bayes.contraction import Array, Operation, in_logs, log, sum_product
from truckroll_models.bayes.elimination import Elimination, Term

_LARGE_WORK = 2**12
_CHUNK_CELLS = 2**20


class Plan:
    """Computes `outputs`, as logarithms if `logs`. The evidence's values come in the order of `observed`."""

    def __init__(self, elimination: Elimination, outputs: list[Term], observed: Sequence[int], *, logs: bool) -> None:
        self.scopes = [term.scope for term in outputs]
        self._logs = logs
        needed = set(outputs)
        for term in reversed(elimination.terms):
            if term in needed:
                needed.update(term.operands)
        terms = [term for term in elimination.terms if term in needed]
        waiting = [term for term in terms if term.operands and term.observed is None]
        read = dict.fromkeys([*outputs, *(operand for term in waiting for operand in term.operands)])
        tables = self._tabulate([term for term in terms if term.observed is not None], set(read))

        position = {variable: i for i, variable in enumerate(observed)}
        self._tables = [(table, [position[v] for v in term.observed or ()]) for term, table in tables.items()]
        self._lookups = [(table, itemgetter(*at) if at else lambda _: ()) for table, at in self._tables]
        slot = {term: i for i, term in enumerate([*tables, *elimination.likelihoods, *waiting])}
        self._steps = [(self._operation(term), slot[term.operands[0]], slot[term.operands[1]]) for term in waiting]
        self._outputs = [slot[term] for term in outputs]

        self.cells = sum(table.size for table in tables.values())
        row_cells = sum(math.prod(elimination.sizes[variable] for variable in term.scope) for term in slot)
        self.chunk_rows = max(1, _CHUNK_CELLS // max(row_cells, *(term.work for term in waiting), 1))

    def run(self, states: Sequence[int], likelihoods: Sequence[Array]) -> list[Array]:
        """The outputs for one value of each observed variable."""
        return self._finish([table[pick(states)] for table, pick in self._lookups], likelihoods)

    def run_rows(self, states: Sequence[NDArray[np.intp]], likelihoods: Sequence[Array]) -> list[Array]:
        """The same with rows as a last axis, on the likelihoods too. Give it `chunk_rows` at a time."""
        tables = []
        for table, positions in self._tables:
            flat = states[positions[0]] if positions else np.zeros(1, np.intp)
            for size, position in zip(table.shape[1:], positions[1:], strict=False):
                flat = flat * size + states[position]
            rows = table.reshape(-1, *table.shape[len(positions) :]).take(flat, axis=0)
            tables.append(np.ascontiguousarray(np.moveaxis(rows, 0, -1)))
        return self._finish(tables, likelihoods)

    def _finish(self, slots: list[Array], likelihoods: Sequence[Array]) -> list[Array]:
        slots += map(log, likelihoods) if self._logs else likelihoods
        for operation, left, right in self._steps:
            slots.append(operation(slots[left], slots[right]))
        return [slots[i] for i in self._outputs]

    def _tabulate(self, terms: list[Term], read: set[Term]) -> dict[Term, Array]:
        """The tables that queries will `read`. The others are let go after their last use."""
        last_use = {operand: term for term in terms for operand in term.operands}
        tables: dict[Term, Array] = {}
        for term in terms:
            if term.table is not None:
                tables[term] = log(term.table) if self._logs else term.table
                continue
            tables[term] = self._operation(term)(*(tables[operand] for operand in term.operands))
            for operand in set(term.operands):
                if last_use[operand] is term and operand not in read:
                    del tables[operand]
        return {term: np.asarray(table, order="C") for term, table in tables.items()}

    def _operation(self, term: Term) -> Operation:
        ahead = term.observed is not None
        left, right, kept = ((*(t.observed or ()), *t.scope) if ahead else t.scope for t in (*term.operands, term))
        if self._logs:
            return in_logs(left, right, kept, np.maximum if term.maximised else np.logaddexp)
        return sum_product(left, right, kept, large=term.work > _LARGE_WORK)
