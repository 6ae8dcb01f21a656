"""The array functions, against an enumeration of all paths."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from truckroll_models import hmm


def enumerate_paths(initial, matrices, likelihoods, inputs):
    steps, states = likelihoods.shape
    paths = np.array(list(itertools.product(range(states), repeat=steps)))
    with np.errstate(divide="ignore"):
        scores = np.log(initial[paths[:, 0]]) + np.log(likelihoods[range(steps), paths]).sum(axis=1)
        scores += np.log(matrices[inputs[1:], paths[:, :-1], paths[:, 1:]]).sum(axis=1)
    return paths, scores


def random_case(seed, harsh):
    """A harsh case has zeros, and numbers whose products no float can hold."""
    rng = np.random.default_rng(seed)
    states, steps = [(1, 4), (2, 9), (3, 6), (4, 1), (8, 4), (9, 3), (17, 3)][seed % 7]

    def draw(*shape):
        values = rng.random(shape)
        if harsh:
            values *= 10.0 ** rng.choice([0, 0, 0, -25, -70, -150, -290, -999], shape)
        return values

    initial, matrices = draw(states) + np.eye(states)[0], draw(steps, states, states) + np.eye(states)
    likelihoods = draw(steps, states) * 10.0 ** (harsh * rng.choice([0, 0, 25, 200], (steps, 1)))
    return initial / initial.sum(), matrices / matrices.sum(2, keepdims=True), likelihoods, rng.permutation(steps)


@pytest.mark.parametrize("harsh", [False, True])
def test_everything_matches_enumeration_when_transitions_change_at_every_step(harsh):
    for seed in range(280):
        case = initial, matrices, likelihoods, inputs = random_case(seed, harsh)
        paths, scores = enumerate_paths(*case)
        evidence = logsumexp(scores)
        assert hmm.log_likelihood(*case) == pytest.approx(evidence, abs=1e-9)
        if evidence == -np.inf:
            for infer in hmm.smooth, hmm.expected_counts, hmm.viterbi:
                with pytest.raises(hmm.ImpossibleSequence):
                    infer(*case)
            continue
        shares = np.exp(scores - evidence)[:, None]
        posteriors, moves = np.zeros_like(likelihoods), np.zeros_like(matrices)
        np.add.at(posteriors, (np.arange(len(inputs)), paths), shares)
        np.add.at(moves, (inputs[1:], paths[:, :-1], paths[:, 1:]), shares)

        counts = hmm.expected_counts(*case)
        assert_allclose(counts.posteriors, posteriors, atol=1e-11)
        assert_allclose(counts.transitions, moves, atol=1e-11)
        assert_allclose(counts.initial, posteriors[0], atol=1e-11)
        assert counts.log_likelihood == pytest.approx(evidence, abs=1e-9)
        assert_allclose(hmm.smooth(*case), posteriors, atol=1e-11)
        assert_allclose(np.exp(hmm.forward(*case) + hmm.backward(*case) - evidence), posteriors, atol=1e-11)
        path, score = hmm.viterbi(*case)
        assert score == pytest.approx(scores.max())
        assert scores[np.ravel_multi_index(path, [len(initial)] * len(path))] == pytest.approx(scores.max())


def test_sequences_end_to_end_with_tied_columns_equal_each_one_alone():
    rng = np.random.default_rng(0)
    initial, matrices = rng.dirichlet(np.ones(28)), rng.dirichlet(np.ones(28), (300, 28))
    likelihoods, inputs, columns = rng.random((40, 5)), rng.integers(300, size=40), rng.integers(5, size=28)
    likelihoods[20] *= 1e-200
    lengths, cuts = [0, 1, 14, 0, 25], [0, 1, 15, 15]
    whole = initial, matrices, likelihoods, inputs, lengths, columns
    pieces = zip(np.split(likelihoods[:, columns], cuts), np.split(inputs, cuts), strict=True)
    parts = [(initial, matrices, *piece) for piece in pieces]

    for infer in hmm.forward, hmm.backward, hmm.smooth, lambda *case: hmm.viterbi(*case).path:
        assert_allclose(infer(*whole), np.concatenate([infer(*part) for part in parts]))
    for field in "transitions", "initial", "log_likelihood":
        expected = sum(getattr(hmm.expected_counts(*part), field) for part in parts)
        assert_allclose(getattr(hmm.expected_counts(*whole), field), expected)


def test_a_state_comes_back_from_below_the_smallest_float():
    likelihoods = np.repeat([[0.9, 0.1], [0.1, 0.9]], [1000, 1001], axis=0)
    counts = hmm.expected_counts([0.5, 0.5], np.eye(2), likelihoods)
    assert_allclose(counts.posteriors, np.tile([0.1, 0.9], (2001, 1)))
    assert counts.log_likelihood == pytest.approx(1000 * np.log(0.09) + np.log(0.5))


@pytest.mark.parametrize(("states", "after"), [(1, 1), (2, 3), (7, 8), (28, 56), (56, 28), (33, 65)])
def test_steps_match_numpy_and_do_not_depend_on_the_batch(states, after):
    rng = np.random.default_rng(states)
    beliefs, matrices = rng.random((50, states)), rng.random((4, states, after))
    inputs, columns = rng.integers(4, size=50, dtype=np.int32), rng.integers(6, size=after, dtype=np.int32)
    likelihoods = rng.random((50, 6))

    priors = hmm.predict(beliefs, matrices, inputs)
    assert_allclose(priors, np.einsum("ns,nst->nt", beliefs, matrices[inputs]))
    assert_allclose(hmm.predict(beliefs, matrices[1]), beliefs @ matrices[1])
    posteriors, evidence = hmm.condition(priors, likelihoods, columns)
    assert_allclose(posteriors * evidence[:, None], priors * likelihoods[:, columns])
    assert_allclose(posteriors.sum(axis=1), 1)
    assert_array_equal(hmm.condition(priors, likelihoods[:, columns]).beliefs, posteriors)
    for n in range(50):
        alone = hmm.predict(beliefs[[n]], matrices[inputs[n]])
        assert_array_equal(alone[0], priors[n])
        assert hmm.condition(alone, likelihoods[[n]], columns, out=alone).evidence == evidence[n]
        assert_array_equal(alone[0], posteriors[n])


def test_predict_in_place():
    rng = np.random.default_rng(0)
    beliefs, matrix = rng.random((3, 20)), rng.random((20, 20))
    expected = beliefs @ matrix
    assert hmm.predict(beliefs, matrix, out=beliefs) is beliefs
    assert_allclose(beliefs, expected)


def test_a_chain_that_sees_the_impossible_keeps_its_prior():
    beliefs, evidence = hmm.condition([[1, 0], [0.5, 0.5]], [[0, 1], [0, 1]])
    assert beliefs.tolist() == [[1, 0], [0, 1]]
    assert evidence.tolist() == [0, 0.5]


HALF, SQUARE, CUBE = np.full(2, 0.5), np.full((2, 2), 0.5), np.full((2, 2, 2), 0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hmm.predict(SQUARE, np.ones((3, 3))), "do not fit"),
        (lambda: hmm.predict(SQUARE, CUBE), "inputs must pick"),
        (lambda: hmm.predict(SQUARE, CUBE, np.int32([0, 2])), "from 0 to 1"),
        (lambda: hmm.predict(SQUARE, CUBE, [0, 2**32]), "from 0 to 1"),
        (lambda: hmm.predict(SQUARE, SQUARE, out=np.ones((1, 2))), "out must be"),
        (lambda: hmm.condition(SQUARE, np.ones((2, 3))), "do not fit"),
        (lambda: hmm.condition(SQUARE, SQUARE, np.int32([-1, 0])), "from 0 to 1"),
        (lambda: hmm.smooth(HALF, SQUARE, [[1, np.nan]]), r"likelihoods\[0, 1\] is nan"),
        (lambda: hmm.smooth(HALF, SQUARE, [[1, 1, 1]]), "3 columns"),
        (lambda: hmm.smooth([1], SQUARE, SQUARE), "transitions has shape"),
        (lambda: hmm.smooth(HALF, CUBE, SQUARE, [0.5, 1]), "whole numbers"),
        (lambda: hmm.smooth(HALF, SQUARE, SQUARE, lengths=[1]), "add up to 1"),
        (lambda: hmm.viterbi(HALF, SQUARE, [[1, 1], [1, 1], [0, 0]], lengths=[1, 2]), "sequence 1 .* step 1"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
