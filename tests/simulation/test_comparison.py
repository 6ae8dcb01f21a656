"""Timelines in minutes, with the trucks of a `for: 15m` rule and the verdicts on them.

A cause that no crew reports is the model's, so the tests that turn on one set it themselves.
"""

import pytest

from truckroll.comparison.history import History
from truckroll.comparison.report import compare
from truckroll.decisions import Dispatch
from truckroll.engine import Engine
from truckroll.events import Mute, Outcome, Ping, Power, Presence, Schedule, utc
from truckroll.learning.bill import bill
from truckroll.settings.policy import Policy
from truckroll.topology import Node, Topology
from truckroll_models.fleet import Model

NODES = [Node("hub"), Node("elm", "hub", 60), Node("oak", "hub", 120), Node("ash", "hub", 20), Node("fir", "hub", 20)]
TREE = Topology([Node("north"), Node("far", "north"), Node("hub", "north"), *NODES[1:]])
MINUTES = range(600)


def at(minute):
    return 1_800_000_000.0 + 60 * minute


def dispatches(node, opened, resolved, fields=()):
    figures = {"probability": 1, "threshold": 0, "subscribers": 0, "cost_per_hour": 0, "since": utc(at(opened))}
    same = {"id": f"{node}{opened}", "node": node, "reason": "", "incident": "", **figures, **dict(fields)}
    return [
        Dispatch(status=status, time=utc(at(m)), **same) for status, m in (("open", opened), ("resolved", resolved))
    ]


def history_of(dark, *others, unpinged=(), tree=TREE):
    """`dark` lists (node, from, to)."""
    pings = [
        Ping(time=at(m), node=name, sent=10, lost=10 * any(n == name and a <= m < b for n, a, b in dark))
        for m in MINUTES
        for name in tree.names
        if name not in unpinged
    ]
    history = History(Engine(tree, Policy(), Model()), {"15m": 900})
    history.read([sorted([*pings, *others], key=lambda event: event.time)])
    return history


def judged(dark, *others, trucks=None, cause=None, **options):
    """The score of `trucks`, or else of the rule."""
    history = history_of(dark, *others, **options)
    history.dispatches = [decision for truck in trucks or () for decision in dispatches(*truck)]
    for record in history.outages.values():
        record.cause = record.cause if record.found else cause or record.cause
    return compare(history, 7200).sides[trucks is None]


def repaired(node, minute):
    return Outcome(time=at(minute), node=node, result="repaired")


def counts(node, usual, start=0, end=0, online=0):
    return [Presence(time=at(m), node=node, online=online if start <= m < end else usual) for m in MINUTES]


def verdicts(score):
    return [(each.node, round((each.time.timestamp() - at(0)) / 60), each.verdict) for each in score.dispatches]


def below_the_hub(start, end):
    return [(name, start, end) for name in TREE.names[TREE.below(TREE.index["hub"])]]


def test_a_repaired_outage_needs_its_truck_and_a_passing_one_does_not():
    score = judged([("elm", 10, 14), ("elm", 30, 60), ("elm", 200, 400)], repaired("elm", 405))
    assert verdicts(score) == [("elm", 45, "unaided"), ("elm", 215, "needed")]
    assert (score.median_wait_minutes, score.subscriber_hours) == (15, 15)
    assert score.cost == score.cost_if_unconfirmed_wasted == 300 + 15 * 2


@pytest.mark.parametrize(
    ("cause", "verdict", "cost"),
    [
        ("power", "elsewhere", 300),
        ("unknown", "unconfirmed", 0),
        ("passing", "unconfirmed", 0),
        ("damage", "likely", 30),
    ],
)
def test_length_alone_confirms_no_damage(cause, verdict, cost):
    score = judged([("elm", 100, 400)], cause=cause)
    assert (verdicts(score), score.cost, score.cost_if_unconfirmed_wasted) == ([("elm", 115, verdict)], cost, 300)


def test_the_models_word_makes_no_fault_of_a_short_outage():
    assert verdicts(judged([("elm", 100, 200)], cause="damage")) == [("elm", 115, "unaided")]


