"""What a set of weights predicts, and how far that is from the data."""

from typing import NamedTuple

import numpy as np

from .tableaux import Floats, Groups, TableauError, Tableaux, Violations

LEARNED_ABOVE = 0.9
_NEGLIGIBLE = -200.0  # A log share that changes no sum, and keeps the arithmetic clear of slow subnormal floats.


class Prior(NamedTuple):
    """Adds `strength * (weight - centre)² / 2` to the summed loss: a normal prior whose variance is 1 / strength.

    Each is one number, or one for each constraint.
    """

    strength: Violations = 1.0
    centre: Violations = 0.0


class Objective:
    """The KL divergence from the data, summed over all that was seen, with the prior's penalty.

    Its gradient is EM's: the violations expected of the observed outputs, given the current weights (the E step),
    less those expected of the inputs. Both are a softmax over groups of analyses, so they are computed as one.
    """

    def __init__(self, tableaux: Tableaux, prior: Prior | None = None) -> None:
        prior = prior or Prior(0)
        self._strength = tableaux.per_constraint("the prior's strength", prior.strength)
        self._centre = tableaux.per_constraint("the prior's centre", prior.centre)
        if (self._strength < 0).any():
            raise TableauError("the prior's strength cannot be negative")
        seen, by_output = tableaux.observed > 0, tableaux.analyses_by_output
        self._inputs, self._analyses = len(tableaux.inputs), len(tableaux.analyses)
        self._input_of = np.arange(self._inputs).repeat(tableaux.outputs_by_input.sizes)[seen]
        self._counts = tableaux.counts[self._input_of] * tableaux.observed[seen]
        self._log_observed = np.log(tableaux.observed[seen])
        self._certain = (tableaux.observed[seen] == 1) & (self._counts > 0)
        self._groups = Groups(np.concatenate((tableaux.analyses_by_input.sizes, by_output.sizes[seen])))
        self._signed_counts = np.concatenate((tableaux.counts, -self._counts))
        rows = np.concatenate((tableaux.violations, tableaux.violations[seen.repeat(by_output.sizes)]))
        self._harmony = np.negative(rows.T, order="C")
        self.total_count = float(self._counts.sum())
        self.convex = bool((by_output.sizes[seen] == 1).all())

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        """The value and the gradient. `divergence` and `learned` then describe these weights."""
        groups = self._groups
        scores = weights @ self._harmony
        peaks = np.maximum.reduceat(scores, groups.starts)
        scores -= groups.spread(peaks)
        shares = np.exp(np.maximum(scores, _NEGLIGIBLE))
        # The peak's share of 1 stays out of the sum, which would round away rivals that matter once counts are large.
        tops = (scores == 0).nonzero()[0]
        tops = tops[tops.searchsorted(groups.starts)]
        shares[tops] = 0
        rivals = groups.sum(shares)
        shares[tops] = 1
        shares *= groups.spread(self._signed_counts / (1 + rivals))

        logs, inputs = np.log1p(rivals), self._inputs
        self._log_predicted = (peaks[inputs:] - peaks[self._input_of]) + (logs[inputs:] - logs[self._input_of])
        self._scores, self._logs, self._shares = scores, logs, shares
        self.divergence = float(self._counts @ (self._log_observed - self._log_predicted))
        offsets = weights - self._centre
        pull = self._strength * offsets
        return self.divergence + float(pull @ offsets) / 2, self._harmony @ shares + pull

    @property
    def learned(self) -> bool:
        return bool((self._log_predicted[self._certain] > np.log(LEARNED_ABOVE)).all())

    def hessian(self) -> Floats:
        """At the last weights: the covariance of violations given the inputs, less that given the outputs."""
        means = np.add.reduceat(self._harmony * self._within_groups(), self._groups.starts, axis=1)
        centred = self._harmony - means.repeat(self._groups.sizes, axis=1)
        return np.asarray((centred * self._shares) @ centred.T + np.diag(self._strength))

    def probabilities(self) -> Floats:
        """P(analysis | input) at the last weights."""
        return self._within_groups()[: self._analyses]

    def _within_groups(self) -> Floats:
        return np.exp(self._scores - self._groups.spread(self._logs))


class Grammar:
    """Weights applied to tableaux."""

    def __init__(self, tableaux: Tableaux, weights: Violations) -> None:
        self.tableaux = tableaux
        self.weights = tableaux.per_constraint("weights", weights)
        objective = Objective(tableaux)
        objective(self.weights)
        self.loss = max(objective.divergence, 0) / (objective.total_count or 1)
        """The mean KL divergence from the data, in nats."""
        self.learned = objective.learned
        """Whether every output that has probability 1 in the data gets over 0.9."""
        self.analysis_probabilities = objective.probabilities()
        """P(analysis | input), in the order of `tableaux.analyses`."""
        self.output_probabilities = np.minimum(tableaux.analyses_by_output.sum(self.analysis_probabilities), 1)
        """P(output | input), in the order of `tableaux.outputs`."""

    def probability(self, input: str, output: str, analysis: str | None = None) -> float:
        """P(output | input), or P(analysis | input) for one analysis of that output."""
        if analysis is None:
            return float(self.output_probabilities[self.tableaux.find_output(input, output)])
        return float(self.analysis_probabilities[self.tableaux.find_analysis(input, output, analysis)])
