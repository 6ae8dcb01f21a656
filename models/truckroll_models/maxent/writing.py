"""Writes results in the CSV layout of the Hidden-Structure-MaxEnt learner."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

import msgspec
import numpy as np

from .grammar import Grammar
from .tableaux import Floats

_FORMULA = "=", "+", "-", "@", "\t", "\r"
_QUOTED = frozenset('",;\t\r\n')


def write_full(grammar: Grammar, path: str | PathLike[str]) -> None:
    """The tableaux, with the weights and the probability of every output and analysis."""
    tableaux = grammar.tableaux
    rows = _analysis_probabilities(grammar), _texts(tableaux.analyses), _numbers(tableaux.violations)
    lines = [f",,,,{p},{name},{violations}" for p, name, violations in zip(*rows, strict=True)]
    fits = _numbers(np.column_stack((tableaux.observed, grammar.output_probabilities)))
    for at, name, fit in zip(tableaux.analyses_by_output.starts.tolist(), _texts(tableaux.outputs), fits, strict=True):
        lines[at] = f",{name},{fit}\r\n{lines[at]}"
    for at, name in zip(tableaux.analyses_by_input.starts.tolist(), _texts(tableaux.inputs), strict=True):
        lines[at] = f"{name}\r\n{lines[at]}"
    _write(path, _heading("UR,SR,p(SR)_TD,p(SR)_LE,p(HR)_normed,p(HR)_absolute,HR", grammar) + lines)


def write_brief(grammar: Grammar, path: str | PathLike[str]) -> None:
    """The weights, and the likeliest analysis of each input."""
    tableaux, groups = grammar.tableaux, grammar.tableaux.analyses_by_input
    best = [start + grammar.analysis_probabilities[groups[n]].argmax() for n, start in enumerate(groups.starts)]
    columns = (
        _texts(tableaux.inputs),
        _texts([tableaux.analyses[at] for at in best]),
        _numbers(tableaux.analyses_by_output.spread(tableaux.observed)[best, None]),
        _analysis_probabilities(grammar, best),
        _numbers(tableaux.violations[best]),
    )
    _write(path, [*_heading("UR,HR,p_TD,p_normed,p_absolute", grammar), *map(",".join, zip(*columns, strict=True))])


def write_successes(learned: Mapping[str, bool], path: str | PathLike[str]) -> None:
    rows = zip(_texts(list(learned)), learned.values(), strict=True)
    _write(path, ["Language,Successful?", *(f"{language},{success:d}" for language, success in rows)])


def write_epochs(epochs: Mapping[str, int], path: str | PathLike[str]) -> None:
    _write(
        path, (f"{language}\t{epoch}" for language, epoch in zip(_texts(list(epochs)), epochs.values(), strict=True))
    )


def _heading(titles: str, grammar: Grammar) -> list[str]:
    weights = ",".join(map(str, grammar.weights.tolist()))
    return [",".join([titles, *_texts(grammar.tableaux.constraints)]), f"{',' * titles.count(',')},{weights},"]


def _analysis_probabilities(grammar: Grammar, chosen: list[int] | slice = slice(None)) -> list[str]:
    """Given the input, and together with it."""
    tableaux, given = grammar.tableaux, grammar.analysis_probabilities
    inputs = tableaux.analyses_by_input.spread(tableaux.counts / (tableaux.counts.sum() or 1))
    return _numbers(np.column_stack((given[chosen], (given * inputs)[chosen])))


def _numbers(table: Floats) -> list[str]:
    """Each row's cells. A JSON encoder prints floats as exactly as `repr`, in a tenth of the time."""
    whole = (np.abs(table) < 2**53).all() and (table == np.rint(table)).all()
    text = bytearray(msgspec.json.encode((table.astype(np.int64) if whole else table).ravel().tolist())[1:-1])
    characters, width = np.frombuffer(text, np.uint8), table.shape[1]
    characters[np.flatnonzero(characters == ord(","))[width - 1 :: width]] = ord("\n")
    return text.decode().split("\n")


def _texts(names: list[str]) -> list[str]:
    """Cells that a spreadsheet shows as text."""
    together = "".join(names)
    if any(mark in together for mark in _FORMULA):
        names = [f"'{name}" if name.startswith(_FORMULA) else name for name in names]
    if any(mark in together for mark in _QUOTED):
        names = [name if _QUOTED.isdisjoint(name) else '"' + name.replace('"', '""') + '"' for name in names]
    return names


def _write(path: str | PathLike[str], lines: Iterable[str]) -> None:
    Path(path).write_bytes("\r\n".join([*lines, ""]).encode())
