"""The tree pass against the same network written out as one Bayes net."""

import numpy as np
import pytest

from truckroll_models.bayes import Network
from truckroll_models.fleet.graph import Graph, Layout
from truckroll_models.fleet.states import CLEAR, CONDITIONS, DARK, LINE, STATES, Cause
from truckroll_models.fleet.tree import Likelihoods, Posterior, step

PATTERNS, CUT = 4, Cause.CUT
# One detector, that sees whether a vertex is dark.
SEES_DARKNESS = (LINE == DARK).astype(np.int32)[None]


def names(count):
    return [str(i) for i in range(count)]


def graph_of(parent, regions=(), backup=()):
    count, backups = len(parent), np.full(len(parent), -1, np.int32)
    backups[list(dict(backup))] = list(dict(backup).values())
    is_region, is_cpe = np.isin(np.arange(count), regions), np.zeros(count, bool)
    return Graph(
        Layout(names(count), np.array(parent, np.int32), backups, is_region, is_cpe, np.ones(count), [""] * count)
    )


def run(tree, prior, storm, fits, columns, was_clear=True):
    """`prior` is by vertex (or one for all), weather and state. Returns the beliefs and the log-likelihood."""
    vertices = len(tree.parent)
    state, line, message = (np.zeros((vertices, n), np.float32) for n in (STATES, CONDITIONS, STATES))
    state[:, 0], line[:, CLEAR] = 1, was_clear
    transitions = np.repeat(prior.reshape(-1, 1, 2 * STATES), STATES, axis=1).astype(np.float32)
    slots = np.arange(vertices, dtype=np.int32) % len(prior)
    said = np.repeat(
        np.arange(1, vertices + 1, dtype=np.int32)[:, None], len(columns), axis=1
    )  # a slot for each vertex
    chances = np.concatenate([fits[:1], fits])[:, :, None].astype(np.float32)
    beliefs = Posterior(state, line, storm.copy(), message)
    return beliefs, step(
        tree, transitions, slots, Likelihoods(chances, said, np.ones(said.shape, np.uint8), columns), beliefs
    )


def as_bayes_net(tree, prior, storm, fits, columns):
    net, weather, clear = Network(), {}, np.eye(CONDITIONS)[CLEAR]
    for v in tree.order.tolist():
        above = int(tree.parent[v])
        weather[v] = f"weather{v}" if v >= tree.sites else weather[above]
        if v >= tree.sites:
            net.add(weather[v], ["calm", "storm"], [], [1 - storm[v - tree.sites], storm[v - tree.sites]])
        net.add(f"state{v}", names(STATES), [weather[v]], prior[v])
        if above < 0:
            net.add(f"inherited{v}", names(CONDITIONS), [], clear)
        else:
            net.add(f"inherited{v}", names(CONDITIONS), [f"line{above}"], np.eye(CONDITIONS))
        parents = [f"inherited{v}", f"state{v}"]
        net.add(f"line{v}", names(CONDITIONS), parents, np.eye(CONDITIONS)[LINE])
        fit = fits[v][columns].prod(axis=0)
        net.add(f"seen{v}", ["no", "yes"], parents, np.stack([1 - fit, fit], axis=-1))
    return net


def random_case(seed, sparse):
    rng = np.random.default_rng(seed)
    graph = graph_of([rng.integers(-1, i) if i else -1 for i in range(5)], np.flatnonzero(rng.random(5) < 0.3))
    prior = rng.dirichlet(np.full(STATES, 0.2 if sparse else 200), (graph.vertices, 2))
    if sparse:
        prior *= 0.01
        prior[..., 0] += 0.99
    # Like real detectors, the first goes by what is handed down and the second by the vertex's own state.
    by_state = np.broadcast_to(np.arange(STATES) % PATTERNS, LINE.shape)
    columns = np.array([LINE, CONDITIONS + by_state], np.int32)
    fits = rng.uniform(0.02, 1, (graph.vertices, CONDITIONS + PATTERNS)) ** 2
    fits[rng.integers(5), DARK] = 0  # a node that answers is not dark
    fits[rng.integers(5), CONDITIONS:] = 1  # a detector with nothing to say
    return graph.tree, prior, rng.random(graph.vertices - graph.sites), fits, columns


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("sparse", "was_clear", "error"), [(False, False, 4e-3), (False, True, 4e-3), (True, True, 0.02)]
)
def test_five_nodes_match_exact_inference(seed, sparse, was_clear, error):
    """The pass leaves out what is rarer than 0.002, so it is not quite exact."""
    tree, *rest = random_case(seed, sparse)
    beliefs, log_likelihood = run(tree, *rest, was_clear)

    net, seen = as_bayes_net(tree, *rest), {f"seen{v}": "yes" for v in range(len(tree.parent))}
    exact = {name: list(marginal.values()) for name, marginal in net.marginals(evidence=seen).items()}
    # The likelihood is a product over the vertices, so their errors add up.
    assert log_likelihood == pytest.approx(net.log_probability(seen), abs=3 * error if sparse else 1e-4)
    for v in range(len(tree.parent)):
        np.testing.assert_allclose(beliefs.state[v], exact[f"state{v}"], atol=error)
        np.testing.assert_allclose(beliefs.line[v], exact[f"line{v}"], atol=error)
    storms = [exact[f"weather{v}"][1] for v in range(tree.sites, len(tree.parent))]
    np.testing.assert_allclose(beliefs.storm, storms, atol=error)