def test_nodes_that_come_back_together_with_no_outcome_may_have_had_a_power_cut():
    score = judged([("elm", 100, 400), ("oak", 100, 401)], cause="damage")
    assert ({each.verdict for each in score.dispatches}, score.cost) == ({"unconfirmed"}, 0)
    assert judged([("elm", 100, 400), ("oak", 100, 500)], cause="damage", trucks=[]).faults_missed == 2


def test_a_missed_fault_is_billed_until_somebody_would_notice():
    score = judged([("elm", 100, 500)], repaired("elm", 500), trucks=[])
    assert (score.faults_missed, score.cost) == (1, 3 * 60 * 2)


@pytest.mark.parametrize("unpinged", [(), ("hub",)])
def test_a_dead_hub_is_one_fault(unpinged):
    score = judged(below_the_hub(100, 400), repaired("hub", 401), unpinged=unpinged)
    assert (verdicts(score), score.faults_missed) == ([("hub", 115, "needed")], 0)


def test_the_rule_waits_a_while_for_a_child_that_stays_dark_after_its_hub_is_back():
    score = judged([*below_the_hub(100, 130), ("elm", 130, 400)], repaired("elm", 401))
    assert [(node, verdict) for node, _, verdict in verdicts(score)] == [("hub", "unaided"), ("elm", "needed")]
    assert verdicts(score)[1][1] >= 134


def test_trucks_to_the_wrong_node_and_second_trucks_are_wasted():
    trucks = [("elm", 105, 110), ("hub", 110, 120), ("hub", 200, 400)]
    score = judged(below_the_hub(100, 400), repaired("hub", 401), trucks=trucks)
    assert verdicts(score) == [("elm", 105, "elsewhere"), ("hub", 110, "needed"), ("hub", 200, "repeat")]
    assert score.wasted_truck_cost == 600


@pytest.mark.parametrize(("nodes", "missed", "hours"), [(("elm", "oak"), 0, 30), (("elm",), 1, 10 + 3 * 120)])
def test_a_job_is_credited_to_all_its_nodes(nodes, missed, hours):
    dark, repairs = [("elm", 100, 400), ("oak", 100, 400)], (repaired("elm", 401), repaired("oak", 402))
    score = judged(dark, *repairs, trucks=[("hub", 110, 400, {"nodes": nodes})])
    assert (verdicts(score), score.faults_missed) == ([("hub", 110, "needed")], missed)
    assert score.subscriber_hours == pytest.approx(hours)


def test_a_repair_that_is_reported_at_a_jobs_own_node_is_no_further_fault():
    history = history_of([("elm", 100, 400), ("oak", 100, 400)], repaired("hub", 399))
    history.dispatches = dispatches("hub", 110, 399, {"nodes": ("elm", "oak")})
    for record in history.outages.values():
        record.cause, record.found, record.decisions = "damage", "repaired", ["hub110"]
    assert compare(history, 7200).faults == 2


def test_maintenance_holds_the_rule_until_it_ends_or_is_cancelled():
    window = Schedule(time=at(0), id="m", node="hub", start=at(90), end=at(330))
    assert judged([("elm", 100, 320)], window).trucks == 0
    assert verdicts(judged([("elm", 100, 590)], window, repaired("elm", 591))) == [("elm", 334, "needed")]
    cancelled = Schedule(time=at(5), id="m", cancelled=True)
    assert judged([("elm", 100, 320)], window, cancelled).trucks == 1
    planned = judged([("elm", 100, 320)], window, cause="maintenance", trucks=[("elm", 200, 320)])
    assert verdicts(planned) == [("elm", 200, "planned")]


def test_a_mute_holds_the_rule_until_it_is_lifted():
    mutes = Mute(time=at(0), node="hub", until=at(500)), Mute(time=at(150), node="hub", until=at(0))
    assert verdicts(judged([("elm", 100, 400)], *mutes, repaired("elm", 401))) == [("elm", 150, "needed")]


def test_a_crews_word_overrules_the_length_and_the_model():
    assert verdicts(judged([("elm", 100, 150)], repaired("elm", 170), cause="passing")) == [("elm", 115, "needed")]
    score = judged([("elm", 100, 400)], Outcome(time=at(200), node="elm", result="power"), cause="damage")
    assert (verdicts(score), score.waiting_cost) == ([("elm", 115, "no_damage")], 0)


