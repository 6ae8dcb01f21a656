"""Repeats, late and stray events, and that neither batching nor a restart changes a decision."""

from datetime import UTC, datetime
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.engine.timeline import MONDAY_NOON as T0
from tests.engine.timeline import Day, Timeline, flat, isp
from truckroll.decisions import Dispatch
from truckroll.engine import Engine
from truckroll.engine.reports import node_report
from truckroll.events import Alert, Call, Feed, Ping, Power, Schedule
from truckroll.settings.policy import Policy
from truckroll.store import snapshot
from truckroll.topology import Node, Topology
from truckroll_models.fleet import Model

HUB, CABINET = "r0-h0", "r0-h1-c1"
YEAR_2099, YEAR_1970 = datetime(2099, 1, 1, tzinfo=UTC), datetime(1970, 1, 1, tzinfo=UTC)


def engine(nodes=None, **policy):
    return Engine(Topology(isp() if nodes is None else nodes), Policy(**policy), Model(), forecasts=True)


def ping(time, node=CABINET, lost=0, **fields):
    return Ping(time=time, node=node, sent=10, lost=lost, **fields)


def trucks(decisions):
    return [(d.node, d.time.timestamp()) for d in decisions if isinstance(d, Dispatch) and d.status == "open"]


def eventful():
    timeline = Timeline(isp(hubs=3, cabinets=3), every=120).cut(HUB, 10, 70).cut(CABINET, 20, share=0.4)
    timeline.alert("r0", 5, 50).schedule("r0-h2", 30, 90).mains("r0-h2-c0", 15, False).cut("r0-h2-c0", 20, 60)
    timeline.calls(["r0-h1-c0"], 8, 10, 30).calls(timeline.below(HUB), 40, 10, 70).outcome(HUB, 71, "repaired")
    events = timeline.add(Feed, 40, name="nws", error="timed out").silence(100, 190).events(200)
    return [*events[:300], ping(YEAR_2099), *events[250:]]


EVENTFUL = eventful()


@settings(max_examples=25)
@given(
    cuts=st.lists(st.tuples(st.integers(0, len(EVENTFUL)), st.booleans()), max_size=8),
    singly=st.integers(0, len(EVENTFUL)),
    table=st.booleans(),
)
def test_batching_restarts_and_questions_never_change_the_decisions(cuts, singly, table):
    whole, broken = engine(None if table else []), engine(None if table else [])
    expected, restarts = whole.feed(EVENTFUL) + whole.finish(), {place for place, restart in cuts if restart}
    places = {0, len(EVENTFUL), *(place for place, _ in cuts), *range(singly, min(singly + 40, len(EVENTFUL)))}
    decisions = []
    for start, stop in pairwise(sorted(places)):
        if start in restarts:
            broken = snapshot.decode(snapshot.encode(broken))
            for name in broken.topology.names[:2]:
                node_report(broken, name)
        decisions += broken.feed(EVENTFUL[start:stop])
    assert decisions + broken.finish() == expected
    assert (broken.accepted, broken.rejected) == (whole.accepted, whole.rejected)
    assert trucks(expected)


def test_ticks_and_arrival_times_change_no_decision():
    events = EVENTFUL[:300] + EVENTFUL[351:]
    replayed, live, decisions = engine(), engine(), []
    for event in events:
        for minute in range(int(live.next_step or event.time), int(event.time) + 1, 60) if live.now else ():
            decisions += live.tick(minute)
        decisions += live.feed([event], received=event.time + 0.2)
    assert decisions == replayed.feed(events)


def test_each_decision_opens_once_and_resolves_once_in_time_order():
    decisions = [decision for decision in engine().feed(EVENTFUL) if hasattr(decision, "id")]
    assert [decision.time for decision in decisions] == sorted(decision.time for decision in decisions)
    for name in {decision.id for decision in decisions}:
        first, *rest = [decision.status for decision in decisions if decision.id == name]
        assert first == "open"
        assert set(rest[:-1]) <= {"updated"}
        assert "open" not in rest


