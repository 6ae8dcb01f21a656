"""Sets off faults at random while events pour in. In the end every receiver must know what an unbroken run decides."""

import json
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from datetime import datetime

import msgspec

from tests.service.kills import stormy_history
from tests.service.rig import Daemon, Hook, publish, until
from truckroll.engine import Engine
from truckroll.events import Event
from truckroll.inputs.tables.nodes import read_nodes
from truckroll.settings.policy import Policy
from truckroll_models.fleet import Model

_MINUTES_A_FAULT = 120


class Faults:
    """Each method in `ALL` is a fault, and calls `send` once."""

    ALL = (
        "kill",
        "refusals",
        "dead_receiver",
        "broker_restart",
        "half_written_table",
        "full_disk",
        "bad_row",
        "backup",
    )

    def __init__(self, daemon, mosquitto, hooks, rng):
        self._daemon, self._mosquitto, self._hooks, self._rng = daemon, mosquitto, hooks, rng

    def kill(self, send):
        send()
        time.sleep(self._rng.random() * 0.1)
        self._daemon.kill()
        self._daemon.start()

    def refusals(self, send, status=400):
        hook = self._rng.choice(self._hooks)
        hook.status = status
        send()
        time.sleep(3)
        if self._rng.random() < 0.5:
            self.kill(lambda: None)
        hook.status = 200

    def dead_receiver(self, send):
        self.refusals(send, 503)

    def broker_restart(self, send):
        send()
        self._mosquitto.stop()
        self._mosquitto.start()

    def half_written_table(self, send):
        table = self._daemon.folder / "nodes.csv"
        whole = table.read_text()
        table.write_text("".join(whole.splitlines(keepends=True)[:4]))
        self._reload(nodes=3)
        table.write_text(whole)
        self._reload(nodes=8)
        send()  # only now, since a node that is not in the table has its events refused

    def full_disk(self, send):
        resource.prlimit(self._daemon.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
        send()
        time.sleep(1)
        resource.prlimit(self._daemon.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

    def bad_row(self, send):
        with closing(sqlite3.connect(self._daemon.state / "truckroll.db", isolation_level=None)) as db:
            db.execute("UPDATE history SET events = x'00' WHERE seq = (SELECT max(seq) FROM history)")
        send()
        command(self._daemon, "export", "history")

    def backup(self, send):
        """And the restore of it, with the events that came meanwhile still at the broker."""
        self._daemon.kill()
        command(self._daemon, "backup", self._daemon.folder / "backup")
        send()
        command(self._daemon, "restore", self._daemon.folder / "backup")
        self._daemon.start()

    def _reload(self, nodes):
        self._daemon.process.send_signal(signal.SIGHUP)
        until(lambda: self._daemon.metric("truckroll_nodes") == nodes)


def command(daemon, *arguments):
    program = [sys.executable, "-m", "truckroll", *arguments, "--config", daemon.config]
    return subprocess.run(program, check=True, capture_output=True).stdout


def outcome(decisions):
    """The last word on each decision, but for the daemon's notices about itself."""
    last = {each["id"]: each for each in decisions if each["kind"] != "notice" or each.get("node")}
    return {name: each | {"status": each["status"] == "resolved"} for name, each in last.items()}


def run_with_faults(folder, mosquitto, number, seed):
    """Returns the faults, and how many events and decisions there were."""
    rng = random.Random(seed)
    events, plan = stormy_history(_MINUTES_A_FAULT * number, rng), list(Faults.ALL * number)[:number]
    rng.shuffle(plan)
    turns = [(fault, len(events) * i // number, len(events) * (i + 1) // number) for i, fault in enumerate(plan)]
    with (
        Hook() as first,
        Hook() as second,
        Daemon(folder, mosquitto.url, 'clock = "events"', f"{first.table}\n{second.table}").start() as daemon,
    ):

        def counted():
            return sum(daemon.metric("truckroll_events_total", type=kind) for kind in ("ping", "call"))

        faults = Faults(daemon, mosquitto, (first, second), rng)
        for fault, begin, end in turns:
            getattr(faults, fault)(lambda: publish(mosquitto.port, events[begin:end]))  # noqa: B023
            until(lambda: counted() >= end)  # noqa: B023
        until(lambda: daemon.metric("truckroll_outbox_waiting") == 0, 600)
        assert (counted(), daemon.stop()) == (len(events), 0)

    engine = Engine(read_nodes(folder / "nodes.csv"), Policy(), Model())
    unbroken = outcome(json.loads(msgspec.json.encode(engine.feed(msgspec.convert(events, list[Event])))))
    assert outcome(map(json.loads, command(daemon, "export", "decisions").splitlines())) == unbroken
    # A restored daemon holds its decisions while it catches up, and sends none that have ended by then.
    restores = [(events[begin]["time"], events[end - 1]["time"]) for fault, begin, end in turns if fault == "backup"]
    held = {
        name
        for name, each in unbroken.items()
        if each["status"] and any(a <= datetime.fromisoformat(each["time"]).timestamp() <= b for a, b in restores)
    }
    for told in (outcome(first.received), outcome(second.received)):
        assert told == {name: each for name, each in unbroken.items() if name in told or name not in held}
    return Counter(plan), len(events), len(unbroken)
