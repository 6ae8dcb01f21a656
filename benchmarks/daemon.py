"""The real daemon against a real Mosquitto, with durability on, beside its peers.

python -m benchmarks.daemon [--nodes 100 5000 200000] [--live-seconds 60] [--training-days 14]
"""

import argparse
import asyncio
import json
import os
import shutil
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from datetime import datetime
from importlib.resources import files
from itertools import islice
from pathlib import Path

import aiomqtt
import numpy as np

from benchmarks.load import (
    LOADS,
    Firehose,
    batches,
    command_cpu,
    cpu_seconds,
    peak_megabytes,
    ping_lines,
    post_all,
    write_nodes,
)
from tests.service.rig import CONFIG, START, TOPIC, Daemon, Hook, Mosquitto, until
from truckroll.inputs.native.payload import decode
from truckroll.inputs.tables.nodes import read_nodes
from truckroll.settings.policy import Policy
from truckroll.store import open_store
from truckroll.store.blobs import pack
from truckroll.store.journal import encode_events
from truckroll_models.fleet import Model

LIVE_RATE = 3300
PARTS = ("throughput", "live", "replay", "training")


def find_mosquitto():
    path = os.pathsep.join([str(CONFIG.parent / ".tools/sbin"), os.environ["PATH"], "/usr/sbin"])
    return shutil.which("mosquitto", path=path) or sys.exit("mosquitto is missing")


def peer_cost(broker, messages, handle=None):
    """CPU seconds for each message in an `async for` loop of aiomqtt."""

    async def receive():
        with closing(Firehose(broker.port)) as hose:
            packets = hose.packets(islice(ping_lines(["street"]), messages))
            async with aiomqtt.Client("127.0.0.1", broker.port) as client:
                await client.subscribe(TOPIC, qos=1)
                threading.Thread(target=hose.send, args=(packets,)).start()
                began, left = time.thread_time(), messages
                async for message in client.messages:
                    if handle:
                        handle(message)
                    if not (left := left - 1):
                        break
                return (time.thread_time() - began) / messages

    return asyncio.run(receive())


def pgmpy_handler():
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    net = VariableElimination(BIFReader(str(files("truckroll_models.bayes") / "isp.bif")).get_model())

    def handle(message):
        drop = "true" if json.loads(message.payload)["lost"] else "false"
        net.query(["Damage"], {"Sched": "false", "Alert": "false", "Call": "true", "Drop": drop}, show_progress=False)

    return handle


def wait_for_events(daemon, total):
    while daemon.events() < total:
        assert not daemon.metric("truckroll_events_rejected_total"), daemon.log
        time.sleep(0.25)  # a scrape costs the daemon CPU time too


