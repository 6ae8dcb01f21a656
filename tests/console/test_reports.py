"""What a node's report and explanation say, on timelines whose truth is known."""

import numpy as np
import pytest

from tests.engine.timeline import Day, Timeline
from truckroll.engine.reports import explain, node_report
from truckroll.engine.trace import ROW, Trace
from truckroll.events import Mute
from truckroll.store import snapshot

HUB, CABINET = "r0-h0", "r0-h0-c0"


def influence(explanation, evidence):
    return next(each for each in explanation.influences if each.evidence == evidence)


def began(timeline, explanation):
    return (explanation.since.timestamp() - timeline.start) / 60


@pytest.mark.parametrize(
    ("timeline", "minutes", "node", "cause", "verdict"),
    [
        (Timeline().cut(CABINET, 20), 180, CABINET, "cut", "A truck was sent"),
        (Timeline().cut(HUB, 20), 180, HUB, "cut", "A truck was sent"),
        (Timeline().cut(HUB, 20), 180, CABINET, "upstream", f"at {HUB}, and a truck has been sent there"),
        (Timeline().cut(HUB, 20), 23, CABINET, "upstream", f"at {HUB}, so any truck would go there"),
        (Timeline().cut(CABINET, 20, share=0.4), 240, CABINET, "degraded", "A truck was sent"),
        (Timeline().cut(CABINET, 20), 22, CABINET, "outage", "clears by itself; one goes by about"),
        (Timeline().cut(CABINET, 20).schedule(CABINET, 10, 120), 35, CABINET, "maintenance", "is in maintenance"),
        (Timeline().cut(CABINET, 20).mains(CABINET, 19, False), 180, CABINET, "power", "once mains is back"),
        (Timeline(dispatch={"threshold": 0.95}).cut(CABINET, 20), 28, CABINET, "outage", "threshold is set at 95%"),
        (Timeline(step_seconds=30).cut(CABINET, 20), 180, CABINET, "cut", "A truck was sent"),
    ],
)
def test_the_cause_its_start_and_the_verdict(timeline, minutes, node, cause, verdict):
    engine = timeline.run(minutes).engine
    explanation, report = explain(engine, node), node_report(engine, node)
    assert explanation.causes[0].kind == cause
    assert began(timeline, explanation) == pytest.approx(20, abs=1)
    assert verdict in report.verdict
    assert sum(each.probability for each in explanation.causes) == pytest.approx(1, abs=0.03)
    damage = sum(each.probability for each in explanation.causes if each.kind in ("cut", "degraded", "silent"))
    assert damage == pytest.approx(report.damage_probability, abs=0.015)


def test_the_other_reasons_for_no_truck():
    muted = Timeline().cut(CABINET, 20)
    never_pinged = Timeline()
    never_pinged.pinged.remove(CABINET)
    for timeline, verdict in (
        (Timeline(), "it looks healthy"),
        (Timeline().silence(20), "its pings have stopped"),
        (Timeline().cut(CABINET, 0), "never answered"),
        (never_pinged, "no ping results have come"),
        (Timeline().cut(CABINET, 20).outcome(CABINET, 30, "no_fault"), "a crew has reported"),
        (muted.add(Mute, 0, node=HUB, until=muted.at(300)), "muted until 17:00 UTC"),
    ):
        assert verdict in node_report(timeline.run(120).engine, CABINET).verdict


def test_a_node_that_has_recovered_has_no_cause_and_no_start():
    explanation = explain(Timeline().cut(CABINET, 20, 24).run(60).engine, CABINET)
    assert (explanation.causes[0].kind, explanation.since) == ("none", None)


