import itertools
import math
import pickle

import numpy as np
import pytest

from truckroll_models import bayes
from truckroll_models.bayes import Case, Factor, Network, isp_network


def rain():
    return Network().add("Rain", table=0.2).add("Wet", parents=["Rain"], table=[0.1, 0.9])


def test_a_binary_table_is_completed_from_one_column():
    assert rain().marginal("Rain", {"Wet": True}) == pytest.approx({"false": 0.08 / 0.26, "true": 0.18 / 0.26})


def test_marginal_map_is_not_a_slice_of_the_mpe():
    net = Network().add("A", ["x", "y"], table=0.6).add("B", ["p", "q"], ["A"], [[1, 0], [0.5, 0.5]])
    assert net.mpe() == ({"A": "x", "B": "p"}, pytest.approx(0.4))
    assert net.map(["A"]) == ({"A": "y"}, pytest.approx(0.6))


def test_evidence_is_set_and_retracted_one_variable_at_a_time():
    case = Case(isp_network()).observe("Sched", True).observe("Alert", "true").observe("Call", True)
    assert case.observe("Drop", False).marginal("Damage")["true"] == pytest.approx(0.583012704084, abs=1e-11)
    assert case.weigh("Drop", [3, 0]).marginals()["Damage"]["true"] == pytest.approx(0.583012704084, abs=1e-11)
    assert case.probability() == pytest.approx(3 * 1.26845263045e-05)
    assert case.map(["Damage", "Outage"]).probability == pytest.approx(case.joint(["Damage", "Outage"])[1, 0])
    assert case.mpe().probability == pytest.approx(0.363677836859)
    with pytest.raises(bayes.UnknownName):
        case.observe("Call", "maybe")
    for name in ("Sched", "Alert", "Drop"):
        case.retract(name)
    assert case.marginal("Damage")["true"] == pytest.approx(0.121246600941)


def test_rows_take_indices_names_and_booleans():
    net = rain()
    for column in (
        [1, 0],
        ["true", "false"],
        [True, False],
        np.array([1, 0], np.uint8),
        np.array([True, "false"], object),
    ):
        assert net.joint("Wet", rows={"Rain": column})[:, 1] == pytest.approx([0.9, 0.1])
    assert net.joint("Wet", rows={"Rain": []}).shape == (0, 2)


def test_rows_span_chunks_and_share_evidence():
    net, calls = isp_network(), np.arange(1_200_001) % 3 % 2
    table = net.joint("Damage", {"Alert": True}, rows={"Call": calls})
    singles = np.array([net.joint("Damage", {"Alert": True, "Call": call}) for call in (False, True)])
    np.testing.assert_allclose(table, singles[calls])


def test_thousands_of_observations_do_not_underflow():
    net = Network().add("Cause", table=0.5)
    for i in range(3001):
        net.add(f"s{i}", parents=["Cause"], table=[0.1, 0.9])
    evidence = {f"s{i}": i % 2 == 0 for i in range(3001)}
    assert net.marginal("Cause", evidence)["true"] == pytest.approx(0.9)
    assert net.log_probability(evidence) == pytest.approx(1500 * math.log(0.09) + math.log(0.5))
    assert net.mpe(evidence).probability == pytest.approx(0.9)
    rows = {name: [state, not state] for name, state in evidence.items()}
    assert net.joint("Cause", rows=rows)[:, 1] == pytest.approx([0.9, 0.1])


def test_huge_likelihoods_do_not_overflow():
    soft = {"Rain": [1e300, 1e300], "Wet": [0, 1e300]}
    assert rain().marginal("Rain", soft=soft)["true"] == pytest.approx(0.18 / 0.26)


