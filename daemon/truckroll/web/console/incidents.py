"""The open decisions by incident, ranked by what waiting costs."""

from collections import defaultdict
from datetime import datetime
from itertools import groupby
from operator import itemgetter

from msgspec import Struct

from truckroll.decisions import Decision, Dispatch, Notice
from truckroll.engine import Engine
from truckroll.store.decisions import DecisionLog
from truckroll.web.console.asking import Page, Paging
from truckroll_models.fleet.states import DAMAGE_OF, Damage
from truckroll_models.fleet.stopping import AFFECTED


class Standing(Struct, omit_defaults=True):
    """An open decision. A dispatch states its figures as they were when it was made; these are the present ones."""

    decision: Decision
    damage_probability: float | None = None
    cost_per_hour: float = 0
    reason_time: datetime | None = None  # an acknowledgement moves the decision's time, and leaves its words


class Incident(Struct):
    incident: str
    cost_per_hour: float
    open_decisions: int
    decisions: list[Standing]  # those on this page


class Ranking:
    def __init__(self, engine: Engine) -> None:
        groups: defaultdict[str, list[Standing]] = defaultdict(list)
        for standing in _standings(engine):
            groups[getattr(standing.decision, "incident", None) or standing.decision.id].append(standing)
        self._groups = {name: sorted(group, key=_urgency) for name, group in groups.items()}
        self._costs = {name: sum(each.cost_per_hour for each in group) for name, group in groups.items()}
        order = sorted(groups, key=lambda name: (-self._costs[name], _urgency(self._groups[name][0])))
        self._ranked = [(name, standing) for name in order for standing in self._groups[name]]
        self.cost_per_hour = round(sum(self._costs.values()), 2)

    def page(self, paging: Paging, log: DecisionLog) -> Page[Incident]:
        """It counts decisions, since one incident can hold thousands."""
        for _, standing in self._ranked[paging.span]:
            same = (each for each in log.timeline(standing.decision.id) if each.reason == standing.decision.reason)
            standing.reason_time = next(same, standing.decision).time
        incidents = [
            Incident(name, round(self._costs[name], 2), len(self._groups[name]), [standing for _, standing in run])
            for name, run in groupby(self._ranked[paging.span], itemgetter(0))
        ]
        return Page(len(self._ranked), incidents)


def _standings(engine: Engine) -> list[Standing]:
    network, decisions = engine.network, engine.open_decisions()
    dispatches = [each for each in decisions if isinstance(each, Dispatch)]
    nodes = network.locate(each.node for each in dispatches)
    belief = network.fleet.belief[nodes]
    chances = (belief @ (DAMAGE_OF != Damage.NONE)).clip(max=1)
    costs = belief @ AFFECTED[DAMAGE_OF] * engine.topology.behind[nodes] * engine.policy.dispatch.subscriber_hour_cost
    last_step = (engine.next_step or 0) - engine.policy.step_seconds
    standings = [Standing(each) for each in decisions if not isinstance(each, Dispatch)]
    for dispatch, chance, cost in zip(dispatches, chances.round(4).tolist(), costs.round(2).tolist(), strict=True):
        # A call can send a truck in mid-step, before the stored belief has heard of it.
        fresh = engine.deciders.dispatcher.trucks[dispatch.node].sent >= last_step
        figures = (dispatch.probability, dispatch.cost_per_hour) if fresh else (chance, cost)
        standings.append(Standing(dispatch, *figures))
    return standings


def _urgency(standing: Standing) -> tuple[bool, bool, float, int]:
    decision = standing.decision
    subscribers = getattr(decision, "subscribers", None) or 0
    return isinstance(decision, Notice), not isinstance(decision, Dispatch), -standing.cost_per_hour, -subscribers
