import asyncio
import socket
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.service.embedded import Time, eventually
from tests.service.rig import START, lines, outage, pings, publish
from truckroll.service.intake.backlogs import Backlogs

YEAR = 365 * 86_400


class Backlog:
    """Drives the backlogs of an engine that only has a time, with a clock that keeps real time."""

    def __init__(self, monkeypatch):
        monkeypatch.setattr("truckroll.service.intake.backlogs.monotonic", lambda: self.moment)
        self.moment, self.engine = 0, SimpleNamespace(now=None, step_seconds=60)
        self.backlogs = Backlogs(lambda: self.engine, lambda: START + self.moment)

    def hear(self, after, event_time):
        self.moment += after
        if event_time > (self.engine.now or 0):
            self.engine.now = event_time
            self.backlogs.note_old_event()
        return {name for name in ("holding", "allow_ticks") if getattr(self.backlogs, name)}


def test_a_slow_backlog_pauses_ticks_and_holds_to_its_end(monkeypatch):
    line = Backlog(monkeypatch)
    while (line.engine.now or 0) < START + line.moment - 240:
        assert line.hear(3, (line.engine.now or START - 7200) + 60) == {"holding"} or line.moment > 350
    assert line.moment > 300
    line.hear(3, START + line.moment)
    assert line.hear(6, 0) == {"allow_ticks"}


