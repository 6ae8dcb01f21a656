"""The E step: how often each move was made, given all that was seen.

Nearly every step of every chain is quiet, and is only counted. The rest are *episodes*, which are smoothed.
"""

from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from truckroll_models import hmm
from truckroll_models.arrays import Flags, Floats, Indices, Records, Singles
from truckroll_models.compiling import kernel
from truckroll_models.fleet.detectors.base import DARK, LOSSY
from truckroll_models.fleet.dynamics import MOVES
from truckroll_models.fleet.filtering import by_weather
from truckroll_models.fleet.graph import Graph
from truckroll_models.fleet.likelihoods import LOOKS, NUMBER
from truckroll_models.fleet.parameters import LATE_FROM_AGE, Parameters
from truckroll_models.fleet.signs import COLUMN, SIGNS, as_bytes
from truckroll_models.fleet.states import CLEAR, STATES
from truckroll_models.fleet.tables import strides
from truckroll_models.fleet.training.evidence_log import EvidenceLog
from truckroll_models.fleet.tree import Posterior

_QUIET_FROM = 0.97  # P(nothing is wrong)
_SAMPLED_EVERY = 11  # steps, for counting the quiet ones; no pace of polls divides it
_TICKET_SECONDS = 86_400  # a crew's finding is about the last trouble within this time
_SMALLEST = 1e-30
_AT_ONCE = 4000  # steps or situations; each situation has a matrix, and all of them at once would take gigabytes
_STRIDES, _TROUBLE = strides(MOVES.contexts), COLUMN["trouble"]


class Episodes(NamedTuple):
    """The steps of all episodes end to end. Each begins with a step in which its vertex was surely healthy."""

    lengths: np.ndarray
    signs: Records
    likelihoods: Floats  # [step, state]: its own symbols, and the word of the rest of the tree
    inherits: Flags  # whether trouble above it was likely
    situation: np.ndarray  # [step]: which distinct set of contexts and weather its move has
    chances: Singles  # [situation, before, after], under the model that filtered them
    quiet: Floats  # [situation, state]: the moves from health that its quiet steps made
    group: np.ndarray  # [situation]: a model's factors are the same for all in a group
    groups: Records  # the signs of each group,
    stormy: np.ndarray  # its weather,
    log_factors: Floats  # and what the model that filtered them added to the defaults
    weather: list[tuple[np.ndarray, Floats]]  # for each region: the sign `warned` and P(storm), by step


class Expected(NamedTuple):
    groups: Records
    stormy: np.ndarray
    made: Floats  # [group, before, after]: how often each move was made,
    due: Floats  # and how often the present model expects it from the same states
    posteriors: Floats  # [step of an episode, state]

    def made_and_due(self, moves: Flags) -> Floats:
        """[2, group], summed over some cells of the table of moves."""
        return np.array([each[:, moves[::2]].sum(axis=1) for each in (self.made, self.due)])


