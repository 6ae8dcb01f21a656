"""Tables of probabilities, P(symbol | row, contexts), and how they are fitted to counts.

A table with a cell for every combination of its contexts would be mostly empty. So each is a normalised product of
*factors*, and a factor depends on a few contexts only. A factor is 1 until counts show otherwise, so a rare context
leans on the coarser ones.
"""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from truckroll_models.arrays import Floats, Indices, Singles
from truckroll_models.compiling import inlined, kernel
from truckroll_models.fleet.signs import COLUMN, SIZES

Weights = Mapping[str, Singles]  # for each table, its factors' logs end to end, as [context, row, symbol]

_FIRST_SLOTS, _MOST_SLOTS = 256, 8192
_NEVER = 1e-15  # products of smaller chances are too small for a float, and slow
_LARGEST_LOG = 80.0  # a single float holds no more than about e^88
_SCRAMBLE = 0x2545F4914F6CDD1D  # an odd multiplier, which spreads neighbouring keys over a hash table


class Factor(NamedTuple):
    contexts: tuple[str, ...]
    cells: np.ndarray | None = None  # [row, symbol]: those with the same number share one value
    spread: float = 1.5  # how far its log may well be from 0

    @property
    def size(self) -> int:
        return prod(SIZES[name] for name in self.contexts)


class Table(NamedTuple):
    name: str
    rows: int
    symbols: int
    factors: tuple[Factor, ...]
    floor: float = 0  # the share of symbols that mean nothing, which is the same in every row
    only_adds: bool = False  # no row makes the first symbol, which says that nothing happened, likelier than row 0 does
    quieter_row: int = 0  # unless 0, this row makes the first symbol at least as likely as the next row does

    @property
    def contexts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for factor in self.factors for name in factor.contexts))

    def places(self, signs: np.ndarray) -> Indices:
        """[record, factor]: where each factor's values for these signs are among the table's weights."""
        starts = np.cumsum([0, *(factor.size for factor in self.factors)])[:-1]
        return np.asarray(starts + signs @ np.array([strides(f.contexts) for f in self.factors]).T, np.int32)


def strides(contexts: Sequence[str]) -> np.ndarray:
    """By column of the signs: the weights that number each combination of these contexts.

    Where there are more than 2^64 combinations the numbers wrap round, and serve as a hash: very few of them occur.
    """
    found, stride = np.zeros(len(COLUMN), np.uint64), 1
    for name in reversed(contexts):
        found[COLUMN[name]], stride = stride, stride * SIZES[name] % 2**64
    return found.view(np.int64)


class _Terms(NamedTuple):
    """Several sums of `sign * stride`, laid end to end. Sum `i` has the terms `starts[i]:starts[i + 1]`."""

    starts: np.ndarray
    columns: np.ndarray
    strides: np.ndarray

    @classmethod
    def of(cls, sums: Sequence[Sequence[str]]) -> "_Terms":
        terms = [(COLUMN[name], strides(names)[COLUMN[name]]) for names in sums for name in names]
        return cls(np.cumsum([0, *map(len, sums)]), *np.array(terms, np.int64).reshape(-1, 2).T.copy())


class Keys(NamedTuple):
    """How signs choose the distributions of some tables."""

    spoken: np.ndarray  # [table]: the column of its symbol, or -1 if it always applies
    terms: _Terms

    @classmethod
    def of(cls, tables: Sequence[Table]) -> "Keys":
        return cls(np.array([COLUMN.get(t.name, -1) for t in tables]), _Terms.of([t.contexts for t in tables]))


@inlined
def total(terms: _Terms, which: int, signs: np.ndarray, v: int) -> int:
    found = 0
    for term in range(terms.starts[which], terms.starts[which + 1]):
        found += signs[v, np.uint32(terms.columns[np.uint32(term)])] * terms.strides[np.uint32(term)]
    return found


@inlined
def place_of(keys: np.ndarray, key: int) -> int:
    """Where a key other than 0 is, or belongs, in a hash table whose length is a power of two."""
    place = (key * _SCRAMBLE >> 32) & (len(keys) - 1)
    while keys[place] != key and keys[place] != 0:
        place = (place + 1) & (len(keys) - 1)
    return place


