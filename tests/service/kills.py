"""Kills the daemon at random moments while events pour in, and compares the outcome with an unbroken run."""

import json
import random
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.client import HTTPException

import msgspec

from tests.service.rig import NODES, START, Daemon, Hook, pings, publish, until
from truckroll.engine import Engine
from truckroll.events import Event
from truckroll.inputs.tables.nodes import read_nodes
from truckroll.settings.policy import Policy
from truckroll_models.fleet import Model

_MINUTES_A_KILL = 240


def stormy_history(minutes, rng):
    faults = [(rng.choice(NODES[2:]), start, start + rng.randint(2, 100)) for start in range(0, minutes, 30)]
    dark = {(node, minute) for node, start, end in faults for minute in range(start, min(end, minutes))}
    events = pings(START, minutes, lambda node, minute: (node, minute) in dark)
    for number, (node, minute) in enumerate(rng.sample(sorted(dark), len(dark) // 10)):
        events.append({"type": "call", "time": START + 60 * minute + 30, "node": node, "caller": f"caller-{number}"})
    return sorted(events, key=lambda event: event["time"])


def run_with_kills(folder, mosquitto, kills, transport, seed):
    """Returns how many events and decisions there were. Fails unless nothing was lost, doubled or changed."""
    rng = random.Random(seed)
    events = stormy_history(_MINUTES_A_KILL * kills, rng)
    with Hook() as hook, Daemon(folder, mosquitto.url, 'clock = "events"', hook.table) as daemon:
        daemon.start()
        send = over_mqtt if transport == "mqtt" else _over_http
        sent = 0
        for kill in range(1, kills + 1):
            share = events[sent : len(events) * kill // kills]
            sent += len(share)
            sender = threading.Thread(target=send, args=(daemon, mosquitto, share))
            target = sent - rng.randrange(len(share))
            sender.start()
            until(lambda: daemon.events() >= target)  # noqa: B023
            time.sleep(rng.random() * 0.01)
            daemon.kill()
            daemon.start(ready=False)
            if rng.random() < 0.2:  # and once more, in the middle of the recovery
                time.sleep(rng.random() * 2)
                daemon.kill()
                daemon.start(ready=False)
            until(daemon.ready)
            sender.join()
        until(lambda: daemon.events() >= len(events))
        until(lambda: daemon.metric("truckroll_outbox_waiting") == 0)
        assert daemon.events() == len(events)
        assert daemon.stop() == 0

    engine = Engine(read_nodes(folder / "nodes.csv"), Policy(), Model())
    unbroken = json.loads(msgspec.json.encode(engine.feed(msgspec.convert(events, list[Event]))))
    export = [sys.executable, "-m", "truckroll", "export", "decisions", "--config", daemon.config]
    assert [json.loads(line) for line in subprocess.check_output(export).splitlines()] == unbroken
    assert list(dict(zip(hook.keys, hook.received, strict=True)).values()) == unbroken
    return len(events), len(unbroken)


def over_mqtt(daemon, mosquitto, events):
    def paced():
        for number, event in enumerate(events):
            time.sleep(0.002 * (number % 10 == 0))
            yield event

    publish(mosquitto.port, paced())


def _over_http(daemon, mosquitto, events):
    """Sends a batch again only if it was not acknowledged, so that a false acknowledgement would lose it."""

    def acknowledged(batch):
        with suppress(OSError, HTTPException):
            return daemon.post(batch).status == 200

    for first in range(0, len(events), 25):
        until(lambda: acknowledged(events[first : first + 25]))  # noqa: B023
