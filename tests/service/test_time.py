import asyncio
import socket
from collections import Counter

import pytest

from tests.service.embedded import Time, eventually
from tests.service.rig import START, lines, outage, pings, publish
from truckroll.engine.view import View
from truckroll.service.pace import Pace

YEAR = 365 * 86_400


class Timeline:
    """Drives a Pace with a clock that keeps real time."""

    def __init__(self):
        self.pace, self.moment, self.engine = Pace(0), 0, None

    def wait(self, seconds):
        self.moment += seconds
        self.pace.observe(self.moment, START + self.moment, self.engine, 60, heard=False)

    def hear(self, event_time):
        self.engine = max(self.engine or 0, event_time)
        self.pace.observe(self.moment, START + self.moment, self.engine, 60, heard=True)

    @property
    def state(self):
        return {name for name in ("holding", "may_tick") if getattr(self.pace, name)(self.moment)}


def test_no_tick_comes_before_the_first_event():
    line = Timeline()
    line.wait(9000)
    assert "may_tick" not in line.state


def test_a_slow_backlog_pauses_ticks_and_holds_to_its_end():
    line = Timeline()
    while (line.engine or 0) < START + line.moment - 60:
        line.wait(3)
        line.hear((line.engine or START - 7200) + 60)
        assert line.state == {"holding"} or line.engine >= START + line.moment - 180
    assert line.moment > 300
    line.wait(6)
    assert line.state == {"may_tick"}


def test_a_prober_with_a_slow_clock_holds_nothing_for_long():
    line = Timeline()
    for second in range(600):
        line.wait(1)
        line.hear(START + line.moment // 60 * 60 - 300)
        assert second < 70 or "holding" not in line.state


def test_events_that_lead_nowhere_do_not_stop_the_clock():
    line = Timeline()
    for _ in range(65):
        line.wait(1)
        line.hear(START)
    assert line.state == {"may_tick"}


def test_a_boot_in_the_far_future_does_not_tick_at_once():
    line = Timeline()
    line.engine = START - YEAR
    line.wait(100)
    assert "may_tick" not in line.state
    line.wait(600)
    assert "may_tick" in line.state


@pytest.mark.parametrize("error", [70 * YEAR, -START, 3600, -3600, 120])
def test_a_false_jump_is_ignored_however_long_it_lasts(error):
    time = Time()
    clock = time.clock()
    time.error = error
    for _ in range(100):
        time.now += 60
        clock.witness(time.now - 2)
        assert (clock.now(), clock.jump) == (time.now, error)
    time.error = 0
    assert (clock.now(), clock.jump) == (time.now, 0)


@pytest.mark.parametrize("error", [3600, -3600])
def test_a_jump_that_events_confirm_is_believed(error):
    time = Time()
    clock = time.clock()
    time.error = error
    for believed in (False, False, True):
        time.now += 60
        clock.witness(time.now + error)
        assert clock.now() == time.now + error * believed


def test_a_jump_that_no_event_opposes_is_believed_after_an_hour():
    time = Time()
    clock = time.clock()
    time.error = 7200
    assert clock.now() == START
    time.now += 3601
    assert clock.now() == time.now + 7200


def test_after_a_boot_in_1970_events_tell_how_long_the_stop_was():
    time = Time()
    time.error = -START
    clock = time.clock()
    clock.not_before(START - 7200)
    clock.witness(START + YEAR)
    clock.witness(START)
    assert clock.now() == START


def test_a_boot_in_1970_counts_on_from_the_store_until_the_clock_is_set():
    time = Time()
    time.error = -START
    clock = time.clock()
    clock.not_before(START - 500)
    time.now += 10
    assert clock.now() == START - 490
    time.error = 0
    assert clock.now() == time.now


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
    assert (running.engine.accepted.total(), running.engine.now) == (17, pytest.approx(time.now, abs=60))
    assert await running.metric("truckroll_clock_jump_seconds") == error


async def test_stray_times_do_no_harm(embedded, hook):
    running = await embedded(time=Time(START + 5400), webhooks=[{"url": hook.url}])
    strays = [{"type": "call", "node": "harbour", "time": f"{year}-01-01T00:00:00Z"} for year in (2099, 1970)]
    events = outage(START)
    answer = await running.post(events[:40] + strays + events[40:])
    assert (answer.json["accepted"], answer.json["rejected"]) == (len(events), 2)
    assert len(await eventually(hook.dispatches)) == 1


async def test_an_engine_that_was_led_into_the_future_finds_its_way_back(embedded):
    running = await embedded(time=Time(START + YEAR + 5400))
    await running.post([*outage(START + YEAR), {"type": "mute", "node": "hub-1", "until": START + YEAR + 9000}])
    was_open = {decision.id for decision in running.engine.open_decisions()}
    await running.stop()

    time = Time()
    running = await embedded(time=time)
    for _ in range(4):
        time.now += 60
        await running.post(pings(time.now, 1))
    assert running.engine.now == time.now
    assert [hold.node for hold in View(running.engine).holds()] == ["hub-1"]
    assert was_open and was_open <= {decision.id for decision in running.decisions if decision.status == "resolved"}
    assert (await running.post(pings(time.now + 1, 1))).json["accepted"] == 8
    assert running.engine.accepted["ping"] == 720 + 5 * 8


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
    await eventually((tmp_path / "state/queue-log.json").exists)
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


async def test_a_feed_that_hangs_holds_the_others_up_only_for_a_while(embedded, monkeypatch):
    monkeypatch.setattr("truckroll.service.backlogs.PATIENCE", 0.5)
    time = Time()
    running = await embedded(time=time)
    await running.post(pings(START, 1))
    await running.stop()
    time.now += 3600
    with socket.create_server(("127.0.0.1", 0)) as silent:
        running = await embedded(time=time, prometheus=[{"url": f"http://127.0.0.1:{silent.getsockname()[1]}"}])
        await asyncio.to_thread(publish, running.service.broker_address.port, pings(time.now, 1))
        assert (running.engine.now, running.engine.accepted) == (time.now, {"ping": 16})