class Lookup:
    """The distributions of some tables. Each is worked out when its contexts first occur, and is kept in a *slot*.

    `chances[slot, row, symbol]` is good until the next `slots` with `forget`.
    """

    def __init__(self, tables: Sequence[Table], weights: Weights, minutes: float = 1) -> None:
        """For a table of moves from state to state, `minutes` is the length of a step."""
        self.tables, self._keys, self._minutes = tables, Keys.of(tables), float(minutes)
        self._shape = max(table.rows for table in tables), max(table.symbols for table in tables)
        factors = [factor for table in tables for factor in table.factors]
        logs = np.zeros((sum(factor.size for factor in factors), *self._shape), np.float32)
        firsts, start = np.cumsum([0, *(len(table.factors) for table in tables)]), 0
        for table in tables:
            own = weights[table.name]
            logs[start : start + len(own), : table.rows, : table.symbols], start = own, start + len(own)
        self._factors = (
            logs.reshape(len(logs), -1),
            firsts,
            np.cumsum([0, *(factor.size for factor in factors)]),
            _Terms.of([factor.contexts for factor in factors]),
            np.array([(table.symbols, table.floor, table.only_adds, table.quieter_row) for table in tables], float),
        )
        self._used = 0
        self._clear(_FIRST_SLOTS)

    def slots(self, signs: np.ndarray, forget: bool = False) -> Indices:
        """[record, table], with 0 where the table's symbol is not spoken. `signs` are bytes."""
        if forget and self._used > _MOST_SLOTS:
            self._clear(_FIRST_SLOTS)
        slots = np.empty((len(signs), len(self.tables)), np.int32)
        while True:
            cache = (self._hashed, self._slot_of, self.chances, self._used)
            self._used = _look_up(signs, self._keys, *self._factors, self._minutes, *cache, slots)
            if self._used < len(self.chances):
                return slots
            self._grow()

    def _clear(self, size: int) -> None:
        self._hashed, self._slot_of = np.zeros(2 * size, np.int64), np.zeros(2 * size, np.int32)
        self.chances, self._used = np.empty((size, *self._shape), np.float32), 1
        self.chances[0] = 1

    def _grow(self) -> None:
        hashed, slot_of, chances = self._hashed, self._slot_of, self.chances
        self._clear(2 * len(chances))
        self.chances[: len(chances)], self._used = chances, len(chances)
        _rehash(hashed, slot_of, self._hashed, self._slot_of)


@kernel
def _rehash(old_keys: np.ndarray, old_slots: Indices, keys: np.ndarray, slots: Indices) -> None:
    for old in range(len(old_keys)):
        if old_keys[old]:
            place = place_of(keys, old_keys[old])
            keys[place], slots[place] = old_keys[old], old_slots[old]


@kernel
def _look_up(
    signs: np.ndarray,
    keys: Keys,
    logs: Singles,
    first_factor: np.ndarray,
    first_log: np.ndarray,
    factors: _Terms,
    kinds: Floats,
    minutes: float,
    hashed: np.ndarray,
    slot_of: Indices,
    chances: Singles,
    used: int,
    out: Indices,
) -> int:
    """Returns the slots in use. It stops early if that is all of them.

    `kinds` has each table's `symbols`, `floor`, `only_adds` and `quieter_row`."""
    tables, summed = len(keys.spoken), np.empty(logs.shape[1], np.float32)
    for v in range(len(signs)):
        for t in range(tables):
            if keys.spoken[t] >= 0 and signs[v, keys.spoken[t]] == 0:
                out[v, t] = 0
                continue
            key = 1 + t + tables * total(keys.terms, t, signs, v)
            place = place_of(hashed, key)
            if hashed[place] == 0:
                if used == len(chances):
                    return used
                summed[:] = 0
                for f in range(first_factor[t], first_factor[t + 1]):
                    factor = logs[first_log[f] + total(factors, f, signs, v)]
                    for cell in range(len(summed)):
                        summed[cell] += factor[cell]
                _normalise(summed, int(kinds[t, 0]), kinds[t, 1], kinds[t, 2] > 0, minutes, chances[used])
                _keep_quieter(chances[used], int(kinds[t, 3]))
                hashed[place], slot_of[place], used = key, used, used + 1
            out[v, t] = slot_of[place]
    return used


