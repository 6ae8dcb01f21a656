import json
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from truckroll_models.hmm import HMM, ImpossibleSequence, expected_counts

LINE = HMM(
    ["up", "down"],
    ["ok", "slow", "lost"],
    initial={"up": 3, "down": 1},
    transitions={"up": {"up": 9, "down": 1}, "down": [1, 4]},
    emissions={"up": {"ok": 8, "slow": 2}, "down": {"slow": 1, "lost": 3}},
)
STORMY = HMM(
    LINE.states,
    LINE.symbols,
    LINE.initial,
    {"calm": LINE.transitions, "storm": [[1, 1], [1, 9]]},
    LINE.emissions,
    inputs=["calm", "storm"],
)


def assert_same(model, other, **tolerance):
    for name in "initial", "transitions", "emissions":
        assert_allclose(getattr(model, name), getattr(other, name), **tolerance)


def test_the_worked_example(shared):
    known = json.loads((shared / "data/hmm/example_expected.json").read_text())
    model, sequence = HMM(known["states"], known["symbols"], known["pi"], known["A"], known["B"]), known["sequence"]
    assert model.path_probability("HHCC") == pytest.approx(known["chain_HHCC"])
    assert model.emission_probability(sequence, "HHCC") == pytest.approx(known["emissions_given_HHCC"])
    assert model.probability(sequence) == pytest.approx(known["forward"])
    assert np.exp(model.forward(sequence)[-1]).sum() == pytest.approx(known["forward"])
    first = model.initial * model.likelihoods(sequence)[0]
    assert first @ np.exp(model.backward(sequence)[0]) == pytest.approx(known["backward"])
    path, score = model.viterbi(sequence)
    assert [pytest.approx(np.exp(score)), path] == known["viterbi"]

    step, trained = known["one_baum_welch_step"], model.fit(sequence, iterations=1).model
    assert_same(trained, HMM(2, 3, step["pi"], step["A"], step["B"]), rtol=1e-12)
    assert trained.probability(sequence) == pytest.approx(step["forward"])


@pytest.mark.parametrize("states", [2, 3, 8, 13, 32])
@pytest.mark.parametrize("prior", [0, 0.5])
def test_matches_hmmlearn(states, prior):
    peers = pytest.importorskip("hmmlearn.hmm")
    model, lengths = HMM.random(states, 5, seed=states), [900, 1, 2, 97]
    data = HMM.random(4, 5, seed=0).sample(1000, seed=0).observations[:, None]
    priors = dict.fromkeys(["startprob_prior", "transmat_prior", "emissionprob_prior"], 1.0 + prior)
    peer = peers.CategoricalHMM(states, n_iter=4, tol=-np.inf, init_params="", **priors)
    peer.startprob_, peer.transmat_, peer.emissionprob_ = model.initial, model.transitions, model.emissions

    assert model.log_likelihood(data, lengths=lengths) == pytest.approx(peer.score(data, lengths), rel=1e-12)
    assert_allclose(model.smooth(data, lengths=lengths), peer.predict_proba(data, lengths), atol=1e-10)
    (path, score), (peer_score, peer_path) = model.viterbi(data, lengths=lengths), peer.decode(data, lengths)
    assert score == pytest.approx(peer_score)
    assert_array_equal(path, peer_path)
    peer.fit(data, lengths)
    trained = model.fit(np.split(data, np.cumsum(lengths)[:-1]), iterations=4, prior=prior).model
    assert_same(trained, HMM(states, 5, peer.startprob_, peer.transmat_, peer.emissionprob_), atol=1e-9)


def test_weights_are_normalised():
    assert_allclose(LINE.initial, [0.75, 0.25])
    assert_allclose(LINE.emissions, [[0.8, 0.2, 0], [0, 0.25, 0.75]])
    assert_allclose(HMM(2, 1, [1e308, 1e308], np.eye(2), [[1e-320], [5]]).initial, [0.5, 0.5])


def test_the_viterbi_path_has_the_probability_it_claims():
    inputs = ["calm", "storm", "storm", "calm"] * 100
    observations = STORMY.sample(400, inputs, seed=1).observations
    path, score = STORMY.viterbi(observations, inputs)
    parts = STORMY.path_probability(path, inputs, log=True), STORMY.emission_probability(observations, path, log=True)
    assert score == pytest.approx(sum(parts))


