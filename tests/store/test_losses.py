"""State that is missing, damaged, restored or too large for its disk."""

import os
import resource
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from random import Random

import pytest

from tests.service.embedded import Time, eventually
from tests.service.rig import CONFIG, START, outage, pings, until
from tests.service.test_store import new_engine, recovered
from truckroll.errors import Failure
from truckroll.events import Call
from truckroll.inputs.tables.nodes import read_nodes
from truckroll.store import DamagedState, Store, blobs, snapshot
from truckroll.store.backup import back_up
from truckroll.store.formats import snapshot as stored
from truckroll.store.journal import Entry

DAY = 86_400


def execute(folder, statement, *values):
    with closing(sqlite3.connect(folder / "truckroll.db", isolation_level=None)) as db:
        db.execute(statement, values)


def trucks(hook):
    """What the receiver believes of each dispatch, by id."""
    return {each["id"]: each["status"] for each in hook.received if each["kind"] == "dispatch"}


async def loss_notice(running):
    [notice] = await eventually(lambda: [each for each in running.decisions if "the database" in each.reason])
    return notice.reason


async def test_a_deleted_database_is_no_first_start(embedded, tmp_path):
    await (await embedded()).stop()
    (tmp_path / "state/truckroll.db").unlink()
    with pytest.raises(DamagedState, match=r"truckroll\.db is missing.*watermark"):
        await embedded()
    assert not (tmp_path / "state/truckroll.db").exists()


@pytest.mark.parametrize("harm", ["a changed byte", "removed"])
async def test_a_damaged_log_is_told_of_and_costs_no_decision(embedded, hook, tmp_path, harm):
    options = {"clock": "events", "webhooks": [{"url": hook.url}]}
    running, log = await embedded(**options), tmp_path / "state/truckroll.db-wal"
    await running.post(outage(START))
    await eventually(
        lambda: hook.dispatches() and not any(each.waiting for each in running.service.leader.outbox.health())
    )
    await running.post(pings(START + 5340 + 1, 1))
    killed = shutil.copytree(tmp_path / "state", tmp_path / "killed")
    await running.stop()
    if harm == "removed":
        (killed / log.name).unlink()
    else:
        data = bytearray((killed / log.name).read_bytes())
        data[1000] ^= 1
        (killed / log.name).write_bytes(data)

    again = await embedded(state_dir=killed, **options)
    assert "lacks the 8 events that were acknowledged after 2026-03-16 11:29 UTC" in await loss_notice(again)
    await again.post(pings(START + 5400, 60))
    await eventually(lambda: list(trucks(hook).values()) == ["resolved"])
    await again.post(pings(START + 2 * DAY, 30))
    await eventually(lambda: not [each for each in again.engine.open_decisions() if "the database" in each.reason])


async def test_a_backup_is_private_and_can_be_repeated(embedded, command, tmp_path):
    running = await embedded(clock="events")
    for minute in (0, 1):
        await running.post(pings(START + 60 * minute, 1))
        assert command("backup", "copy").exit_code == 0
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "copy", *(tmp_path / "copy").iterdir())} == {0}
    with pytest.raises(Failure, match="stop it first"):
        command("restore", "copy")
    await running.stop()
    assert command("restore", "copy").exit_code == 0
    assert (await embedded(clock="events")).engine.accepted["ping"] == 16
    assert len(list((tmp_path / "state").glob("replaced-*/truckroll.db"))) == 1


async def test_a_backup_in_an_empty_folder_says_what_it_cannot_know(embedded, tmp_path):
    running = await embedded(clock="events")
    await running.post(pings(START, 10))
    (tmp_path / "copy").mkdir()
    running.service.store.db.execute("VACUUM INTO ?", (str(tmp_path / "copy/truckroll.db"),))  # as 0.1.0 advised
    execute(tmp_path / "copy", "DELETE FROM notes WHERE key = 'caller key'")  # which kept that in a file
    await running.stop()
    reason = await loss_notice(await embedded(clock="events", state_dir=tmp_path / "copy"))
    assert "backup that ends at 2026-03-16 10:09 UTC" in reason and "key for callers is gone" in reason


async def test_a_backup_overwrites_nothing_but_a_backup_and_only_with_a_whole_one(embedded, tmp_path):

    state, copy = tmp_path / "state", tmp_path / "copy"
    await (await embedded()).stop()
    (tmp_path / "letter.txt").touch()
    for target, cause in ((state, "state folder"), (tmp_path, "other files")):
        with pytest.raises(Failure, match=cause):
            back_up(state, target)
    back_up(state, copy)
    good = {path: path.read_bytes() for path in copy.iterdir()}
    with (state / "truckroll.db").open("r+b") as file:
        file.seek(4096)
        file.write(b"junk" * 4096)
    with pytest.raises(Failure, match="cannot back up"):
        back_up(state, copy)
    assert {path: path.read_bytes() for path in copy.iterdir()} == good


