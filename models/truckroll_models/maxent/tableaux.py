"""Inputs, their observed outputs, and the hidden analyses of those."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Violations = ArrayLike | dict[str, float]


class TableauError(ValueError):
    """The tableaux make no sense. The message names the place and the cause."""


class Output(NamedTuple):
    """An observed form (SR)."""

    name: str
    frequency: float
    """Its probability, or how often it was seen."""
    analyses: Mapping[str, Violations]
    """The violations of each hidden analysis (HR): one for each constraint, or by name for those that are not 0."""


class Input(NamedTuple):
    """An underlying form (UR)."""

    name: str
    outputs: Sequence[Output]
    count: float | None = None  # type: ignore[assignment]  # hides tuple.count, which means nothing here
    """How often it was seen. By default, the sum of its outputs' frequencies."""


class Groups:
    """A list cut into runs, none of them empty."""

    def __init__(self, sizes: ArrayLike) -> None:
        self.sizes = np.asarray(sizes, np.intp)
        self.starts = self.sizes.cumsum() - self.sizes

    def __getitem__(self, group: int) -> slice:
        return slice(self.starts[group], self.starts[group] + self.sizes[group])

    def sum(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.starts)

    def spread(self, values: Floats) -> Floats:
        """Each group's value, for each of its members."""
        return values.repeat(self.sizes)


class Tableaux:
    """The data to fit, laid out flat: `inputs`, `outputs` and `analyses` list the names in the order given."""

    def __init__(self, constraints: Iterable[str], inputs: Iterable[Input]) -> None:
        self.constraints = list(constraints)
        inputs = list(inputs)
        _check_outline(self.constraints, inputs)
        outputs = [output for given in inputs for output in given.outputs]
        self.inputs = [given.name for given in inputs]
        self.outputs = [output.name for output in outputs]
        self.analyses = [name for output in outputs for name in output.analyses]
        self.outputs_by_input = Groups([len(given.outputs) for given in inputs])
        self.analyses_by_output = Groups([len(output.analyses) for output in outputs])
        self.analyses_by_input = Groups(np.add.reduceat(self.analyses_by_output.sizes, self.outputs_by_input.starts))
        self.violations = self._violations(inputs, outputs)
        """[analysis, constraint]"""

        frequencies = np.array([output.frequency for output in outputs], np.float64)
        totals = self.outputs_by_input.sum(frequencies)
        self.observed: Floats = frequencies / self.outputs_by_input.spread(np.where(totals > 0, totals, 1))
        """P(output | input) in the data."""
        self.counts: Floats = np.array(
            [total if given.count is None else given.count for given, total in zip(inputs, totals, strict=True)], float
        )
        """How often each input was seen."""
        if (unexplained := (self.counts > 0) & (totals == 0)).any():
            raise TableauError(f"input {self.inputs[unexplained.argmax()]} has a count, but no output was observed")

    @property
    def categorical(self) -> bool:
        """Whether each input always gives the same output."""
        return bool(((self.observed == 0) | (self.observed == 1)).all())

    def find_output(self, input: str, output: str) -> int:
        """The position in `outputs`."""
        if input not in self._input_positions:
            raise KeyError(f"there is no input {input}")
        return _find(self.outputs, self.outputs_by_input[self._input_positions[input]], output, input)

    def find_analysis(self, input: str, output: str, analysis: str) -> int:
        """The position in `analyses`."""
        return _find(self.analyses, self.analyses_by_output[self.find_output(input, output)], analysis, output)

    def per_constraint(self, name: str, values: Violations, *, shared: bool = True) -> Floats:
        """One number for each constraint, from one for all, a list, or a dict in which the rest are 0."""
        if isinstance(values, dict):
            if unknown := values.keys() - self.constraints:
                raise TableauError(f"{name}: there is no constraint {min(unknown)}")
            values = [values.get(constraint, 0) for constraint in self.constraints]
        try:
            array = np.array(values, np.float64)
        except (TypeError, ValueError) as error:
            raise TableauError(f"{name}: {error}") from None
        if array.shape != (len(self.constraints),) and not (shared and array.ndim == 0):
            raise TableauError(f"{name}: {array.size} numbers for {len(self.constraints)} constraints")
        if not np.isfinite(array).all():
            raise TableauError(f"{name}: the numbers must be finite")
        return np.full(len(self.constraints), array)

    @cached_property
    def _input_positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.inputs)}

    def _violations(self, inputs: list[Input], outputs: list[Output]) -> Floats:
        try:
            table = np.array([row for output in outputs for row in output.analyses.values()], np.float64)
            if table.shape == (len(self.analyses), len(self.constraints)) and np.isfinite(table).all():
                return table
        except (TypeError, ValueError):
            pass  # Some rows go by name, or are wrong. Row by row is slower, but can say where.
        return np.array(
            [
                self.per_constraint(f"input {given.name}, analysis {name}", row, shared=False)
                for given in inputs
                for output in given.outputs
                for name, row in output.analyses.items()
            ]
        )


def _find(names: list[str], among: slice, name: str, owner: str) -> int:
    try:
        return names.index(name, among.start, among.stop)
    except ValueError:
        raise KeyError(f"{owner} has no candidate {name}") from None


def _check_outline(constraints: list[str], inputs: list[Input]) -> None:
    _check_names("constraint", constraints, "")
    _check_names("input", [given.name for given in inputs], "")
    for given in inputs:
        _check_names("output", [output.name for output in given.outputs], f"input {given.name}: ")
        if given.count is not None and not 0 <= given.count < inf:
            raise TableauError(f"input {given.name}: its count is {given.count}")
        for name, frequency, analyses in given.outputs:
            if not analyses or not 0 <= frequency < inf:
                cause = f"its frequency is {frequency}" if analyses else "it has no analysis"
                raise TableauError(f"input {given.name}, output {name}: {cause}")


def _check_names(kind: str, names: list[str], place: str) -> None:
    if not names:
        raise TableauError(f"{place}there is no {kind}")
    seen = set()
    for name in names:
        if name in seen:
            raise TableauError(f"{place}{kind} {name} comes twice")
        seen.add(name)
