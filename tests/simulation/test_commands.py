import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import urllib.request
from datetime import datetime

import aiomqtt
import pytest

from truckroll.errors import Failure
from truckroll.inputs.mqtt.broker import EmbeddedBroker
from truckroll.inputs.mqtt.client import Login
from truckroll.inputs.mqtt.wire import V311
from truckroll.inputs.native.payload import decode
from truckroll.settings.daemon import BrokerSettings
from truckroll.simulation import live
from truckroll.simulation.recording import Publication

DEMO = (sys.executable, "-m", "truckroll", "demo", "--speed", "6000", "--listen", "127.0.0.1:0")
SMALL = ("--days", 1, "--regions", 1, "--hubs", 1, "--areas", 2)


def test_the_demo_shows_its_scenes_and_leaves_nothing_behind(tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(DEMO, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes) as demo:
        try:
            told = ""
            while "A storm hits" not in told and (line := demo.stdout.readline()):
                told += line
            assert "A storm hits" in told, demo.stderr.read()
            with urllib.request.urlopen(re.search(r"Console: (\S+)", told)[1] + "/api/nodes/hub-2") as answer:
                assert "damage_probability" in json.load(answer)
            account = re.search(r"the account (\d+)", told)[1]
            with urllib.request.urlopen(
                re.search(r"Console: (\S+)", told)[1] + f"/api/subscriber?q={account}"
            ) as answer:
                assert json.load(answer)["earlier"][-1]["node"] == "hub-2"
        finally:
            demo.send_signal(signal.SIGINT)
        _, errors = demo.communicate()
    assert "elm-street is back after a brief outage of 4 min: no truck was sent" in told
    sent = re.findall(r"(Send|Schedule) a truck to ([^,]+)", told)
    assert sent[0] == ("Send", "hub-2")
    assert {("Send", "cedar-street"), ("Send", "ash-park")} < set(sent)
    assert re.search(r"hub-2 is repaired after \d+ min: one truck", told)
    assert re.search(r"cedar-street: \d+ of \d+ subscribers offline", told)
    assert re.search(r"a truck to the span hub-4 to hub-5", told)
    assert re.search(r"Mains is back around .*: no truck was sent", told)
    assert re.search(r"Schedule a truck to birch-street for \w+ 07:00", told)
    assert "agents on the phones:" in told
    assert "evening shift muted willow-court until 20:00 UTC (ticket T-100)" in told
    assert "night shift lifted the mute on willow-court (ticket T-100)" in told
    assert (demo.returncode, errors, list(tmp_path.iterdir())) == (0, "", [])


def test_the_demo_stops_by_itself(truckroll):
    done = truckroll("demo", "--exit-after", 0.5, "--listen", "127.0.0.1:0", "--sign-in")
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r"Sign in: ana \(operator\), ben \(operator\), .* password \w{16}", done.stdout)


