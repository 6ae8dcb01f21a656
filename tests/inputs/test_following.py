"""The one follower, mostly on the queue log, where each line is one event."""

import asyncio
import bz2
import gzip
import json
import lzma
import os
import shutil
import time
from contextlib import AsyncExitStack

import pytest

from tests.inputs.samples import NOW
from tests.inputs.test_radius import FAULT, UP, append, start, stop, story
from truckroll.errors import Failure
from truckroll.events import Feed
from truckroll.inputs.calls.queue_log import QueueLog
from truckroll.inputs.files import read_history
from truckroll.inputs.logs import follower
from truckroll.inputs.logs.folder import Folder
from truckroll.store.formats.v3 import upgrade_source

PACKERS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


def arrival(call, ago=0):
    return f"{NOW - ago:.0f}|{call}|9000|NONE|ENTERQUEUE||5550100|1\n"


def pack(path, name):
    """As logrotate does, which keeps the file's time."""
    packed = path.with_name(name)
    packed.write_bytes(PACKERS[packed.suffix](path.read_bytes()))
    shutil.copystat(path, packed)
    path.unlink()


@pytest.fixture
def log(tmp_path):
    return tmp_path / "queue_log"


@pytest.fixture
def calls(follow, log):
    return lambda now=lambda: NOW: follow(now, calls={"queue_log": log, "queues": [9000]})


async def ids(events, count):
    return [call.id for call in await events(count)]


def gained(folder):
    return b"".join(block.data for file in folder.scan(NOW - 3600, NOW) for block in file).decode()


async def test_a_restart_repeats_no_call_and_the_first_start_skips_the_history(calls, log, positions):
    log.write_text(arrival("old", 86_400) + arrival("a", 3000) + arrival("b"))
    async with calls() as events:
        assert await ids(events, 2) == ["a", "b"]
    append(log, arrival("c"))
    async with calls() as events:
        assert await ids(events, 1) == ["c"]
    assert b"5550100" not in positions["queue-log"]


async def test_the_place_that_the_first_release_stored_is_kept(calls, log, positions):
    read = arrival("a", 9000) + arrival("b", 8000)
    log.with_suffix(".2").write_text(arrival("old", 9100))
    log.with_suffix(".1").write_text(read + arrival("c", 8000))
    log.write_text(arrival("d", 7000))
    state = {"opening": f"{NOW - 9000:.0f}|a", "offset": len(read), "line": 3, "error": None}
    positions["queue-log"] = json.dumps(upgrade_source("queue-log.json", state)).encode()
    async with calls() as events:
        assert await ids(events, 2) == ["c", "d"]
    append(log, arrival("e"))
    async with calls() as events:
        assert await ids(events, 1) == ["e"]


async def test_a_missing_queue_log_raises_a_notice_until_it_appears(calls, log):
    async with calls() as events:
        assert "No such file" in (await events(1))[0].error
        append(log, arrival("a"))
        call, notice = await events(2)
        assert (call.id, notice) == ("a", Feed(name="queue_log"))


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("rotation", ["rename", "copy", ".gz", ".bz2", ".xz"])
async def test_rotation_loses_and_repeats_no_line(calls, log, rotation, restart):
    old = log.with_suffix(".1")
    log.write_text(arrival("a") + arrival("b")[:20])
    async with AsyncExitStack() as daemon:
        events = await daemon.enter_async_context(calls())
        assert await ids(events, 1) == ["a"]
        if restart:
            await daemon.aclose()
        append(log, arrival("b")[20:] + arrival("c"))
        (shutil.copy if rotation == "copy" else shutil.move)(log, old)
        log.write_text("")
        append(log if rotation == "copy" else old, arrival("d"))
        if rotation in PACKERS:
            pack(old, old.name + rotation)
        append(log, arrival("e"))
        if restart:
            events = await daemon.enter_async_context(calls())
        assert sorted(await ids(events, 4)) == list("bcde")
        append(log, arrival("f"))
        assert await ids(events, 1) == ["f"]


