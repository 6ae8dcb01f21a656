import numpy as np
import pytest

from benchmarks import call_volumes
from tests.engine.timeline import MONDAY_NOON
from truckroll.engine import Engine
from truckroll.events import Call
from truckroll.learning.demand import DemandLearner
from truckroll.settings.policy import Policy
from truckroll.topology import Node, Topology
from truckroll_models.fleet import Model

MONDAY, DAY = MONDAY_NOON - 12 * 3600, 86_400
HOURS = np.arange(336) % 48 / 2
TWO_PEAKS = 0.05 + np.exp(-(((HOURS - 9) / 3) ** 2)) + 0.5 * np.exp(-(((HOURS - 20) / 3) ** 2))
OFFICE = 1.0 * ((HOURS >= 8) & (HOURS < 17) & (np.arange(336) < 240))


def watched(rates):
    """A learner that has seen calls at these rates a half hour."""
    random = np.random.default_rng(3)
    halves = np.repeat(np.arange(len(rates)), random.poisson(rates))
    times = np.sort(MONDAY + 1800 * (halves + random.random(len(halves))))
    policy = Policy(step_seconds=300)
    engine, learner = Engine(Topology([Node("town", subscribers=1000)]), policy, Model()), DemandLearner(policy)
    engine.on_step = lambda step: learner.observe(engine, step)
    engine.feed([Call(time=time) for time in times.tolist()])
    return learner


def test_a_few_thousand_calls_give_a_smooth_rhythm_despite_a_gap_and_a_surge():
    truth = TWO_PEAKS / TWO_PEAKS.mean()
    rates = np.tile(5 * truth, 3)
    rates[100:200], rates[400:402] = 0, 150
    learner = watched(rates)
    model = learner.fit(Model(), MONDAY + 18 * DAY, 1)
    assert np.abs(model.rhythm - truth).mean() < 0.12
    assert np.abs(np.diff(np.log(model.rhythm))).max() < 0.6
    assert model.demand.rates[0] == pytest.approx(10 / 1000, rel=0.1)
    assert learner.log_likelihood(model, MONDAY + 18 * DAY) > learner.log_likelihood(Model(), MONDAY + 18 * DAY)
    assert any("busiest at 0" in line for line in learner.changes(Model(), model))
    assert Model.from_json(model.to_json()) == model


def test_closed_hours_are_learned_and_are_never_zero():
    learner = watched(np.tile(60 * OFFICE, 3))
    model = learner.fit(Model(), MONDAY + 21 * DAY, 1)
    rhythm = np.array(model.rhythm)
    assert rhythm.min() > 0
    assert rhythm[OFFICE == 0].mean() < 0.02 * rhythm[OFFICE == 1].mean()
    assert any("quiet on Saturday and Sunday" in line for line in learner.changes(Model(), model))


@pytest.mark.parametrize("rates", [[], [0.1] * 100, [200], [30] * 10])
def test_little_history_leaves_a_valid_model(rates):
    learner = watched(np.array(rates))
    model = learner.fit(Model(), MONDAY + 7 * DAY, 1)
    assert Model.from_json(model.to_json()) == model
    assert np.isfinite(learner.log_likelihood(model, MONDAY))


def test_a_real_call_centre_is_forecast_better_than_by_last_week(shared, tmp_path):
    name, minutes = call_volumes.BANKS["Anonymous Bank, 1999"]
    result = call_volumes.measure(
        call_volumes.Volumes.read(shared / "data/series/call-volumes" / name, minutes), 8, tmp_path
    )
    assert result["deviance"] < result["deviance of last week's value"] / 2
    assert result["deviance"] <= 3.2