def test_ten_million_steps():
    """Rows that are all alike make the steps independent, so the answers are known."""
    model = HMM(2, 2, [3, 7], [[3, 7], [3, 7]], [[9, 1], [2, 8]])
    data = np.random.default_rng(0).integers(2, size=10_000_000, dtype=np.int8)
    joint, seen = model.initial[:, None] * model.emissions, np.bincount(data)
    assert model.log_likelihood(data) == pytest.approx(seen @ np.log(joint.sum(axis=0)), rel=1e-10)
    assert_array_equal(model.viterbi(data).path, data)
    counts = joint / joint.sum(axis=0) * seen
    assert_allclose(model.fit(data, iterations=1).model.emissions, counts / counts.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("seed", range(12))
def test_training_never_falls(seed):
    rng = np.random.default_rng(seed)
    inputs = [rng.choice(STORMY.inputs, length).tolist() for length in (0, 1, 30, 200)]
    sequences = [STORMY.sample(len(each), each, rng).observations for each in inputs]
    sequences = [[None if rng.random() < 0.2 else symbol for symbol in sequence] for sequence in sequences]
    start, prior = HMM.random(2 + seed % 4, STORMY.symbols, STORMY.inputs, rng), 0.3 * (seed % 3 == 0)
    model, history, _ = start.fit(sequences, inputs, iterations=150, tolerance=-np.inf, prior=prior)
    assert len(history) == 150
    assert np.diff(history).min() > -1e-9
    assert sum(map(model.log_likelihood, sequences, inputs)) >= history[-1] - 1e-9 > history[0]


def test_training_recovers_the_model_that_was_sampled():
    inputs = np.random.default_rng(0).integers(2, size=(400, 200))
    sequences = [STORMY.sample(200, each, seed).observations for seed, each in enumerate(inputs)]
    start = HMM(LINE.states, LINE.symbols, [1, 1], np.ones((2, 2, 2)), [[3, 2, 1], [1, 2, 3]], STORMY.inputs)
    training = start.fit(sequences, inputs, iterations=1000, tolerance=0.01)
    assert training.converged
    assert_same(training.model, STORMY, atol=0.05)


def test_a_state_never_visited_keeps_its_rows():
    model = HMM(3, "ab", [1, 1, 0], [[1, 2, 0], [2, 1, 0], [1, 2, 3]], [[1, 3], [2, 1], [1, 4]])
    for prior in 0, 1:
        trained = model.fit(["abba", "baa"], prior=prior).model
        assert trained.transitions[:2, 2].tolist() == [0, 0]
    trained = model.fit(["abba", "baa"]).model
    assert_allclose(trained.transitions[2], model.transitions[2])
    assert_allclose(trained.emissions[2], model.emissions[2])


def test_priors_by_name_and_parameters_held_fixed():
    trained = LINE.fit([["ok"], ["lost"]], prior={"initial": {"down": 2}}, learn=["initial"]).model
    assert_same(trained, HMM(2, 3, [1, 3], LINE.transitions, LINE.emissions))


def test_a_missing_observation_is_summed_out():
    expected = sum(LINE.probability(["ok", symbol, "slow"]) for symbol in LINE.symbols)
    for observations in ["ok", None, "slow"], iter(["ok", np.nan, "slow"]), np.array([0, -1, 1]):
        assert LINE.probability(observations) == pytest.approx(expected)


def test_integer_names_are_not_positions():
    die = HMM(["fair"], [1, 2, 3], [1], [[1]], [[1, 2, 7]])
    assert die.probability(np.array([1, 3])) == die.probability([1, 3]) == pytest.approx(0.07)


def test_no_steps_and_one_step():
    assert LINE.probability([]) == LINE.path_probability([]) == LINE.emission_probability([], []) == 1
    assert LINE.viterbi([]) == ([], 0)
    assert LINE.sample(0) == ([], [])
    assert LINE.smooth([]).shape == LINE.forward([]).shape == LINE.backward([]).shape == (0, 2)
    assert_allclose(LINE.smooth(["slow"]), [[12 / 17, 5 / 17]])
    assert LINE.viterbi(["lost"]) == (["down"], pytest.approx(np.log(0.25 * 0.75)))


def test_an_impossible_sequence():
    model = HMM(2, "ab", [1, 0], [[1, 1], [0, 1]], np.eye(2))
    assert model.probability("abab") == 0
    assert (model.forward("abab")[2:] == -np.inf).all()
    assert_array_equal(np.exp(model.backward("abab")), [[0, 0], [0.25, 0], [0.5, 1], [1, 1]])
    for infer in model.smooth, model.viterbi, model.fit:
        with pytest.raises(ImpossibleSequence, match="step 2") as caught:
            infer("abab")
    assert pickle.loads(pickle.dumps(caught.value)).step == 2


def test_the_callers_arrays_are_neither_changed_nor_kept():
    given = [np.array([1.0, 3]), np.array([[1.0, 2], [3, 4]]), np.array([[5.0, 1], [1, 2]]), np.int32([0, 1, 1, 0])]
    before = [array.copy() for array in given]
    model = HMM(2, 2, *given[:3])
    for use in model.fit, model.smooth, model.viterbi, model.forward, model.backward:
        use(given[3])
    expected_counts(*given[:3])
    for array, copy in zip(given, before, strict=True):
        assert_array_equal(array, copy)
        array[:] = 0
    assert_same(pickle.loads(pickle.dumps(model)), HMM(2, 2, *before[:3]))


def test_the_filter_is_smoothing_without_a_future():
    observations, inputs = ["slow", None, "lost", "slow"], ["calm", "storm", "calm", "storm"]
    online = STORMY.filter()
    for t in range(5):
        for future in ["storm"], ["calm", "storm", "calm"], ["calm"] * 6:
            states = STORMY.smooth(observations[:t] + [None] * len(future), inputs[:t] + future)[-1]
            forecast = online.forecast(len(future), future if len(set(future)) > 1 else future[0])
            assert_allclose(list(forecast.states.values()), states)
            assert_allclose(list(forecast.symbols.values()), states @ STORMY.emissions)
        if t < 4:
            belief = online.update(observations[t], inputs[t])
            assert belief["down"] == pytest.approx(STORMY.smooth(observations[: t + 1], inputs[: t + 1])[-1, 1])
    assert online.log_likelihood == pytest.approx(STORMY.log_likelihood(observations, inputs))
    assert online.forecast(0).states == online.belief
    assert LINE.filter().forecast(10**18).states["down"] == pytest.approx(1 / 3)


def test_the_filter_forgets_no_state_and_keeps_no_history():
    online = HMM(2, "abc", [1, 1], np.eye(2), [[9, 1, 0], [1, 9, 0]]).filter()
    for symbol in "a" * 2000:
        online.update(symbol)
    with pytest.raises(ImpossibleSequence, match="step 2000"):
        online.update("c")
    tracemalloc.start()
    for symbol in "b" * 2001:
        online.update(symbol)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 10_000
    assert online.belief[1] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LINE.viterbi(["ok", "fine"]), "unknown symbol 'fine' at step 1; the symbols are 'ok', "),
        (lambda: LINE.viterbi(np.array([0, 3])), "unknown symbol 3 at step 1"),
        (lambda: LINE.fit([["ok"], ["ok", "fine"]]), "sequence 1: unknown symbol 'fine' at step 1"),
        (lambda: LINE.fit(["fine", "ok"]), "unknown symbol 'fine'"),
        (lambda: LINE.filter().update("fine"), "unknown symbol 'fine'"),
        (lambda: LINE.path_probability(["up", None]), "unknown state None"),
        (lambda: LINE.emission_probability(["ok"], []), "the path has 0"),
        (lambda: LINE.smooth(["ok"], ["calm"]), "takes no inputs"),
        (lambda: STORMY.smooth(["ok"]), "inputs must pick"),
        (lambda: STORMY.fit([["ok"], ["ok", "ok"]], [["calm", "calm"], ["calm"]]), "as long as"),
        (lambda: LINE.fit([]), "nothing to train on"),
        (lambda: LINE.fit([[], []]), "nothing to train on"),
        (lambda: LINE.fit(["ok"], prior=-1), "not negative"),
        (lambda: LINE.fit(["ok"], learn=["start"]), "unknown parameter 'start'"),
        (lambda: HMM("aa", 1, [1, 1], np.eye(2), [[1], [1]]), "different names"),
        (lambda: HMM("ab", 1, [1, 1], np.eye(2), [[1], [0]]), "emissions for state 'b': all weights are 0"),
        (lambda: HMM("ab", 1, {"c": 1}, np.eye(2), [[1], [1]]), "unknown state 'c'"),
        (lambda: HMM("ab", 1, [1, 1], np.eye(3), [[1], [1]]), r"transitions must have shape \(2, 2\)"),
        (lambda: HMM("ab", 1, [1, 1], [[1], [1, 1]], [[1], [1]]), "transitions must be a table"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
