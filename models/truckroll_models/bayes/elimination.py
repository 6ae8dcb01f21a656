"""Variable elimination on symbols: it decides which tables meet in which order, and computes nothing."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from truckroll_models.bayes.contraction import MAX_AXES, Array
from truckroll_models.bayes.ordering import elimination_order

# A term is computed ahead for every value of the evidence if that takes no more multiplications than this.
TABULATED_CELLS = 2**17
# With many observed variables there are many such terms, and they share this.
_ALL_TABULATED_CELLS = 2**23


@dataclass(eq=False, slots=True)
class Term:
    """A table: one of the net's, a likelihood that comes with the query, or the contraction of two `operands`."""

    scope: tuple[int, ...]
    observed: tuple[int, ...] | None = None  # if it can be tabulated, the observed variables that it depends on
    table: Array | None = None  # its axes are `observed`, then `scope`
    operands: tuple["Term", ...] = ()
    maximised: bool = False
    work: int = 0


class Elimination:
    """The product of a net's tables, with the edges out of observed variables cut.

    Variables are numbers. Each method may be called once, and returns the terms that answer its question.
    """

    def __init__(
        self,
        families: Iterable[tuple[tuple[int, ...], Array]],
        sizes: Sequence[int],
        observed: Collection[int],
        soft: Iterable[int],
        max_cells: int,
    ) -> None:
        self.sizes = list(sizes)
        self.terms: list[Term] = []  # operands come before their results
        self._observed = set(observed)
        self._max_cells = max_cells
        self._tabulated_cells = min(TABULATED_CELLS, _ALL_TABULATED_CELLS // max(1, len(observed)))
        self._one = self._record(Term((), (), np.ones(())))
        self._product: list[Term] = []
        for scope, table in families:
            self._include(scope, table)
        self.likelihoods = [self._record(Term((self._unobserved(variable),))) for variable in soft]
        self._product += self.likelihoods

    def joint(self, targets: Sequence[int]) -> list[Term]:
        """P(targets, evidence)."""
        kept = [self._unobserved(variable) for variable in targets]
        return [self._eliminate(kept=kept)[0]]

    def marginals(self, targets: Sequence[int]) -> list[Term]:
        """P(target, evidence) for each, by one more pass that differentiates P(evidence) by every term."""
        wanted = [self._unobserved(variable) for variable in targets]
        total, buckets = self._eliminate()
        rest = {total: self._one}  # for each term, the product of everything else
        for term in self.terms[::-1]:
            if term.operands:
                for operand, other in (term.operands, term.operands[::-1]):
                    if operand is not self._one:
                        rest[operand] = self._contract(rest[term], other, operand.scope)
        homes = [min(buckets[variable], key=lambda term: self._cells(term.scope)) for variable in wanted]
        return [self._contract(home, rest[home], [variable]) for home, variable in zip(homes, wanted, strict=True)]

    def maximum(self, targets: Sequence[int]) -> list[Term]:
        """The maximum of P(targets, evidence), then a table for each target, which must be unobserved.

        The last axis of each is its target, and the other axes are targets that come earlier in the list.
        """
        best, buckets = self._eliminate(maximised=targets)
        chosen = set(targets)
        return [best] + [
            self._multiply(bucket, [*sorted(_span(bucket) - {variable}), variable])
            for variable, bucket in reversed(buckets.items())
            if variable in chosen
        ]

    def _eliminate(self, kept: Sequence[int] = (), maximised: Sequence[int] = ()) -> tuple[Term, dict[int, list[Term]]]:
        """The product over `kept`, and the terms that met as each other variable went."""
        summed = _span(self._product).difference(kept, maximised)
        scopes = [term.scope for term in self._product]
        order = elimination_order(scopes, [summed, maximised], self.sizes, self._max_cells)
        turn = {variable: i for i, variable in enumerate(order)}
        buckets: list[list[Term]] = [[] for _ in range(len(order) + 1)]

        def file(term: Term) -> None:
            buckets[min((turn[v] for v in term.scope if v in turn), default=-1)].append(term)

        for term in self._product:
            file(term)
        for variable, bucket in zip(order, buckets, strict=False):
            file(self._multiply(bucket, sorted(_span(bucket) - {variable}), maximised=variable not in summed))
        return self._multiply(buckets[-1], kept), dict(zip(order, buckets, strict=False))

    def _multiply(self, terms: list[Term], kept: Sequence[int], *, maximised: bool = False) -> Term:
        """Tabulated terms are merged among themselves first, since that work is done only once."""
        terms = sorted(terms, key=lambda term: (term.observed is None, self._cells(term.scope)))
        merged: list[Term] = []
        for i, term in enumerate(terms):
            last_pair = i == len(terms) - 1 and len(merged) == 1
            if merged and not last_pair and self._tabulated(merged[-1], term) is not None:
                term = self._contract(merged.pop(), term)
            merged.append(term)
        *others, last = sorted(merged, key=lambda term: self._cells(term.scope)) or [self._one]
        product = others[0] if others else self._one
        for term in others[1:]:
            product = self._contract(product, term)
        return self._contract(product, last, kept, maximised=maximised)

    def _contract(self, left: Term, right: Term, kept: Sequence[int] | None = None, *, maximised: bool = False) -> Term:
        span = _span([left, right])
        scope = tuple(sorted(span) if kept is None else (variable for variable in kept if variable in span))
        observed = self._tabulated(left, right)
        work = self._cells(span) * self._cells(observed or ())
        return self._record(Term(scope, observed, None, (left, right), maximised, work))

    def _tabulated(self, left: Term, right: Term) -> tuple[int, ...] | None:
        """The observed variables over which the product would be tabulated, or None if it must wait for a query."""
        if left.observed is None or right.observed is None:
            return None
        observed = tuple(sorted({*left.observed, *right.observed}))
        axes = [*observed, *_span([left, right])]
        cheap = self._cells(axes) <= self._tabulated_cells and len(axes) <= MAX_AXES
        return observed if cheap or not observed else None

    def _unobserved(self, variable: int) -> int:
        """The variable itself or, if it is observed and so has no axis left, a new one that copies it."""
        if variable not in self._observed:
            return variable
        self.sizes.append(self.sizes[variable])
        self._include((variable, len(self.sizes) - 1), np.eye(self.sizes[variable]))
        return len(self.sizes) - 1

    def _include(self, scope: tuple[int, ...], table: Array) -> None:
        observed = tuple(variable for variable in scope if variable in self._observed)
        hidden = tuple(variable for variable in scope if variable not in self._observed)
        table = table.transpose([scope.index(variable) for variable in observed + hidden])
        self._product.append(self._record(Term(hidden, observed, table)))

    def _record(self, term: Term) -> Term:
        self.terms.append(term)
        return term

    def _cells(self, scope: Iterable[int]) -> int:
        return math.prod(self.sizes[variable] for variable in scope)


def _span(terms: Iterable[Term]) -> set[int]:
    return {variable for term in terms for variable in term.scope}