def find_episodes(evidence: EvidenceLog, parameters: Parameters, until: float) -> Episodes:
    kept, quiet, weather, findings, active = [], [], [], [], np.zeros(Graph(evidence.layout).vertices, bool)
    for number, (end, signs, beliefs, _) in enumerate(evidence.play(parameters, 0, until)):
        graph, posterior, columns = beliefs.graph, beliefs.posterior, as_bytes(signs)
        vertices, firsts, fits, inherits = _in_episodes(posterior, graph.tree.parent, columns, active)
        stormy, times = posterior.storm[graph.region - graph.sites] > 0.5, np.full(len(vertices), end)
        kept.append((vertices, times, firsts, columns[vertices], stormy[vertices], fits, inherits))
        weather.append((signs["warned"][graph.sites : graph.root].copy(), posterior.storm[:-1].copy()))
        findings += [(v, end, signs["finding"][v]) for v in signs["finding"].nonzero()[0].tolist()]
        if number % _SAMPLED_EVERY == 0:
            *distinct, picks = _distinct(np.delete(columns, vertices, 0), np.delete(stormy, vertices))
            quiet.append((*distinct, _sums(np.delete(posterior.state, vertices, 0), picks, len(distinct[0]))))
    order = np.argsort(np.concatenate([each[0] for each in kept]), kind="stable")
    vertices, times, firsts, columns, stormy, fits, inherits = (
        np.concatenate(part)[order] for part in zip(*kept, strict=True)
    )
    quiet_columns, quiet_stormy, quiet_beliefs = map(np.concatenate, zip(*quiet, strict=True))
    situations, in_storm, picks = _distinct(np.concatenate([columns, quiet_columns]), np.append(stormy, quiet_stormy))
    steps, fits, starts = columns.view(SIGNS)[:, 0], fits.astype(float) + _SMALLEST, np.flatnonzero(firsts)
    situation, chances = picks[: len(steps)], _chances(parameters, situations, in_storm)

    # A first step holds the filter's belief, which has all the chances that trouble began unseen before it.
    fits[starts] /= chances[situation[starts], 0] + 1e-12
    _add_findings(parameters, findings, vertices, times, steps, fits)
    # What no source of a node can show, such as a fade where no level is read, begins as often as it ends unseen. If
    # it counted as never having begun, its whole kind would be learned as rare.
    quiet_moves = _sums(quiet_beliefs, picks[len(steps) :], len(situations)) * chances[:, :, 0] * _SAMPLED_EVERY
    warned, storm = (np.array(part).T for part in zip(*weather, strict=True))
    groups, group_stormy, group = _grouped(situations.view(SIGNS)[:, 0], in_storm)
    return Episodes(
        lengths=np.diff(starts, append=len(steps)) + 1,
        signs=np.insert(steps, starts, np.zeros(1, SIGNS)),
        likelihoods=np.insert(fits / fits.max(axis=1, keepdims=True), starts, np.eye(STATES)[0], axis=0),
        inherits=np.insert(inherits, starts, True),
        situation=np.insert(situation, starts, 0),
        chances=chances,
        quiet=quiet_moves,
        group=group,
        groups=groups,
        stormy=group_stormy,
        log_factors=_in_weather(parameters.log_factors(groups), group_stormy),
        weather=list(zip(warned, storm, strict=True)),
    )


def expect(episodes: Episodes, parameters: Parameters) -> Expected:
    """Smooths the episodes under a model that may differ from the one that filtered them in its onsets and endings."""
    change = np.exp(_in_weather(parameters.log_factors(episodes.groups), episodes.stormy) - episodes.log_factors)
    made, due, posteriors = np.zeros_like(change), np.zeros_like(change), np.empty_like(episodes.likelihoods)

    from_health = _normalised(episodes.chances[:, 0] * change[episodes.group, 0])
    made[:, 0] = _sums(episodes.quiet, episodes.group, len(change))
    due[:, 0] = _sums(episodes.quiet.sum(axis=1, keepdims=True) * from_health, episodes.group, len(change))

    bounds = np.append(0, np.cumsum(episodes.lengths))
    cuts = np.unique(np.searchsorted(bounds, [*range(0, bounds[-1], _AT_ONCE), bounds[-1]]))
    for first, last in pairwise(cuts):
        steps = slice(bounds[first], bounds[last])
        situations, picks = np.unique(episodes.situation[steps], return_inverse=True)
        group = episodes.group[situations]
        chances = _normalised(episodes.chances[situations] * change[group])
        chains = episodes.likelihoods[steps], picks, episodes.lengths[first:last]
        counts = hmm.expected_counts(np.eye(STATES)[0], chances, *chains)
        moves, posteriors[steps] = counts.transitions.reshape(chances.shape), counts.posteriors
        made += _sums(moves, group, len(change))
        due += _sums(moves.sum(axis=2, keepdims=True) * chances, group, len(change))
    return Expected(episodes.groups, episodes.stormy, made, due, posteriors)


