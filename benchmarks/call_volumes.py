"""The half-hour call forecast on two banks' real call volumes, through `truckroll train` and `truckroll replay`.

Each model learns from the first four weeks and then forecasts all the rest. The calls have no node.
"""

import argparse
import csv
import gzip
import json
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

DATA = Path(__file__).parents[2] / "shared/data/series/call-volumes"
BANKS = {
    "US bank, 2003": ("us_bank_2003_5min.csv.gz", 5),
    "Anonymous Bank, 1999": ("anonymous_bank_1999_6min.csv.gz", 6),
}
HALF_HOUR, DAY, WEEK = 1800, 86_400, 604_800
HISTORY = 4 * WEEK


class Volumes(NamedTuple):
    """The calls in each interval. The local clock is read as UTC."""

    starts: np.ndarray
    calls: np.ndarray
    seconds: int

    @classmethod
    def read(cls, path, minutes):
        with gzip.open(path, "rt") as file:
            rows = list(csv.DictReader(file))
        starts = [datetime.fromisoformat(row["interval_start"]).replace(tzinfo=UTC).timestamp() for row in rows]
        return cls(np.array(starts), np.array([round(float(row["calls"])) for row in rows]), 60 * minutes)

    def between(self, first, last):
        kept = (first <= self.starts) & (self.starts < last)
        return Volumes(self.starts[kept], self.calls[kept], self.seconds)

    def times(self):
        """Each call at a random moment of its interval."""
        starts = np.repeat(self.starts, self.calls)
        return np.sort(starts + np.random.default_rng(0).uniform(0, self.seconds - 0.001, len(starts)))

    def write(self, path):
        with path.open("w") as file:
            file.writelines(f'{{"type":"call","time":{time:.3f},"id":{i}}}\n' for i, time in enumerate(self.times()))

    def half_hours(self):
        """The calls of each half hour that the data cover in full, by its start."""
        starts, which, intervals = np.unique(self.starts // HALF_HOUR, return_inverse=True, return_counts=True)
        whole = intervals * self.seconds == HALF_HOUR
        return dict(zip(starts[whole] * HALF_HOUR, np.bincount(which, self.calls)[whole], strict=True))


def deviance(calls, forecasts):
    calls, forecasts = np.array(calls), np.maximum(forecasts, 0.05)
    return float(2 * np.mean(xlogy(calls, calls / forecasts) - calls + forecasts))


def truckroll(*arguments):
    command = [sys.executable, "-m", "truckroll", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def measure(volumes, weeks, folder):
    split = volumes.starts[0] // DAY * DAY + HISTORY
    later = volumes.between(split, split + weeks * WEEK)
    history, events, nodes, model = (folder / name for name in ("history.jsonl", "events.jsonl", "nodes.csv", "model"))
    volumes.between(0, split).write(history)
    later.write(events)
    nodes.write_text("node\nbank\n")
    truckroll("train", history, "--nodes", nodes, "--out", model)
    lines = truckroll("replay", events, "--nodes", nodes, "--model", model, "--forecasts").splitlines()
    decisions = [json.loads(line) for line in lines]
    ours = {
        datetime.fromisoformat(d["time"]).timestamp(): d["expected_calls"] for d in decisions if d["kind"] == "forecast"
    }
    actual = volumes.half_hours()
    scored = [start for start in later.half_hours() if min(ours) <= start <= max(ours)]
    repeated = [start for start in scored if start - WEEK in actual]
    return {
        "half hours": len(scored),
        "days": len({start // DAY for start in scored}),
        "deviance": deviance([actual[start] for start in scored], [ours[start] for start in scored]),
        "deviance of last week's value": deviance(
            [actual[start] for start in repeated], [actual[start - WEEK] + 0.3 for start in repeated]
        ),
        "surges announced": sum((d["kind"], d.get("status")) == ("staffing", "open") for d in decisions),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--weeks", type=int, default=52, help="to forecast, at most")
    arguments = parser.parse_args()
    results = {}
    for bank, (name, minutes) in BANKS.items():
        with tempfile.TemporaryDirectory() as folder:
            results[bank] = measure(Volumes.read(arguments.data / name, minutes), arguments.weeks, Path(folder))
    columns = list(next(iter(results.values())))
    print(f"| call centre | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")
    for bank, row in results.items():
        print(f"| {bank} | {' | '.join(f'{round(value, 2):,}' for value in row.values())} |")


if __name__ == "__main__":
    main()
