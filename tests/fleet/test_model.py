"""The model file, the tables, and the stopping rule."""

import json
from pathlib import Path

import numpy as np
import pytest

from counting.__main__ import sample
from truckroll_models.fleet import Model, stopping
from truckroll_models.fleet.detectors.base import DARK
from truckroll_models.fleet.detectors.habits import AGES
from truckroll_models.fleet.factors import factor
from truckroll_models.fleet.filtering import Fleet
from truckroll_models.fleet.graph import Layout
from truckroll_models.fleet.likelihoods import LOOKS, NUMBER, TABLES
from truckroll_models.fleet.parameters import DEFAULTS, Parameters
from truckroll_models.fleet.signs import COLUMN, SIZES, SYMBOLS, Tier, as_bytes
from truckroll_models.fleet.states import CLEAR, DAMAGED, OWN_DARK, STATES, Cause
from truckroll_models.fleet.tables import Counts, Factor, Lookup, Table, fit

DATA = Path(__file__).parents[1] / "store/data"
TRAINED = Model(
    onsets={"damage & storm & plant=pole": 9}, endings={"passing & late": 0.2}, symbols={"mains": [[1, 5]] * 2}
)


def flat_layout(count, subscribers=100):
    none, no = np.full(count, -1, np.int32), np.zeros(count, bool)
    return Layout(list(map(str, range(count))), none, none, no, no, np.full(count, float(subscribers)), [""] * count)


def calm_moves(parameters, signs):
    [[slot]] = parameters.moves.slots(as_bytes(signs))
    return parameters.moves.chances[slot, ::2].astype(float)


def test_the_model_file_round_trips():
    model = TRAINED.replace(usual_loss={"elm-street": 0.04})
    assert Model.from_json(model.to_json()) == model


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 4}, "has format 4"),
        ({"symbols": {"sonar": []}}, "unknown table `sonar`"),
        ({"symbols": {"mains": [[1, 1]]}}, "expected 2 rows of 2 factors"),
        ({"onsets": {"damage & wind": 2}}, "unknown condition `wind`"),
        ({"endings": {"passing": -1}}, "endings"),
        ({"rhythm": [1, 2]}, "rhythm"),
        ({"onset": {}}, "unknown field `onset`"),
    ],
)
def test_a_bad_model_file_names_the_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        Model.from_json(json.dumps(json.loads(Model().to_json()) | change).encode())


def test_a_plant_label_may_hold_the_separator():
    factors = {"storm": 2, "storm & plant=pole & duct": 5}
    assert factor(factors, {"storm", "plant=pole & duct"}) == 10
    assert factor(factors, {"storm", "plant=pole"}) == 2


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_model_keeps_what_it_learned_as_factors(version):
    old = json.loads((DATA / f"format-{version}/model.json").read_bytes())
    before = Model.from_json(json.dumps(old).encode())
    old["damage_risks"] |= {"wear": 3 * old["damage_risks"]["wear"], "wear & plant=pole": 2}
    old["durations"]["work"] *= 2
    after = Model.from_json(json.dumps(old).encode())
    for holds, times in (({"damage"}, 3), ({"damage", "plant=pole"}, 6), ({"passing"}, 1)):
        assert factor(after.onsets, holds) == pytest.approx(times * factor(before.onsets, holds), rel=0.02)
    assert after.endings["work"] == pytest.approx(before.endings.get("work", 1) / 2, rel=0.02)
    assert (after.format, list(after.rhythm), after.usual_loss) == (3, old["rhythm"], old["usual_loss"])
    assert Model.from_json(after.to_json()) == after


@pytest.mark.parametrize(("model", "minutes"), [(Model(), 1), (TRAINED, 1), (TRAINED, 5)])
def test_every_likelihood_and_every_move_sums_to_one(model, minutes):
    signs = np.random.default_rng(0).integers(0, list(SIZES.values()), (2000, len(SIZES))).astype(np.uint8)
    signs[:, : len(SYMBOLS)], parameters = 1, Parameters(model, minutes)
    assert [table.name for table in TABLES] == list(SIZES)[: len(TABLES)] == list(SYMBOLS)
    for lookup in (parameters.symbols, parameters.moves):
        for table, slots in zip(lookup.tables, lookup.slots(signs).T, strict=True):
            chances = lookup.chances[slots, : table.rows]
            assert chances.min() >= 0 and not chances[..., table.symbols :].any()
            np.testing.assert_allclose(chances.sum(axis=2), 1, atol=1e-5, err_msg=table.name)
    np.testing.assert_allclose(parameters.weather.sum(axis=2), 1)


