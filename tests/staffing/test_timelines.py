"""When agents are called in, and when not. The model is untrained and the settings default, unless a test says not."""

import msgspec
import numpy as np
import pytest
from scipy.stats import nbinom

from tests.engine.timeline import MONDAY_NOON, Timeline, isp
from truckroll.decisions import Forecast, Notice, Staffing
from truckroll.engine import Engine
from truckroll.engine.staffing import outlook
from truckroll.engine.staffing.periods import period_of
from truckroll.events import Call
from truckroll.store import snapshot
from truckroll_models.fleet import Model

HUB = "r0-h0"
MIDNIGHT = MONDAY_NOON + 12 * 3600


def cabinets(timeline):
    return [name for name in timeline.pinged if "-c" in name]


def staffing(timeline):
    return [decision for decision in timeline.decisions if isinstance(decision, Staffing)]


def view(timeline):
    engine = timeline.engine
    return outlook(engine.deciders.desk, engine.network, engine.now)


@pytest.mark.parametrize("size", [(1, 3, 5), (4, 5, 15)])
@pytest.mark.parametrize("placed", [True, False])
@pytest.mark.parametrize("policy", [{}, {"agents": 6}])
def test_billing_calls_get_one_decision_that_ends_with_them(size, placed, policy):
    timeline = Timeline(isp(*size), staffing=policy)
    timeline.calls(cabinets(timeline) if placed else [None], 300, 60, 120).run(180)
    opened, *updates, resolved = staffing(timeline)
    assert 60 < timeline.minute(opened) <= 85
    assert "no known fault explains them" in opened.reason
    assert len(updates) <= 4
    assert 18 <= max(decision.agents for decision in (opened, *updates)) <= 40
    assert (resolved.status, resolved.id, timeline.trucks) == ("resolved", opened.id, [])


def test_the_morning_after_a_night_outage_is_foreseen_and_then_staffed():
    timeline = Timeline(isp(cabinets=15), start=MIDNIGHT).cut(HUB, 60, 300)
    quiet = view(Timeline(isp(cabinets=15), start=MIDNIGHT).run(360))
    assert view(timeline.run(360)).hours[1].expected_calls > 5 * quiet.hours[1].expected_calls
    timeline.calls(timeline.below(HUB)[1:], 150, 420, 600).run(600)
    [morning] = [decision for decision in timeline.opened(Staffing) if timeline.minute(decision) > 360]
    assert "the night's outages" in morning.reason
    assert timeline.minute(morning) < 500


@pytest.mark.parametrize("feed", ["absent", "stopped"])
def test_a_large_outage_gets_agents_without_a_single_call(feed):
    timeline = Timeline(isp(cabinets=15, subscribers=300))
    if feed == "stopped":
        timeline.calls(cabinets(timeline), 5, 0, 58)
    [opened] = timeline.cut(HUB, 60).run(240).opened(Staffing)
    assert timeline.minute(opened) <= 85
    assert HUB in opened.reason
    assert len(opened.hours) == 8
    assert staffing(timeline)[-1].status != "resolved"
    assert view(timeline).feed_silent
    assert view(timeline).next.expected_calls > 80


def test_a_blip_or_one_small_cabinet_gets_none():
    assert staffing(Timeline(isp(cabinets=15)).cut(HUB, 30, 33).cut("r0-h1-c0", 60).run(180)) == []


def test_calls_that_hover_at_what_the_roster_can_take_open_one_decision():
    timeline = Timeline(staffing={"agents": 6})
    for start in range(30, 400, 40):
        timeline.calls([None], 55, start, start + 20).calls([None], 10, start + 20, start + 40)
    assert len(timeline.run(420).opened(Staffing)) == 1
    assert len(staffing(timeline)) <= 12


@pytest.mark.parametrize("calls_a_day", [30, 1000, 20_000])
@pytest.mark.parametrize("first_hour", [0, 9])
@pytest.mark.parametrize("batch_minutes", [0, 10])
def test_an_ordinary_day_gets_none_at_any_size(calls_a_day, first_hour, batch_minutes):
    hours = first_hour + np.arange(30 * 60) / 60
    shape = 0.06 + np.exp(-(((hours % 24 - 11) / 3.5) ** 2)) + 1.1 * np.exp(-(((hours % 24 - 19) / 2.8) ** 2))
    counts = np.random.default_rng(1).poisson(calls_a_day * shape / shape[:1440].sum())
    minutes = np.repeat(np.arange(len(hours)), counts)
    minutes -= minutes % (batch_minutes or 1)
    timeline = Timeline(isp(hubs=1), start=MIDNIGHT + 3600 * first_hour, every=300)
    timeline.others = [Call(time=timeline.at(minute), id=i) for i, minute in enumerate(minutes.tolist())]
    assert staffing(timeline.run(len(hours))) == []


def small_isp(calls_a_day, seed, **policy):
    """Three ordinary days of a desk with one agent, who can take one call in half an hour."""
    timeline = Timeline(isp(), start=MIDNIGHT, every=300, seed=seed, staffing={"agents": 1, **policy})
    for day in range(3):
        timeline.calls(cabinets(timeline), calls_a_day, 1440 * day + 480, 1440 * day + 1260)
    return timeline


