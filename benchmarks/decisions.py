"""truckroll's dispatches beside threshold rules, on simulated ISPs: `python -m benchmarks.decisions`.

Each world has a history and as many days of events after it. The rules are tuned on the history with its true faults,
truckroll is trained on the history's events alone, and both are billed on the days after. A full-size world takes
minutes, and 1.1 GB of temporary disk space.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.access_rules import AccessRules
from benchmarks.threshold_rules import PLAIN, TRUCK, Rules, bill, cost
from truckroll.simulation.files import EVENTS, HISTORY, NODES, write_files
from truckroll.simulation.network import ACCESS_CLIMATES, CLIMATES, build_network
from truckroll.simulation.trouble import daily_rhythm

EVERY_CLIMATE = CLIMATES | ACCESS_CLIMATES
HORIZON = 30  # minutes
FOR_15M, TUNED, UNTRAINED, TRAINED = SIDES = (
    "plain `for: 15m`",
    "tuned rules",
    "truckroll, untrained",
    "truckroll, trained",
)
WAITING, WASTED = "waiting on ", "wasted on "
CAUSES = {
    "maintenance": "maintenance",
    "mains": "a power cut",
    "outage": "a passing outage",
    "congestion": "congestion",
}
SOURCES = {"counts": ("presence", "session"), "levels": ("level",), "mains reports": ("power",), "calls": ("call",)}
AFTERMATH = 15  # minutes in which a truck is still blamed on trouble that has passed


def truckroll(*arguments):
    """Runs the command, and returns its output and the seconds that it took."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "truckroll", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout, time.perf_counter() - start


def cause_of_waste(world, minute, node):
    topology = world.network.topology
    lineage = topology.lineage(node)
    damaged = [damage.node for damage in world.damages if damage.start <= minute < damage.end]
    if node in damaged:
        return "a second truck"
    if any(other in lineage or node in topology.lineage(other) for other in damaged):
        return "damage above or below"
    kinds = {
        each.kind for each in world.passing if each.node in lineage and each.start <= minute < each.end + AFTERMATH
    }
    return next((cause for kind, cause in CAUSES.items() if kind in kinds), "noise or stray calls")


def tally(world, dispatches):
    """Figures that can be added up over worlds."""
    billed = bill(world, dispatches)
    figures = Counter(cost=cost(billed), trucks=len(dispatches), found=len(billed.needed), damages=len(world.damages))
    for damage, (fault, hours) in zip(world.damages, billed.hours.items(), strict=True):
        place = "area" if world.network.topology.is_leaf[damage.node] else "hub"
        figures[f"{WAITING}{damage.mode} {place}s"] += hours * fault.hourly_cost
    for truck in billed.repeats + billed.unmatched:
        figures[WASTED + cause_of_waste(world, truck.time / 60, truck.nodes[0])] += TRUCK
    return figures


def deviance(seen, expected):
    expected = np.maximum(expected, 0.01)
    return float(np.mean(2 * (seen * np.log(np.maximum(seen, 1e-9) / expected) - seen + expected)))


