"""Large networks on bad days, and how the cost grows with the work.

python -m benchmarks.scale [ROW ...]
"""

import argparse
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.load import LOADS, batches, command_cpu, cpu_seconds, peak_megabytes, post_all, write_nodes
from tests.service.rig import START, Daemon, pings
from truckroll.engine import Engine
from truckroll.events import Call, Link, Override, Ping, Schedule
from truckroll.inputs.tables.nodes import read_nodes
from truckroll.service.warmup import warm_up
from truckroll.settings.policy import Policy
from truckroll.topology import Node, Topology
from truckroll_models.fleet import Model

BY_EVENTS = 'clock = "events"'
A_POST = 10_000  # events
WHEN = b"@"  # stands for the time in a line that is sent each minute


def network(folder, size):
    """An engine, its nodes, and the streets among them."""
    names = write_nodes(folder / "nodes.csv", size)
    return Engine(read_nodes(folder / "nodes.csv"), Policy(), Model()), names, streets_of(names)


def streets_of(names):
    return [name for name in names if name.startswith("street")]


def round_of_pings(names, minute, dark=frozenset()):
    return [Ping(time=START + 60.0 * minute, node=name, sent=10, lost=10 * (name in dark)) for name in names]


def calls(names, minute):
    return [Call(time=START + 60.0 * minute + 1, node=name, caller=f"{minute}/{n}") for n, name in enumerate(names)]


# Each of these yields an engine, and then the batches that are timed.


def nodes(folder, size):
    engine, names, streets = network(folder, size)
    yield engine
    for minute in range(12):
        yield round_of_pings(names, minute, set(streets[::200] if minute > 4 else ()))


