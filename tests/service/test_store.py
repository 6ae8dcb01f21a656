import asyncio
import shutil
import sqlite3
from contextlib import closing
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.service.embedded import Time, eventually
from tests.service.kills import stormy_history
from tests.service.rig import CONFIG, START, TOPIC, lines, outage, pings, publish
from truckroll.engine import Engine
from truckroll.errors import Failure
from truckroll.events import Call, Ping
from truckroll.inputs.native.payload import decode
from truckroll.inputs.tables.nodes import read_nodes
from truckroll.outputs.outbox import Outbox
from truckroll.service.recording.recorder import Recorder
from truckroll.service.recording.recovery import LiveEngine, recover
from truckroll.settings.daemon import Settings
from truckroll.settings.policy import Policy
from truckroll.store import DamagedState, Store, formats, open_store
from truckroll.store.changes import Reconfigure, SetClock
from truckroll.store.journal import Entry
from truckroll.topology import Topology
from truckroll_models.fleet import Model


def new_engine():
    return Engine(read_nodes(CONFIG / "nodes.csv"), Policy(), Model())


def recovered(location):
    with open_store(location, "reader") as store:
        return recover(store).engine


def execute(folder, statement):
    with closing(sqlite3.connect(folder / "truckroll.db", isolation_level=None)) as db:
        db.execute(statement)


@settings(max_examples=10)
@given(st.integers(0, 99), st.lists(st.tuples(st.integers(1, 400), st.sampled_from(["", "snapshot", "crash"]))))
def test_batching_snapshots_and_crashes_never_change_the_decisions(tmp_path_factory, seed, plan):
    events, folder = decode(lines(stormy_history(200, Random(seed)))).events, tmp_path_factory.mktemp("state")
    unbroken = new_engine().feed(events)
    with closing(Store(folder, "owner")) as store:
        recorder, done = Recorder(store, Outbox(store.db), LiveEngine(new_engine())), 0
        recorder.snapshot()
        for size, then in [*plan, (len(events), "snapshot")]:
            if batch := events[done : done + size]:
                recorder.record(Entry(batch, None))
            elif size < len(events):  # the plan has outlasted the events
                continue
            done += size
            if then == "snapshot":
                recorder.snapshot()
            elif then == "crash":
                recorder = Recorder(store, Outbox(store.db), recover(store))
        assert list(store.decisions.all()) == unbroken
        assert [event for batch in store.journal.history() for event in batch] == events


@pytest.mark.parametrize("table", [CONFIG / "nodes.csv", None])
async def test_clean_restarts_change_nothing(embedded, table):
    events, made = stormy_history(300, Random(5)), []
    for first in range(0, len(events), 701):
        running = await embedded(nodes=table, clock="events")
        await running.post(events[first : first + 701])
        await running.stop()
        made += running.decisions
    unbroken = new_engine() if table else Engine(Topology(), Policy(), Model())
    assert made == unbroken.feed(decode(lines(events)).events) != []


async def test_a_restart_with_the_same_settings_does_not_reconfigure(embedded, monkeypatch):
    await (await embedded(dispatch={"truck_cost": 100})).stop()
    monkeypatch.delattr(Engine, "reconfigure")
    assert (await embedded(dispatch={"truck_cost": 100})).engine.policy.dispatch.truck_cost == 100


async def test_a_reload_of_an_emptied_file_is_refused(embedded):
    running = await embedded()
    await running.service.reload(Settings)
    assert ("node table" in running.service.reload_error, running.service.settings) == (True, running.settings)


async def test_the_journal_alone_gives_the_decisions_through_ticks_reloads_and_a_wrong_clock(embedded, brisk, tmp_path):
    time, table = Time(START + 5400), tmp_path / "nodes.csv"
    table.write_text((CONFIG / "nodes.csv").read_text())
    running = await embedded(time=time, nodes=table)
    await running.post([*outage(START), {"type": "call", "node": "harbour"}])
    time.now += 1800
    await eventually(lambda: running.engine.now > time.now - 60)
    table.write_text(table.read_text() + "new-estate,hub-2,50,buried,\n")
    await running.service.reload(lambda: Settings(**dict(running.settings) | {"dispatch": {"truck_cost": 9}}))
    time.error = -7200
    await running.post(pings(time.now + time.error, 1))
    replay = LiveEngine(new_engine())
    entries = [entry for _, entry in running.service.store.journal.entries()]
    assert [decision for entry in entries for decision in replay.apply(entry).decisions] == running.decisions != []
    assert [type(entry.change) for entry in entries if entry.change] == [SetClock, Reconfigure, SetClock]
    assert recovered(running.settings.location).open_decisions() == replay.engine.open_decisions()
    assert (len(replay.engine.topology), replay.engine.policy.dispatch.truck_cost) == (9, 9)