def test_the_demo_stops_quietly_when_its_reader_leaves():
    with subprocess.Popen(DEMO, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as demo:
        assert any("A cable is cut" in line for line in demo.stdout)
        demo.stdout.close()
        assert (demo.stderr.read(), demo.wait()) == ("", 0)


def test_compare_agrees_with_replay_and_with_the_truth(truckroll, tmp_path):
    assert truckroll("simulate", "--out", tmp_path, "--regions", 1).returncode == 0
    files = (tmp_path / "events.jsonl", "--nodes", tmp_path / "nodes.csv")
    ours, quick, slow = json.loads(truckroll("compare", *files, "--for", "5m", "--for", "1h", "--json").stdout)["sides"]
    decisions = map(json.loads, truckroll("replay", *files).stdout.splitlines())
    opened = [
        (each["time"], each["node"]) for each in decisions if (each["kind"], each["status"]) == ("dispatch", "open")
    ]
    assert sorted(opened) == sorted((truck["time"], truck["node"]) for truck in ours["dispatches"])
    assert quick["verdicts"]["unaided"] > slow["verdicts"]["unaided"]
    assert (quick["median_wait_minutes"], slow["median_wait_minutes"]) == (5, 60)

    damages = json.loads((tmp_path / "truth.json").read_text())["events"]["damages"]
    for truck in quick["dispatches"]:
        spans = [map(datetime.fromisoformat, (d["start"], d["end"])) for d in damages if d["node"] == truck["node"]]
        damaged = any(start <= datetime.fromisoformat(truck["time"]) < end for start, end in spans)
        assert truck["verdict"] in (
            ("needed", "likely", "unconfirmed") if damaged else ("unaided", "elsewhere", "served")
        )
    assert quick["verdicts"]["needed"] > quick["verdicts"]["likely"] + quick["verdicts"]["unconfirmed"]


def test_a_simulated_access_network_has_a_broken_branch_a_ring_cut_and_a_night_job(truckroll, tmp_path):
    assert truckroll("simulate", "--out", tmp_path, "--climate", "pon", "--rings").returncode == 0
    replay = truckroll("replay", tmp_path / "events.jsonl", "--config", tmp_path / "crews.toml")
    jobs = [job for job in map(json.loads, replay.stdout.splitlines()) if job["kind"] == "dispatch"]
    truth = json.loads((tmp_path / "truth.json").read_text())["events"]
    branches = {damage["node"] for damage in truth["damages"] if damage["mode"] == "silent"}
    assert any(job["node"] in branches and "subscribers offline" in job["reason"] for job in jobs)
    spans = [{cut["node"], cut["to"]} for cut in truth["span_cuts"]]
    assert any({job["node"], job.get("to")} in spans for job in jobs)
    assert any(job["urgency"] == "scheduled" and "T07:00" in job["start"] for job in jobs)


def test_compare_reads_standard_input_without_a_node_table(truckroll, tmp_path):
    pings = (
        json.dumps(
            {
                "type": "ping",
                "time": 1_800_000_000 + 60 * minute,
                "node": "elm",
                "sent": 5,
                "lost": 5 * (9 < minute < 200),
            }
        )
        for minute in range(240)
    )
    lines = ["not an event", *pings, '{"type": "outcome", "time": 1800014400, "node": "elm", "result": "repaired"}']
    done = truckroll("compare", "-", "--list", input="\n".join(lines))
    assert re.search(r"08:25 +elm +for: 15m +needed +15\n", done.stdout)
    assert re.search(r"\n  needed +1 +1\n", done.stdout)
    assert "line 1" in done.stderr
    (settings := tmp_path / "truckroll.toml").write_text('timezone = "America/Chicago"')
    local = truckroll("compare", "-", "--list", "-c", settings, input="\n".join(lines)).stdout
    assert "time (America/Chicago)" in local and re.search(r"02:25 +elm +for: 15m", local)


async def test_simulate_publishes_a_day(tmp_path):
    broker = EmbeddedBroker(BrokerSettings(listen="127.0.0.1:0"), topics=(), commit=None)
    async with broker.listening():
        serving = asyncio.create_task(broker.run())
        await hear_a_day(broker.address, tmp_path)
        serving.cancel()


async def hear_a_day(address, tmp_path):
    async with aiomqtt.Client(*address) as client:
        await client.subscribe("truckroll/events/r0/#", qos=1)
        arguments = map(str, ("simulate", "--publish", f"mqtt://{address}", "--speed", 0, "--out", tmp_path, *SMALL))
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "truckroll", *arguments, stderr=subprocess.PIPE
        )
        _, said = await process.communicate()
        published = int(re.search(rb"Published ([\d,]+) events", said)[1].replace(b",", b""))
        events = []
        while len(events) < published:
            events += decode((await anext(client.messages)).payload).events
    assert published > 4 * 1300
    assert {event.node for event in events} == {"r0", "r0-h0", "r0-h0-a0", "r0-h0-a1"}


def test_simulate_keeps_a_users_files(truckroll, tmp_path):
    (tmp_path / "nodes.csv").write_text("node\nmine\n")
    done = truckroll("simulate", "--out", tmp_path, *SMALL)
    assert (done.returncode, (tmp_path / "nodes.csv").read_text()) == (2, "node\nmine\n")
    assert "--force" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("simulate", "--regions", 100_000), "8,100,000 nodes, and the limit"),
        (("simulate", "--regions", 10_000), "pings, and the limit"),
        (("simulate", "--publish", "localhost"), "--publish needs an address"),
        (("simulate", "--rings", "--hubs", 1), "--hubs 2 or more"),
        (("compare", "-", "--for", "15"), "with its unit"),
        (("demo", "--listen", "9870"), "a loopback address and a port"),
    ],
)
def test_bad_usage(truckroll, tmp_path, arguments, message):
    done = truckroll(*arguments, cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert message in done.stderr


async def test_a_broker_that_stops_answering_is_named_without_a_traceback(monkeypatch):
    async def accept_and_stall(reader, writer):
        await reader.read(100)
        writer.write(bytes([0x20, 2, 0, 0]))  # CONNACK
        await reader.read()
        writer.close()

    monkeypatch.setattr(live, "PATIENCE_SECONDS", 0.3)
    async with await asyncio.start_server(accept_and_stall, "127.0.0.1", 0) as broker:
        with pytest.raises(Failure, match=r"cannot publish to 127\.0\.0\.1"):
            async with live.connected_to(Login(*broker.sockets[0].getsockname()), [V311]) as client:
                await live.publish(client, Publication(0, "north", "{}"))


async def test_a_broker_that_dies_in_mid_message_ends_simulate_at_once(truckroll, tmp_path):
    async def accept_and_die(reader, writer):
        await reader.read(100)
        writer.write(bytes([0x20, 3, 0, 0, 0]))  # CONNACK
        await reader.read(10)
        writer.transport.abort()

    async with await asyncio.start_server(accept_and_die, "127.0.0.1", 0) as broker:
        url = f"mqtt://127.0.0.1:{broker.sockets[0].getsockname()[1]}"
        arguments = ("simulate", "--publish", url, "--speed", 0, "--out", tmp_path, *SMALL)
        done = await asyncio.to_thread(truckroll, *arguments, timeout=live.PATIENCE_SECONDS)
    [cause] = done.stderr.splitlines()[2:]
    assert (done.returncode, cause.endswith("127.0.0.1: the broker closed the connection")) == (1, True)
