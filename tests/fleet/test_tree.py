"""The tree pass against the same network written out as one Bayes net."""

import numpy as np
import pytest

from truckroll_models.bayes import Network
from truckroll_models.fleet.states import CLEAR, CONDITIONS, PING_PATTERN, PING_PATTERNS, WORST
from truckroll_models.fleet.tree import BYPASSED_LEAK, LEAK, Tree, join

STATES = [str(c) for c in range(CONDITIONS)]


def as_bayes_net(tree, bypassed, prior, pings, calls):
    net, region = Network(), tree.regions() + tree.nodes
    for v in tree.order.tolist():
        weather = f"weather{region[v]}"
        if v >= tree.nodes:
            net.add(weather, ["calm", "storm"], [], prior[v].sum(axis=1))
        net.add(f"own{v}", STATES, [weather], prior[v] / prior[v].sum(axis=1, keepdims=True))
        clear, leak = np.eye(CONDITIONS)[CLEAR], BYPASSED_LEAK if bypassed[v] else LEAK
        if tree.parent[v] < 0:
            net.add(f"inherited{v}", STATES, [], clear)
        else:
            net.add(f"inherited{v}", STATES, [f"line{tree.parent[v]}"], (1 - leak) * np.eye(CONDITIONS) + leak * clear)
        parents = [f"inherited{v}", f"own{v}"]
        net.add(f"line{v}", STATES, parents, np.eye(CONDITIONS)[WORST])
        net.add(f"seen{v}", ["no", "yes"], parents, pings[v][PING_PATTERN] * calls[v][WORST])
    return net


@pytest.mark.parametrize("seed", range(12))
def test_five_nodes_match_exact_inference(seed):
    rng = np.random.default_rng(seed)
    parent = np.array([rng.integers(-1, i) if i else -1 for i in range(5)], np.int32)
    tree = Tree.of(parent, rng.random(5) < 0.3)
    vertices = len(tree.parent)
    prior = rng.dirichlet(np.full(CONDITIONS, 0.5), (vertices, 2))
    prior[5:] *= rng.dirichlet([1, 1], vertices - 5)[..., None]
    pings, calls = rng.random((vertices, PING_PATTERNS)) ** 4, rng.random((vertices, CONDITIONS))
    pings[rng.integers(5), -1] = 0  # a node that answers is not dark
    bypassed = rng.random(vertices) < 0.2
    pings[5:] = calls[5:] = 1
    message, line = np.empty_like(prior), np.empty_like(calls)

    log_likelihood = join(tree.parent, tree.order, 5, bypassed, prior, pings, calls, message, line)

    net, seen = as_bayes_net(tree, bypassed, prior, pings, calls), {f"seen{v}": "yes" for v in range(vertices)}
    assert log_likelihood == pytest.approx(np.log(net.probability(seen)), abs=1e-10)
    for v, region in enumerate(tree.regions() + 5):
        np.testing.assert_allclose(prior[v] * message[v], net.joint([f"weather{region}", f"own{v}"], seen), atol=1e-10)
        np.testing.assert_allclose(line[v], net.joint([f"line{v}"], seen), atol=1e-10)


def test_a_hundred_thousand_dark_children_cannot_outvote_a_parent_that_answers():
    tree = Tree.of(np.array([-1] + [0] * 100_000, np.int32), np.arange(100_001) == 0)
    prior = np.tile([0.9996, 1e-4, 1e-4, 1e-4, 1e-4], (len(tree.parent), 2, 1))
    prior[tree.nodes :] /= 2
    pings, calls = np.ones((len(prior), PING_PATTERNS)), np.ones((len(prior), CONDITIONS))
    pings[0], pings[1 : tree.nodes] = [1, 0.3, 0.2, 0], [1e-6, 1e-6, 1e-6, 1]
    message, line = np.empty_like(prior), np.empty_like(calls)

    assert np.isfinite(
        join(tree.parent, tree.order, tree.nodes, np.zeros(len(prior), bool), prior, pings, calls, message, line)
    )
    np.testing.assert_allclose(line.sum(axis=1), 1)
    assert line[0, -1] == 0
    assert line[1, -1] > 0.98