def throughput(daemon, hose, lines, size, peers):
    """Each run is of whole minutes, so that it bears its share of the engine's steps."""

    def cost(events, send):
        chunk = list(islice(lines, max(events, size)))
        total, began = daemon.events() + len(chunk), cpu_seconds(daemon)
        send(chunk)
        wait_for_events(daemon, total)
        ours = (cpu_seconds(daemon) - began) / len(chunk)
        began = time.thread_time()
        for line in chunk:
            json.loads(line)
        return ours, (time.thread_time() - began) / len(chunk)

    single, _ = cost(50_000, lambda chunk: hose.send(hose.packets(chunk)))
    rows = {
        "MQTT, one event a message: CPU an event": f"{single * 1e6:.1f} µs",
        **{f"… beside {name} ({peer * 1e6:,.0f} µs)": f"{peer / single:.1f}x faster" for name, peer in peers.items()},
    }
    for name, send in {
        "MQTT": lambda chunk: hose.send(hose.packets(batches(chunk, 100))),
        "HTTP": lambda chunk: post_all(daemon.url, batches(chunk, 100), in_flight=min(32, max(8, size // 100))),
    }.items():
        ours, loads = cost(min(400_000, 1000 * size), send)
        rows[f"{name}, batches of 100: CPU beside a `json.loads` loop"] = f"{ours / loads:.1f}x ({ours * 1e6:.1f} µs)"
    return rows


def live(daemon, hose, hook, names, start, seconds):
    """Pings at a steady rate, one a message, across the end of a step. Bursts of calls tip one street after another."""
    start += 60 - min(seconds, 60) // 2
    lines, streets = ping_lines(names, start, LIVE_RATE), [name for name in names if name.startswith("street")]
    targets, called = iter(streets[:: max(1, len(streets) // 80)]), {}
    with open_store(daemon.state, "reader") as store:
        first = store.journal.last
    total, began_cpu, began = daemon.events(), cpu_seconds(daemon), time.perf_counter()
    for beat in range(100 * seconds):
        time.sleep(max(0, began + beat / 100 - time.perf_counter()))
        payloads = []
        if (beat + 1) % (100 * seconds // 70) == 0 and (node := next(targets, None)):
            call = {"type": "call", "time": start + beat / 100, "node": node}
            payloads += [json.dumps(call | {"id": f"{node}/{n}", "caller": f"{node}/{n}"}).encode() for n in range(10)]
            called[node, round(call["time"], 2)] = time.perf_counter()
        payloads += islice(lines, LIVE_RATE // 100)
        hose.send(hose.packets(payloads))
        total += len(payloads)
    wait_for_events(daemon, total)
    share = (cpu_seconds(daemon) - began_cpu) / (time.perf_counter() - began)
    until(lambda: not daemon.metric("truckroll_outbox_waiting"))
    heard = {
        (decision["node"], round(datetime.fromisoformat(decision["time"]).timestamp(), 2)): at
        for at, decision in zip(hook.times, hook.received, strict=True)
        if (decision["kind"], decision["status"]) == ("dispatch", "open")
    }
    waits = [heard[call] - at for call, at in called.items() if call in heard]  # not all bursts tip a decision
    with open_store(daemon.state, "reader") as store:
        [(stored,)] = store.db.execute("SELECT sum(length(events) + 32) FROM journal WHERE seq > ?", (first,))
    median, p99 = np.percentile(waits or [np.nan], [50, 99]) * 1000
    return {
        "call to webhook under 3,300 pings a second: median, p99": f"{median:.0f}, {p99:.0f} ms ({len(waits)} trucks)",
        "3,300 pings a second, one a message: cores": f"{share:.2f}",
        "journal for each node and day": f"{stored / (LIVE_RATE * seconds) * 1440 / 1000:.0f} kB",
    }


def restart(daemon):
    def until_ready():
        began = time.perf_counter()
        daemon.start()
        return f"{time.perf_counter() - began:.1f} s ({cpu_seconds(daemon):.1f} s of CPU)"

    peak = peak_megabytes(daemon)
    daemon.kill()
    killed = until_ready()
    daemon.stop()
    return {
        "peak memory": f"{peak:.0f} MB",
        "restart until ready, after a kill": killed,
        "restart until ready, after a clean stop": until_ready(),
    }


def replay(folder, names):
    events = folder / "events.jsonl"
    events.write_bytes(b"\n".join(islice(ping_lines(names), 1_000_000)) + b"\n")
    ours = command_cpu("-m", "truckroll", "replay", events, "--nodes", folder / "nodes.csv")
    ratio = ours / command_cpu("-c", LOADS, events)
    return {
        "`replay` of a million lines, start included: CPU beside a `json.loads` loop": f"{ratio:.1f}x ({ours:.1f} s)"
    }


def training(folder, days):
    from truckroll.learning import watched_nodes
    from truckroll.learning.training import train

    topology = read_nodes(folder / "nodes.csv")
    watched = sorted(watched_nodes(topology) or topology.names)
    chunks = list(batches(islice(ping_lines(watched), round(days * 1440) * len(watched)), 50_000))
    sample = decode(chunks[0]).events
    daily = len(pack(encode_events(sample))) / len(sample) * len(watched) * 1440
    began = time.process_time()
    train((decode(chunk).events for chunk in chunks), topology, Policy(), Model())
    return {
        "training history for each day": f"{daily / 1e6:.1f} MB ({len(watched):,} nodes)",
        f"training on {days:g} days of it: CPU": f"{time.process_time() - began:.1f} s",
    }


def measure(folder, broker, size, peers, options):
    names, rows = write_nodes(folder / "nodes.csv", size), {}
    if {"throughput", "live"} & set(options.parts):
        with ExitStack() as stack:
            hook, hose = stack.enter_context(Hook()), stack.enter_context(closing(Firehose(broker.port)))
            eager = "[dispatch]\nthreshold = 0.1"  # so that many bursts of calls tip a decision, and can be timed
            daemon = Daemon(folder, broker.url, 'clock = "events"', f"{hook.table}\n{eager}")
            stack.enter_context(daemon).start()
            lines = ping_lines(names)
            post_all(daemon.url, batches(islice(lines, 2 * size), 10_000), in_flight=1)
            if "throughput" in options.parts:
                rows |= throughput(daemon, hose, lines, size, peers)
            if "live" in options.parts:
                start = max(START, json.loads(next(lines))["time"] // 60 * 60)
                rows |= live(daemon, hose, hook, names, start, options.live_seconds) | restart(daemon)
    if "replay" in options.parts:
        rows |= replay(folder, names)
    if "training" in options.parts:
        rows |= training(folder, options.training_days)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[100, 5000, 200_000])
    parser.add_argument("--parts", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--live-seconds", type=int, default=8, help="below 60, the step's share is overstated")
    parser.add_argument("--training-days", type=float, default=2)
    options, peers, columns = parser.parse_args(), {}, {}
    for size in options.nodes:
        print(f"{size:,} nodes", file=sys.stderr)
        with tempfile.TemporaryDirectory() as name, Mosquitto(find_mosquitto(), Path(name)).start() as broker:
            if "throughput" in options.parts and not peers:
                peers["a bare aiomqtt loop"] = peer_cost(broker, 20_000)
                peers["aiomqtt with a pgmpy query"] = peer_cost(broker, 2000, pgmpy_handler())
            columns[size] = measure(Path(name), broker, size, peers, options)
    print("| work |", " | ".join(f"{size:,} nodes" for size in columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for row in columns[options.nodes[0]]:
        print(f"| {row} |", " | ".join(column[row] for column in columns.values()), "|")


if __name__ == "__main__":
    main()
