"""A start with a wall clock that is fast, and a start after a long stop: the daemon cannot tell them apart."""

import asyncio

import pytest

from tests.service.embedded import Time, eventually
from tests.service.rig import START, lines, outage, pings, publish
from truckroll.engine.view import View
from truckroll.events import Ping, utc

HOUR, DAY = 3600, 86_400
STOPPED = START + 90 * 60
ENTERED = [
    {"type": "mute", "node": "oak-avenue", "until": STOPPED + HOUR + 1800},
    {"type": "schedule", "id": "m1", "node": "mill-lane", "start": STOPPED, "end": STOPPED + HOUR + 1800},
]


def dark(node, minute):
    return node in ("harbour", "oak-avenue", "mill-lane")


@pytest.fixture
async def stopped(embedded, brisk):
    """The time, and the dispatch that was open at the stop, beside a mute and a window."""
    time = Time(STOPPED)
    running = await embedded(time=time)
    await running.post([*outage(START), *ENTERED])
    [dispatch] = open_dispatches(running)
    await running.stop()
    return time, dispatch


def open_dispatches(running):
    return [each for each in running.engine.open_decisions() if each.kind == "dispatch"]


async def live(running, time, minutes, error=0):
    for _ in range(minutes):
        time.now += 60
        assert (await running.post(pings(time.now + error, 1, dark))).json["accepted"] == 8


async def assert_nothing_is_forgotten(running, time, dispatch):
    """The muted node and the one in its window are dark too, and get no truck."""
    await live(running, time, 50)
    assert running.engine.now == pytest.approx(time.now, abs=60)
    assert [each.id for each in open_dispatches(running)] == [dispatch.id]
    assert "resolved" not in [each.status for each in running.service.store.decisions.timeline(dispatch.id)]
    history = [event for events in running.service.store.journal.history() for event in events]
    assert sum(event.time < STOPPED for event in history) == 8 * 90
    assert max(event.time for event in history) <= time.now


@pytest.mark.parametrize("error", [2 * HOUR, 90 * DAY])
async def test_a_fast_clock_moves_nothing_while_events_tell_the_true_time(embedded, stopped, error):
    time, dispatch = stopped
    time.error = error
    running = await embedded(time=time)
    await asyncio.sleep(0.5)  # long enough for a tick
    await live(running, time, 3)
    await running.post([{"type": "call", "node": "harbour"}])
    await asyncio.sleep(0.5)
    assert running.engine.now == time.now
    time.error = 0
    await assert_nothing_is_forgotten(running, time, dispatch)


@pytest.mark.parametrize("restart", [False, True], ids=["stepped back", "restarted"])
@pytest.mark.parametrize(("error", "led_by"), [(2 * HOUR, "pings"), (2 * HOUR, "a call"), (90 * DAY, "silence")])
async def test_an_engine_that_followed_a_fast_clock_comes_back_whole(embedded, stopped, error, led_by, restart):
    time, dispatch = stopped
    time.error = error
    running = await embedded(time=time)
    if led_by == "pings":  # of a prober on the same machine
        await live(running, time, 3, error)
    elif led_by == "a call":
        await running.post([{"type": "call", "node": "harbour"}])
    else:
        time.now += 600
    await eventually(lambda: running.engine.now > time.now + error - 120)
    running.service.leader.recorder.snapshot()
    running.service.leader.recorder.prune(running.settings.retention)
    await running.post([{"type": "mute", "node": "ridge-tower", "until": time.now + error + 8 * HOUR}])
    time.error = 0
    if restart:
        await running.stop()
        running = await embedded(time=time)
    await assert_nothing_is_forgotten(running, time, dispatch)
    [mute] = [hold for hold in View(running.engine).holds() if hold.node == "ridge-tower"]
    assert STOPPED + 8 * HOUR <= mute.until <= STOPPED + 10 * HOUR + 900
    assert "clock" in [getattr(each, "topic", None) for each in running.engine.open_decisions()]


