"""A wrong clock costs no open job, operator's entry or history, and a long stop is not taken for one."""

import asyncio
import shutil

import pytest

from tests.service.embedded import Embedded, Time, eventually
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


@pytest.fixture(scope="module")
def saved_state(tmp_path_factory):
    async def run():
        async with Embedded(tmp_path_factory.mktemp("stopped"), Time(STOPPED)) as running:
            await running.post([*outage(START), *ENTERED])
            [dispatch] = open_dispatches(running)
        return running.settings.state_dir, dispatch

    return asyncio.run(run())


@pytest.fixture
def stopped(saved_state, brisk, tmp_path):
    """The time, and the dispatch that was open at the stop, beside a mute and a window."""
    folder, dispatch = saved_state
    shutil.copytree(folder, tmp_path / "state")
    return Time(STOPPED), dispatch


def open_dispatches(running):
    return [each for each in running.engine.open_decisions() if each.kind == "dispatch"]


async def live(running, time, minutes, error=0, is_dark=dark):
    for _ in range(minutes):
        time.now += 60
        parsed = running.service.translate(lines(pings(time.now + error, 1, is_dark)))
        assert (len(parsed.events), await running.service.submit(parsed, "http")) == (8, {})


def has_clock_notice(running):
    return "clock" in [getattr(each, "topic", None) for each in running.decisions]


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
    await eventually(lambda: "clock" in [getattr(each, "topic", None) for each in running.engine.open_decisions()])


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
    await live(running, time, 15, is_dark=lambda node, minute: False)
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


@pytest.mark.parametrize(
    ("error", "from_a_start", "restart"),
    [(HOUR, 0, 0), (2 * HOUR, 0, 1), (400 * DAY, 1, 0), (-HOUR, 0, 0), (-5 * DAY, 1, 1)],
)
async def test_entries_hold_under_a_wrong_clock_and_then_end_as_given(embedded, stopped, error, from_a_start, restart):
    time, dispatch = stopped
    time.error = error * from_a_start
    running = await embedded(time=time)
    time.error = error
    await live(running, time, 35, error)
    assert running.engine.now == time.now + error
    await eventually(lambda: has_clock_notice(running))
    time.error = 0
    if restart:
        await running.stop()
        running = await embedded(time=time)
    await live(running, time, 3)
    assert [(each.id, each.since) for each in open_dispatches(running)] == [(dispatch.id, dispatch.since)]
    running.service.leader.recorder.snapshot()
    assert running.service.store.outages.latest(node="harbour")[0].start == dispatch.since
    assert next(running.service.store.journal.history())[0].time == START
    view = View(running.engine)
    [mute], [window] = [hold for hold in view.holds() if hold.kind == "mute"], view.windows()
    longer = -error + 60 if -DAY < error < 0 else 0  # it cannot tell that they were not given by the slow clock
    assert [mute.until, window.end] == pytest.approx([STOPPED + HOUR + 1800 + longer] * 2, abs=1)


async def test_a_stop_under_a_fast_clock_does_not_hide_where_it_went_wrong(embedded, stopped):
    time, dispatch = stopped
    time.error = 20 * DAY
    for _ in range(2):
        running = await embedded(time=time)
        await live(running, time, 1, time.error)
        await running.stop()
        time.now += 1200
    time.error = 0
    running = await embedded(time=time)
    await live(running, time, 1)
    assert [(each.id, each.since) for each in open_dispatches(running)] == [(dispatch.id, dispatch.since)]
    assert next(running.service.store.journal.history())[0].time == START


async def test_entries_that_end_in_a_true_stop_are_over(embedded, stopped):
    time, dispatch = stopped
    time.now += 3 * DAY
    running = await embedded(time=time)
    await live(running, time, 35)
    old, new, *_ = open_dispatches(running)
    assert (old.id, new.since) == (dispatch.id, utc(STOPPED + 3 * DAY + 60))
    assert not [each for each in View(running.engine).holds() if each.kind == "mute" and each.until > time.now]
    assert not [each for each in View(running.engine).windows() if each.end > time.now]
    assert not running.service.clock.fault()


@pytest.mark.parametrize("error", [2 * HOUR, 90 * DAY, -2 * HOUR, -90 * DAY])
async def test_a_window_that_was_begun_by_a_wrong_clock_stays_in_force(embedded, error):
    time = Time(STOPPED)
    time.error = error
    running = await embedded(time=time)
    window = {"type": "schedule", "node": "mill-lane", "start": STOPPED + error, "end": STOPPED + error + HOUR}
    await running.post([*pings(time.now + error, 1), window])
    time.error = 0
    await live(running, time, 1)
    [window] = View(running.engine).windows()
    assert window.start <= running.engine.now == time.now
    assert STOPPED + HOUR <= window.end <= STOPPED + 3 * HOUR + 60


async def test_a_step_back_does_not_stretch_a_window_until_it_holds_no_truck(embedded, stopped):
    time, _ = stopped
    running = await embedded(time=time)
    await running.post([ENTERED[1] | {"end": STOPPED + 71 * HOUR}])
    time.error = -3 * HOUR
    await live(running, time, 1, time.error)
    [window] = View(running.engine).windows()
    assert (window.start, window.end) == (running.engine.now, running.engine.now + 72 * HOUR)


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
