import json

import numpy as np
import pytest
from msgspec.structs import astuple
from scipy.stats import betabinom

from truckroll_models.fleet import Model, signals, stopping
from truckroll_models.fleet.dynamics import Dynamics
from truckroll_models.fleet.model import risk
from truckroll_models.fleet.states import CONDITION_OF, DAMAGE_OF, DARK, OWN_LOSS, STATES, Damage, Outage


def test_the_model_file_round_trips():
    model = Model(usual_loss={"elm-street": 0.04})
    assert Model.from_json(model.to_json()) == model


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "has format 2"),
        ({"durations": {"brief": -1}}, "durations.brief"),
        ({"rhythm": [1, 2]}, "rhythm"),
        ({"duration": {}}, "unknown field `duration`"),
    ],
)
def test_a_bad_model_file_names_the_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        Model.from_json(json.dumps(json.loads(Model().to_json()) | change).encode())


def test_a_plant_label_may_hold_the_separator():
    risks = {"weather": 2, "weather & plant=pole & duct": 5}
    assert risk(risks, {"weather", "plant=pole & duct"}) == 10
    assert risk(risks, {"weather", "plant=pole"}) == 2


@pytest.mark.parametrize("minutes", [1 / 6, 1, 5])
def test_the_default_share_of_time_damaged_is_the_isp_nets(minutes):
    square = Dynamics(Model(), minutes).square
    np.testing.assert_allclose(square.sum(axis=2), 1)
    in_the_long_run = np.linalg.matrix_power(square[0], round(20_000 / minutes))[0]
    assert in_the_long_run @ (DAMAGE_OF != Damage.NONE) == pytest.approx(0.003, rel=0.05)


@pytest.mark.parametrize("sent", [1, 3, 10, 20])
def test_ping_likelihoods_are_distributions_and_match_scipy(sent):
    evidence, memory = np.zeros(sent + 1, signals.EVIDENCE), signals.blank_memory(sent + 1)
    evidence["sent"], evidence["lost"], memory["answered"] = sent, np.arange(sent + 1), True
    loss, out = Model().loss, np.empty((sent + 1, 4))
    signals.weigh_pings(evidence, memory, tuple(map(float, astuple(loss))), out)
    np.testing.assert_allclose(out.sum(axis=0), 1)
    mean = 0.0201 + loss.own * (1 - 0.0201)
    fit = betabinom.pmf(np.arange(sent + 1), sent, loss.own_shape, loss.own_shape * (1 - mean) / mean)
    np.testing.assert_allclose(out[:, OWN_LOSS], (1 - loss.outliers) * fit + loss.outliers / (sent + 1))


@pytest.mark.parametrize("subscribers", [30, 200, 3000])
def test_the_stopping_rule_picks_the_wait_that_brute_force_finds_cheapest(subscribers):
    dynamics, truck = Dynamics(Model(), 1), 300 / 2 * 60
    lingers, dark = stopping.lingering(dynamics.transitions)[:1], CONDITION_OF == DARK
    onsets = dynamics.square[0, 0] * dark
    onsets[Outage.WORK] = 0
    mass, waited, costs, due = onsets / onsets.sum(), 0, [], []
    for _ in range(200):  # the node stays dark
        damaged = mass @ (DAMAGE_OF != Damage.NONE)
        costs.append(waited + (mass.sum() - damaged) * truck)
        belief = (mass / mass.sum()).reshape(1, STATES)
        [threshold] = stopping.thresholds(
            belief, lingers, np.ones(1), np.full(1, float(subscribers)), np.zeros(5), truck
        )
        due.append(damaged / mass.sum() >= threshold)
        waited += damaged * subscribers
        mass = mass @ dynamics.square[0] * dark
    assert due.index(True) == pytest.approx(np.argmin(costs), abs=1)