@inlined
def _normalise(logs: Singles, symbols: int, floor: float, only_adds: bool, minutes: float, out: Singles) -> None:
    out[:] = 0
    for row in range(len(out)):
        first, whole = row * out.shape[1], 0.0
        for y in range(symbols):
            out[row, y] = np.exp(min(logs[first + y], _LARGEST_LOG))
            whole += out[row, y]
        for y in range(symbols):
            chance = (1 - floor) * out[row, y] / whole + floor / symbols
            out[row, y] = chance if chance > _NEVER else 0
        for y in range(symbols if only_adds and out[row, 0] > out[0, 0] else 0):
            out[row, y] = out[0, y]
        if minutes != 1:  # the state is left at the same rate, and for the same others
            same, leaves = row // 2, 1e-30
            for y in range(symbols):
                leaves += out[row, y] * (y != same)
            left = -np.expm1(minutes * np.log1p(-min(leaves, 1 - 1e-7)))
            for y in range(symbols):
                out[row, y] = 1 - left if y == same else out[row, y] * left / leaves


@inlined
def _keep_quieter(chances: Singles, row: int) -> None:
    if row and chances[row, 0] < chances[row + 1, 0]:
        for y in range(chances.shape[1]):
            chances[row, y] = chances[row + 1, y]


class Counts(NamedTuple):
    """How often each symbol came, for each combination of contexts and row that occurred."""

    signs: np.ndarray  # [case, column]
    rows: Indices
    counts: Singles  # [case, symbol]


def fit(table: Table, counted: Counts, sweeps: int, offsets: Singles | None = None) -> Singles:
    """The most probable weights, by iterative scaling: each factor in turn is set so that it expects what was counted.

    `offsets[case, symbol]` are chances that the factors multiply.
    """
    places, whole = table.places(counted.signs), counted.counts.sum(axis=1)
    chances = np.ones_like(counted.counts) if offsets is None else offsets.copy()
    own = np.arange(table.rows * table.symbols, dtype=np.int32).reshape(table.rows, table.symbols)
    fitted, start = [], 0
    for number, factor in enumerate(table.factors):
        cells = own if factor.cells is None else factor.cells.astype(np.int32)
        shape, where = (factor.size, int(cells.max()) + 1), (places[:, number] - start, counted.rows, cells)
        seen, start = _expect(counted.counts.copy(), whole, *where, np.ones(shape)), start + factor.size
        fitted.append((factor, where, seen, np.zeros(shape)))
    for _ in range(sweeps):
        for factor, where, seen, logs in fitted:
            expected, step = _expect(chances, whole, *where, np.ones(logs.shape)), np.zeros(logs.shape)
            for _ in range(8):  # Newton's method, under a normal prior on the log
                grown = expected * np.exp(step)
                slope = seen - grown - (logs + step) / factor.spread**2
                step += np.clip(slope / (grown + factor.spread**-2), -2, 2)
            logs += step
            _scale(chances, *where, np.exp(step))
    return np.concatenate([logs[:, where[2]] for _, where, _, logs in fitted], dtype=np.float32)


@kernel
def _expect(chances: Singles, whole: Singles, contexts: Indices, rows: Indices, cells: Indices, out: Floats) -> Floats:
    """Normalises `chances`, and sums the counts that they expect in each cell."""
    out[:] = 0
    for case in range(len(chances)):
        scale, sums, mine = 1 / (chances[case].sum() + 1e-37), out[contexts[case]], cells[rows[case]]
        for y in range(len(mine)):
            chances[case, y] *= scale
            sums[np.uint32(mine[y])] += whole[case] * chances[case, y]
    return out


@kernel
def _scale(chances: Singles, contexts: Indices, rows: Indices, cells: Indices, factors: Floats) -> None:
    for case in range(len(chances)):
        by_cell, mine = factors[contexts[case]], cells[rows[case]]
        for y in range(len(mine)):
            chances[case, y] = max(1e-30, chances[case, y] * by_cell[np.uint32(mine[y])])