async def test_receivers_hear_what_a_start_resolves(embedded, hook, tmp_path):
    table = tmp_path / "nodes.csv"
    table.write_text((CONFIG / "nodes.csv").read_text())
    options = {"clock": "events", "webhooks": [{"url": hook.url}], "nodes": table}
    running = await embedded(**options)
    await running.post(outage(START))
    await running.stop()
    table.write_text("".join(row for row in table.read_text().splitlines(True) if "harbour" not in row))
    again = await embedded(**options)
    await again.post(pings(START + 5400, 1440, nodes=read_nodes(table).names))
    await eventually(lambda: list(trucks(hook).values()) == ["resolved"])


def test_a_stored_event_past_the_limits_on_input_is_read_and_an_unreadable_one_is_told_of(tmp_path):
    events, damage = [Call(time=START, node="n" * 300), Call(time=5.0)], []
    with closing(Store(tmp_path, "owner")) as store:
        store.journal.append(1, Entry(events), new_engine())
        store.db.execute("INSERT INTO journal VALUES (2, 0, 0, ?, 0)", (blobs.pack(b'{"type":"x"}\n{"type":"call"}'),))
        assert [entry.events for _, entry in store.journal.entries(0, damage.append)] == [events, [Call()]]
        assert damage == ["event 1 in row 2 of the journal is unreadable (KeyError('x'))"]
        with pytest.raises(ValueError, match="row 2"):
            list(store.journal.entries())


async def test_a_stored_setting_that_is_no_longer_valid_does_not_block_the_start(embedded):
    running = await embedded(dispatch={"truck_cost": 100})
    saved = stored.read(snapshot.encode(running.engine))
    saved.setup.settings |= {"renamed": 1, "timezone": "Gone/Away"}
    saved.setup.settings["dispatch"]["lorry_cost"] = 5
    assert snapshot.decode(stored.write(saved)).policy == running.engine.policy


async def test_a_bad_history_row_costs_only_itself(embedded, command, tmp_path):
    time = Time()
    running = await embedded(time=time, clock="events")
    for hour in range(3):
        await running.post(pings(START + 3600 * hour, 60))
        running.service.leader.recorder.snapshot()
    execute(tmp_path / "state", "UPDATE history SET events = substr(events, 1, 100) WHERE seq = 2")
    time.now += DAY
    done = command("export", "history")
    assert (done.exit_code, len(done.stdout.splitlines()), "row 2 of the history" in done.stderr) == (0, 960, True)
    last = await eventually(running.service.store.models.last_training)
    assert (last.result, "1 unreadable" in last.detail) == ("kept", True)


async def test_a_trainer_killed_with_the_daemon_waits_for_its_next_turn(embedded, tmp_path):
    time = Time()
    running = await embedded(time=time, clock="events")
    await running.post(outage(START))
    time.now += DAY
    os.kill(await eventually(lambda: running.service.leader.retraining.pid), signal.SIGSTOP)
    killed = shutil.copytree(tmp_path / "state", tmp_path / "killed")
    await running.stop()
    again = await embedded(time=time, clock="events", state_dir=killed)
    assert "killed while the trainer ran" in again.service.store.models.last_training().detail
    assert not again.service.leader.retraining.due(again.settings.training)
    time.now += DAY
    assert again.service.leader.retraining.due(again.settings.training)


@pytest.mark.skipif(sys.platform != "linux", reason="it limits another process's file size")
def test_a_store_that_fills_its_own_disk_sheds_its_oldest_rows_and_goes_on(daemon):
    tidy_often = (
        "from truckroll import cli; from truckroll.service import leader; leader._UPKEEP_SECONDS = 0.1; cli.main()"
    )
    running, noise, disk = daemon(None, 'clock = "events"').start(program=("-c", tidy_often)), Random(1), 2 << 20
    resource.prlimit(running.process.pid, resource.RLIMIT_FSIZE, (disk, resource.RLIM_INFINITY))
    for minute in range(1, 31):  # each is 60 kB in the journal and again in the history
        bulky = [ping | {"id": noise.randbytes(500).hex()} for ping in pings(START + 60 * minute, 1) * 15]
        until(lambda: running.post(bulky).status == 200)  # noqa: B023
    assert (running.events(), running.stop()) == (30 * 120, 0)
    assert "nearly full" in running.log
    assert (running.state / "truckroll.db").stat().st_size < disk
    assert recovered(running.state).accepted["ping"] == 30 * 120