def test_a_subject_that_opens_twice_in_one_instant_gets_two_ids():
    reports = [Feed(time=T0, id=i, name="nws", error=None if i % 2 else "timed out") for i in range(3)]
    assert len({decision.id for decision in engine().feed(reports)}) == 2


def test_an_event_with_an_id_or_a_time_counts_once_and_one_with_neither_each_time():
    subject = engine()
    once = [ping(T0), ping(None, id="p"), ping(T0, "r0", scope="internet"), Call(time=T0), Call(id=7, node=HUB)]
    once.append(Schedule(id="m", node=HUB, start=T0, end=T0 + 60))
    for second in (0, 1, 600):
        subject.feed([*once, ping(None), Call()], received=T0 + second)
    assert subject.accepted == {"ping": 3 + 3, "call": 2 + 3, "schedule": 1}
    assert subject.rejected == {"duplicate": 12}


def test_many_pings_are_each_counted_once():
    subject, pings = engine(flat(3000)), [ping(T0 + s, f"n{i}") for s in range(0, 1500, 100) for i in range(3000)]
    subject.feed(pings + pings[-27_000:])
    assert (subject.accepted, subject.rejected) == ({"ping": 45_000}, {"duplicate": 27_000})


def test_a_window_is_updated_and_cancelled_by_its_id_and_an_old_version_is_ignored():
    subject, first = engine(), Schedule(time=T0, id="m", node=HUB, start=T0, end=T0 + 600)
    subject.feed([first, replace(first, time=T0 + 5, node=CABINET), first])
    assert [span.node for span in subject.network.facts.windows.between(T0, T0 + 1)] == [CABINET]
    subject.feed([Schedule(time=T0 + 9, id="m", cancelled=True), first])
    assert not list(subject.network.facts.windows.between(T0, T0 + 1))


@pytest.mark.parametrize("stray", [YEAR_2099, YEAR_1970, datetime(2001, 1, 1, tzinfo=UTC), T0 + 5 * 3600, T0 + 3000])
@pytest.mark.parametrize("place", [0, 1, 200])
@pytest.mark.parametrize("kind", [ping, lambda time: Call(time=time)])
def test_one_stray_time_does_no_harm(stray, place, kind):
    events, subject = Timeline().cut(HUB, 10).events(90), engine()
    [(node, time)] = trucks(engine().feed(events))
    # After years of silence the beliefs are those of an ordinary day, and not of a network that is all well.
    # A call that counts shows that there is a call feed, so that the lack of callers is weighed for a while.
    expected = [(node, pytest.approx(time, abs=300 if isinstance(stray, datetime) else 60 * (kind is not ping)))]
    assert trucks(subject.feed([*events[:place], kind(stray), *events[place:]])) == expected
    assert subject.accepted["ping"] >= len(events)


def test_a_burst_of_events_from_days_ahead_does_no_harm():
    events = Timeline().cut(HUB, 10).events(90)
    strays = [ping(T0 + 200_000 + second) for second in range(20)]
    assert trucks(engine().feed([*events[:200], *strays, *events[200:]])) == trucks(engine().feed(events))


def test_a_real_leap_is_followed_and_a_leap_of_years_is_quick():
    subject, later = engine(), T0 + 10 * 365 * 86_400
    subject.feed([ping(T0), ping(T0 + 1), ping(T0 + 7200), ping(T0 + 7201), ping(T0 + 20_000)])
    assert subject.now < T0 + 20_000
    subject.finish()
    assert subject.now > T0 + 20_000
    subject.feed([ping(later + second) for second in range(1000)])
    assert (subject.now, subject.accepted, subject.rejected) == (later + 999, {"ping": 1005}, {})


