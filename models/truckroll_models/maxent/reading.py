"""Reads tableaux from CSV, in which a row may leave out what it shares with the row above."""

import csv
import re
import unicodedata
from functools import lru_cache
from math import isfinite
from os import PathLike
from pathlib import Path

import numpy as np

from .tableaux import Floats, Input, Output, TableauError, Tableaux

MAX_FILE_BYTES = 256 << 20
_TITLES = "ur", "sr", "p", "hr"
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # lines
_ROUNDING = 0.02  # how far from 1 typed probabilities may add up
_MARKS = re.compile(r"[*!]*")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_Row = tuple[str, str, float | None, str, Floats | None]  # UR, SR, p, HR, violations


class _Layout:
    """What a header says about the rows below it."""

    def __init__(self, header: str, separator: str) -> None:
        self.header, self.separator = header, separator
        cells = [cell.strip() for cell in self.split(header)]
        while cells and not cells[-1]:
            cells.pop()
        titles = [cell.casefold() for cell in cells]
        self.titled = set(_TITLES) <= set(titles)
        self.plausible = all(any(map(str.isalpha, cell)) for cell in cells[: len(_TITLES)])
        self.width = len(cells)
        self._named = [titles.index(title) for title in _TITLES] if self.titled else [0, 1, 2, 3]
        self._counted = [column for column, cell in enumerate(cells) if cell and column not in self._named]
        self._unused = [column for column, cell in enumerate(cells) if not cell and column > max(self._named)]
        self.constraints = [cells[column] for column in self._counted]
        self.rows: dict[str, _Row] = {header: ("", "", None, "", None)}

    def split(self, line: str) -> list[str]:
        return next(csv.reader((line,), delimiter=self.separator, skipinitialspace=True))

    def parse(self, line: str) -> _Row:
        cells = self.split(line)
        given = len(cells)
        cells += [""] * (self.width - given)
        if "".join(cells[self.width :]).strip() or (self._unused and any(cells[at].strip() for at in self._unused)):
            raise ValueError(f"a cell has no column title; put quotes around a name that holds {self.separator!r}")
        input, output, p, analysis = [cells[column].strip() for column in self._named]
        marks = [cells[column] for column in self._counted]
        violations = None
        if analysis or "".join(marks).strip():
            if given <= self._counted[-1]:
                raise ValueError(f"the row has {given} cells, and the header has {self.width}")
            violations = np.array(list(map(_number, marks)))
        return input, output, _number(p) if p else None, analysis, violations


@lru_cache(maxsize=1024)
def _number(cell: str) -> float:
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    if _MARKS.fullmatch(text):
        return float(text.count("*"))
    if _THOUSANDS.fullmatch(text):
        raise ValueError(f"{text!r} is ambiguous: write it with no comma")
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        number = np.nan
    if not isfinite(number):
        raise ValueError(f"{text[:40]!r} is not a number")
    return number / 100 if text.endswith("%") else number


class Reader:
    """Reads file after file. The languages of a typology share their candidates, so only new lines are parsed."""

    def __init__(self) -> None:
        self._layout: _Layout | None = None

    def read(self, path: str | PathLike[str]) -> Tableaux:
        path = Path(path)
        if path.stat().st_size > MAX_FILE_BYTES:
            raise TableauError(f"{path}: it is larger than {MAX_FILE_BYTES >> 20} MiB, which is the limit")
        try:
            lines = unicodedata.normalize("NFC", path.read_bytes().decode("utf-8-sig")).splitlines()
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise TableauError(f'{path}: line {line}: it is not UTF-8 text; save it as "CSV UTF-8"') from None
        try:
            top, layout = _find_header(lines)
            last = self._layout
            if last and (last.header, last.separator) == (layout.header, layout.separator):
                layout = last if len(last.rows) < 2 * len(lines) else layout
            self._layout = layout
            return Tableaux(layout.constraints, _inputs(lines, top, layout))
        except (TableauError, csv.Error) as error:
            raise TableauError(f"{path}: {error}") from None


def read_csv(path: str | PathLike[str]) -> Tableaux:
    """Reads a file whose columns are UR, SR, p, HR, and then the constraints."""
    return Reader().read(path)


def _find_header(lines: list[str]) -> tuple[int, _Layout]:
    """Other titles than the usual four do too, on the first line that has a constraint."""
    found = [
        (number, layout)
        for number, line in enumerate(lines[:_HEADER_WITHIN], 1)
        for separator in _SEPARATORS
        if line.count(separator) >= len(_TITLES) and (layout := _Layout(line, separator)).constraints
    ]
    for number, layout in sorted(found, key=lambda each: not each[1].titled)[:1]:
        if layout.titled or layout.plausible:
            return number, layout
    raise TableauError("there is no header; it should be UR,SR,p,HR and then the constraints")


def _inputs(lines: list[str], top: int, layout: _Layout) -> list[Input]:
    tableaux: dict[str, dict[str, tuple[float, dict[str, Floats]]]] = {}
    counts: dict[str, float] = {}
    first_lines: dict[str, int] = {}
    known, outputs, analyses = layout.rows, None, None
    for number, line in enumerate(lines[top:], top + 1):
        try:
            input, output, p, analysis, violations = known.get(line) or known.setdefault(line, layout.parse(line))
            if input:
                if tableaux.get(input) is not outputs or not outputs:
                    outputs, analyses = tableaux.setdefault(input, {}), None
                first_lines.setdefault(input, number)
            if output:
                if outputs is None:
                    raise ValueError(f"SR {output} has no UR above it")
                stated, analyses = outputs.setdefault(output, (p or 0.0, {}))
                if p is not None and p != stated:
                    raise ValueError(f"SR {output} has p = {p:g} here, and {stated:g} above")
            elif p is not None:
                if violations is not None or not input:
                    raise ValueError("p belongs on the row of an SR, and a count on the row of a UR")
                counts[input] = p
            if violations is not None:
                if analyses is None:
                    raise ValueError(f"HR {analysis} has no SR above it")
                if (name := analysis or output) in analyses or not name:
                    raise ValueError(f"HR {name} comes twice for its SR" if name else "the violations have no HR")
                analyses[name] = violations
        except (ValueError, csv.Error) as error:
            raise TableauError(f"line {number}: {error}") from None

    inputs = []
    for name, candidates in tableaux.items():
        if not candidates:
            raise TableauError(f"line {first_lines[name]}: UR {name} has no SR")
        count, seen = counts.get(name), [p for p, _ in candidates.values() if p]
        if any(p % 1 for p in seen):
            if abs((total := sum(seen)) - 1) > _ROUNDING:
                cause = f"the p of UR {name} add up to {total:g}; give probabilities that add up to 1, or whole counts"
                raise TableauError(f"line {first_lines[name]}: {cause}")
            count = 1 if count is None else count
        inputs.append(Input(name, [Output(sr, p, hrs) for sr, (p, hrs) in candidates.items()], count))
    return inputs
