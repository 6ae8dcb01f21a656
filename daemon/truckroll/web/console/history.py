"""A node's recent past, in columns that can be plotted as they are."""

from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from truckroll.decisions import Decision, Dispatch
from truckroll.engine.windows import Span

if TYPE_CHECKING:
    from truckroll.service import Service

_DECISIONS_SHOWN = 10

Column = list[float | None]


class Past(Struct):
    """A decision about the node, as it opened and as it stands."""

    opened: Decision
    latest: Decision


class History(Struct):
    """A place in a column is the step that ends at `time`. Quiet steps are not kept: their beliefs read as 0."""

    time: list[float]
    damage: Column
    outage: Column
    threshold: Column
    loss: Column
    callers: list[int]  # first-time callers from the node and below
    windows: list[Span]
    trucks: list[tuple[float, float | None]]  # from when to when a dispatch was open
    decisions: list[Past]


def node_history(service: "Service", node: int, hours: float) -> History:
    engine = service.engine
    network, step = engine.network, engine.policy.step_seconds
    end = (engine.next_step or 0) - step
    start = end - np.ceil(hours * 3600 / step) * step if engine.now else end
    time = np.arange(start + step, end + 1, step, dtype=float)
    rows = engine.trace.rows_of(network.name_hash[node])
    healthy_since = end - 60 * float(network.fleet.memory["healthy_for"][node])
    first_started = service.store.models.versions()[0].created
    known_since = max(rows["time"].min(initial=min(healthy_since, first_started)), engine.trace.complete_since() or 0)
    rows = rows[(rows["time"] > start) & (rows["time"] <= end)]
    places = np.searchsorted(time, rows["time"])

    def column(values: NDArray[np.floating], when_quiet: float) -> Column:
        filled = np.where(time >= known_since, when_quiet, np.nan)
        filled[places] = values
        return [None if value != value else value for value in filled.round(4).tolist()]

    rang = np.array(network.callers_since(start, node), float)
    callers = np.bincount(((rang[rang < end] - start) // step).astype(int), minlength=len(time))
    callers[places] = np.maximum(callers[places], rows["callers"])  # the trace remembers its own for longer
    past = _past_decisions(service, engine.topology.names[node])
    return History(
        time=time.tolist(),
        damage=column(rows["damage"], 0),
        outage=column(rows["outage"], 0),
        threshold=column(rows["threshold"], engine.policy.dispatch.threshold or np.nan),
        loss=column(rows["lost"] / np.where(rows["sent"] > 0, rows["sent"], np.nan), np.nan),
        callers=callers.tolist(),
        windows=network.windows_over(node, start, end + step),
        trucks=[
            (each.opened.time.timestamp(), each.latest.time.timestamp() if each.latest.status == "resolved" else None)
            for each in past
            if isinstance(each.opened, Dispatch)
        ],
        decisions=past,
    )


def _past_decisions(service: "Service", name: str) -> list[Past]:
    log = service.store.decisions
    past = [Past(log.timeline(each.id)[0], each) for each in log.page(node=name, limit=_DECISIONS_SHOWN).decisions]
    return sorted(past, key=lambda each: each.opened.time, reverse=True)