def test_a_prober_with_a_slow_clock_holds_nothing_for_long(monkeypatch):
    line = Backlog(monkeypatch)
    for second in range(600):
        assert "holding" not in line.hear(1, START + line.moment // 60 * 60 - 300) or second < 70


def test_events_that_lead_nowhere_do_not_stop_the_clock(monkeypatch):
    line = Backlog(monkeypatch)
    assert [line.hear(1, START - 3600) for _ in range(65)][-1] == {"allow_ticks"}


def started(time, engine_time):
    clock = time.clock()
    clock.start(engine_time)
    return clock


@pytest.mark.parametrize("error", [70 * YEAR, -START, 3600, -3600, -300])
def test_a_false_jump_is_ignored_and_told_however_long_it_lasts(error):
    clock = started(time := Time(), START)
    clock.observe(None)
    time.error = error
    for _ in range(100):
        time.now += 60
        assert clock.observe([time.now - 2]) == clock.observe(None) == clock.now() == time.now
        assert clock.fault() and clock.ignored == error
    time.error = 0
    assert (clock.now(), clock.ignored) == (time.now, 0)
    time.now += 3601
    assert clock.fault() is None


@pytest.mark.parametrize("error", [3600, -3600])
def test_a_jump_that_readings_bear_out_is_believed_and_told(error):
    clock = started(time := Time(), START)
    time.error = error
    assert clock.observe(None) == START
    assert clock.observe([START + error]) == clock.now() == START + error
    assert f"1 h {'ahead of' if error > 0 else 'behind'} where it was" in clock.fault()


def test_a_late_reading_does_not_bear_out_a_slow_clock_against_live_ones():
    clock = started(time := Time(), START)
    clock.observe(None)
    time.error = -3600
    assert [clock.observe([moment]) for moment in (START, START - 3600)] == [START, START]


@pytest.mark.parametrize("error", [7200, -7200])
def test_with_no_readings_the_wall_clock_is_believed_after_ten_minutes(error):
    clock = started(time := Time(), START)
    time.error = error
    assert clock.observe([]) == START
    time.now += 601
    assert clock.observe(None) == clock.observe([]) == time.now + error


def test_a_boot_in_the_far_future_does_not_tick_at_once():
    clock = started(time := Time(), START - YEAR)
    time.now += 100
    assert (clock.observe(None), clock.now(), clock.fault()) == (START - YEAR + 100, time.now, None)
    time.now += 600
    assert clock.observe(None) == time.now


@pytest.mark.parametrize("stopped", [START - 7200, None], ids=["a restart", "the first start"])
def test_after_a_boot_in_1970_readings_tell_the_time_until_the_clock_is_set(stopped):
    time = Time()
    time.error = -START
    clock = started(time, stopped)
    clock.observe([START + YEAR] if stopped else [])
    assert (clock.observe([START]), "behind" in clock.fault()) == (START, True)
    time.now += 9000
    assert clock.observe([]) == time.now
    time.error = 0
    assert (clock.now(), clock.ignored) == (time.now, 0)


def test_a_slow_clock_that_makes_every_reading_too_early_is_told():
    clock = started(time := Time(), None)
    for minute in range(4):
        clock.observe([time.now + 7200])
        assert (clock.fault() or "").startswith("it is 2 h behind the times in readings") == (minute >= 2)
        time.now += 60
    time.now += 3600
    assert clock.fault() is None


async def test_ticks_move_the_engine_and_survive_a_restart(embedded, brisk):
    time = Time(START + 600)
    running = await embedded(time=time)
    await running.post(pings(START, 11))
    time.now += 3600
    notices = await eventually(lambda: running.decisions)
    assert {notice.kind for notice in notices} == {"notice"}
    await running.stop()
    again = await embedded(time=time)
    assert again.engine.now == running.engine.now >= time.now - 60
    assert again.engine.open_decisions() == running.engine.open_decisions()


@pytest.mark.parametrize("error", [70 * YEAR, -START])
async def test_a_jump_reaches_the_engine_neither_as_a_tick_nor_as_an_arrival(embedded, brisk, error):
    time = Time()
    running = await embedded(time=time)
    await running.post(pings(START, 1))
    time.now, time.error = START + 90, error
    await eventually(lambda: running.engine.now > START)
    await running.post([{"type": "call", "node": "harbour"}, *pings(START + 90, 1)])
    assert (running.engine.accepted["ping"], running.engine.now) == (16, pytest.approx(time.now, abs=60))
    assert await running.metric("truckroll_clock_jump_seconds") == error
    [notice] = await eventually(lambda: running.decisions)
    assert (notice.topic, notice.severity) == ("clock", "warning")


async def test_stray_times_do_no_harm(embedded, hook):
    running = await embedded(time=Time(START + 5400), webhooks=[{"url": hook.url}])
    strays = [{"type": "call", "node": "harbour", "time": f"{year}-01-01T00:00:00Z"} for year in (2099, 1970)]
    events = outage(START)
    answer = await running.post(events[:40] + strays + events[40:])
    assert (answer.json["accepted"], answer.json["rejected"]) == (len(events), 2)
    assert len(await eventually(hook.dispatches)) == 1


async def test_downtime_is_missing_evidence(embedded, brisk):
    time = Time(START + 7 * 60)
    running = await embedded(time=time)
    await running.post(outage(START, minutes=7))
    await running.stop()
    time.now += 6 * 3600
    running = await embedded(time=time)
    await running.post(pings(time.now, 1))
    assert running.engine.now == time.now
    assert not running.service.store.decisions.page(kind="dispatch").decisions


async def test_a_live_post_waits_for_the_brokers_backlog(embedded, mosquitto):
    time = Time()
    running = await embedded(mqtt={"url": mosquitto.url}, time=time)
    await running.post(pings(START, 1))
    await running.stop()
    backlog = pings(START + 60, 600)
    await asyncio.to_thread(publish, mosquitto.port, backlog)
    time.now += 601 * 60
    running = await embedded(mqtt={"url": mosquitto.url}, time=time, ready=False)
    assert (await running.post([{"type": "call", "node": "harbour"}])).json["accepted"] == 1
    await eventually(lambda: running.engine.accepted.total() + running.engine.rejected.total() == len(backlog) + 9)
    assert not running.engine.rejected


async def test_a_backlog_sends_only_what_is_still_open(embedded, mosquitto, hook):
    options = {"mqtt": {"url": mosquitto.url}, "webhooks": [{"url": hook.url}], "time": Time(START + 300 * 60)}
    await (await embedded(**options)).stop()
    faults = {"harbour": range(5, 200), "oak-avenue": range(60, 999)}
    backlog = pings(START, 300, lambda node, minute: minute in faults.get(node, ()))
    backlog.insert(100, {"type": "call", "node": "mill-lane"})  # dated on arrival, it would make the rest late
    await asyncio.to_thread(publish, mosquitto.port, [*backlog, *backlog[-50:]])  # more than Mosquitto's default queue
    running = await embedded(**options)

    await eventually(hook.dispatches)
    assert running.engine.accepted.total() == len(backlog)
    assert {each["node"] for each in hook.received if each["kind"] == "dispatch"} == {"oak-avenue"}
    recorded = (await running.request("/api/decisions?kind=dispatch&status=resolved")).json
    assert [each["node"] for each in recorded] == ["harbour"]


def zabbix_losses(node, first, minutes):
    host = {"host": node, "name": node}
    values = ({"clock": first + 60 * minute, "ns": 0, "value": 0.0, "type": 0} for minute in range(minutes))
    return lines({"host": host, "itemid": 7, "name": "ICMP loss"} | value for value in values) + b"\n"


@pytest.mark.parametrize("queued", [True, False], ids=["beside a broker's queue", "beside live pings"])
async def test_no_backlog_makes_another_late(embedded, mosquitto, tmp_path, queued):
    time, export, queue_log = Time(START + 30), tmp_path / "history-history-syncer-1.ndjson", tmp_path / "queue_log"
    export.write_bytes(zabbix_losses("harbour", START, 1))
    queue_log.write_text(f"{START}|0.1|support|NONE|ENTERQUEUE||5550100|1\n")
    options = {
        "mqtt": {"url": mosquitto.url},
        "zabbix": {"export": tmp_path},
        "calls": {"queue_log": queue_log, "queues": ["support"]},
    }
    running = await embedded(time=time, **options)
    await eventually(lambda: running.engine.accepted.keys() >= {"ping", "call"})
    await eventually(lambda: "queue-log" in running.service.leader.recorder.positions)
    await running.stop()

    time.now += 300 * 60
    export.write_bytes(zabbix_losses("harbour", START, 301))
    with queue_log.open("a") as file:
        file.writelines(f"{START + 600 * n}|{n}.1|support|NONE|ENTERQUEUE||5550100|1\n" for n in range(1, 31))
    published = pings(START + 60, 300, nodes=["north", "hub-1"]) if queued else pings(time.now, 1)
    await asyncio.to_thread(publish, mosquitto.port, published)
    running = await embedded(time=time, **options)
    total = {"ping": 301 + len(published), "call": 31}
    await eventually(lambda: running.engine.rejected["late"] or running.engine.accepted >= Counter(total))
    assert (running.engine.rejected["late"], running.engine.accepted) == (0, total)


@pytest.mark.parametrize("way", ["mqtt", "http"])
async def test_a_feed_that_hangs_holds_the_others_up_only_for_a_while(embedded, monkeypatch, way):
    monkeypatch.setattr("truckroll.service.intake.backlogs.FEED_TIMEOUT", 0.5)
    time = Time()
    running = await embedded(time=time)
    await running.post(pings(START, 1))
    await running.stop()
    time.now += 3600
    with socket.create_server(("127.0.0.1", 0)) as silent:
        running = await embedded(time=time, prometheus=[{"url": f"http://127.0.0.1:{silent.getsockname()[1]}"}])
        port, events = running.service.broker_address.port, pings(time.now, 1)
        await (running.post(events) if way == "http" else asyncio.to_thread(publish, port, events))
        assert (running.engine.now, running.engine.accepted) == (time.now, {"ping": 16})
