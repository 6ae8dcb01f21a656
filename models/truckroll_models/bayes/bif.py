"""Reads the Bayesian Interchange Format, as bnlearn, pgmpy, pyAgrum and JavaBayes write it."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from truckroll_models.bayes.contraction import MAX_AXES, Array
from truckroll_models.bayes.errors import BadNetwork, BayesError, TooLarge, unknown
from truckroll_models.bayes.network import MAX_BYTES, Network

_IGNORED = re.compile(
    r'//[^\n]*|/\*.*?(?:\*/|\Z)|(?<=[{;])\s*+property\s(?:"[^"\n]*+"|[^;])*+;?|("[^"\n]*+")', re.S | re.I
)
_BLOCK = re.compile(r"(network|variable|probability)\b([^{}]*+)\{((?:[^{}]++|\{[^{}]*+\})*+)\}\s*", re.I)
_TYPE = re.compile(r"\s*type\s+discrete\s*\[\s*(\d{1,9})\s*\]\s*\{([^{}]*)\}[\s;]*", re.I)
_HEAD = re.compile(r"\s*\(([^|]+)(?:\|(.*))?\)\s*", re.S)
_ENTRY = re.compile(r"\s*(?:\(((?:[^()]++|\([^()]*+\))*+)\)|(table|default)\b)(.*)", re.S | re.I)
_WORD = re.compile(r'"[^"]*"|[^\s,"]+')


class _Block(NamedTuple):
    line: int
    names: list[str]  # a variable's states, or a table's parents
    body: str = ""


def isp_network() -> Network:
    """The net of an ISP's damage, outages and calls, with weather, maintenance and congestion as their causes."""
    return read_bif(Path(__file__).with_name("isp.bif"))


def read_bif(path: str | PathLike[str], *, max_bytes: int = MAX_BYTES) -> Network:
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise BadNetwork("the file is not UTF-8 text; unpack it, or save it as UTF-8") from None
    return parse_bif(text, max_bytes=max_bytes)


def parse_bif(text: str, *, max_bytes: int = MAX_BYTES) -> Network:
    """The net in `text`. Errors name the line."""
    variables, tables = _declarations(text)
    states = {name: block.names for name, block in variables.items()}
    cells = 0
    for name, block in tables.items():
        with _at(block.line):
            for each in (name, *block.names):
                if each not in states:
                    raise unknown(each, "a declared variable", states)
            cells += math.prod(len(states[each]) for each in (name, *block.names))
            if 8 * cells > max_bytes or len(block.names) >= MAX_AXES:
                raise TooLarge(f"the table of {name}, with {len(block.names)} parents, is too large for memory")
    for name, block in variables.items():
        if name not in tables:
            raise BadNetwork(f"line {block.line}: {name} has no `probability` block")
    net = Network(max_bytes=max_bytes)
    for name in _parents_first({name: tables[name].names for name in variables}):
        table = _table(name, tables[name], states)
        with _at(tables[name].line):
            net.add(name, states[name], tables[name].names, table)
    return net


def _declarations(text: str) -> tuple[dict[str, _Block], dict[str, _Block]]:
    text = _IGNORED.sub(lambda match: match[1] or " " + "\n" * match[0].count("\n"), text)
    variables: dict[str, _Block] = {}
    tables: dict[str, _Block] = {}
    position = len(text) - len(text.lstrip())
    line = 1 + text.count("\n", 0, position)
    while position < len(text):
        with _at(line):
            if not (block := _BLOCK.match(text, position)):
                found = text[position : position + 40].splitlines()[0]
                raise BadNetwork(f"expected a whole `network`, `variable` or `probability` block of BIF at {found!r}")
            kind, head, body = block[1].lower(), block[2], block[3]
            if kind == "variable":
                _declare(variables, head.strip().strip('"'), _Block(line, _states(body)))
            elif kind == "probability":
                name, *parents = _family(head)
                _declare(tables, name, _Block(line, parents, "\n" * head.count("\n") + body))
        line += block[0].count("\n")
        position = block.end()
    if not variables:
        raise BadNetwork("no variable is declared")
    return variables, tables


