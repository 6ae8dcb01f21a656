"""Factors that apply under conditions. A key names the conditions, joined by " & "."""

from collections.abc import Mapping, Set
from math import prod


def factor(factors: Mapping[str, float], holds: Set[str]) -> float:
    """The product of those whose conditions all hold."""
    return prod(value for key, value in factors.items() if conditions_of(key) <= holds)


def conditions_of(key: str) -> set[str]:
    # A plant label is free text and may hold the separator, so it always comes last.
    head, mark, plant = key.partition("plant=")
    return set(filter(None, (*head.split(" & "), mark + plant)))


def rounded(factors: Mapping[str, float]) -> dict[str, float]:
    """To three figures, and without those that then change nothing."""
    return {key: short for key, value in factors.items() if (short := float(f"{value:.3g}")) != 1}
