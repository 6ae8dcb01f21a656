"""A node's recent past, in columns that can be plotted as they are."""

import numpy as np
from msgspec import Struct

from truckroll.decisions import Decision, Dispatch
from truckroll.engine.view import View, Window
from truckroll.store.decisions import DecisionLog

_DECISIONS_SHOWN = 10

Column = list[float | None]


class PastDecision(Struct):
    """A decision about the node, as it opened and as it stands."""

    opened: Decision
    latest: Decision


class History(Struct):
    """Each column has an entry for the step that ends at each `time`. A quiet step has 0, or the usual count."""

    time: list[float]
    damage: Column
    outage: Column
    threshold: Column
    loss: Column
    readings: dict[str, Column]  # those of `online`, `unpowered`, `dbm`, `mains` and `battery_minutes` that it reports
    callers: list[int]  # first-time callers from the node and below
    windows: list[Window]
    trucks: list[tuple[float, float | None]]  # from when to when a dispatch was open
    decisions: list[PastDecision]


def node_history(view: View, log: DecisionLog, node: int, hours: float) -> History:
    step, end, kept = view.policy.step_seconds, view.last_step or 0, view.past(node)
    start = end - np.ceil(hours * 3600 / step) * step if view.now else end
    time = np.arange(start + step, end + 1, step, dtype=float)
    shown = (kept.time > start) & (kept.time <= end)
    steps = np.searchsorted(time, kept.time[shown])
    when_quiet = {"damage": 0, "outage": 0, "threshold": view.policy.dispatch.threshold or np.nan}
    when_quiet |= {name: reading.usual for name, reading in view.readings(node).items() if name == "online"}

    def column(name: str) -> Column:
        filled = np.where(time >= kept.known_since, when_quiet.get(name, np.nan), np.nan)
        filled[steps] = kept.columns[name][shown]
        return [None if value != value else value for value in filled.round(4).tolist()]

    columns, calls = {name: column(name) for name in kept.columns}, np.array(view.callers(node, start), float)
    above = {view.topology.names[each] for each in view.topology.lineage(node)}
    past = _past_decisions(log, view.topology.names[node])
    return History(
        time=time.tolist(),
        damage=columns.pop("damage"),
        outage=columns.pop("outage"),
        threshold=columns.pop("threshold"),
        loss=columns.pop("loss"),
        readings=columns,
        callers=np.bincount(((calls[calls < end] - start) // step).astype(int), minlength=len(time)).tolist(),
        windows=[each for each in view.windows() if each.node in above and each.start <= end and each.end > start],
        trucks=[
            (each.opened.time.timestamp(), each.latest.time.timestamp() if each.latest.status == "resolved" else None)
            for each in past
            if isinstance(each.opened, Dispatch)
        ],
        decisions=past,
    )


def _past_decisions(log: DecisionLog, name: str) -> list[PastDecision]:
    latest = log.page(node=name, limit=_DECISIONS_SHOWN).decisions
    past = [PastDecision(log.timeline(each.id)[0], each) for each in latest]
    return sorted(past, key=lambda each: each.opened.time, reverse=True)