async def test_a_sources_position_is_committed_with_its_events_or_not_at_all(embedded, tmp_path):
    log = tmp_path / "queue_log"
    log.touch()
    running = await embedded(time=Time(), calls={"queue_log": log, "queues": ["support"]})
    store, recorder = running.service.store, running.service.leader.recorder
    await eventually(lambda: "queue-log" in recorder.positions)
    store.db.execute("CREATE TEMP TRIGGER full BEFORE UPDATE ON positions BEGIN SELECT abs(-1 << 63); END")
    log.write_text(f"{START}|7.1|support|NONE|ENTERQUEUE||5550100|1\n")
    await eventually(lambda: recorder.error)
    assert (running.engine.accepted["call"], recovered(tmp_path / "state").accepted["call"]) == (0, 0)
    store.db.execute("DROP TRIGGER full")
    await eventually(lambda: running.engine.accepted["call"])
    assert b"7.1" in store.notes.positions()["queue-log"]
    await running.stop()
    assert {path.name for path in (tmp_path / "state").iterdir()} <= {"truckroll.db", "lock", "watermark"}


async def test_an_event_that_crashes_the_engine_costs_only_itself(embedded, monkeypatch):
    feed = Engine.feed

    def fragile(self, events, received=None):
        decisions = feed(self, events, received)
        assert all(event.id != "poison" for event in events)
        return decisions

    running = await embedded(clock="events")
    monkeypatch.setattr(Engine, "feed", fragile)
    events = outage(START)
    answer = await running.post([*events[:99], {"type": "call", "id": "poison"}, *events[99:]])
    assert (answer.json["ignored"], running.engine.accepted.total()) == ({"crashed": 1}, len(events))
    assert running.decisions == new_engine().feed(decode(lines(events)).events)


def overwrite(folder, at, junk):
    with (folder / "truckroll.db").open("r+b") as file:
        file.seek(at)
        file.write(junk)


DAMAGE = {
    "header": lambda folder: overwrite(folder, 0, b"junk" * 100),
    "pages": lambda folder: overwrite(folder, 4096, b"junk" * 4096),
    "emptied": lambda folder: (folder / "truckroll.db").write_bytes(b""),
    "cut short": lambda folder: (folder / "truckroll.db").write_bytes((folder / "truckroll.db").read_bytes()[:20_000]),
    "snapshot": lambda folder: execute(folder, "UPDATE snapshot SET engine = substr(engine, 1, 200)"),
    "no snapshot": lambda folder: execute(folder, "DELETE FROM snapshot"),
    "gap": lambda folder: execute(folder, "UPDATE snapshot SET seq = -1"),
    "model": lambda folder: execute(folder, "UPDATE models SET body = x'00', source = 'training'"),
    "key": lambda folder: execute(folder, "UPDATE notes SET value = 'short' WHERE key = 'caller key'"),
}


async def test_damaged_state_is_reported_and_left_alone(embedded, tmp_path):
    running = await embedded(clock="events")
    await running.post(outage(START))
    await running.stop()
    for name, damage in DAMAGE.items():
        folder = shutil.copytree(tmp_path / "state", tmp_path / name)
        damage(folder)
        before = {file: file.read_bytes() for file in folder.iterdir() if file.name != "lock"}
        with pytest.raises(DamagedState, match="left as it is"):
            await embedded(state_dir=folder, clock="events")
        assert before == {file: file.read_bytes() for file in before}, name


def test_formats_migrate_forward_and_a_newer_one_is_refused(tmp_path, monkeypatch):
    with closing(Store(tmp_path, "owner")) as store:
        store.notes.put_text("kept", "yes")
    with monkeypatch.context() as patch:
        steps = [
            *formats.STEPS,
            formats.Upgrade("CREATE TABLE more (a)", lambda db: db.execute("SELECT * FROM absent")),
        ]
        patch.setattr(formats, "STEPS", steps)
        with pytest.raises(Failure, match="absent"):
            Store(tmp_path, "owner")
        steps[-1] = formats.Upgrade("CREATE TABLE more (a)")
        with pytest.raises(Failure, match="older format"):
            Store(tmp_path, "reader")
        with closing(Store(tmp_path, "owner")) as store:
            assert (store.notes.text("kept"), store.db.execute("SELECT * FROM more")) == ("yes", [])
    with pytest.raises(Failure, match="needs a newer truckroll"):
        Store(tmp_path, "owner")