def tally_replay(recording, output):
    world = recording.world
    calls = np.bincount([call.minute // HORIZON for call in world.calls], minlength=world.minutes // HORIZON)
    dispatches, stated, forecast = [], 0, np.zeros(len(calls))
    for decision in map(json.loads, output.splitlines()):
        minutes = (datetime.fromisoformat(decision["time"]) - recording.start) / timedelta(minutes=1)
        if (decision["kind"], decision.get("status")) == ("dispatch", "open"):
            # A decision stamped on the stroke of a minute rests on the minute that has just ended.
            dispatches.append((math.ceil(minutes) - 1, world.network.topology.index[decision["node"]]))
            stated += decision["probability"]
        elif decision["kind"] == "forecast" and 0 <= minutes < world.minutes:
            forecast[int(minutes) // HORIZON] = decision["expected_calls"]
    rhythm = daily_rhythm(world.minutes).reshape(-1, HORIZON).sum(axis=1)
    last_half_hour = (calls[:-1] + 0.3) * rhythm[1:] / rhythm[:-1]
    figures = tally(world, dispatches)
    figures.update(stated=stated, deviance=deviance(calls[1:], forecast[1:]), naive=deviance(calls[1:], last_half_hour))
    return figures


def without(types, path):
    """A copy of an event file that lacks some types of event."""
    marks, copy = [f'"{each}"' for each in types], path.with_suffix(".less")
    with path.open() as lines, copy.open("w") as kept:
        kept.writelines(line for line in lines if not any(mark in line[:24] for mark in marks))
    return copy


def run_world(days, regions, sources, name, seed):
    climate = replace(EVERY_CLIMATE[name], regions=regions)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        history, events = write_files(folder, build_network(climate, seed), climate, seed, days)
        nodes, model = ("--nodes", folder / NODES), folder / "model.json"
        replay = ("replay", folder / EVENTS, *nodes, "--forecasts")
        untrained, _ = truckroll(*replay)
        _, training_seconds = truckroll("train", folder / HISTORY, *nodes, "--out", model)
        trained, replay_seconds = truckroll(*replay, "--model", model)
        lacking = {
            f"untrained, with no {source}": truckroll("replay", without(types, folder / EVENTS), *replay[2:])[0]
            for source, types in SOURCES.items()
            if sources
        }
    best = AccessRules if climate.access else Rules
    figures = {
        FOR_15M: tally(events.world, Rules(events.world).dispatches(PLAIN)),
        TUNED: tally(events.world, best(events.world).dispatches(best(history.world).tune())),
        UNTRAINED: tally_replay(events, untrained),
        TRAINED: tally_replay(events, trained),
        **{side: tally_replay(events, output) for side, output in lacking.items()},
    }
    figures[TRAINED].update(training_seconds=training_seconds, replay_seconds=replay_seconds)
    print(f"{name}, seed {seed}: done", file=sys.stderr)
    return figures


def print_table(heading, rows):
    print("", "| " + " | ".join(heading) + " |", "|---" + "|--:" * (len(heading) - 1) + "|", sep="\n")
    for row in rows:
        print("| " + " | ".join(row) + " |")


def ratio(part, whole):
    return f"{part / whole:.3f}" if whole else ""


def report(totals):
    """`totals[climate][side]` holds the figures, and the climate "all" their sum."""
    total = totals["all"]

    def summary(side, each):
        overstated = f"{(each['stated'] - each['found']) / each['trucks']:+.3f}" if each["stated"] else ""
        return (
            *(side, f"{each['cost']:,.0f}", *(ratio(each["cost"], total[rules]["cost"]) for rules in (TUNED, FOR_15M))),
            *(f"{each['trucks'] - each['found']:,}", ratio(each["found"], each["damages"]), overstated),
            ratio(each["deviance"], each["naive"]),
        )

    heading = ("", "bill, $", "to tuned rules", "to plain `for: 15m`", "wasted trucks", "damage found")
    print_table((*heading, "stated minus true precision", "forecast ratio"), [summary(*each) for each in total.items()])
    print_table(
        ("bill to tuned rules", *SIDES),
        [(name, *(ratio(each[side]["cost"], each[TUNED]["cost"]) for side in SIDES)) for name, each in totals.items()],
    )
    parts = sorted({part for side in SIDES for part in total[side] if part.startswith((WAITING, WASTED))})
    print_table(
        ("part of the bill, $", *SIDES), [(part, *(f"{total[side][part]:,.0f}" for side in SIDES)) for part in parts]
    )
    slower = total[TRAINED]["training_seconds"] / total[TRAINED]["replay_seconds"]
    print(
        f"\nThe worlds hold {total[TUNED]['damages']:,} damages. `train` took {slower:.1f} times as long as `replay`."
    )


def plot(totals, path):
    from matplotlib.figure import Figure

    climates = [name for name in totals if name != "all"]
    figure = Figure(figsize=(8, 1 + 1.5 * len(climates)), layout="constrained")
    panels = figure.subplots(len(climates), sharex=True, squeeze=False)[:, 0]
    labels = [side.replace("`", "") for side in SIDES]
    for panel, climate in zip(panels, climates, strict=True):
        scale = totals[climate][TUNED]["cost"] or 1
        bills = np.array([totals[climate][side]["cost"] for side in SIDES]) / scale
        wasted = (
            np.array([(each["trucks"] - each["found"]) * TRUCK for each in map(totals[climate].get, SIDES)]) / scale
        )
        panel.barh(labels, bills - wasted, color="#4477aa", label="subscribers waiting")
        bars = panel.barh(labels, wasted, left=bills - wasted, color="#ee7733", label="wasted trucks")
        panel.bar_label(bars, [f"{bill:.2f}" for bill in bills], padding=3)
        panel.set_title(climate, loc="left")
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("bill on simulated ISPs, as a share of the tuned rules' bill")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--climates", nargs="+", choices=EVERY_CLIMATE, default=list(EVERY_CLIMATE))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--days", type=int, default=14, help="of history, and again of events")
    parser.add_argument("--regions", type=int, default=4, help="of 81 nodes each")
    parser.add_argument("--sources", action="store_true", help="also replay without each source in turn")
    parser.add_argument("--jobs", type=int, default=1, help="worlds at a time")
    parser.add_argument("--plot", type=Path, help="an image to write")
    options = parser.parse_args()
    names, seeds = zip(*product(options.climates, options.seeds), strict=True)
    totals = {name: defaultdict(Counter) for name in (*names, "all")}
    with ProcessPoolExecutor(options.jobs) as pool:
        worlds = pool.map(partial(run_world, options.days, options.regions, options.sources), names, seeds)
        for name, figures in zip(names, worlds, strict=True):
            for climate, side in product((name, "all"), figures):
                totals[climate][side].update(figures[side])
    report(totals)
    if options.plot:
        plot(totals, options.plot)


if __name__ == "__main__":
    main()
