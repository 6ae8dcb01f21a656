"""Training on signs that were sampled from the model itself."""

import numpy as np
import pytest

from tests.fleet.test_model import flat_layout
from truckroll_models.fleet import Model, training
from truckroll_models.fleet.detectors.base import DARK
from truckroll_models.fleet.detectors.habits import AGES, JUST_DARK
from truckroll_models.fleet.factors import factor
from truckroll_models.fleet.graph import Graph
from truckroll_models.fleet.likelihoods import LOOKS, NUMBER
from truckroll_models.fleet.parameters import Parameters, default_weights
from truckroll_models.fleet.signs import Tier, as_bytes
from truckroll_models.fleet.states import CLEAR, CUTS, PASSING
from truckroll_models.fleet.watch import Watch

NODES, MINUTES, START = 500, 4 * 1440, 1.8e9


def leaves(graph):
    """The signs of all vertices. The nodes are leaves in fair weather that are pinged and counted."""
    everyone = Watch(graph).signs
    for name, value in {"tier": Tier.LEAF, "packets": 2, "counter": 1, "count_size": 2, "loss": 1, "count": 1}.items():
        everyone[name][: graph.nodes] = value
    return everyone


@pytest.fixture(autouse=True)
def frequent_outages(monkeypatch):
    """The shipped tables expect a handful of cuts in so few days, which is too few to show a rate."""
    moves, weights = Parameters(Model(), 1).moves, dict(default_weights())
    [[slot]] = moves.slots(as_bytes(leaves(Graph(flat_layout(1)))[:1]))
    weights["moves"] = weights["moves"].copy()
    for states, days_between in ((CUTS, 8), (PASSING, 3)):
        weights["moves"][0, :2, states] -= np.log(1440 * days_between * (moves.chances[slot, 0] @ states))
    monkeypatch.setattr("truckroll_models.fleet.parameters.default_weights", lambda: weights)


def sampled(model):
    graph, parameters, rng = Graph(flat_layout(NODES)), Parameters(model, 1), np.random.default_rng(1)
    evidence, everyone = training.EvidenceLog(graph.layout, 1), leaves(graph)
    signs, state, dark_for = everyone[:NODES], np.zeros(NODES, int), np.zeros(NODES)

    def draw(chances):
        running = chances.cumsum(axis=1)
        return (running < rng.random((NODES, 1)) * running[:, -1:]).sum(axis=1)

    for minute in range(MINUTES):
        signs["last_loss"], signs["last_count"], is_dark = signs["loss"], signs["count"], dark_for > 0
        signs["trouble"], signs["age"] = DARK * is_dark, np.searchsorted(AGES, dark_for - 1, "right")
        signs["stage"] = np.select([dark_for > 6, is_dark], [DARK, JUST_DARK])
        slots, said = parameters.moves.slots(as_bytes(signs))[:, 0], parameters.symbols.slots(as_bytes(signs))
        state = draw(parameters.moves.chances[slots, 2 * state])
        for name in ("loss", "count"):
            signs[name] = 1 + draw(parameters.symbols.chances[said[:, NUMBER[name]], LOOKS[NUMBER[name], CLEAR, state]])
        dark_for = (dark_for + 1) * (signs["loss"] == 6)
        evidence.record(everyone, graph, START + 60 * minute, 1)
    return evidence


@pytest.mark.parametrize(("damage", "passing", "ending"), [(4, 1 / 4, 1), (1 / 4, 4, 1 / 4)])
def test_it_recovers_rates_that_are_four_times_off_the_defaults(damage, passing, ending):
    evidence = sampled(Model(onsets={"damage": damage, "passing": passing}, endings={"passing": ending}))
    model = training.learn(evidence, Model(), np.inf)
    assert factor(model.onsets, {"passing"}) == pytest.approx(passing, rel=0.25)
    # Whichever kind is the rare one has only a hundred or so outages, and is known less well.
    assert factor(model.endings, {"passing"}) == pytest.approx(ending, rel=0.3 if passing > 1 else 0.5)
    assert 1 / 1.4 < factor(model.onsets, {"damage"}) / damage < (1.4 if damage > 1 else 2)
    assert factor(model.onsets, {"rain"}) > 0.5, "no level is read, and fades are no rarer for going unseen"
    assert evidence.log_likelihood(Parameters(model, 1), START) > evidence.log_likelihood(Parameters(Model(), 1), START)