async def test_retention_drops_what_is_old_but_nothing_that_recovery_needs(embedded, store):
    retention = {"journal_hours": 1, "history_days": 1, "decision_days": 1}
    running = await embedded(clock="events", store=store, retention=retention, step_seconds=600)
    store = running.service.store
    await running.post(outage(START) + pings(START + 5400, 120))
    early = {decision.id for decision in running.decisions if decision.status == "resolved"}
    running.service.leader.recorder.snapshot()
    await running.post(pings(START + 2 * 86_400, 30))
    await running.post(pings(START + 2 * 86_400 + 7200, 1))
    await eventually(lambda: all(seq > 1 for seq, _ in store.journal.entries()))
    assert all(batch[0].time > START for batch in store.journal.history())
    assert early and not early & {decision.id for decision in store.decisions.all()}
    assert recovered(running.settings.location).accepted == running.engine.accepted


async def test_the_size_limit_holds_whatever_the_ages(embedded, store):
    running = await embedded(clock="events", store=store, retention={"max_gigabytes": 1e-6})
    await running.post(outage(START))
    running.service.leader.recorder.snapshot()
    journal = running.service.store.journal
    await eventually(lambda: not list(journal.entries()))
    await eventually(lambda: not list(journal.history()))
    assert recovered(running.settings.location).accepted["ping"] == 720


async def test_history_keeps_watched_pings_and_all_else_with_their_arrival_times(embedded, monkeypatch):
    monkeypatch.setattr("truckroll.service.recording.recovery.watched_nodes", lambda _: frozenset({"harbour"}))
    running = await embedded(time=Time())
    await running.post([*pings(START, 1) * 2, *[{"type": "call", "node": "mill-lane"}] * 2])
    running.service.leader.recorder.snapshot()
    [kept] = running.service.store.journal.history()
    assert [(type(e), e.node, e.time) for e in kept] == [(Ping, "harbour", START), *[(Call, "mill-lane", START)] * 2]
    replay = new_engine()
    replay.feed(kept)
    assert replay.accepted["call"] == 2


async def test_the_outbox_outlasts_a_dead_receiver_and_a_restart(embedded, hook):
    hook.status = 503
    running = await embedded(clock="events", webhooks=[{"url": hook.url}])
    await running.post(outage(START))
    await eventually(lambda: running.service.leader.outbox.health()[0].error)
    assert await running.metric("truckroll_outbox_waiting", receiver="webhook-1") == len(running.decisions)
    await running.stop()
    hook.status = 200
    again = await embedded(clock="events", webhooks=[{"url": hook.url}])
    await eventually(lambda: again.service.leader.outbox.health()[0].waiting == 0)
    assert [(each["id"], each["status"]) for each in hook.received] == [(d.id, d.status) for d in running.decisions]


async def test_a_reload_changes_receivers_and_topics_but_not_the_address(embedded, hook, mosquitto):
    running = await embedded(clock="events", mqtt={"url": mosquitto.url})
    await running.post(outage(START))
    changes = {
        "webhooks": [{"url": hook.url}],
        "mqtt": {"url": mosquitto.url, "topics": ["other/#"]},
        "http": {"listen": "127.0.0.1:1", "token": "x" * 16},
    }
    await running.service.reload(lambda: Settings(**dict(running.settings) | changes))
    await running.service.wait_ready()
    for topic, minute in ((TOPIC, 90), ("other/pings", 91)):
        await asyncio.to_thread(publish, mosquitto.port, [lines(pings(START + 60 * minute, 1))], topic)
    await eventually(lambda: running.engine.now == START + 60 * 91)
    assert running.engine.accepted["ping"] == 728
    assert (await running.request("/api/decisions")).status == 200
    assert [each["node"] for each in await eventually(hook.dispatches)] == ["harbour"]


async def test_subscribers_are_hashed_and_only_watched_nodes_readings_are_history(embedded, monkeypatch):
    monkeypatch.setattr("truckroll.service.recording.recovery.watched_nodes", lambda _: {"harbour"})
    running = await embedded(clock="events")
    kinds = {"session": {"subscriber": "account-77", "up": False}, "presence": {"online": 4}, "level": {"dbm": -20}}
    kinds["call"] = {"caller": "account-77"}
    await running.post(
        {"type": kind, "time": START, "node": node, **fields}
        for node in ("harbour", "mill-lane")
        for kind, fields in kinds.items()
    )
    running.service.leader.recorder.snapshot()
    [history] = running.service.store.journal.history()
    assert [event.node for event in history] == ["harbour"] * 4 + ["mill-lane"]
    assert history[0].subscriber == history[3].caller != "account-77"
    assert "account-77" not in repr(list(running.service.store.journal.entries()))
