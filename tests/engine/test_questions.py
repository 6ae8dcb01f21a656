"""The ISP net's two questions, answered live."""

import pytest

from tests.engine.timeline import MONDAY_NOON, Timeline
from truckroll.engine.reports import node_report
from truckroll.events import Alert, Call, Ping, Schedule

NODE, NOW = "r0-h0-c0", MONDAY_NOON + 1805


def before_and_after(events):
    engine = Timeline().run(30).engine
    before = node_report(engine, NODE)
    engine.feed(events)
    return before, node_report(engine, NODE)


def report_after_the_step(events):
    engine = Timeline().run(30).engine
    engine.feed(events)
    engine.tick(NOW + 60)
    return node_report(engine, NODE)


def test_one_call_raises_the_damage_probability_at_once():
    before, after = before_and_after([Call(time=NOW, node=NODE)])
    assert after.damage_probability > 10 * before.damage_probability


@pytest.mark.parametrize(
    "event",
    [
        Alert(time=NOW, node="r0", start=NOW, end=NOW + 7200),
        Alert(time=NOW, node=NODE, start=NOW, end=NOW + 7200),
        Schedule(time=NOW, node=NODE, start=NOW, end=NOW + 7200),
        Schedule(time=NOW, node="r0-h0", start=NOW + 600, end=NOW + 7200),
        Ping(time=NOW, node="r0", sent=10, lost=4, scope="internet"),
        Ping(time=NOW, node="r0", sent=10, lost=10, scope="internet"),
    ],
)
def test_an_alert_a_schedule_and_internet_drops_each_raise_the_call_probability(event):
    before, after = (report_after_the_step(events) for events in ([], [event]))
    assert after.call_probability > 1.02 * before.call_probability


def test_internet_drops_raise_it_though_the_nodes_ping_well():
    calm, dropping = Timeline().run(30), Timeline().lose(["r0"], 20, share=0.3).run(30)
    assert node_report(dropping.engine, NODE).call_probability > 3 * node_report(calm.engine, NODE).call_probability
