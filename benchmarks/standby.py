"""Two daemons on a real PostgreSQL and Mosquitto: faults at random, the time of a takeover, and ingest beside SQLite.

python -m benchmarks.standby [--faults 30] [--nodes 200000] [--rounds 3]
"""

import argparse
import json
import os
import random
import re
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from statistics import median

import msgspec

from benchmarks.daemon import find_mosquitto
from benchmarks.load import Firehose, batches, cpu_seconds, ping_lines, post_all, write_nodes
from tests.service.faults import command, outcome
from tests.service.kills import over_mqtt, stormy_history
from tests.service.postgres import Cable, Postgres, find_postgres
from tests.service.rig import Daemon, Hook, Mosquitto, http, metric, until
from truckroll.engine import Engine
from truckroll.events import Event
from truckroll.inputs.tables.nodes import read_nodes
from truckroll.settings.policy import Policy
from truckroll_models.fleet import Model

EVENT_TIME = 'clock = "events"'
_MINUTES_A_FAULT = 120


class Pair:
    """Each has a cable of its own to the database. Each method in `FAULTS` lasts as long as its block."""

    FAULTS = ("killed", "frozen", "cut_off", "both_cut_off", "database_crashed")

    def __init__(self, stack, postgres, tables="", nodes=None):
        folder, name = Path(stack.enter_context(tempfile.TemporaryDirectory())), postgres.new_database()
        self.postgres, self.broker = postgres, stack.enter_context(Mosquitto(find_mosquitto(), folder)).start()
        self.cables = {}
        for each in "ab":
            cable = stack.enter_context(Cable(postgres.port))
            store = f'{tables}\n[store]\nurl = "{postgres.url(name, cable.port)}"'
            daemon = stack.enter_context(Daemon(folder / each, self.broker.url, EVENT_TIME, store))
            self.names = nodes and write_nodes(daemon.folder / "nodes.csv", nodes)
            self.cables[daemon.start(ready=False)] = cable

    def settled(self):
        """The leader and the standby, once each is what it is."""

        def roles():
            with suppress(OSError):
                obstacles = {daemon: daemon.get("/readyz").json["obstacles"] for daemon in self.cables}
                return sorted(obstacles.values()) == [[], ["standing by"]] and sorted(obstacles, key=obstacles.get)

        return until(roles, 600)

    @contextmanager
    def killed(self, leader):
        leader.kill()
        yield
        leader.start(ready=False)

    @contextmanager
    def frozen(self, leader):
        leader.process.send_signal(signal.SIGSTOP)
        yield
        leader.process.send_signal(signal.SIGCONT)

    @contextmanager
    def cut_off(self, leader):
        self.cables[leader].cut()
        yield
        self.cables[leader].mend()

    @contextmanager
    def both_cut_off(self, _):
        with ExitStack() as stack:
            for daemon in self.cables:
                stack.enter_context(self.cut_off(daemon))
            yield

    @contextmanager
    def database_crashed(self, _):
        self.postgres.kill()
        yield
        self.postgres.start()


def counted(daemon):
    page = daemon.get("/metrics").body
    return sum(metric(page, "truckroll_events_total", type=kind) for kind in ("ping", "call"))


