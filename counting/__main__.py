"""python -m counting [--isps N]: writes the default model, which takes about ten minutes on two cores."""

import argparse
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from counting.tally import COUNTED, Tally, tally
from truckroll_models.arrays import Singles
from truckroll_models.fleet.dynamics import MOVES
from truckroll_models.fleet.parameters import DEFAULTS
from truckroll_models.fleet.signs import COLUMN
from truckroll_models.fleet.states import STATES
from truckroll_models.fleet.tables import Counts, Table, fit

ISPS, DAYS, SWEEPS = 400, 7, 20
SAMPLE = (range(3), 1)  # the seeds and days of the small run that ties the file to this code
# Cases with no move that came less often than these, in health and in trouble, are sampled. That makes the fit quick.
_THINNED_BELOW = (600, 30)


def counts_of(table: Table, tallies: Sequence[Tally]) -> Counts:
    keys, cells, counts, examples = map(np.concatenate, zip(*tallies, strict=True))
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    situations, picks = np.unique(numbers * table.rows + cells // STATES, return_inverse=True)
    found = np.zeros((len(situations), table.symbols), np.float32)
    np.add.at(found, (picks, cells % STATES), counts.astype(np.float32))
    contexts, rows = examples[firsts[situations // table.rows]], situations % table.rows
    if table is MOVES:
        stays = found[np.arange(len(found)), rows // 2]
        kept = np.where(stays == found.sum(axis=1), np.minimum(1, stays / np.take(_THINNED_BELOW, rows > 1)), 1)
        chosen = np.random.default_rng(0).random(len(kept)) < kept
        contexts, rows, found = contexts[chosen], rows[chosen], (found / kept[:, None])[chosen].astype(np.float32)
    signs = np.zeros((len(rows), len(COLUMN)), np.uint8)
    signs[:, [COLUMN[name] for name in table.contexts]] = contexts
    return Counts(signs, rows.astype(np.int32), found)


def _fit(number: int, tallies: Sequence[Tally]) -> Singles:
    return fit(COUNTED[number], counts_of(COUNTED[number], tallies), SWEEPS)


def sample() -> np.ndarray:
    """[table, row and symbol]: how often each came in the small run."""
    found = np.zeros((len(COUNTED), MOVES.rows * STATES), np.int32)
    for seed in SAMPLE[0]:
        for sums, (_, cells, counts, _) in zip(found, tally(seed, SAMPLE[1]), strict=True):
            np.add.at(sums, cells, counts)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--isps", type=int, default=ISPS)
    parser.add_argument("--out", type=Path, default=Path(str(DEFAULTS)))
    options, small, tallies = parser.parse_args(), sample(), []
    with ProcessPoolExecutor() as pool:
        for done, found in enumerate(pool.map(partial(tally, days=DAYS), range(options.isps)), 1):
            tallies.append(found)
            print(f"\r{done} of {options.isps} ISPs", end="", file=sys.stderr)
        by_table = list(enumerate(zip(*tallies, strict=True)))[::-1]  # the largest first
        fits = {COUNTED[number].name: pool.submit(_fit, number, mine) for number, mine in by_table}
        weights = {name: future.result().astype(np.float16) for name, future in fits.items()}
    np.savez_compressed(options.out, sample=small, **weights)  # type: ignore[arg-type]
    print(f"\nWrote {options.out}.", file=sys.stderr)


if __name__ == "__main__":
    main()
