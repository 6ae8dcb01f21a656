"""Against exact rational answers for the ISP net, and against pgmpy on public networks."""

import json
import math

import numpy as np
import pytest

from truckroll_models.bayes import isp_network, read_bif

PUBLIC = ["alarm", "andes", "asia", "cancer", "child", "hailfinder", "hepar2", "insurance", "win95pts"]


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "data/bayes/isp_expected.json").read_text())


def test_isp_posteriors(expected):
    net = isp_network()
    assert len(expected["posteriors"]) == 81
    for row in expected["posteriors"]:
        evidence = {name: state for name, state in row["evidence"].items() if state is not None}
        assert net.probability(evidence) == pytest.approx(row["p_evidence"], rel=1e-10)
        for name in ("Damage", "Outage", "Call"):
            assert net.marginal(name, evidence)["true"] == pytest.approx(row[name], abs=1e-11)


def test_isp_explanations(expected):
    net = isp_network()
    for row in expected["explanations"]:
        evidence = row["evidence"]
        for kind, best in (("mpe", net.mpe(evidence)), ("map", net.map(["Damage", "Outage"], evidence))):
            assert best.assignment == {name: str(state).lower() for name, state in row[kind]["assignment"].items()}
            assert best.probability == pytest.approx(row[kind]["posterior"], abs=1e-11)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", PUBLIC)
def test_public_networks_match_pgmpy(shared, name):
    path = shared / f"data/bayes/networks/{name}.bif"
    net, model = read_bif(path), pytest.importorskip("pgmpy.readwrite").BIFReader(str(path)).get_model()
    for table in model.get_cpds():
        table.normalize()  # as ours are, since the files' entries are rounded
    peer = pytest.importorskip("pgmpy.inference").VariableElimination(model)
    rng = np.random.default_rng(1)
    drawn = {}
    for variable in net.variables:
        row = net.factor(variable).given(drawn).values
        drawn[variable] = net.states(variable)[rng.choice(len(row), p=row)]

    for observed in (0, 2, len(drawn) // 3):
        shuffled = rng.permutation(net.variables).tolist()
        evidence, targets = {each: drawn[each] for each in shuffled[:observed]}, shuffled[-3:]
        joint = peer.query(targets, evidence, show_progress=False)
        table = joint.values.transpose([joint.variables.index(target) for target in targets])
        np.testing.assert_allclose(net.joint(targets, evidence), table, atol=1e-10)
        assert list(net.marginals(None, evidence)[targets[0]].values()) == pytest.approx(table.sum((1, 2)), abs=1e-10)
        assert net.map(targets, evidence).probability == pytest.approx(table.max(), abs=1e-10)

        best = net.mpe(evidence)
        chain_rule = math.prod(net.factor(each).given(best.assignment).values.item() for each in net.variables)
        assert best.probability == pytest.approx(chain_rule / net.probability(evidence))
        assert chain_rule >= net.probability(drawn) * (1 - 1e-9)
