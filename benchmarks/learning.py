"""What each learner adds on held-out days, and whether P(Damage) means what it says, on simulated ISPs."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.decisions import print_table
from truckroll.engine import Engine
from truckroll.inputs.native.payload import decode
from truckroll.learning.changes import weather_factor
from truckroll.learning.training import History
from truckroll.settings.policy import Policy
from truckroll.simulation.network import CLIMATES, build_network
from truckroll.simulation.recording import Recording
from truckroll.simulation.world import simulate
from truckroll_models.fleet import Model

START = datetime(2026, 3, 2, tzinfo=UTC)
EDGES = np.array([0, 1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1.01])
LEARNERS = {"Baum-Welch": ["baum-welch"], "MaxEnt-EM": ["maxent"]}


def batches(recording):
    for minute in range(recording.world.minutes):
        yield decode("".join(message.payload for message in recording.messages(minute)).encode()).events


def reliability(recording, model):
    """For each band of P(Damage): node-minutes, their sum of P, and how many of them were damaged."""
    world, sums = recording.world, np.zeros((3, len(EDGES) - 1))
    damaged = np.zeros(world.lost.shape[::-1], bool)
    for damage in world.damages:
        damaged[damage.start : damage.end, damage.node] = True

    def count(step):
        stated = engine.network.fleet.status["damage"][: damaged.shape[1]]
        band = np.searchsorted(EDGES, stated, side="right") - 1
        truth = damaged[int(step.end - recording.start.timestamp()) // 60 - 1]
        sums[:] += [np.bincount(band, weights, len(EDGES) - 1) for weights in (None, stated, truth)]

    engine = Engine(world.network.topology, Policy(), model)
    engine.on_step = count
    for events in batches(recording):
        engine.feed(events)
    return sums


def run_world(seed, days, name):
    climate = CLIMATES[name]
    network = build_network(climate, seed)
    history = History(network.topology, Policy(), Model())
    history.read(batches(Recording(simulate(network, climate, seed, days), START)))
    model, neither = history.learn(), history.score(history.learn(()))
    gains = [history.score(history.learn(learners)) - neither for learners in LEARNERS.values()]
    figures = [f"{gain:+.1f}" for gain in (*gains, history.score(model) - neither)]
    figures += [f"{weather_factor(model, plant):.1f}" for plant in ("aerial", "buried")]
    later = Recording(simulate(network, climate, seed, days, period=1), START + timedelta(days=days))
    return [name, *figures], reliability(later, model)


def plot(minutes, stated, seen, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5, 5), layout="constrained")
    panel = figure.subplots()
    panel.plot([1e-6, 0.9999], [1e-6, 0.9999], color="#bbbbbb", label="perfect")
    panel.plot(stated / minutes, seen / minutes, "o-", color="#4477aa", label="truckroll, trained")
    panel.set(xscale="logit", yscale="logit", xlabel="stated P(Damage)", ylabel="share that was damaged")
    ticks = [1e-5, 1e-3, 0.1, 0.5, 0.9, 0.999]
    panel.set_xticks(ticks, map("{:g}".format, ticks))
    panel.set_yticks(ticks, map("{:g}".format, ticks))
    panel.minorticks_off()
    panel.set_title(f"{minutes.sum() / 1e6:.0f} million node-minutes of simulated ISPs", loc="left")
    panel.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--days", type=int, default=14, help="of history, and again of events")
    parser.add_argument("--jobs", type=int, default=1, help="worlds at a time")
    parser.add_argument("--plot", type=Path, help="an image to write")
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs) as pool:
        rows, sums = zip(*pool.map(partial(run_world, options.seed, options.days), CLIMATES), strict=True)
    print_table(("climate", *LEARNERS, "both", "a storm's harm to aerial plant, times the default", "to buried"), rows)
    minutes, stated, seen = sum(sums)
    bands = zip(minutes, stated / minutes, seen / minutes, strict=True)
    print_table(("node-minutes", "stated", "damaged"), [(f"{n:,.0f}", f"{p:.2g}", f"{q:.2g}") for n, p, q in bands])
    if options.plot:
        plot(minutes, stated, seen, options.plot)


if __name__ == "__main__":
    main()