@pytest.mark.parametrize("name", ["callers", "their_callers"])
def test_silence_never_makes_a_cut_likelier_than_a_power_cut(name):
    signs = np.random.default_rng(0).integers(0, list(SIZES.values()), (2000, len(SIZES))).astype(np.uint8)
    signs[:, : len(SYMBOLS)], symbols = 1, Parameters(Model(), 1).symbols
    slots, looks = symbols.slots(signs)[:, NUMBER[name]], LOOKS[NUMBER[name], CLEAR]
    silence = symbols.chances[slots, :, 0]
    assert (silence[:, looks[Cause.UNPOWERED]] >= silence[:, looks[Cause.SHARED_CUT]]).all()


def test_the_shipped_tables_were_counted_by_this_simulator_and_these_detectors():
    with DEFAULTS.open("rb") as file:
        assert (np.load(file)["sample"] == sample()).all(), "count them again: python -m counting"


def test_a_fit_finds_the_table_that_gave_the_counts_and_a_rare_context_leans_on_the_rest():
    table = Table("test", rows=2, symbols=3, factors=(Factor((), spread=5), Factor(("hour",)), Factor(("warned",))))
    rng, signs = np.random.default_rng(0), np.zeros((12, len(COLUMN)), np.uint8)
    signs[:, COLUMN["hour"]], signs[:, COLUMN["warned"]], rows = np.indices((3, 2, 2), np.int32).reshape(3, -1)

    def chances(weights):
        lookup = Lookup([table], {"test": weights})
        return lookup.chances[lookup.slots(signs)[:, 0], rows].astype(float)

    true, seen = chances(rng.normal(0, 1, (6, 2, 3)).astype(np.float32)), signs[:, COLUMN["hour"]] < 2
    weights = fit(table, Counts(signs, rows, (1e6 * true * seen[:, None]).astype(np.float32)), sweeps=50)
    np.testing.assert_allclose(chances(weights)[seen], true[seen], atol=2e-3)
    assert not weights[3].any()  # the hour that was never seen


def test_a_factor_on_how_often_trouble_begins_does_not_shorten_the_trouble_that_would_hide_it():
    signs = Fleet(flat_layout(1), Parameters(Model(), 1)).signs[:1]
    usual, busy = (calm_moves(Parameters(Model(onsets={"busy": times}), 1), signs) for times in (1, 20))
    assert busy[Cause.NONE, Cause.BUSY] == pytest.approx(20 * usual[Cause.NONE, Cause.BUSY], rel=0.01)
    np.testing.assert_allclose(busy[OWN_DARK], usual[OWN_DARK], rtol=1e-5)


def test_the_share_of_time_damaged_does_not_depend_on_the_step():
    def share(minutes):
        fleet = Fleet(flat_layout(1), Parameters(Model(), minutes))
        matrix = calm_moves(fleet.parameters, fleet.signs[:1])
        return np.linalg.matrix_power(matrix / matrix.sum(axis=1, keepdims=True), round(20_000 / minutes))[0] @ DAMAGED

    assert 0.0005 < share(1) < 0.02
    assert share(5) == pytest.approx(share(1), rel=0.05)


@pytest.mark.parametrize("subscribers", [30, 200, 3000])
def test_the_stopping_rule_picks_a_wait_that_costs_hardly_more_than_the_best(subscribers):
    fleet, truck, site = Fleet(flat_layout(1, subscribers), Parameters(Model(), 1)), 300.0, np.zeros(1, np.int32)
    signs, worth = fleet.signs[:1], 2 * fleet.graph.behind
    signs["tier"] = Tier.LEAF
    mass = calm_moves(fleet.parameters, signs)[0] * OWN_DARK
    mass, waited, costs, due = mass / mass.sum(), 0, [], []
    for minute in range(600):  # the node stays dark
        signs["trouble"], signs["age"] = DARK, np.searchsorted(AGES, minute, "right")
        damaged = mass @ DAMAGED
        costs.append(waited + (mass.sum() - damaged) * truck)
        belief = (mass / mass.sum()).astype(np.float32).reshape(1, STATES)
        due.append(damaged / mass.sum() >= stopping.stakes(fleet, site, belief, worth, truck).threshold[0])
        waited += damaged * worth[0] / 60
        mass = mass @ calm_moves(fleet.parameters, signs) * OWN_DARK
    assert costs[due.index(True)] <= 1.05 * min(costs)
