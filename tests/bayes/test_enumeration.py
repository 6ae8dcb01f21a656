"""Every kind of question on random nets, against the full joint table."""

import numpy as np
import pytest

from truckroll_models.bayes import ImpossibleEvidence, Network, elimination, network


@pytest.fixture(params=["tabulated", "partly tabulated", "step by step", "in logarithms"], autouse=True)
def route(request, monkeypatch):
    """Small nets would otherwise take only the first of these routes."""
    if request.param != "tabulated":
        monkeypatch.setattr(elimination, "TABULATED_CELLS", 0 if request.param == "step by step" else 24)
    if request.param == "in logarithms":
        monkeypatch.setattr(network, "_SMALLEST_SAFE", 0.999)


class Case:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.sizes = rng.integers(1, 4, rng.integers(1, 9), endpoint=True).tolist()
        self.names = [f"v{i}" for i in range(len(self.sizes))]
        self.net, operands = Network(), []
        for i, size in enumerate(self.sizes):
            parents = rng.permutation(i)[: rng.integers(4)].tolist()
            table = rng.random([*(self.sizes[p] for p in parents), size])
            table[(table < 0.15) & (table < table.max(axis=-1, keepdims=True))] = 0
            table /= table.sum(axis=-1, keepdims=True)
            self.net.add(f"v{i}", [f"s{k}" for k in range(size)], [f"v{p}" for p in parents], table)
            operands += [table, [*parents, i]]
        self.full = np.einsum(*operands, range(len(self.sizes)))
        self.targets = self.some(3)
        self.states = {i: rng.integers(self.sizes[i]) for i in self.some(4)}
        self.weights = {i: rng.random(self.sizes[i]) * 3 for i in self.some(2)}
        self.asked = [f"v{i}" for i in self.targets]
        self.evidence = {f"v{i}": f"s{k}" for i, k in self.states.items()}
        self.soft = {f"v{i}": weights for i, weights in self.weights.items()}

    def some(self, most):
        return self.rng.permutation(len(self.sizes))[: self.rng.integers(most + 1)].tolist()

    def enumerate(self, targets, states=None, weights=None):
        operands = [self.full, range(len(self.sizes))]
        for i, k in (states or self.states).items():
            operands += [np.eye(self.sizes[i])[k], [i]]
        for i, each in (weights or self.weights).items():
            operands += [each, [i]]
        return np.einsum(*operands, targets)


def test_single_questions():
    impossible = 0
    for case in map(Case, range(120)):
        net, given, total = case.net, (case.evidence, case.soft), case.enumerate([])
        assert net.probability(*given) == pytest.approx(total, rel=1e-11)
        if total == 0:
            impossible += 1
            for question in (net.joint, net.marginals, net.map):
                with pytest.raises(ImpossibleEvidence):
                    question(case.asked, *given)
            continue
        np.testing.assert_allclose(net.joint(case.asked, *given), case.enumerate(case.targets) / total, atol=1e-12)
        for i, (name, marginal) in enumerate(net.marginals(case.names, *given).items()):
            assert list(marginal.values()) == pytest.approx(case.enumerate([i]) / total, abs=1e-12)
            assert net.marginal(name, *given) == pytest.approx(marginal, abs=1e-12)
        for best in (net.map(case.asked, *given), net.mpe(*given)):
            table = case.enumerate([int(name[1:]) for name in best.assignment]) / total
            assert best.probability == pytest.approx(table.max())
            assert table[tuple(int(state[1:]) for state in best.assignment.values())] == pytest.approx(table.max())
    assert 0 < impossible < 60


def test_rows():
    for case in map(Case, range(120)):
        if not case.states:
            continue
        columns = {i: case.rng.integers(case.sizes[i], size=7) for i in case.states}
        weights = {i: case.rng.random((7, case.sizes[i])) for i in case.weights}
        tables = np.array(
            [
                case.enumerate(case.targets, *({i: c[row] for i, c in each.items()} for each in (columns, weights)))
                for row in range(7)
            ]
        )
        totals = tables.reshape(7, -1).sum(axis=1)
        rows, soft = ({f"v{i}": column for i, column in each.items()} for each in (columns, weights))
        np.testing.assert_allclose(np.exp(case.net.log_probability(soft=soft, rows=rows)), totals, rtol=1e-11)
        if totals.all():
            np.testing.assert_allclose(
                case.net.joint(case.asked, soft=soft, rows=rows).T, tables.T / totals, atol=1e-12
            )
        else:
            with pytest.raises(ImpossibleEvidence, match=f"row {totals.argmin()} "):
                case.net.joint(case.asked, soft=soft, rows=rows)
