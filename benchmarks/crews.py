"""Storms and nights with three crews, with and without `[crews]`: `python -m benchmarks.crews`.

One field team plays against the engine in a closed loop, so damage lasts until a crew has mended it. Three crews work
from 07:00 to 19:00 and one is on call. The baseline serves the dispatches of an engine without `[crews]` first come,
first served, and every job that it starts at night is a call-out. Both sides get the same faults and the default model.
"""

import argparse
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import product

from benchmarks.decisions import EVERY_CLIMATE, print_table, ratio
from benchmarks.threshold_rules import SUBSCRIBER_HOUR, TRUCK
from truckroll.engine import Engine
from truckroll.inputs.native.payload import decode
from truckroll.settings.policy import CrewPolicy, Policy
from truckroll.simulation.crews import UNTIL_MENDED, FieldTeam
from truckroll.simulation.facts import DAY
from truckroll.simulation.files import START
from truckroll.simulation.network import build_network
from truckroll.simulation.recording import Recording
from truckroll.simulation.world import begin
from truckroll_models.fleet import Model

CREWS = CrewPolicy(on_duty={"default": 0, "mon-sun": {"7-19": 3}}, on_call=1, call_out_cost=400, job_minutes=120)
SIDES = {"first come, first served": None, "`[crews]`": CREWS}
UNNOTICED, QUEUED, AT_WORK, UNNAMED, WASTED, CALL_OUTS = PARTS = (
    "subscribers, until the job opens",
    "subscribers, until a crew sets out",
    "subscribers, while the crew works",
    "subscribers, on damage that no crew mended",
    "wasted trucks",
    "call-outs",
)


def play(simulation, crews):
    """Returns the team, once it has worked through the simulation."""
    recording = Recording(simulation.observe(), START, outcomes=False)
    engine, team = Engine(simulation.topology, Policy(crews=crews), Model()), FieldTeam(CREWS)
    for minute in range(simulation.minutes):
        reports = team.work(simulation, recording, minute)
        payload = "".join(message.payload for message in recording.messages(minute))
        team.receive(engine.feed(reports + decode(payload.encode()).events))
    return team


def bill(world, team):
    parts = Counter(
        {
            UNNAMED: sum(each.affected * (each.end - each.start) for each in world.damages) / 60 * SUBSCRIBER_HOUR,
            WASTED: TRUCK * sum(trip.mended is None for trip in team.done),
            CALL_OUTS: CREWS.call_out_cost * sum(trip.called_out for trip in team.done + team.out),
        }
    )
    for trip in team.done:
        if damage := trip.mended:
            opened, start = (max(damage.start, (t - START) / timedelta(minutes=1)) for t in (trip.opened, trip.start))
            minutes = {UNNOTICED: opened - damage.start, QUEUED: start - opened, AT_WORK: damage.end - start}
            costs = {part: each / 60 * damage.affected * SUBSCRIBER_HOUR for part, each in minutes.items()}
            parts.update(costs)
            parts[UNNAMED] -= sum(costs.values())
    return parts


def run_world(options, name, seed, side):
    climate = replace(
        EVERY_CLIMATE[name],
        regions=options.regions,
        days_between_storms=options.days_between_storms,
        median_damage_minutes=UNTIL_MENDED,
    )
    simulation = begin(build_network(climate, seed), climate, seed, options.days + 1)
    simulation.draw_trouble(range(options.days * DAY))  # the last day is calm, so that the queue empties
    parts = bill(simulation.world, play(simulation, SIDES[side]))
    print(f"{name}, seed {seed}, {side}: {len(simulation.world.damages)} damages", file=sys.stderr)
    return parts


def report(bills):
    """`bills[climate][side]` holds the parts, and the climate "all" their sum."""
    rows = []
    for name, sides in bills.items():
        before, after = sides.values()
        # No order of jobs makes them open sooner, or the work shorter.
        open_to_order = (sum(each[part] for part in (QUEUED, WASTED, CALL_OUTS)) for each in (after, before))
        totals = f"{before.total():,.0f}", f"{after.total():,.0f}"
        rows.append((name, *totals, ratio(after.total(), before.total()), ratio(*open_to_order)))
    print_table(("bill, $", *SIDES, "ratio", "ratio of queue, waste and call-outs"), rows)
    parts = [(part, *(f"{each[part]:,.0f}" for each in bills["all"].values())) for part in PARTS]
    print_table(("part of the bill, $", *SIDES), parts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--climates", nargs="+", choices=EVERY_CLIMATE, default=list(EVERY_CLIMATE))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--regions", type=int, default=4, help="of 81 nodes each")
    parser.add_argument("--days-between-storms", type=float, default=3, help="in each region")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    options = parser.parse_args()
    runs = list(product(options.climates, options.seeds, SIDES))
    bills = {name: defaultdict(Counter) for name in (*options.climates, "all")}
    with ProcessPoolExecutor(options.jobs) as pool:
        results = pool.map(partial(run_world, options), *zip(*runs, strict=True))
        for (name, _, side), parts in zip(runs, results, strict=True):
            bills[name][side].update(parts)
            bills["all"][side].update(parts)
    report(bills)


if __name__ == "__main__":
    main()
