"""The search for weights."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any, Literal, get_args

import numpy as np
from scipy.optimize import Bounds, minimize
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped, unused-ignore]

from .grammar import Grammar, Objective, Prior
from .tableaux import Floats, TableauError, Tableaux, Violations

Method = Literal["lbfgsb", "cg", "gd"]

_RESTARTS, DEFAULT_EPOCHS = 200, 1000
_RANDOM_WEIGHTS = 1, 10
# The objective is in nats over all the data, so these hold whatever the counts are.
_ROUGH, _TIGHT = 1e-4, 1e-15  # the least relative gain of an iteration
_FLAT = 1e-6  # the gradient at which to stop, in violations
_PERFECT, _DIVERGED = 1e-4, 1e100
_ROUNDING = 1e-7
_MAX_ITERATIONS, _POLISHES = 10_000, 5
_THREADS = ThreadpoolController()


class Fit(Grammar):
    """The grammar that `fit` found."""

    def __init__(self, tableaux: Tableaux, weights: Floats, restarts: int, epoch: int | None) -> None:
        super().__init__(tableaux, weights)
        self.restarts = restarts
        """How many were used."""
        self.epoch = epoch
        """For gradient descent, the epoch from 0 in which the data was learned, or -1."""


def fit(
    tableaux: Tableaux,
    *,
    method: Method = "lbfgsb",
    initial: Violations | Literal["random"] = 1.0,
    prior: Prior | None = None,
    negative: bool = False,
    restarts: int | None = None,
    seed: int = 0,
    rate: float | None = None,
    epochs: int = DEFAULT_EPOCHS,
) -> Fit:
    """Finds the weights under which the observed outputs are likeliest.

    Hidden structure makes local optima, so the search starts again from random weights, up to `restarts` times, until
    there is nothing to gain. By default that is 200 times, but gradient descent, which models one learner, starts once.
    `rate` and `epochs` are for gradient descent, which adapts its rate unless it is given one.
    """
    if method not in get_args(Method):
        raise TableauError(f"method must be one of {', '.join(get_args(Method))}, not {method}")
    restarts = (0 if method == "gd" else _RESTARTS) if restarts is None else restarts
    if restarts < 0 or epochs < 1 or (rate is not None and not 0 < rate < inf):
        raise TableauError("restarts cannot be negative, and rate and epochs must be above 0")
    objective, random, categorical = Objective(tableaux, prior), np.random.default_rng(seed), tableaux.categorical
    if not objective.total_count and prior is None:
        raise TableauError("no output was observed, so there is nothing to fit")

    size = len(tableaux.constraints)
    if isinstance(initial, str) and initial == "random":
        initial = random.uniform(*_RANDOM_WEIGHTS, size)
    start = tableaux.per_constraint("initial", initial)
    if not negative and (start < 0).any():
        raise TableauError("the initial weights are negative, which must be allowed first")
    search = _Search(objective, -inf if negative else 0, rate, epochs)
    climb = {"lbfgsb": search.quasi_newton, "cg": search.conjugate_gradient, "gd": search.gradient_descent}[method]

    # The products are so small that BLAS threads only wait for each other, for long if the machine is busy.
    with _THREADS.limit(limits=1, user_api="blas"):
        best, best_rank, best_epoch = start, (True, inf), None
        for used in range(restarts + 1):
            if used:
                # Small, uneven weights leave the analyses open. Large ones commit to some before the data has spoken.
                start = random.laplace(size=size) if negative else random.exponential(size=size)
            weights = climb(start, _ROUGH if restarts else _TIGHT)
            value = objective(weights)[0]
            solved = (categorical and objective.learned) or value < _PERFECT
            if (not solved, value) < best_rank:
                best, best_rank, best_epoch = weights, (not solved, value), search.epoch
            if solved or objective.convex:
                break
        if method != "gd":
            best = search.polish(climb(best, _TIGHT) if restarts else best)
        return Fit(tableaux, best, used, best_epoch)


@dataclass
class _Search:
    """The three ways down from a start."""

    objective: Objective
    floor: float
    rate: float | None
    epochs: int
    epoch: int | None = None

    def quasi_newton(self, start: Floats, tolerance: float) -> Floats:
        # Counts far apart make narrow valleys, which take a long memory to follow.
        memory = min(max(2 * len(start), 20), 100)
        options = {"ftol": tolerance, "maxiter": _MAX_ITERATIONS, "maxcor": memory, "maxls": 50}
        return _minimize(self.objective, start, "L-BFGS-B", options, Bounds(self.floor))

    def conjugate_gradient(self, start: Floats, tolerance: float) -> Floats:
        options = {"maxiter": _MAX_ITERATIONS if tolerance == _TIGHT else 10 * len(start)}
        if self.floor < 0:
            return _minimize(self.objective, start, "CG", options)

        # The method knows no bounds, so it looks for square roots. A root of 0 would have no slope to leave by.
        def of_roots(roots: Floats) -> tuple[float, Floats]:
            value, gradient = self.objective(roots**2)
            return value, 2 * roots * gradient

        return _minimize(of_roots, np.sqrt(np.maximum(start, 1e-4)), "CG", options) ** 2

    def polish(self, weights: Floats) -> Floats:
        """A few Newton steps. Where counts lie far apart, line searches stall on rounding while a slope is left."""
        value, gradient = self.objective(weights)
        for _ in range(_POLISHES):
            free = weights > self.floor
            if np.abs(gradient[free]).max(initial=0) <= _FLAT:
                break
            moved = weights.copy()
            moved[free] -= np.linalg.lstsq(self.objective.hessian()[np.ix_(free, free)], gradient[free])[0]
            moved = np.maximum(moved, self.floor)
            new_value, gradient = self.objective(moved)
            if not (new_value <= value + _ROUNDING and np.abs(moved - weights).max() < 1):
                break
            weights, value = moved, new_value
        return weights

    def gradient_descent(self, start: Floats, tolerance: float) -> Floats:
        weights, (value, gradient) = start, self.objective(start)
        step, self.epoch = (self.rate or 1) / (self.objective.total_count or 1), -1
        for epoch in range(self.epochs):
            moved = np.maximum(weights - step * gradient, self.floor)
            if not np.abs(moved).max() < _DIVERGED:
                raise TableauError(f"gradient descent diverged in epoch {epoch}: lower the rate")
            new_value, new_gradient = self.objective(moved)
            if self.rate is None and new_value > value:
                step /= 2
                continue
            if not self.objective.learned:
                self.epoch = -1
            elif self.epoch < 0:
                self.epoch = epoch
            settled = np.abs(moved - weights).max() <= step * _FLAT
            weights, value, gradient = moved, new_value, new_gradient
            if self.rate is None:
                step *= 1.1
                if settled:
                    break
        return weights


def _minimize(
    objective: Callable[[Floats], tuple[float, Floats]], start: Floats, method: Any, options: Any, bounds: Any = None
) -> Floats:
    options["gtol"] = _FLAT
    return np.asarray(minimize(objective, start, jac=True, method=method, bounds=bounds, options=options).x, np.float64)
