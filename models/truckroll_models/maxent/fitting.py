"""The search for weights."""

from dataclasses import dataclass
from math import inf
from typing import Literal, get_args

import numpy as np
from scipy.optimize import Bounds, minimize

from .grammar import Grammar, Objective, Prior
from .tableaux import Floats, TableauError, Tableaux, Violations

Method = Literal["lbfgsb", "cg", "gd"]

DEFAULT_RESTARTS = 200
_RANDOM_WEIGHTS = 1, 10
# The objective is in nats over all the data, so these hold whatever the counts are.
_ROUGH, _TIGHT = 1e-4, 1e-15  # the least relative gain of an iteration
_FLAT = 1e-6  # the gradient at which to stop, in violations
_PERFECT = 1e-4
_MAX_ITERATIONS = 10_000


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
    rate: float = 1.0,
    epochs: int = 1000,
) -> Fit:
    """Finds the weights under which the observed outputs are likeliest.

    Hidden structure makes local optima, so the search starts again from random weights, up to `restarts` times, until
    there is nothing to gain. By default that is 200 times, but gradient descent, which models one learner, starts once.
    `rate` and `epochs` are for gradient descent.
    """
    if method not in get_args(Method):
        raise TableauError(f"method must be one of {', '.join(get_args(Method))}, not {method}")
    restarts = (0 if method == "gd" else DEFAULT_RESTARTS) if restarts is None else restarts
    if restarts < 0 or epochs < 1 or not 0 < rate < inf:
        raise TableauError("restarts cannot be negative, and rate and epochs must be above 0")
    objective, random, categorical = Objective(tableaux, prior), np.random.default_rng(seed), tableaux.categorical
    if not objective.total_count and prior is None:
        raise TableauError("no output was observed, so there is nothing to fit")

    def draw() -> Floats:
        return random.uniform(*_RANDOM_WEIGHTS, len(tableaux.constraints))

    start = draw() if isinstance(initial, str) and initial == "random" else tableaux.per_constraint("initial", initial)
    if not negative and (start < 0).any():
        raise TableauError("the initial weights are negative, which must be allowed first")
    search = _Search(objective, -inf if negative else 0, rate, epochs)
    climb = {"lbfgsb": search.quasi_newton, "cg": search.conjugate_gradient, "gd": search.gradient_descent}[method]

    best, best_rank, best_epoch = start, (True, inf), None
    for used in range(restarts + 1):
        weights = climb(draw() if used else start, _ROUGH if restarts else _TIGHT)
        value = objective(weights)[0]
        solved = (categorical and objective.learned) or value < _PERFECT
        if (not solved, value) < best_rank:
            best, best_rank, best_epoch = weights, (not solved, value), search.epoch
        if solved or objective.convex:
            break
    if restarts and method != "gd":
        best = climb(best, _TIGHT)
    return Fit(tableaux, best, used, best_epoch)


@dataclass
class _Search:
    """The three ways down from a start."""

    objective: Objective
    floor: float
    rate: float
    epochs: int
    epoch: int | None = None

    def quasi_newton(self, start: Floats, tolerance: float) -> Floats:
        options = {"ftol": tolerance, "gtol": _FLAT, "maxiter": _MAX_ITERATIONS, "maxcor": 20, "maxls": 50}
        found = minimize(self.objective, start, jac=True, method="L-BFGS-B", bounds=Bounds(self.floor), options=options)
        return np.asarray(found.x, np.float64)

    def conjugate_gradient(self, start: Floats, tolerance: float) -> Floats:
        options = {"gtol": _FLAT, "maxiter": _MAX_ITERATIONS if tolerance == _TIGHT else 10 * len(start)}
        if self.floor < 0:
            return np.asarray(minimize(self.objective, start, jac=True, method="CG", options=options).x, np.float64)

        # The method knows no bounds, so it looks for square roots. A root of 0 would have no slope to leave by.
        def of_roots(roots: Floats) -> tuple[float, Floats]:
            value, gradient = self.objective(roots**2)
            return value, 2 * roots * gradient

        found = minimize(of_roots, np.sqrt(np.maximum(start, 1e-4)), jac=True, method="CG", options=options)
        return np.asarray(found.x**2, np.float64)

    def gradient_descent(self, start: Floats, tolerance: float) -> Floats:
        weights, gradient = start, self.objective(start)[1]
        step, self.epoch = self.rate / (self.objective.total_count or 1), -1
        for epoch in range(self.epochs):
            weights = np.maximum(weights - step * gradient, self.floor)
            if not np.abs(weights).max() < 1e100:
                raise TableauError(f"gradient descent diverged in epoch {epoch}: lower the rate")
            gradient = self.objective(weights)[1]
            if not self.objective.learned:
                self.epoch = -1
            elif self.epoch < 0:
                self.epoch = epoch
        return weights