def cut_with(chances):
    prior = np.zeros((len(chances), 2, STATES))
    prior[..., CUT], prior[..., 0] = np.array(chances)[:, None], 1 - np.array(chances)[:, None]
    return prior


def test_a_hundred_thousand_dark_children_cannot_outvote_a_parent_that_answers():
    graph = graph_of([-1] + [0] * 100_000, [0])
    fits = np.ones((graph.vertices, 2))
    fits[0], fits[1 : graph.nodes] = [1, 0], [1e-6, 1]

    beliefs, log_likelihood = run(graph.tree, cut_with([1e-4]), np.zeros(3), fits, SEES_DARKNESS)

    assert np.isfinite(log_likelihood)
    np.testing.assert_allclose(beliefs.line.sum(axis=1), 1, atol=1e-5)
    assert beliefs.line[0, DARK] < 1e-20
    assert beliefs.line[1, DARK] > 0.98


LOOPS = {
    "a ring": ([-1, 0, 1, 2, 3], {4: 0}),
    "two uplinks": ([-1, 0, 0, 1, 3], {3: 2}),
    "a ring on a ring's site": ([-1, 0, 1, 1, 3], {2: 0, 4: 1}),
    "rings that share a span": ([-1, 0, 1, 1, 3], {2: 0, 4: 2}),
}


def links_of(graph):
    """Between sites. Each span lies between its two ends."""
    spans = [(end, graph.nodes + i) for i, ends in enumerate(graph.spans) for end in ends]
    plain = [
        (int(up), node) for node, up in enumerate(graph.layout.parent) if up >= 0 and (up, node) not in graph.spans
    ]
    return spans + plain


def served(graph, failed):
    """The sites that work and have a way to the top."""
    reached, links = {0} - failed, links_of(graph)
    for _ in links:
        reached |= {end for link in links if reached & set(link) for end in link} - failed
    return reached


@pytest.mark.parametrize("shape", LOOPS)
def test_rings_match_exact_inference_for_one_further_failure(shape):
    """The net has the one further failure as a variable, and each site's service follows from a search of the loops."""
    graph, rng = graph_of(LOOPS[shape][0], backup=LOOPS[shape][1]), np.random.default_rng(0)
    for known in [set(), *({site} for site in range(1, graph.sites))]:
        graph.rewire(dict.fromkeys(known, 1.0))
        before = served(graph, known)
        for truth in sorted(before):
            odds = rng.uniform(1e-6, 3e-6, graph.sites) * [site in before for site in range(graph.sites)]
            # Those that still answer were sure to, and the dark ones leave no doubt either. Spans are not watched.
            fits, lit = np.ones((graph.vertices, 2)), served(graph, known | {truth})
            fits[: graph.nodes] = [[1, 0] if node in lit else [1e-12, 1] for node in range(graph.nodes)]
            chances = [1 if v in known else odds[v] if v < graph.sites else 0 for v in range(graph.vertices)]
            beliefs, _ = run(graph.tree, cut_with(chances), np.zeros(2), fits, SEES_DARKNESS)

            net, cases = Network(), [served(graph, known | {site}) for site in range(graph.sites)] + [before]
            net.add("failure", names(graph.sites + 1), [], [*odds, 1 - odds.sum()])
            for node in range(graph.nodes):
                fit = np.array([fits[node, int(node not in case)] for case in cases])
                net.add(f"seen{node}", ["no", "yes"], ["failure"], np.stack([1 - fit, fit], axis=-1))
            exact = net.marginal("failure", {f"seen{node}": "yes" for node in range(graph.nodes)})
            for site in before:
                assert beliefs.state[site, CUT] == pytest.approx(exact[str(site)], abs=1e-3), (known, truth, site)


@pytest.mark.parametrize("shape", LOOPS)
def test_a_site_has_behind_it_those_whom_its_failure_would_cut_off(shape):
    graph = graph_of(LOOPS[shape][0], backup=LOOPS[shape][1])
    for known in [set(), *({site} for site in range(1, graph.sites))]:
        graph.rewire(dict.fromkeys(known, 1.0))
        for site in served(graph, known):
            still, nodes = served(graph, known | {site}), set(range(graph.nodes))
            newly = nodes & served(graph, known) - still
            assert len(newly) <= graph.behind[site] <= len(nodes - still), (known, site)