@pytest.mark.parametrize("seed", [1, 2])
def test_a_roster_of_one_is_not_told_of_the_odd_extra_call(seed):
    quiet, fussy = (small_isp(70, seed, **policy).run(3 * 1440) for policy in ({}, {"least_shortfall": 0}))
    assert (staffing(quiet), "staffing_ahead" in quiet.topics) == ([], False)
    assert staffing(fussy)


def test_a_roster_of_one_is_told_of_a_real_surge_until_the_day_is_ordinary_again():
    timeline = small_isp(70, 1).calls([None], 40, 660, 720).run(1100)
    opened, *_, resolved = staffing(timeline)
    assert 660 < timeline.minute(opened) <= 690
    assert (resolved.status, resolved.id) == ("resolved", opened.id)
    assert timeline.minute(resolved) < 900


@pytest.mark.parametrize(("mean", "variance"), [(0.3, 0.4), (3, 5), (40, 300)])
@pytest.mark.parametrize("policy", [{"agents": 1}, {"agents": 6}, {"agents": 1, "handle_seconds": 3000}])
def test_the_excess_is_the_mean_beyond_the_limit(mean, variance, policy):
    period = period_of(Timeline(staffing=policy).run(1).engine.network, MIDNIGHT, 30, mean, variance, 0)
    calls = np.arange(period.limit + 1, 2000)
    chances = nbinom.pmf(calls, mean**2 / (variance - mean), mean / variance)
    expected = calls @ chances / chances.sum() - period.limit if chances.sum() > 1e-9 else 0
    assert period.excess == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("window", ["alert", "schedule"])
def test_a_coming_window_raises_its_own_hours(window):
    plain = view(Timeline().run(30)).hours
    warned = view(getattr(Timeline(), window)("r0" if window == "alert" else HUB, 180, 300).run(30)).hours
    assert warned[0].expected_calls == pytest.approx(plain[0].expected_calls, abs=0.02)
    about_faults = [hours[3].expected_calls - hours[3].usual_calls for hours in (warned, plain)]
    assert about_faults[0] > 1.5 * about_faults[1] > 0
    assert warned[3].spread > plain[3].spread


def test_the_rhythm_and_the_roster_go_by_the_local_clock():
    roster = {"default": 9, "tue": {"0-7": 2}}
    nodes = isp(subscribers=20_000)
    london, sydney = (
        view(Timeline(nodes, start=MONDAY_NOON + 3 * 3600, timezone=zone, staffing={"agents": roster}).run(5)).next
        for zone in ("Europe/London", "Australia/Sydney")
    )
    assert (london.roster, sydney.roster) == (9, 2)
    assert london.usual_calls > 10 * sydney.usual_calls


def test_the_plan_keeps_up_with_a_cut_that_lasts_and_no_fault_is_blamed_once_it_is_over():
    roster = {"default": 2, "mon": {"8-16": 4}}
    timeline = Timeline(isp(cabinets=6, subscribers=500), staffing={"agents": roster}).cut(HUB, 20, 260)
    timeline.calls(timeline.below(HUB)[1:], 700, 23, 260).run(241)
    coming, plan = view(timeline).hours[0], staffing(timeline)[-1].hours
    assert {hour.start: hour.agents for hour in plan}[coming.start] == pytest.approx(coming.agents, abs=2)
    assert HUB in view(timeline).cause
    assert "a roster of 2" in staffing(timeline)[-1].reason
    after = view(timeline.run(275))
    assert after.next.expected_calls > 2 * after.next.usual_calls
    assert "fault" not in after.cause


def test_a_later_hour_that_the_roster_will_not_cover_is_told_ahead():
    roster = {"mon": {"0-16": 60, "16-24": 1}}
    [notice] = Timeline(isp(subscribers=20_000), staffing={"agents": roster}).run(130).opened(Notice)
    assert notice.topic == "staffing_ahead"
    assert "in the hour from 16:00" in notice.reason


def test_batches_restarts_and_questions_change_nothing():
    timeline = Timeline(isp(cabinets=8), staffing={"agents": {"mon-fri": {"8-18": 3}}}).cut(HUB, 100, 160)
    events = timeline.calls([None], 200, 40, 80).calls(timeline.below(HUB)[1:], 60, 100, 160).events(200)
    whole = Engine(timeline.topology, timeline.policy, Model(), forecasts=True).feed(events)
    engine, parts = Engine(timeline.topology, timeline.policy, Model(), forecasts=True), []
    for first in range(0, len(events), 401):
        parts += engine.feed(events[first : first + 401])
        msgspec.json.encode(outlook(engine.deciders.desk, engine.network, engine.now))
        engine = snapshot.decode(snapshot.encode(engine))
    assert parts == whole
    assert sum(isinstance(decision, Forecast) for decision in whole) == 6
    assert any(isinstance(decision, Staffing) for decision in whole)