@pytest.mark.parametrize(
    ("evidence", "add"),
    [
        ("maintenance", lambda timeline: timeline.schedule(CABINET, 10, 120)),
        ("power", lambda timeline: timeline.mains(CABINET, 19, False)),
        ("weather", lambda timeline: timeline.alert("r0", 0, 120)),
    ],
)
def test_the_belief_without_some_evidence_is_that_of_a_daemon_that_never_had_it(evidence, add):
    told, untold = (each.run(45).engine for each in (add(Timeline().cut(CABINET, 20)), Timeline().cut(CABINET, 20)))
    without = influence(explain(told, CABINET), evidence).damage_probability_without
    assert without == pytest.approx(node_report(untold, CABINET).damage_probability, abs=0.06)


def test_without_other_nodes_it_is_all_one_whether_the_hub_is_dark_too():
    below, alone = (explain(Timeline().cut(node, 20).run(45).engine, CABINET) for node in (HUB, CABINET))
    without = [influence(each, "other nodes").damage_probability_without for each in (below, alone)]
    assert without[0] == pytest.approx(without[1], abs=0.06)


def test_without_counts_it_is_the_prior_when_counts_are_the_only_evidence():
    def play(online):
        return Day(unpinged=[CABINET], call_feed=False).counts(CABINET, online).play(300).engine

    broken, whole = play(lambda minute: 140 if minute < 120 else 70), play(lambda _: 140)
    assert node_report(broken, CABINET).damage_probability > 0.2 > 0.01 > node_report(whole, CABINET).damage_probability
    strongest = explain(broken, CABINET).influences[0]
    assert strongest.evidence == "counts" and strongest.damage_probability_without < 0.01


@pytest.mark.parametrize("node", [CABINET, HUB])
def test_pings_convict_a_cut_node_though_its_children_say_the_same(node):
    strongest, *others = explain(Timeline().cut(node, 20).run(120).engine, node).influences
    assert strongest.evidence == "pings"
    assert strongest.damage_probability_without < 0.02
    # That it is out alone speaks against a power cut and a shared outage.
    assert all(0.8 < each.odds_factor < (np.inf if each.evidence == "other nodes" else 1.2) for each in others)


def test_calls_convict_a_silent_fault():
    timeline = Timeline().calls([CABINET], 6, 20, 50).run(50)
    explanation = explain(timeline.engine, CABINET)
    assert (explanation.causes[0].kind, explanation.influences[0].evidence) == ("silent", "calls")
    assert explanation.influences[0].damage_probability_without < 0.02
    assert 19 <= began(timeline, explanation) < 50


def test_a_fault_older_than_the_record_keeps_its_start():
    timeline = Timeline().cut(CABINET, 20).run(120)
    engine = timeline.engine
    engine.trace = Trace(len(engine.topology), engine.trace.rows()[-10:])
    assert began(timeline, explain(engine, CABINET)) == pytest.approx(20, abs=1)


def test_asking_changes_nothing():
    timeline = Timeline().cut(HUB, 20).schedule("r0-h1", 45, 90).calls([CABINET, "r0-h1-c0"], 5, 25, 41).run(40)
    engine = timeline.engine
    engine.feed([event for event in timeline.events(41) if timeline.at(40) <= event.time < timeline.at(40.5)])
    before = snapshot.encode(engine)
    for name in engine.topology.names:
        node_report(engine, name)
        explain(engine, name)
    assert snapshot.encode(engine) == before


def test_a_restart_in_mid_step_changes_no_answer():
    timeline = Timeline().cut(HUB, 20).calls([CABINET, "r0-h1-c0"], 6, 22, 30).calls([HUB, "r0-h1-c0"], 4, 30, 30.4)
    engine = timeline.run(30).engine
    engine.feed([event for event in timeline.events(31) if timeline.at(30) <= event.time < timeline.at(30.5)])
    restarted = snapshot.decode(snapshot.encode(engine))
    for name in engine.topology.names:
        assert node_report(restarted, name) == node_report(engine, name)


def test_the_trace_knows_when_it_has_lost_older_rows():
    rows = np.zeros(1_000_000, ROW)
    rows["time"] = np.arange(len(rows))
    assert Trace(10, rows[:100]).complete_since() is None
    full = Trace(10, rows)
    assert full.complete_since() == full.rows()["time"][0] > 0