async def test_days_of_radius_records_that_were_packed_during_a_stop_are_read(follow, tmp_path):
    log, radius = tmp_path / "radacct/10.0.0.2/detail", {"detail": tmp_path / "radacct"}
    append(log, "".join(start(-9000, user=number) for number in range(1, 1000)) + start(0))
    async with follow(radius=radius) as events:
        await events(1000)
    for day, text in enumerate([stop(500), start(90_000, "s2"), stop(180_000, "s2", lasted=90_000)]):
        append(log, text)
        os.utime(log, (NOW + 90_000 * day + 500,) * 2)
        pack(log, f"detail.{3 - day}.gz")
    async with follow(lambda: NOW + 300_000, radius=radius) as events:
        assert story(await events(4)) == [(0, UP), (500, FAULT), (90_000, UP), (180_000, FAULT)]


def test_an_old_file_is_no_news_when_it_grows_or_is_packed(log):
    for path in (log, old := log.with_suffix(".1")):
        path.write_text(arrival(path.name, 200_000))
        os.utime(path, (NOW - 200_000,) * 2)
    folder = Folder(log, QueueLog.layout)
    assert gained(folder) == ""
    os.utime(old)
    pack(old, "queue_log.2.gz")
    append(log, arrival("a"))
    assert gained(folder) == arrival("a")


def test_a_file_is_whole_while_it_is_being_packed_and_damage_is_named(log):
    text, packed = "".join(map(arrival, range(20_000))), log.with_suffix(".1.gz")
    log.write_text(text)
    packed.write_bytes(gzip.compress(text.encode())[:-5000])
    folder = Folder(log, QueueLog.layout)
    assert (gained(folder), folder.error) == (text, None)
    log.write_text("")
    folder = Folder(log, QueueLog.layout)
    assert text.startswith(part := gained(folder))
    assert (gained(folder), "queue_log.1.gz: it cannot be unpacked" in folder.error) == ("", True)
    packed.write_bytes(gzip.compress(text.encode()))
    assert (part + gained(folder), folder.error) == (text, None)


async def test_a_stall_does_not_put_off_the_next_look(calls, log, monkeypatch):
    stalled = [0]
    monkeypatch.setattr(follower, "monotonic", lambda: time.monotonic() + stalled[0])
    monkeypatch.setattr(follower, "_LONGEST_PAUSE", 10_000)
    scan = Folder.scan

    def held_up(folder, *times):
        files = scan(folder, *times)
        stalled[0] += 300 * bool(files)
        return files

    monkeypatch.setattr(Folder, "scan", held_up)
    log.write_text("")
    async with calls() as events:
        for call in "ab":
            await asyncio.sleep(0.2)
            append(log, arrival(call))
            assert await ids(events, 1) == [call]


def test_convert_reads_packed_logs_and_names_a_damaged_one(translator, tmp_path):
    (packed := tmp_path / "detail.1.gz").write_bytes(gzip.compress(start(0).encode()))
    (plain := tmp_path / "detail").write_text(stop(9))
    assert story(read_history([plain, packed], translator, 0, 0, lambda *_: None)) == [(0, UP), (9, FAULT)]
    packed.write_text(start(0))
    with pytest.raises(Failure, match=r"detail\.1\.gz: it cannot be unpacked"):
        read_history([packed], translator, 0, 0, lambda *_: None)


@pytest.mark.parametrize("by_copying", [False, True])
@pytest.mark.parametrize("blocks_read", [0, 1, 3])
def test_a_rotation_in_the_middle_of_a_read_mixes_no_files(log, by_copying, blocks_read):
    old, new = ("".join(arrival(f"{name}{number}") for number in range(8000)) for name in ("old", "newer"))
    log.write_text(old)
    [reading] = (folder := Folder(log, QueueLog.layout)).scan(NOW - 3600, NOW)
    read = [next(reading) for _ in range(blocks_read)]
    (shutil.copy if by_copying else os.rename)(log, log.with_suffix(".1"))
    log.write_text(new)
    lines = (b"".join(block.data for block in (*read, *reading)).decode() + gained(folder)).splitlines()
    assert sorted(lines) == sorted((old + new).splitlines())
