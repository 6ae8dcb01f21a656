"""Who is asked to go, what happens when nobody answers, and long queues. A ceiling fixes when the jobs open."""

from collections import Counter

import pytest

from tests.engine.test_jobs import CABINET, CREWS, HUB, acknowledge, turns
from tests.engine.timeline import Day, flat, isp
from tests.outputs.support import dispatch
from truckroll.decisions import Dispatch
from truckroll.engine import Engine
from truckroll.engine.recovery import adopt
from truckroll.engine.view import View
from truckroll.events import Outcome, Override, Power, utc
from truckroll_models.fleet import Model

AT_ONCE = {"max_wait_minutes": {1: 10}}


def sent(minute=10, **options):
    return Day(**options).add(Override, minute, node=CABINET, action="send")


def reminders(day):
    first = {each.reminders: day.minute(each) for each in reversed(day.history(day.jobs()[0]))}
    return [round(first[count]) for count in sorted(first) if count]


@pytest.mark.parametrize(("hour", "on_call", "crew"), [(9, 1, "on_duty"), (1, 1, "on_call"), (1, 0, "none")])
def test_a_job_for_now_says_who_is_free_for_it(hour, on_call, crew):
    [job] = sent(hour=hour, crews=CREWS | {"on_call": on_call}).play(20).jobs()
    assert (job.urgency, job.crew) == ("now", crew)


def test_a_large_fault_at_night_asks_for_the_crew_on_call():
    day = Day(nodes=isp(subscribers=300), hour=0, crews=CREWS, dispatch=AT_ONCE).cut(HUB, 20).play(60)
    assert [job.crew for job in day.open_at(60, Dispatch)] == ["on_call"]


def test_a_crew_is_out_only_once_it_has_acknowledged():
    assert View(sent(crews=CREWS).play(30).engine).crews().out == {}
    day = acknowledge(CABINET, 20, sent(crews=CREWS)).play(30)
    assert list(View(day.engine).crews().out) == [day.jobs()[0].id]


def test_a_job_is_sent_again_at_doubling_gaps_until_it_is_acknowledged():
    assert reminders(sent(crews=CREWS).play(200)) == [25, 55, 115]
    assert reminders(acknowledge(CABINET, 30, sent(crews=CREWS)).play(200)) == [25]


@pytest.mark.parametrize("crews", [None, CREWS | {"remind_minutes": 0}])
def test_no_job_is_sent_again_without_crews_or_with_reminders_off(crews):
    assert reminders(sent(crews=crews).play(100)) == []


def test_a_scheduled_job_is_sent_again_only_once_its_time_has_come():
    day = Day(nodes=isp(subscribers=20), hour=4, crews=CREWS, dispatch=AT_ONCE).cut(CABINET, 20).play(200)
    assert reminders(day) == [195]


@pytest.mark.parametrize(("holiday", "urgency"), [("2026-03-17", "scheduled"), ("2026-03-18", "now")])
def test_a_small_job_on_a_holiday_waits_for_the_next_working_day(holiday, urgency):
    crews = {"on_duty": CREWS["on_duty"] | {holiday: 0}}
    day = Day(nodes=isp(subscribers=20), crews=crews, dispatch=AT_ONCE).cut(CABINET, 20).play(60)
    [job] = day.jobs()
    assert job.urgency == urgency
    assert job.start is None or job.start.isoformat() == "2026-03-18T07:00:00+00:00"


def test_a_roster_whose_dates_are_all_past_gives_no_start():
    day = Day(crews={"on_duty": {"2020-01-01": 3}}, dispatch=AT_ONCE).cut(CABINET, 20).play(40)
    assert [(job.urgency, job.start) for job in day.history(day.jobs()[0])] == [("scheduled", None)]


@pytest.mark.parametrize("crews", [1, 3])
@pytest.mark.parametrize(("a_minute", "most_each"), [(400, 1.1), (10, 2), (1, 6)])
def test_closing_a_long_queue_sends_a_few_messages_for_each_job(crews, a_minute, most_each):
    day, same = Day(nodes=flat(400), crews={"on_duty": crews}), {"urgency": "scheduled", "job": "repair"}
    engine = Engine(day.topology, day.policy, Model())
    engine.tick(day.at(0))
    queue = [
        dispatch(name, cost_per_hour=900 - i, time=utc(day.at(0)), **same) for i, name in enumerate(day.topology.names)
    ]
    adopt(engine.network, engine.deciders, queue)
    engine.tick(day.at(1))
    decisions = []
    for minute, first in enumerate(range(0, 400, a_minute), 1):
        for job in queue[first : first + a_minute]:
            decisions += engine.feed(
                [Outcome(time=day.at(minute) + 1, node=job.node, result="no_fault")], day.at(minute) + 1
            )
        decisions += engine.tick(day.at(minute + 1))
    told = Counter(each.status for each in decisions if isinstance(each, Dispatch))
    assert sum("a crew at" in each.reason for each in decisions) == 400
    assert told.total() <= most_each * 400


def busy_crew(**crews):
    """The one crew on duty has taken a job that lasts until minute 130."""
    day = sent(nodes=isp(subscribers=550), crews={"on_duty": 1} | crews)
    return acknowledge(CABINET, 10.5, day)


def generator(day):
    [job] = [job for job in day.jobs() if job.job == "generator"]
    return day.history(job)


@pytest.mark.parametrize(("on_call", "crew"), [(1, "on_call"), (0, "none")])
def test_a_generator_that_no_crew_on_duty_can_bring_in_time_is_for_now(on_call, crew):
    job, *_ = generator(busy_crew(on_call=on_call, call_out_cost=1e9).battery("r0-h1", 20, 120).play(100))
    assert (job.urgency, job.crew) == ("now", crew)


def test_a_generator_waits_for_a_crew_that_is_free_in_time_and_goes_before_a_repair():
    day = busy_crew().cut("r0-h2", 30).battery("r0-h1", 20, 178).outcome(CABINET, 129, "no_fault").play(140)
    job, *_ = generator(day)
    assert job.urgency == "scheduled"
    assert job.start.timestamp() <= job.deadline.timestamp() - 3600
    assert turns(day, 132) == {"r0-h1": "now", "r0-h2": "scheduled"}


def test_a_waiting_generator_is_for_now_when_the_crew_is_late():
    history = generator(day := busy_crew().battery("r0-h1", 20, 178).play(150))
    assert all(each.start.timestamp() <= day.at(138) for each in history if each.start)
    assert day.minute(next(each for each in history if each.urgency == "now")) <= 138


def test_a_waiting_generator_is_for_now_when_the_battery_drains_faster():
    day = busy_crew().battery("r0-h1", 20, 178)
    day.others = [each for each in day.others if each.time < day.at(124)]
    day.add(Power, 125, node="r0-h1", mains=False, battery_minutes=40)
    first, *_, last = generator(day.play(128))
    assert (first.urgency, last.urgency, last.deadline.timestamp()) == ("scheduled", "now", day.at(165))
