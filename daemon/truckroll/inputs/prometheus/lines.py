"""Writes events as JSON Lines. A month holds tens of millions, so each distinct piece of text is made only once."""

from collections.abc import Iterable, Sequence
from math import isnan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truckroll.inputs.prometheus.figures import Events

_DECIMALS = {"lost": 2, "dbm": 2}
_YES_OR_NO = ("up", "mains")
_LINES_AT_ONCE = 1000  # few enough to stay in the processor's cache


def in_time_order(batches: Sequence[Events]) -> Iterable[bytes]:
    """The events of all batches, sorted by time, in chunks of whole lines. Times are rounded down to seconds."""
    if not (batches := [batch for batch in batches if len(batch.time)]):
        return []
    seconds = np.concatenate([batch.time for batch in batches]) // 1000
    first = int(seconds.min())
    offsets = (seconds - first).astype(np.min_scalar_type(seconds.max() - first))  # small ones sort in linear time
    texts = [b',"time":%d' % second for second in range(first, int(seconds.max()) + 1)]
    pieces = np.empty((len(seconds), 3), np.intp)
    pieces[:, 1], row = offsets, 0
    for batch in batches:
        rows, row = slice(row, row + len(batch.time)), row + len(batch.time)
        endings, ending = _endings(batch.figures)
        pieces[rows, 0], pieces[rows, 2] = len(texts) + batch.subject, len(texts) + len(batch.subjects) + ending
        texts += batch.subjects + endings
    table, order = np.array(texts, object), np.argsort(offsets, kind="stable")
    runs = (order[start : start + _LINES_AT_ONCE] for start in range(0, len(order), _LINES_AT_ONCE))
    return (b"".join(table.take(pieces.take(run, axis=0).ravel()).tolist()) for run in runs)


def _endings(figures: dict[str, NDArray[np.float64]]) -> tuple[list[bytes], NDArray[np.intp]]:
    """The distinct ends of the lines, and which of them each event has."""
    endings, ending = [b"}\n"], np.zeros(1, np.intp)
    for name, values in reversed(figures.items()):
        distinct, which = _distinct(values.round(_DECIMALS.get(name, 0)))
        texts = [_text(name, value) for value in distinct.tolist()]
        pairs, ending = _distinct(which * len(endings) + ending)
        endings = [texts[pair // len(endings)] + endings[pair % len(endings)] for pair in pairs.tolist()]
    return endings, ending


def _distinct(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """As `np.unique` with `return_inverse`, but several times as fast where most values repeat the one before."""
    distinct = np.unique(values[np.flatnonzero(np.diff(values, prepend=np.nan))])
    return distinct, distinct.searchsorted(values)


def _text(name: str, value: float) -> bytes:
    if isnan(value):
        return b""
    return f',"{name}":{str(bool(value)).lower() if name in _YES_OR_NO else format(value + 0, ".12g")}'.encode()
