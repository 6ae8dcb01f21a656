"""Daemons that share a real PostgreSQL."""

import asyncio
import re
import signal
import socket
from contextlib import closing
from pathlib import Path

import pytest

from tests.service.embedded import Time, eventually
from tests.service.postgres import PASSWORD, Cable
from tests.service.rig import CONFIG, START, Daemon, outage, pings, publish, until
from truckroll.errors import BadSetup, Failure
from truckroll.settings.daemon import Settings, load_settings
from truckroll.settings.store import StoreSettings
from truckroll.store import Unavailable
from truckroll.store.database import candidate


def test_a_frozen_leader_is_replaced_and_then_a_killed_one(tmp_path, stack, mosquitto, hook, database_url, command):
    tables = f'{hook.table}\n[store]\nurl = "{database_url}"\nlease_seconds = 2'
    first, second = (
        stack.enter_context(Daemon(tmp_path / name, mosquitto.url, 'clock = "events"', tables)) for name in "ab"
    )
    first.start()
    second.start(ready=False)
    events = [*outage(START), *pings(START + 5400, 30)]
    publish(mosquitto.port, events[:80])
    until(lambda: "standing by" in second.log)
    assert (second.get("/healthz").status, second.get("/readyz").json["obstacles"]) == (200, ["standing by"])
    assert f"{socket.gethostname()}:{first.port} leads" in second.get("/").body.decode()
    assert (second.post(events[:8]).status, second.metric("truckroll_leader")) == (503, 0)
    with pytest.raises(Failure, match=f"standing by, and .*:{first.port} leads"):
        command("status", "--url", second.url)

    first.process.send_signal(signal.SIGSTOP)
    publish(mosquitto.port, events[80:720])
    until(lambda: hook.dispatches() and second.events() == 720)
    first.process.send_signal(signal.SIGCONT)
    assert first.post([{"type": "call"}]).status == 503
    until(lambda: f":{second.port} leads" in first.get("/").body.decode())

    second.kill()
    publish(mosquitto.port, events[720:])
    until(lambda: hook.dispatches("resolved") and first.events() >= len(events))
    assert (first.metric("truckroll_events_total", type="ping"), first.stop()) == (len(events), 0)
    assert len({each["id"] for each in hook.dispatches() + hook.dispatches("resolved")}) == 1
    assert PASSWORD not in first.log + second.log and "Traceback" not in first.log + second.log
    assert not first.state.exists()


def test_a_deposed_leader_cannot_commit_what_it_had_begun(database_url):
    settings = StoreSettings(url=database_url, lease_seconds=1)
    with (
        closing(candidate(settings, "a")) as old,
        closing(candidate(settings, "b")) as new,
    ):
        assert (old.try_to_lead(), new.try_to_lead(), new.leader()) == (True, False, "a")
        with pytest.raises(Unavailable), old.transaction():
            old.execute("INSERT INTO notes VALUES ('late', 'word')")
            until(lambda: new.leader() != "a" and new.try_to_lead())
        assert (old.is_lost, new.execute("SELECT * FROM notes")) == (True, [])


async def test_a_busy_leader_stays_and_a_standby_takes_over_with_the_newest_table(embedded, database_url, tmp_path):
    table = tmp_path / "nodes.csv"
    table.write_text((CONFIG / "nodes.csv").read_text())
    options = {"clock": "events", "nodes": table, "store": {"url": database_url, "lease_seconds": 1}}
    leader = await embedded(**options)
    with closing(candidate(leader.settings.store, "rival")) as rival:
        looks = iter(range(75))
        until(lambda: rival.leader() is None or next(looks, None) is None)  # which holds up the leader's loop
    standby = await embedded(**options, ready=False)
    await standby.service.reload(lambda: Settings(**dict(standby.settings) | {"dispatch": {"truck_cost": 9}}))
    table.write_text(table.read_text() + "new-estate,hub-2,50,buried,\n")
    assert (await leader.post(outage(START))).status == 200
    assert not leader.service.store.db.is_lost
    await leader.stop()
    await standby.service.wait_ready()
    assert standby.engine.open_decisions() == leader.engine.open_decisions() != []
    assert (len(standby.engine.topology), standby.engine.policy.dispatch.truck_cost) == (9, 9)


@pytest.mark.parametrize("fault", ["cut off", "crashed"])
async def test_while_the_database_is_away_nothing_is_acknowledged(
    embedded, postgres, mosquitto, stack, monkeypatch, fault
):
    monkeypatch.setattr("truckroll.store.leadership._LEAST_TIMEOUT_SECONDS", 0)
    cable, call = stack.enter_context(Cable(postgres.port)), {"type": "call", "node": "harbour"}
    store = {"url": postgres.new_schema().replace(f":{postgres.port}/", f":{cable.port}/"), "lease_seconds": 2}
    running = await embedded(clock="events", mqtt={"url": mosquitto.url}, store=store)
    await running.post(pings(START, 1))
    cable.cut() if fault == "cut off" else postgres.kill()
    try:
        await asyncio.to_thread(publish, mosquitto.port, [call])
        assert (await running.post([call])).status == 503
        assert [(await running.request(path)).status for path in ("/healthz", "/readyz")] == [200, 503]
    finally:
        cable.mend() if fault == "cut off" else postgres.start()
    await running.service.wait_ready()
    await asyncio.to_thread(publish, mosquitto.port, pings(START + 60, 1))
    await eventually(lambda: running.engine.accepted["ping"] == 16)
    assert running.engine.accepted["call"] == 1  # with no id or time, it would count at each delivery