def _chances(parameters: Parameters, situations: np.ndarray, stormy: np.ndarray) -> Singles:
    chances = np.empty((len(situations), STATES, STATES), np.float32)
    for some in (slice(first, first + _AT_ONCE) for first in range(0, len(situations), _AT_ONCE)):
        slots = parameters.moves.slots(situations[some], forget=True)[:, 0]
        chances[some] = _in_weather(parameters.moves.chances[slots], stormy[some]) + _SMALLEST
    return chances


def _in_weather(moves: Singles, stormy: np.ndarray) -> Floats:
    return np.asarray(by_weather(moves)[np.arange(len(moves)), stormy.astype(int)])


def _normalised(odds: Floats) -> Floats:
    odds /= odds.sum(axis=-1, keepdims=True)
    return odds


def _grouped(situations: Records, stormy: np.ndarray) -> tuple[Records, np.ndarray, np.ndarray]:
    """One of each group with its weather, and the group of each situation."""
    keys = np.column_stack([situations["plant"], situations["tier"], situations["age"] >= LATE_FROM_AGE, stormy])
    _, first, picks = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return situations[first], stormy[first], picks.ravel()


def _distinct(columns: np.ndarray, stormy: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One of each situation with its weather, and which of them each record has."""
    _, first, picks = np.unique(2 * (columns @ _STRIDES) + stormy, return_index=True, return_inverse=True)
    return columns[first], stormy[first], picks


def _sums(rows: np.ndarray, picks: np.ndarray, kinds: int) -> Floats:
    """Adds up the rows that have the same pick."""
    members = csc_array((np.ones(len(picks)), picks, np.arange(len(picks) + 1)), shape=(kinds, len(picks)))
    return np.asarray(members @ rows.reshape(len(rows), prod(rows.shape[1:]))).reshape(kinds, *rows.shape[1:])


def _add_findings(
    parameters: Parameters,
    findings: list[tuple[int, float, int]],
    vertices: Indices,
    times: Floats,
    steps: Records,
    fits: Floats,
) -> None:
    """Tickets are closed after the repair, when the filter can learn nothing from them. Here they count for the last
    step of the trouble that they are about."""
    table, asked = NUMBER["finding"], np.zeros(1, SIGNS)
    asked["finding"], asked["stage"] = 1, DARK
    slot = parameters.symbols.slots(as_bytes(asked))[0, table]
    for vertex, time, symbol in findings:
        mine = slice(*np.searchsorted(vertices, [vertex, vertex + 1]))
        before = (times[mine] <= time) & (times[mine] > time - _TICKET_SECONDS) & (steps["trouble"][mine] >= LOSSY)
        # The sign tells of the step before its own, and one that still had trouble has weighed the finding itself.
        if before.any() and times[last := mine.start + np.flatnonzero(before)[-1]] < time:
            fits[max(mine.start, last - 1)] *= parameters.symbols.chances[slot, LOOKS[table, CLEAR], symbol - 1]


@kernel
def _in_episodes(
    beliefs: Posterior, parent: Indices, signs: np.ndarray, active: Flags
) -> tuple[Indices, Flags, Singles, Flags]:
    """The vertices that are in an episode: whether it has just begun, their likelihood, and whether they inherit."""
    was_active = active.copy()
    for v in range(len(active)):
        active[v] = beliefs.state[v, 0] < _QUIET_FROM or (was_active[v] and signs[v, _TROUBLE] > 0)
    vertices = np.flatnonzero(active | was_active).astype(np.int32)
    fits, inherits = np.empty((len(vertices), STATES), np.float32), np.zeros(len(vertices), np.bool_)
    for i, vertex in enumerate(vertices):
        fits[i] = beliefs.message[vertex] if was_active[vertex] else beliefs.state[vertex]
        inherits[i] = parent[vertex] >= 0 and beliefs.line[parent[vertex], CLEAR] < 0.9
    return vertices, ~was_active[vertices], fits, inherits