@pytest.mark.parametrize("restart", [False, True], ids=["stepped", "restarted"])
@pytest.mark.parametrize("error", [1200, 2 * HOUR, 400 * DAY, -2 * HOUR])
async def test_a_clock_that_is_put_right_on_the_first_day_costs_nothing(embedded, hook, brisk, error, restart):
    time = Time(STOPPED)
    time.error, options = error, {"time": time, "webhooks": [{"url": hook.url}], "crews": {"on_duty": 3}}
    running = await embedded(**options)
    await running.post(
        [*outage(START + error), *ENTERED, {"type": "override", "node": "ridge-tower", "action": "send"}]
    )
    sent = [each.id for each in open_dispatches(running)]
    running.service.leader.recorder.snapshot()
    stored = running.service.store.db.execute("SELECT * FROM history")
    time.error = 0
    if restart:
        await running.stop()
        running = await embedded(**options)
    await live(running, time, 40)
    assert (running.engine.now, len(sent)) == (time.now, 2)
    assert [each.id for each in open_dispatches(running)] == sent
    assert all(each.since <= each.time <= utc(time.now) for each in open_dispatches(running))
    assert not [each for each in running.decisions if "never answered" in each.reason]
    assert running.service.store.db.execute("SELECT * FROM history")[: len(stored)] == stored
    if error > 0 or not restart:  # a slow clock that is put right in a stop leaves nothing but a long stop
        await eventually(lambda: [each for each in hook.received if each.get("topic") == "clock"])

    # The job still ends as usual, and training finds the history in order.
    for _ in range(15):
        time.now += 60
        await running.post(pings(time.now, 1))
    assert [each.node for each in open_dispatches(running)] == ["ridge-tower"]
    [record] = running.service.store.outages.latest(node="harbour")
    assert record.start < record.end <= utc(time.now)
    running.service.leader.recorder.snapshot()
    times = [
        event.time for events in running.service.store.journal.history() for event in events if type(event) is Ping
    ]
    assert times == sorted(times) and len(times) == 8 * (90 + 55)


async def test_a_false_leap_costs_no_job_that_rests_on_an_operators_word_and_no_window(embedded, stopped):
    time, _ = stopped
    running = await embedded(time=time)
    await running.post([{"type": "override", "node": "ridge-tower", "action": "send"}])
    await live(running, time, 3)
    time.error = 90 * DAY
    await live(running, time, 3, time.error)
    assert running.engine.now == time.now + time.error
    time.error = 0
    await live(running, time, 3)
    assert {each.node for each in open_dispatches(running)} >= {"harbour", "ridge-tower"}
    view = View(running.engine)
    assert [each.node for each in (*view.holds(), *view.windows())] == ["oak-avenue", "mill-lane"]


@pytest.mark.parametrize("restart", [False, True], ids=["stepped", "restarted"])
async def test_a_slow_clock_that_was_believed_costs_no_mute(embedded, stopped, restart):
    time, dispatch = stopped
    running = await embedded(time=time)
    time.error = -400 * DAY
    await live(running, time, 4, time.error)
    assert running.engine.now == time.now + time.error
    await running.post([{"type": "mute", "node": "ridge-tower", "until": STOPPED + HOUR}])  # by the operator's watch
    time.error = 0
    if restart:
        await running.stop()
        running = await embedded(time=time)
    await live(running, time, 3)
    ends = {each.node: each.until for each in View(running.engine).holds()}
    assert ends == pytest.approx({"oak-avenue": STOPPED + HOUR + 1800, "ridge-tower": STOPPED + HOUR}, abs=300)
    assert dispatch.id in [each.id for each in open_dispatches(running)]


async def test_a_crews_report_counts_while_the_clock_is_in_doubt(embedded, stopped):
    time, _ = stopped
    running = await embedded(time=time)
    time.error = -5 * HOUR
    await running.post([{"type": "outcome", "node": "harbour", "result": "repaired", "time": time.now + time.error}])
    assert (open_dispatches(running), running.engine.now) == ([], time.now)


@pytest.mark.parametrize("first", ["ping", "call", "stale ping"])
async def test_live_events_after_a_long_stop_are_dated_today(embedded, stopped, first):
    time, _ = stopped
    time.now += 25 * HOUR
    running = await embedded(time=time)
    events = {"ping": pings(time.now, 1, dark), "call": [{"type": "call", "node": "harbour"}]}
    events["stale ping"] = pings(STOPPED, 1, dark) + events["ping"]
    await asyncio.to_thread(publish, running.service.broker_address.port, [lines(events[first])])
    assert running.engine.now == time.now
    assert not running.engine.rejected


async def test_events_that_follow_a_jump_count(embedded, stopped):
    time, _ = stopped
    running = await embedded(time=time)
    time.error = 5 * HOUR  # as when a virtual machine is resumed
    await live(running, time, 4, time.error)
    assert running.engine.now == time.now + time.error


async def test_a_notice_of_silence_does_not_make_the_first_events_late(embedded, monkeypatch):
    monkeypatch.setattr("truckroll.service.sources.mqtt.SILENT_STEPS", 0)
    running = await embedded(time=Time(STOPPED))
    await eventually(lambda: running.decisions)
    assert (await running.post(outage(START))).json["rejected"] == 0
    await eventually(lambda: [each.kind for each in running.engine.open_decisions()] == ["dispatch"])