def callers(folder, size):
    engine, names, streets = network(folder, 5000)
    yield engine
    dark = streets[::50]
    for minute in range(15):
        yield round_of_pings(names, minute, set(dark if minute > 4 else ()))
        if minute > 4:
            yield calls(dark * (size // len(dark) // 10), minute)


def open_decisions(folder, size):
    """So many streets that go dark at once would get one job, so an operator sends each truck. That is not timed."""
    engine, names, streets = network(folder, 10 * size)
    yield engine
    dark = streets[::9][:size]
    for minute in range(30):
        yield round_of_pings(names, minute, set(dark if minute > 4 else ()))
        if minute == 6:
            yield calls(dark * 3, minute)
            engine.feed([Override(time=START + 60.0 * minute + 2, node=name, action="send") for name in dark])
    opened = sum(decision.kind == "dispatch" for decision in engine.open_decisions())
    assert opened > 0.9 * size, f"only {opened} trucks were sent"


def windows(folder, size):
    engine, names, streets = network(folder, 20_000)
    yield engine
    yield [
        Schedule(time=START, id=n, node=name, start=START, end=START + 60 * (2 + n % 60) + n % 59)
        for n, name in enumerate(streets[:size])
    ]
    for minute in range(12):
        yield round_of_pings(names, minute)
        yield calls(streets[minute::100], minute)


def days(folder, size):
    engine, names, streets = network(folder, 100)
    yield engine
    for minute in range(size * 1440):
        dark = [streets[minute // 240 % len(streets)]] if minute % 240 > 120 else []
        yield round_of_pings(names, minute, dark) + calls(dark * (minute % 10 == 0), minute)


def dual_homed_sites(_, size):
    """Their primary core dies, and each reports its link to it as down."""
    sites = [Node(f"site-{n}", "primary", 100, backup="secondary") for n in range(size)]
    engine = Engine(
        Topology([Node("isp"), Node("primary", "isp"), Node("secondary", "isp"), *sites]), Policy(), Model()
    )
    yield engine
    for minute in range(20):
        yield round_of_pings(engine.topology.names[1:], minute, {"primary"} if minute > 4 else ())
        if minute == 5:
            yield [Link(time=START + 301.0, node=site.name, to="primary", up=False) for site in sites]


def new_nodes(_, size):
    """In messages of a hundred, all in one minute."""
    engine = Engine(Topology(), Policy(), Model())
    yield engine
    events = calls([f"street-{n}" for n in range(size)], 0)
    yield from (events[at : at + 100] for at in range(0, size, 100))
    assert len(engine.topology) == size


def growth(work, size, folder):
    def cost(size):
        steps, spent = work(folder, size), 0
        engine = next(steps)
        for events in steps:
            began = time.process_time()
            engine.feed(events)
            spent += time.process_time() - began
        assert not engine.rejected, engine.rejected
        return spent

    warm_up()
    small, large = cost(size), cost(10 * size)
    title = f"{work.__name__.replace('_', ' ')}, {size:,} to {10 * size:,}: the engine's CPU"
    return {title: f"{large / small:.1f} times ({small:.2f} to {large:.2f} s)"}


def line(kind, node, **fields):
    return f'{{"type":"{kind}","time":@,"node":"{node}",{json.dumps(fields, separators=(",", ":"))[1:]}'.encode()


def send(daemon, minute, bodies):
    """Returns the daemon's CPU seconds."""
    used, stamp = cpu_seconds(daemon), b"%d" % (START + 60 * minute)
    post_all(daemon.url, (body.replace(WHEN, stamp) for body in bodies), in_flight=1)
    return cpu_seconds(daemon) - used


def bodies_of(lines):
    return list(batches(lines, A_POST))


def million(folder, minutes=10):
    """The real daemon, over HTTP. The streets on buried plant report counts, and the other nodes are pinged."""
    names = write_nodes(folder / "nodes.csv", 1_000_000)
    each_minute = bodies_of(
        line("presence", name, online=45 + i % 200) if i % 2 and name[0] == "s" else line("ping", name, sent=10, lost=0)
        for i, name in enumerate(names)
    )
    levels = bodies_of(line("level", name, dbm=-20 - i % 70 / 10) for i, name in enumerate(names))
    with Daemon(folder, top=BY_EVENTS) as daemon:
        start = cpu_seconds(daemon.start())
        spent = [send(daemon, minute, each_minute + levels[minute % 5 :: 5]) for minute in range(minutes)][1:]
        assert daemon.events() == minutes * 1_200_000, daemon.log
        mean, peak = sum(spent) / len(spent), peak_megabytes(daemon)
        daemon.kill()
        again = cpu_seconds(daemon.start())
        return {
            "1,000,000 nodes: CPU a minute": f"{mean:.1f} s ({mean / 60:.2f} core)",
            f"… peak memory in {minutes} minutes": f"{peak:,.0f} MB",
            "… CPU to start": f"{start:.1f} s",
            "… a restart after a kill": f"{again:.1f} s of CPU, {peak_megabytes(daemon):,.0f} MB",
        }


def longest_stall(daemon, work):
    """Of the API during `work`: by the clock, and by the CPU that the daemon used meanwhile."""
    waits = []
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        while not working.done():
            began, used = time.perf_counter(), cpu_seconds(daemon)
            assert daemon.get("/healthz").status == 200
            waits.append((time.perf_counter() - began, cpu_seconds(daemon) - used))
            time.sleep(0.01)
        working.result()
    return "{:.2f} s ({:.2f} s of CPU)".format(*map(max, zip(*waits, strict=True)))


def stall(folder):
    """A sixth of the hubs go dark with their streets, and a fifth of the other streets alone. 1,000 ring a minute."""
    names = write_nodes(folder / "nodes.csv", 200_000)
    dark = [name for i, name in enumerate(names) if (i - 1) // 25 % 6 == 1 or i % 5 == 3]
    ringing, lost = streets_of(dark), set(dark)
    calm, storm = (bodies_of(line("ping", n, sent=10, lost=10 * (n in gone)) for n in names) for gone in ((), lost))

    def bad_day():
        for minute in range(5, 25):
            rings = (line("call", name, caller=f"{minute}/{name}") for name in ringing[minute :: len(ringing) // 1000])
            spent.append(send(daemon, minute, storm + list(batches(rings, 20))))

    with Daemon(folder, top=BY_EVENTS).start() as daemon:
        spent = []
        for minute in range(5):
            send(daemon, minute, calm)
        return {
            f"{len(dark):,} of 200,000 nodes dark, with callers: the longest stall": longest_stall(daemon, bad_day),
            "… CPU in the worst minute": f"{max(spent):.1f} s",
            "… open decisions after 20 minutes": f"{sum(daemon.get('/api/summary').json['open'].values()):,}",
            "… peak memory": f"{peak_megabytes(daemon):,.0f} MB",
        }


def sessions(folder):
    names = write_nodes(folder / "nodes.csv", 7000)
    homes = [name for i, name in enumerate(names) if name[0] == "s" for _ in range(50 + i % 200)][:1_000_000]
    pinged = bodies_of(line("ping", name, sent=10, lost=0) for name in names if name[0] != "s")
    come = bodies_of(line("session", name, subscriber=f"account-{n}", up=True) for n, name in enumerate(homes))
    drop = bodies_of(
        line("session", name, subscriber=f"account-{n}", up=False, cause="signal")
        for n, name in enumerate(homes[:100_000])
    )

    def bad_minutes():
        spent.extend(send(daemon, minute, pinged + drop * (minute == 30)) for minute in (30, 31))

    with Daemon(folder, top=BY_EVENTS).start() as daemon:
        spent, coming = [], send(daemon, 0, pinged + come)
        for minute in range(1, 30):
            send(daemon, minute, pinged)
        longest = longest_stall(daemon, bad_minutes)
        assert daemon.metric("truckroll_events_total", type="session") == len(homes) + 100_000, daemon.log
        return {
            f"{len(homes):,} sessions begin: CPU": f"{coming:.1f} s",
            "… 100,000 drop in one minute: CPU": f"{sum(spent):.1f} s",
            "… the longest stall": longest,
            "… peak memory": f"{peak_megabytes(daemon):,.0f} MB",
        }


def replay(folder):
    """Each command's start is included."""
    world, truckroll = folder / "isp", partial(command_cpu, "-m", "truckroll")
    truckroll("simulate", "--out", world, "--climate", "mixed", "--rings", "--days", "7", "--hubs", "10")
    history = (world / "history.jsonl", "--nodes", world / "nodes.csv")
    warm_up()
    bare, replayed = command_cpu("-c", LOADS, history[0]), truckroll("replay", *history)
    trained = truckroll("train", *history, "--out", folder / "model.json")
    return {
        "`replay` of an access world, beside `json.loads`": f"{replayed / bare:.1f} times ({replayed:.1f} s)",
        "`train` on it, beside `replay`": f"{trained / replayed:.1f} times ({trained:.1f} s)",
    }


def first_start(folder):
    rows = {}
    for name in ("first", "second"):
        with Daemon(folder / name, top=BY_EVENTS, env={"NUMBA_CACHE_DIR": str(folder / "cache")}) as daemon:
            began = time.perf_counter()
            assert daemon.start().post(pings(START, 3)).status == 200
            took = f"{time.perf_counter() - began:.1f} s ({cpu_seconds(daemon):.1f} s of CPU)"
            rows[f"The {name} start after an install, to the first step"] = took
    return rows


SIZES = {nodes: 20_000, callers: 5000, open_decisions: 500, windows: 1000, days: 1, new_nodes: 1000}
SIZES[dual_homed_sites] = 1000
ROWS = {work.__name__: partial(growth, work, size) for work, size in SIZES.items()}
ROWS |= {row.__name__: row for row in (million, stall, sessions, replay, first_start)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"all, or some of: {', '.join(ROWS)}")
    chosen = parser.parse_args().rows or list(ROWS)
    if unknown := set(chosen) - ROWS.keys():
        sys.exit(f"no such row: {', '.join(sorted(unknown))}")
    print("| work | result |\n|---|---|")
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            for work, result in ROWS[name](Path(folder)).items():
                print(f"| {work} | {result} |", flush=True)


if __name__ == "__main__":
    main()
