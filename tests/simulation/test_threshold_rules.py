import json
import subprocess
import sys
from dataclasses import replace

import pytest

from benchmarks.decisions import WAITING, WASTED, tally
from benchmarks.threshold_rules import PLAIN, Rules
from truckroll.simulation.network import CLIMATES, build_network
from truckroll.simulation.world import simulate


def test_the_benchmark_bills_its_rules_as_the_reference_does(shared, tmp_path):
    judge = [sys.executable, "-B", shared / "judge/judge.py"]
    subprocess.run([*judge, "make", tmp_path, "--climate=cable", "--days=3", "--regions=1"], check=True)
    (tmp_path / "decisions.jsonl").touch()
    expected = json.loads(subprocess.check_output([*judge, "score", tmp_path]).splitlines()[0])

    climate = replace(CLIMATES["cable"], regions=1)
    history, world = (simulate(build_network(climate, 1), climate, 1, 3, period) for period in (0, 1))
    for settings, key in ((PLAIN, "plain_cost"), (Rules(history).tune(), "rules_cost")):
        figures = tally(world, Rules(world).dispatches(settings))
        parts = [cost for part, cost in figures.items() if part.startswith((WAITING, WASTED))]
        assert 0 < figures["cost"] == pytest.approx(expected[key], abs=0.001)
        assert sum(parts) == pytest.approx(figures["cost"])