def test_pruning_answers_what_it_can_in_a_net_too_large_for_memory():
    net = Network()
    for i in range(40):
        net.add(f"r{i}", table=0.5)
    for i, j in itertools.combinations(range(40), 2):
        net.add(f"c{i}-{j}", parents=[f"r{i}", f"r{j}"], table=[[0, 0], [0, 1]])
    assert net.marginals()["c3-7"]["true"] == pytest.approx(0.25)
    children = {name: False for name in net.variables if name.startswith("c")}
    assert net.marginal("r0", children | {f"r{i}": False for i in range(2, 40)})["true"] == pytest.approx(1 / 3)
    for question in (lambda: net.marginals(None, children), net.mpe, lambda: net.joint(net.variables[:40])):
        with pytest.raises(bayes.TooLarge, match="2,048 MiB"):
            question()


def test_plans_outlive_growth_pickling_and_the_callers_arrays():
    table = np.array([0.8, 0.2])
    net = Network().add("Rain", table=table)
    net.joint("Rain")[:] = table[:] = net.factor("Rain").values[:] = 0
    net.add("Wet", parents=["Rain"], table=[0.1, 0.9])
    for each in (net, pickle.loads(pickle.dumps(net))):
        assert each.joint("Rain") == pytest.approx([0.8, 0.2])
        assert each.marginals()["Wet"]["true"] == pytest.approx(0.26)


def test_factors_give_the_same_by_hand():
    net = rain()
    product = net.factor("Wet") * net.factor("Rain")
    assert product.given({"Wet": "true"}).normalised().values == pytest.approx(net.joint("Rain", {"Wet": True}))
    assert product.sum_out("Rain").values == pytest.approx([0.74, 0.26])
    assert product.max_out("Rain", "Wet").values == pytest.approx(0.72)
    with pytest.raises(bayes.BayesError, match="Rain has the states"):
        product * Factor({"Rain": ["true", "false"]}, [1, 1])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda net: net.add("Rain", table=0.1), "already a variable 'Rain'"),
        (lambda net: net.add("X", parents=["X"], table=[0, 1]), "cycle"),
        (lambda net: net.add("X", parents=["rain"], table=[0, 1]), "did you mean 'Rain'"),
        (lambda net: net.add("X", parents=["Rain", "Rain"], table=np.eye(2)), "parent 'Rain' twice"),
        (lambda net: net.add("X", ["a", "a"], table=0.5), "state 'a' twice"),
        (
            lambda net: net.add("X", parents=["Rain"], table=[[0.5, 0.5], [0.5, 0.4]]),
            r"P\(X \| Rain=true\) sums to 0.9,",
        ),
        (lambda net: net.add("X", table=1.5), "not between 0 and 1"),
        (lambda net: net.add("X", table=math.nan), "not between 0 and 1"),
        (lambda net: net.add("X", ["a", "b", "c"], table=[0.5, 0.5]), r"shape \(2,\), not \(3,\)"),
        (lambda net: net.marginal("Snow"), "'Snow' is not a variable of the net; there are: Rain, Wet"),
        (lambda net: net.marginal("Rain", {"Wet": "soaked"}), "'soaked' is not a state of Wet"),
        (lambda net: net.marginal("Rain", soft={"Wet": [1]}), "needs 2 weights"),
        (lambda net: net.marginal("Rain", soft={"Wet": [1, -1]}), "not negative"),
        (lambda net: net.marginal("Rain", soft={"Wet": [0, 0]}), "rules out every state"),
        (lambda net: net.joint(["Rain", "Rain"]), "twice"),
        (lambda net: net.joint("Rain", rows={"Wet": [0, -1]}), "row 1: Wet has states 0 to 1, not -1"),
        (lambda net: net.joint("Rain", rows={"Wet": ["true", "soaked"]}), "'soaked' is not a state"),
        (lambda net: net.joint("Rain", rows={"Wet": [0.5]}), "whole numbers"),
        (lambda net: net.joint("Rain", rows={"Wet": [0], "Rain": [0, 1]}), "same length"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(bayes.BayesError, match=message):
        mistake(rain())
