"""A year's records of a large network in the real daemon: a node's page, the log, and a month's report.

python -m benchmarks.records [--nodes 200000] [--outages 5]
"""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from benchmarks.load import cpu_seconds, write_nodes
from tests.service.rig import START, Daemon
from truckroll.decisions import Action, Dispatch, Outage
from truckroll.events import utc
from truckroll.store import open_store

DAY, YEAR = 86_400, 365 * 86_400
NODE = "street-3"
WITH_A_JOB, AT_THE_NODE = 20, 2000  # one outage in so many
PAGES = {
    "A node's page, all five requests": [
        *(f"{route}?node={NODE}" for route in ("explanation", "history", "past", "rings")),
        f"nodes?under={NODE}&limit=8",
    ],
    "The last 12 hours of the log": ["log?hours=12&limit=100"],
    "The last 30 days' report": ["report?hours=720&limit=25"],
    "The report of the year's second month": [f"report?since={START - 335 * DAY}&until={START - 304 * DAY}&limit=25"],
    "The last 30 days as CSV": ["report?hours=720&format=csv"],
}


def fill(store, names, count):
    """Evenly through the year. The node whose page is timed has far more than its share."""
    draw, audit = random.Random(1), store.audit
    store.outages.begin(START - YEAR)
    for number in range(count):
        start, minutes = START - YEAR + (YEAR - DAY / 4) * number // count, draw.choice((2, 5, 30, 240))
        node, tag = NODE if number % AT_THE_NODE == 0 else draw.choice(names), f"{draw.getrandbits(56):014x}"
        began, ended, common = utc(start), utc(start + 60 * minutes), {"node": node, "incident": f"incident-{tag}"}
        size = {"subscribers": 100, "subscriber_minutes": 100 * minutes, "course": [(began, 100)]}
        outage = Outage(id=f"outage-{tag}", start=began, end=ended, cause="passing", **size, **common)
        if number % WITH_A_JOB == 0:
            odds = {"probability": draw.random(), "threshold": 0.5, "cost_per_hour": 200, "subscribers": 100}
            job = Dispatch(
                id=f"dispatch-{tag}", status="open", time=began, since=began, reason="dark", **odds, **common
            )
            job = replace(job, nodes=tuple(draw.sample(names, 5)) if draw.random() < 0.1 else ())
            taken = replace(job, status="updated", acknowledged=True)
            store.decisions.add([job, taken, replace(taken, status="resolved", time=ended)])
            signed = {"by": "Ana", "decision": job.id, **common}
            audit.add(
                Action(id=f"action-{tag}-{deed}", time=at, action=deed, text=deed, result=result, **signed)
                for deed, at, result in (("acknowledge", began, None), ("close", ended, "repaired"))
            )
            outage.decisions, outage.cause, outage.found = [job.id], "damage", "repaired"
        store.outages.put([outage])


def milliseconds(daemon, routes, rounds):
    """The median by the wall clock, and the mean of the daemon's CPU time."""
    walls, used = [], cpu_seconds(daemon)
    for _ in range(rounds):
        began = time.perf_counter()
        assert all(daemon.get(f"/api/{route}").status == 200 for route in routes)
        walls.append(time.perf_counter() - began)
    return 1000 * median(walls), 1000 * (cpu_seconds(daemon) - used) / rounds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200_000)
    parser.add_argument("--outages", type=float, default=5, help="a node and year")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Daemon(folder := Path(name), top='clock = "events"') as daemon:
        names, count = write_nodes(folder / "nodes.csv", options.nodes), round(options.nodes * options.outages)
        daemon.start().stop()
        print(f"writing {count:,} outages", file=sys.stderr)
        with open_store(folder / "state", "guest") as store, store.transaction():
            fill(store, names, count)
        daemon.start().post(
            [{"type": "ping", "time": START + 60 * m, "node": NODE, "sent": 9, "lost": 0} for m in (0, 1)]
        )
        month, own = daemon.get("/api/report?hours=720").json["total"], daemon.get(f"/api/past?node={NODE}").json
        print(f"{count:,} outages, {month['outages']:,} in the last 30 days, and {own['total']:,} on the node's page")
        print("\n| | Wall, ms | CPU, ms |\n|---|--:|--:|")
        for page, routes in PAGES.items():
            wall, cpu = milliseconds(daemon, routes, rounds=5 if "report" in routes[0] else 21)
            print(f"| {page} | {wall:,.0f} | {cpu:,.0f} |")


if __name__ == "__main__":
    main()
