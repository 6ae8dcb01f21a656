import csv

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime, brentq

from truckroll_models.maxent import Grammar, Input, Output, Prior, Reader, TableauError, Tableaux, fit, read_csv
from truckroll_models.maxent.grammar import Objective

METHODS = "lbfgsb", "cg", "gd"


def coin(heads, tails, count=None):
    """Its best weight is log(tails / heads)."""
    return Tableaux(
        ["NoHeads"], [Input("toss", [Output("H", heads, {"H": [1]}), Output("T", tails, {"T": [0]})], count)]
    )


def random_inputs(rng):
    def output(name):
        analyses = {f"h{n}": rng.integers(-1, 4, size=4) for n in range(rng.integers(1, 4))}
        return Output(name, rng.integers(name == "a", 3), analyses)

    return [Input(f"u{n}", [output(name) for name in "abc"], rng.integers(1, 50)) for n in range(5)]


@pytest.mark.parametrize("seed", range(10))
def test_probabilities_loss_and_gradient_follow_the_definition(seed):
    rng = np.random.default_rng(seed)
    inputs, weights = random_inputs(rng), rng.normal(size=4) * (seed > 0)
    tableaux = Tableaux("wxyz", inputs)
    grammar, divergence = Grammar(tableaux, weights), 0
    for given in inputs:
        mass = {each.name: {h: np.exp(-weights @ v) for h, v in each.analyses.items()} for each in given.outputs}
        total, seen = sum(sum(each.values()) for each in mass.values()), sum(each.frequency for each in given.outputs)
        for name, frequency, _ in given.outputs:
            predicted = sum(mass[name].values()) / total
            assert grammar.probability(given.name, name) == pytest.approx(predicted)
            assert grammar.probability(given.name, name, "h0") == pytest.approx(mass[name]["h0"] / total)
            divergence += frequency and given.count * frequency / seen * np.log(frequency / seen / predicted)
    assert grammar.loss == pytest.approx(divergence / sum(given.count for given in inputs))

    objective = Objective(tableaux, Prior(rng.random(4), rng.normal(size=4)))
    assert_allclose(objective(weights)[1], approx_fprime(weights, lambda at: objective(at)[0]), atol=1e-3)
    assert_allclose(objective.hessian(), approx_fprime(weights, lambda at: objective(at)[1]), atol=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_gradient_data_bounds_and_priors(method):
    assert_allclose(fit(coin(0.2, 0.8), method=method).weights, np.log(4), atol=1e-4)
    assert_allclose(fit(coin(0.2, 0.8), method=method, initial=0).weights, np.log(4), atol=1e-4)
    assert 0 <= fit(coin(0.8, 0.2), method=method).weights[0] < 1e-4
    assert_allclose(fit(coin(0.8, 0.2), method=method, negative=True).weights, -np.log(4), atol=1e-4)
    expected = brentq(lambda weight: 2 - 10 / (1 + np.exp(weight)) + 3 * (weight - 5), 0, 5)
    for data in coin(2, 8), coin(0.2, 0.8, count=10):
        assert_allclose(fit(data, method=method, prior=Prior(3, 5)).weights, expected, atol=1e-4)


def test_a_fixed_rate_takes_plain_steps_and_counts_epochs():
    weight, epoch = 1.0, -1
    while 1 / (1 + np.exp(-weight)) <= 0.9:
        weight, epoch = weight + 0.5 / (1 + np.exp(weight)), epoch + 1
    exact = fit(coin(0, 7), method="gd", rate=0.5, epochs=epoch + 1)
    assert (exact.epoch, exact.weights[0]) == (epoch, pytest.approx(weight))
    assert fit(coin(0, 7), method="gd", rate=0.5).epoch == epoch
    assert fit(coin(0, 7), method="gd", rate=0.5, epochs=epoch).epoch == -1
    assert fit(coin(0, 7)).epoch is None


def test_random_weights_are_seeded_and_from_1_to_10():
    idle = Tableaux(map(str, range(200)), [Input("in", [Output("out", 1, {"out": {}})])])
    first, again, other = (fit(idle, initial="random", seed=seed).weights for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert (first != other).all()
    assert 1 <= first.min() < 1.5 < 9.5 < first.max() <= 10


@pytest.mark.parametrize("scale", [1, 1e4])
@pytest.mark.parametrize("restarts", [0, 3])
def test_rare_outputs_with_hidden_causes_are_fitted_tightly(scale, restarts):
    wear, storm = 1e-7, 3e-4

    def risk(name, count, causes):
        analyses = {cause: {cause: 1} for cause in causes}
        return Input(name, [Output("fine", count, {"fine": {}}), Output("cut", count * sum(causes.values()), analyses)])

    inputs = [risk("calm", 3e7 * scale, {"wear": wear}), risk("wind", 2e4 * scale, {"wear": wear, "storm": storm})]
    found = fit(Tableaux(["wear", "storm"], inputs), negative=True, initial=[12, 6], restarts=restarts)
    assert_allclose(np.exp(-found.weights), [wear, storm], rtol=1e-5)
    assert found.probability("wind", "cut", "wear") == pytest.approx(wear / (1 + wear + storm), rel=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_counts_far_apart_still_pin_every_weight(seed):
    """The data are the exact expectations under the prior's centre, so that is the optimum."""
    rng = np.random.default_rng(seed)
    truth, inputs = np.r_[10, rng.normal(size=11)], []
    for n, count in enumerate(np.logspace(3, 10, 16)):
        causes = {f"cause {c}": np.r_[1, rng.random(11) < 0.3] for c in range(2)}
        cuts = count * sum(np.exp(-truth @ violations) for violations in causes.values())
        inputs.append(Input(str(n), [Output("fine", count, {"fine": {}}), Output("cut", cuts, causes)]))
    tableaux, start = Tableaux("abcdefghijkl", inputs), truth + rng.normal(size=12) / 10
    found = fit(tableaux, negative=True, initial=start, prior=Prior(0.1, truth), restarts=0)
    assert_allclose(found.weights, truth, atol=1e-5)


def test_each_weight_has_its_own_prior_and_unseen_inputs_are_predicted():
    unseen = Input("new", [Output("a", 0, {"a": {"x": 1}}), Output("b", 0, {"b": {}})])
    found = fit(Tableaux("xy", [unseen]), negative=True, prior=Prior([1, 9], {"x": -2}))
    assert_allclose(found.weights, [-2, 0], atol=1e-6)
    assert found.probability("new", "a") == pytest.approx(1 / (1 + np.exp(-2)))


def test_huge_weights_do_not_overflow():
    assert Grammar(coin(1, 0), 1e6).loss == 1e6
    assert Grammar(coin(1, 0), -1e6).output_probabilities.tolist() == [1, 0]


def test_the_reference_learners_weights_give_its_losses(shared, languages):
    assert Grammar(read_csv(languages / "ts1.csv"), 1).loss == pytest.approx(2.784728111440, abs=1e-11)
    reader = Reader()
    with (shared / "data/maxent/upstream_weights.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["success"] == "0" or int(row["language"]) % 9 == 1]
    for row in rows:
        tableaux = reader.read(languages / f"ts{row['language']}.csv")
        grammar = Grammar(tableaux, {name: float(row[name]) for name in tableaux.constraints})
        assert grammar.loss == pytest.approx(float(row["loss"]), rel=1e-6, abs=1e-12)
        assert grammar.learned == (row["success"] == "1")


def test_restarts_leave_a_local_optimum(languages):
    tableaux = read_csv(languages / "ts118.csv")
    assert not fit(tableaux, restarts=0).learned
    for seed in range(3):
        found = fit(tableaux, seed=seed)
        assert found.learned
        assert 0 < found.restarts < 200


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: coin(-1, 2), "output H: its frequency is -1"),
        (lambda: coin(np.nan, 2), "its frequency is nan"),
        (lambda: coin(0, 0, count=3), "has a count, but no output"),
        (lambda: Tableaux("x", []), "no input"),
        (lambda: Tableaux("xx", []), "constraint x comes twice"),
        (lambda: Tableaux("x", [Input("u", [Output("s", 1, {})])]), "no analysis"),
        (lambda: Tableaux("x", [Input("u", [Output("s", 1, {"h": [1, 2]})])]), "analysis h: 2 numbers for 1"),
        (lambda: Tableaux("xy", [Input("u", [Output("s", 1, {"h": 1})])]), "analysis h: 1 numbers for 2"),
        (lambda: Tableaux("x", [Input("u", [Output("s", 1, {"h": {"y": 1}})])]), "no constraint y"),
        (lambda: fit(coin(0, 0)), "nothing to fit"),
        (lambda: fit(coin(1, 1), method="adam"), "method must be"),
        (lambda: fit(coin(1, 1), initial=-1), "negative"),
        (lambda: fit(coin(1, 1), prior=Prior(-1)), "strength"),
        (lambda: fit(coin(1, 1), method="gd", rate=9, prior=Prior(9), negative=True), "diverged"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(TableauError, match=message):
        call()