@pytest.mark.parametrize("off", [-600, 600])
def test_a_prober_whose_clock_is_minutes_off_still_gets_its_truck(off):
    events, live, decisions = Timeline().cut(HUB, 20).events(90), engine(), []
    for event in events:
        decisions += live.tick(event.time) + live.feed([replace(event, time=event.time + off)], received=event.time)
    [(node, time)], [(_, expected)] = trucks(decisions), trucks(engine().feed(events))
    assert (node, time, live.rejected) == (HUB, pytest.approx(expected, abs=300), {})


def test_live_events_that_overtake_a_backlog_do_not_make_it_late():
    events, live, decisions, now = Timeline().cut(HUB, 10).events(90), engine(), [], T0 + 5400
    for start in range(0, len(events), 100):
        decisions += live.feed([*events[start : start + 100], Call(), Call(time=now, id=start)], received=now)
    [(node, time)] = trucks(engine().feed(events))
    assert trucks(decisions) == [(node, pytest.approx(time, abs=60))]  # the lack of callers is weighed too
    assert not live.rejected


def test_late_events_count_within_the_bound():
    subject = engine()
    subject.feed([event for event in Timeline(start=T0 - 3600).events(60) if event.node != HUB])
    pings = subject.accepted["ping"] + 2
    subject.feed([ping(T0), ping(T0 - 86_399, HUB), ping(T0 - 86_401, HUB), Call(time=T0 - 899), Call(time=T0 - 901)])
    assert (subject.accepted, subject.rejected) == ({"ping": pings, "call": 1}, {"late": 2})


def test_the_backlog_of_a_second_prober_shows_its_dark_node_and_since_when():
    events, subject = Timeline().cut(CABINET, 30).events(240), engine()
    first, second = ([e for e in events if e.time < T0 + 7200 and (e.node == CABINET) == mine] for mine in (0, 1))
    decisions = subject.feed([*first, *second, *events[len(first) + len(second) :]])
    [outage] = subject.take_outages(and_open=True)
    assert (outage.node, outage.start.timestamp()) == (CABINET, pytest.approx(T0 + 1800, abs=60))
    notices = (each for each in decisions if hasattr(each, "topic") and each.status == "open")
    assert [each.node for each in notices if each.time.timestamp() < T0 + 7500] == [CABINET]
    assert not subject.rejected


@pytest.mark.parametrize("late", [12, 100])
@pytest.mark.parametrize("node", [HUB, CABINET, "pon"])
def test_outages_that_lie_in_a_backlog_are_on_record_with_their_true_times(node, late):
    """A second source, which has the hub and all below it, is away from minute 30."""
    spans = [(31, 34), (35, 37)] if late < 15 else [(20, 40), (60, 75), (90, 95)]
    day = Day(Node("pon", HUB, 100), unpinged=["pon"], call_feed=False)
    day.counts("pon", lambda minute: 95 * (node == CABINET or not any(a <= minute < b for a, b in spans)))
    for span in spans:
        day.cut(node, *span)
    events, subject, back = (
        [event for _, event in day.arrivals(160)],
        Engine(day.topology, Policy(), Model()),
        30 + late,
    )
    is_late = [event.node in day.below(HUB) and day.at(30) <= event.time < day.at(back) for event in events]
    subject.feed(
        [
            e
            for _, e in sorted(
                zip(is_late, events, strict=True), key=lambda it: day.at(back - 1e-3) if it[0] else it[1].time
            )
        ]
    )
    records = sorted((it for it in subject.take_outages(and_open=True) if not it.withdrawn), key=lambda it: it.start)
    size = {HUB: 1000, CABINET: 150, "pon": 95}[node]
    assert [(it.node, it.subscribers) for it in records] == [(node, pytest.approx(size, rel=0.06))] * len(spans)
    for record, (first, last) in zip(records, spans, strict=True):
        assert (record.start.timestamp(), record.end.timestamp()) == pytest.approx(
            (day.at(first), day.at(last)), abs=61
        )
        assert record.subscriber_minutes == pytest.approx(size * (last - first), abs=1.1 * size)


