"""Caches what follows from a series' labels, since every poll brings the same series again."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Memo(Generic[T]):
    def __init__(self, compute: Callable[[bytes], T]) -> None:
        self._compute = compute
        self._known: dict[bytes, T] = {}
        self._earlier: dict[bytes, T] = {}

    def __call__(self, series: bytes) -> T:
        if (found := self._known.get(series)) is None:
            found = self._known[series] = self._earlier[series] if series in self._earlier else self._compute(series)
        return found

    def end_page(self) -> None:
        """Forgets the series that were not in the last page."""
        self._earlier, self._known = self._known, {}