def _declare(blocks: dict[str, _Block], name: str, block: _Block) -> None:
    if blocks.setdefault(name, block) is not block:
        raise BadNetwork(f"{name} already has such a block, on line {blocks[name].line}")


def _states(body: str) -> list[str]:
    if not (match := _TYPE.fullmatch(body)):
        raise BadNetwork("expected a variable's states, written like `type discrete [ 2 ] { no, yes };`")
    states = _names(match[2], int(match[1]))
    if len(states) != int(match[1]) or not states:
        raise BadNetwork(f"{match[1]} states are announced, and {len(states)} are listed")
    return states


def _family(head: str) -> list[str]:
    if not (match := _HEAD.fullmatch(head)) or not _names(match[1]):
        raise BadNetwork("expected a heading like `probability ( Child | Parent, Parent )`")
    return _names(match[1]) + _names(match[2] or "")


def _names(text: str, expected: int | None = None) -> list[str]:
    """Names are split by commas or, in older files, by spaces."""
    if '"' not in text and ("," in text or expected == 1):
        return [name for part in text.split(",") if (name := part.strip())]
    return [word.strip('"') for word in _WORD.findall(text)]


def _table(name: str, block: _Block, states: dict[str, list[str]]) -> Array:
    shape = [len(states[parent]) for parent in block.names]
    indices = [{state: i for i, state in enumerate(states[parent])} for parent in block.names]
    size = len(states[name])
    table, given = np.zeros([*shape, size]), np.zeros(shape, bool)
    default = None
    line = block.line
    for entry in block.body.split(";"):
        line += entry.count("\n")
        if not entry.strip():
            continue
        with _at(line - entry.lstrip().count("\n")):
            if not (match := _ENTRY.fullmatch(entry)):
                raise BadNetwork("expected `table`, `default` or the parents' states in brackets")
            if match[1] is not None:
                row = _row(match[1], block.names, indices)
                if given[row]:
                    raise BadNetwork(f"the row ({match[1].strip()}) of {name} is given twice")
                table[row], given[row] = _numbers(match[3], size), True
            elif match[2].lower() == "default":
                default = _numbers(match[3], size)
            else:  # the variable's own state changes slowest
                table[...] = np.moveaxis(np.reshape(_numbers(match[3], table.size), [size, *shape]), 0, -1)
                given[...] = True
    if default is not None:
        table[~given] = default
    elif not given.all():
        missing = (
            states[parent][i] for parent, i in zip(block.names, np.unravel_index(given.argmin(), shape), strict=True)
        )
        raise BadNetwork(f"line {block.line}: the table of {name} lacks the row ({', '.join(missing)})")
    return table


def _row(text: str, parents: list[str], indices: list[dict[str, int]]) -> tuple[int, ...]:
    row = _names(text, len(parents))
    if len(row) != len(parents):
        raise BadNetwork(f"the row names {len(row)} states for {len(parents)} parents")
    for parent, state, index in zip(parents, row, indices, strict=True):
        if state not in index:
            raise unknown(state, f"a state of {parent}", index)
    return tuple(map(dict.__getitem__, indices, row))


def _numbers(text: str, count: int) -> list[float]:
    try:
        numbers = list(map(float, text.replace(",", " ").split()))
    except ValueError:
        raise BadNetwork(f"expected numbers and then `;`, not {' '.join(text.split())[:60]!r}") from None
    if len(numbers) != count:
        raise BadNetwork(f"expected {count} probabilities, not {len(numbers)}")
    return numbers


def _parents_first(parents: dict[str, list[str]]) -> list[str]:
    """The file's order, except where a child comes before its parent."""
    position = {name: i for i, name in enumerate(parents)}
    try:
        for name in TopologicalSorter(parents).static_order():
            position[name] = max([position[name], *(position[parent] for parent in parents[name])])
            position[name] = position.pop(name)  # ties keep this order
    except CycleError as error:
        raise BadNetwork(f"the net has a cycle: {' -> '.join(error.args[1])}") from None
    return sorted(position, key=position.__getitem__)


@contextmanager
def _at(line: int) -> Iterator[None]:
    try:
        yield
    except BayesError as error:
        raise type(error)(f"line {line}: {error}") from None