def test_an_old_answer_that_arrives_late_does_not_restart_the_wait():
    events = Timeline().cut(HUB, 10).events(90)
    place = next(i for i, event in enumerate(events) if event.time > T0 + 20 * 60)
    late = [*events[:place], ping(T0 + 9.5 * 60 + 1, HUB), *events[place:]]
    assert trucks(engine().feed(late)) == trucks(engine().feed(events))


@pytest.mark.parametrize("day", [datetime(2026, 3, 28, 23, tzinfo=UTC), datetime(2026, 10, 24, 23, tzinfo=UTC)])
def test_daylight_saving_days_do_no_harm(day):
    subject = engine(timezone="Europe/Berlin")
    decisions = subject.feed(Timeline(start=day.timestamp()).cut(HUB, 110).events(300))
    usual = Timeline(start=day.timestamp() - 7 * 86_400, timezone="Europe/Berlin").cut(HUB, 110).run(300).truck_minute
    assert trucks(decisions) == [(HUB, pytest.approx(day.timestamp() + usual * 60, abs=300))]
    forecasts = [decision.time.timestamp() for decision in decisions if not hasattr(decision, "id")]
    assert {later - earlier for earlier, later in pairwise(forecasts)} == {1800}


def test_what_cannot_be_used_is_counted_with_its_reason():
    subject, seen = engine(), []
    subject.on_reject = lambda event, reason: seen.append(reason)
    ancient = Alert(node=HUB, start=datetime(1, 1, 2, tzinfo=UTC), end=datetime(1, 1, 3, tzinfo=UTC))
    subject.feed([Call(), ping(T0), ping(T0, "nowhere"), Power(node="nowhere", mains=True), ancient])
    assert seen == ["no_time", "unknown_node", "unknown_node", "bad_time"]


def test_nodes_are_learned_up_to_the_limit():
    subject = engine([], max_learned_nodes=3)
    subject.feed([ping(T0, f"n{i}") for i in range(5)])
    assert (subject.topology.names, subject.rejected) == (["n0", "n1", "n2"], {"too_many_nodes": 2})


def test_a_new_table_and_model_keep_beliefs_and_open_decisions():
    timeline = Timeline().cut(HUB, 10).cut(CABINET, 25).calls([CABINET], 6, 28, 60)
    timeline.mains("r0-h2-c0", 45, False).run(100)
    subject, before = timeline.engine, node_report(timeline.engine, HUB)
    nodes = [Node("new"), *(node for node in reversed(isp()) if node.name not in (CABINET, "r0-h2-c0"))]
    assert subject.reconfigure(Topology(nodes), Policy(step_seconds=30), Model(usual_loss={"new": 0.1})) == []
    after = node_report(subject, HUB)
    assert after.dispatch == before.dispatch
    assert after.damage_probability == pytest.approx(before.damage_probability, abs=0.02)
    later = subject.feed([event for event in timeline.events(200) if event.time >= timeline.at(100)])
    assert trucks(later) == []
    resolved = {decision.node: timeline.minute(decision) for decision in later if decision.status == "resolved"}
    assert resolved == {
        CABINET: 115,
        "r0-h2-c0": pytest.approx(101, abs=1),
    }  # a dispatch waits, in case the table was half written


def test_a_damaged_snapshot_is_refused():
    blob = bytearray(snapshot.encode(engine()))
    blob[len(blob) // 2] ^= 1
    for damaged in (bytes(blob), b"", snapshot.encode(engine())[:-1]):
        with pytest.raises(ValueError, match="damaged"):
            snapshot.decode(damaged)


def test_hours_of_readings_that_are_delivered_again_count_once():
    events, subject = Timeline().events(180), engine()
    subject.feed(events)
    subject.feed(events)
    assert subject.accepted["ping"] == len(events)