def test_hours_of_darkness_after_a_reported_loss_of_mains_are_no_fault():
    mains = [Power(time=at(m), node="elm", mains=m == 400) for m in (99, 400)]
    score = judged([("elm", 100, 400)], *mains)
    assert (verdicts(score), score.faults_missed, score.waiting_cost) == ([("elm", 115, "elsewhere")], 0, 0)


def test_a_truck_to_a_node_that_answers_is_unconfirmed_until_a_crew_repairs_it():
    score = judged([], trucks=[("elm", 100, 9999)])
    assert (verdicts(score), score.cost, score.cost_if_unconfirmed_wasted) == ([("elm", 100, "unconfirmed")], 0, 300)
    for blips in ([], [("elm", 50, 53)]):
        assert verdicts(judged(blips, repaired("elm", 400), trucks=[("elm", 100, 400)])) == [("elm", 100, "needed")]
        assert judged(blips, repaired("elm", 400), repaired("nowhere", 400)).faults_missed == 1


def test_an_outage_that_the_history_cuts_short_is_unconfirmed():
    assert verdicts(judged([("elm", 560, 600)])) == [("elm", 575, "unconfirmed")]


def test_a_subscribers_own_device_is_left_alone():
    tree = Topology([*NODES, Node("modem", "oak", role="cpe")])
    score = judged([("modem", 100, 500)], cause="damage", tree=tree)
    assert (score.trucks, score.faults_missed) == (0, 0)


def test_an_outage_that_only_counts_show_is_an_outage():
    score = judged([], *counts("elm", 55, 100, 400), repaired("elm", 401), unpinged=["elm"])
    assert (verdicts(score), score.subscriber_hours) == ([("elm", 115, "needed")], 15)


def test_a_broken_branch_gets_no_truck_from_the_rule_and_bills_those_who_were_lost():
    branch = *counts("elm", 55, 100, 400, online=35), repaired("elm", 401)
    assert judged([], *branch).subscriber_hours == 3 * 20
    assert judged([], *branch, trucks=[("elm", 106, 400)]).subscriber_hours == pytest.approx(2)


def test_a_node_that_ignores_pings_while_its_subscribers_stay_online_is_no_outage():
    score = judged([("elm", 100, 400)], *counts("elm", 55))
    assert (verdicts(score), score.cost) == ([("elm", 115, "served")], 300)


def test_generators_and_protected_spans_are_not_wasted():
    score = judged([], trucks=[("elm", 100, 200, {"job": "generator"}), ("elm", 300, 400, {"to": "oak"})])
    assert verdicts(score) == [("elm", 100, "generator"), ("elm", 300, "span")]
    assert score.cost_if_unconfirmed_wasted == 0
    cut_off = judged([("oak", 290, 500)], repaired("oak", 501), trucks=[("elm", 300, 500, {"to": "oak"})])
    assert (verdicts(cut_off), cut_off.faults_missed) == ([("elm", 300, "needed")], 0)


def test_a_dead_site_on_a_ring_bills_only_those_without_service_at_their_own_price():
    ring = Topology([Node("core"), Node("a", "core", 10, hourly_cost=4000), Node("b", "a", 500, backup="core")])
    score = judged([("a", 100, 400)], repaired("a", 401), tree=ring)
    assert (verdicts(score), score.subscriber_hours, score.cost) == ([("a", 115, "needed")], 2.5, 1000)


@pytest.mark.parametrize(("since", "cost"), [(0, 300 + 60 * 2), (130, 30 * 2), (300, 0)])
def test_training_bills_only_the_days_that_are_held_out(since, cost):
    history = history_of([("elm", 100, 400)], repaired("elm", 401))
    trucks = [dispatches("oak", 50, 60)[0], dispatches("elm", 160, 400)[0]]
    records, costs = list(history.outages.values()), Policy().dispatch
    assert bill(trucks, records, [("elm", at(401))], (at(since), at(600)), costs) == pytest.approx(cost)