@pytest.mark.parametrize("next_leader", [0, 1], ids=["the last leader", "its standby"])
async def test_a_database_that_comes_back_without_its_last_commits_is_noticed(embedded, postgres, hook, next_leader):
    url = postgres.url(name := postgres.new_database())
    options = {"clock": "events", "store": {"url": url}, "webhooks": [{"url": hook.url}], "crews": {"on_duty": 2}}
    options["crews"]["remind_minutes"] = 1
    await (earlier := await embedded(**options)).post(outage(START))
    await eventually(hook.dispatches)
    await earlier.stop()
    postgres.execute(f"CREATE DATABASE {name}_replica TEMPLATE {name} OWNER truckroll")
    leader = await embedded(**options)
    await leader.post(pings(START + 5400, 30))
    await eventually(lambda: hook.dispatches("resolved"))
    pair, heard = [leader, await embedded(**options, ready=False)], len(hook.received)
    postgres.execute(f"DROP DATABASE {name} WITH (FORCE)")
    await pair[1 - next_leader].stop()
    postgres.execute(f"ALTER DATABASE {name}_replica RENAME TO {name}")
    await eventually(lambda: hook.received[heard:])
    assert "events that were acknowledged after 2026-03-16 11:29" in hook.received[heard]["reason"]
    await pair[next_leader].post(pings(START + 7200, 60))
    await eventually(lambda: len(hook.dispatches("resolved")) > 1)
    assert {each["status"] for each in hook.received[heard:] if each["kind"] == "dispatch"} == {"resolved"}


async def test_any_name_is_stored_or_the_database_is_refused_at_the_start(embedded, postgres):
    def start(encoding):
        postgres.execute(f"CREATE DATABASE {encoding} OWNER truckroll ENCODING '{encoding}' TEMPLATE template0")
        return embedded(clock="events", store={"url": postgres.url(encoding)})

    with pytest.raises(BadSetup, match="encoding LATIN1"):
        await start("latin1")
    running = await start("sql_ascii")  # what a server gets that was set up with no locale
    await running.post([*pings(START, 1), {"type": "mute", "node": "harbour", "until": START + 60, "by": "Łucja"}])
    assert [each["by"] for each in (await running.request("/api/audit")).json] == ["Łucja"]


async def test_a_refused_login_is_logged_without_its_password_and_tried_again(embedded, postgres, capsys):
    url = postgres.new_schema().replace(PASSWORD, "wrong-s3cret")
    running = await embedded(store={"url": url}, ready=False)
    assert running.service.obstacles() == ["the database cannot be used"]
    logged = "".join(capsys.readouterr())
    assert "password authentication failed" in logged and "s3cret" not in logged
    await (await embedded(store={"url": url, "password": PASSWORD})).stop()


@pytest.mark.parametrize("url", ["mysql://u:s3cret@h/d", "postgresql://u:s3cret@x@h/d", "postgresql://u:s3cret%zz@h/d"])
def test_a_bad_url_is_explained_without_its_password(url, monkeypatch):
    monkeypatch.setenv("TRUCKROLL_STORE__URL", url)
    with pytest.raises(BadSetup, match=r"store\.url") as refusal:
        candidate(load_settings().store)
    assert "s3cret" not in str(refusal.value)


async def test_the_records_the_trainer_and_the_manuals_queries_work_there(embedded, postgres):
    time, name = Time(), postgres.new_database()
    running = await embedded(time=time, clock="events", store={"url": postgres.url(name)})
    report = {"type": "outcome", "node": "harbour", "result": "repaired", "by": "ana", "note": "a \0 and a % sign"}
    await running.post([*outage(START), report, *pings(START + 5400, 20)])
    time.now += 86_400
    for path in ("outages?node=harbour&since=2026-03-16T10:30:00Z", "decisions?node=harbour&status=resolved", "audit"):
        assert (await running.request(f"/api/{path}")).json, path
    assert (await running.request("/api/decisions/%00")).status == 404
    assert await running.metric("truckroll_store_bytes") > 0

    manual = (Path(__file__).parents[2] / "docs/standby.md").read_text()
    grants, *queries = re.findall(r"^```sql\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)[1:]
    postgres.execute(grants, name)
    for query in queries:
        plain = re.sub(r"\$__unixEpochFilter\((\w+)\)", rf"\1 BETWEEN {START} AND {START + 9000}", query)
        assert "harbour" in repr(postgres.execute(f"SET ROLE grafana; {plain}", name))
    assert (await eventually(running.service.store.models.last_training)).result == "kept"