def soak(postgres, number, seed):
    """Each fault strikes while events pour in, and ends after up to ten seconds: before, in or after the takeover."""
    rng = random.Random(seed)
    events, plan = stormy_history(_MINUTES_A_FAULT * number, rng), list(Pair.FAULTS * number)[:number]
    rng.shuffle(plan)
    with ExitStack() as stack:
        hooks = [stack.enter_context(Hook()) for _ in range(2)]
        pair, takeovers = Pair(stack, postgres, "\n".join(hook.table for hook in hooks)), 0
        leader, _ = pair.settled()
        for turn, fault in enumerate(plan):
            begin, end = (len(events) * share // number for share in (turn, turn + 1))
            sender = threading.Thread(target=over_mqtt, args=(None, pair.broker, events[begin:end]))
            target = rng.randrange(begin, end)
            sender.start()
            until(lambda: counted(leader) >= target)  # noqa: B023
            with getattr(pair, fault)(leader):
                time.sleep(10 * rng.random())
            sender.join()
            until(lambda: counted(pair.settled()[0]) >= end)  # noqa: B023
            before, (leader, _) = leader, pair.settled()
            takeovers += leader is not before
        until(lambda: leader.metric("truckroll_outbox_waiting") == 0)
        assert counted(leader) == len(events)
        engine = Engine(read_nodes(leader.folder / "nodes.csv"), Policy(), Model())
        unbroken = outcome(json.loads(msgspec.json.encode(engine.feed(msgspec.convert(events, list[Event])))))
        assert outcome(map(json.loads, command(leader, "export", "decisions").splitlines())) == unbroken
        for hook in hooks:
            assert outcome(hook.received) == unbroken
            once = dict(zip(hook.keys, hook.received, strict=True)).values()
            for name in unbroken:
                story = " ".join(each["status"] for each in once if each["id"] == name)
                assert re.fullmatch("open( updated)*( resolved)?", story), story
        assert not any("Traceback" in daemon.log for daemon in pair.cables)
    listed = ", ".join(f"{kind.replace('_', ' ')} {count}" for kind, count in sorted(Counter(plan).items()))
    print(
        "| faults | takeovers | events, each counted once | decisions, known to both receivers as in an unbroken run |"
    )
    print(f"|---|---|---|---|\n| {listed} | {takeovers} | {len(events):,} | {len(unbroken):,} |\n", flush=True)


def takeover(postgres, nodes, rounds):
    """From the fault until the standby is ready and has committed an event. The leader has just had two minutes."""
    print(f"| the leader of {nodes:,} nodes is | seconds to take over (and of CPU) |\n|---|---|")
    with ExitStack() as stack:
        pair = Pair(stack, postgres, nodes=nodes)
        lines = ping_lines(pair.names)
        for fault in Pair.FAULTS[:3]:
            waits = []
            for _ in range(rounds):
                leader, standby = pair.settled()
                post_all(leader.url, batches(islice(lines, 2 * nodes), 5000), in_flight=1)
                with getattr(pair, fault)(leader):
                    began, used = time.perf_counter(), cpu_seconds(standby)
                    until(standby.ready)
                    assert http(f"{standby.url}/api/events", next(lines)).json["accepted"] == 1
                    waits.append(f"{time.perf_counter() - began:.1f} ({cpu_seconds(standby) - used:.1f})")
            print(f"| {fault.replace('_', ' ')} | {', '.join(waits)} |", flush=True)
    print()


def ingest(postgres, rounds, nodes=5000):
    """By the wall clock, since the database's own work counts too. They take turns, to meet the same load."""
    with ExitStack() as stack:
        folder, sides, rates = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}, {}
        for name, store in {
            "SQLite": "",
            "PostgreSQL": f'[store]\nurl = "{postgres.url(postgres.new_database())}"',
        }.items():
            (folder / name).mkdir()
            broker = stack.enter_context(Mosquitto(find_mosquitto(), folder / name)).start()
            lines = ping_lines(write_nodes(folder / name / "nodes.csv", nodes))
            daemon = stack.enter_context(Daemon(folder / name, broker.url, EVENT_TIME, store)).start()
            sides[name] = daemon, stack.enter_context(closing(Firehose(broker.port))), lines
        ways = {  # the events of a run, those of a message, and the uploads at once
            "MQTT, one event a message": (50_000, 1, 0),
            "MQTT, batches of 100": (300_000, 100, 0),
            "HTTP, batches of 100, 8 at once": (100_000, 100, 8),
            "HTTP, one event at a time": (500, 1, 1),
        }
        print("| events a second | SQLite | PostgreSQL | ratio |\n|---|--:|--:|--:|")
        for way, (events, size, at_once) in ways.items():
            for name, (daemon, hose, lines) in [*sides.items()] * rounds:
                bodies, total = list(batches(islice(lines, events), size)), daemon.events() + events
                packets, began = at_once or hose.packets(bodies), time.perf_counter()
                post_all(daemon.url, bodies, at_once) if at_once else hose.send(packets)
                while daemon.events() < total:
                    time.sleep(0.05)  # a scrape costs the daemon time too
                rates.setdefault((way, name), []).append(events / (time.perf_counter() - began))
            ours, theirs = (median(rates[way, name]) for name in sides)
            print(f"| {way} | {ours:,.0f} | {theirs:,.0f} | {theirs / ours:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", choices=(parts := ("soak", "takeover", "ingest")), nargs="+", default=parts)
    parser.add_argument("--faults", type=int, default=30, help="about ten seconds each")
    parser.add_argument("--nodes", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with Postgres(find_postgres() or sys.exit("PostgreSQL is missing")) as postgres:
        if "soak" in options.parts:
            soak(postgres, options.faults, options.seed)
        if "takeover" in options.parts:
            takeover(postgres, options.nodes, options.rounds)
        if "ingest" in options.parts:
            ingest(postgres, options.rounds)
    print(f"\nThe machine's load was {os.getloadavg()[1]:.1f}.")


if __name__ == "__main__":
    main()
