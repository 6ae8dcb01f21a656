"""Chooses the order in which variables are eliminated, which decides the size of every table."""

import heapq
import math
from collections.abc import Collection, Iterable, Sequence

from truckroll_models.bayes.contraction import MAX_AXES
from truckroll_models.bayes.errors import TooLarge


def elimination_order(
    scopes: Iterable[Sequence[int]], stages: Iterable[Collection[int]], sizes: Sequence[int], max_cells: int
) -> list[int]:
    """The variables of each stage in turn, always taking the one that links the fewest unlinked neighbours.

    Raises TooLarge as soon as the tables, with that of the variables left over, pass `max_cells` in all.
    """
    neighbours: dict[int, set[int]] = {}
    for scope in scopes:
        for variable in scope:
            neighbours.setdefault(variable, set()).update(other for other in scope if other != variable)

    def cost(variable: int) -> tuple[float, float, int]:
        around = neighbours[variable]
        if len(around) >= MAX_AXES:  # hopeless for now, and counting a hub's links would take quadratic time
            return math.inf, math.inf, variable
        unlinked = sum(len(around - neighbours[other]) - 1 for other in around)
        return unlinked, sizes[variable] * math.prod(sizes[other] for other in around), variable

    budget: float = max_cells

    def spend(cells: float) -> None:
        nonlocal budget
        budget -= cells
        if budget < 0:
            raise TooLarge(
                f"an exact answer needs more than the {max_cells * 8 / 2**20:,.0f} MiB of memory allowed: "
                "the net is too densely connected, or too many variables are asked for together"
            )

    order = []
    for stage in stages:
        current = {variable: cost(variable) for variable in stage}
        heap = sorted(current.values())
        while heap:
            _, cells, variable = entry = heapq.heappop(heap)
            if current.get(variable) != entry:
                continue
            spend(cells)
            order.append(variable)
            del current[variable]
            around = neighbours.pop(variable)
            affected = set(around)
            for other in around:
                neighbours[other].discard(variable)
                for linked in around - neighbours[other] - {other}:
                    neighbours[other].add(linked)
                    affected |= neighbours[other] & neighbours[linked]
            for other in affected:
                if other in current:
                    current[other] = cost(other)
                    heapq.heappush(heap, current[other])
    spend(math.prod(min(sizes[variable], max_cells) for variable in list(neighbours)[:MAX_AXES]))
    return order
