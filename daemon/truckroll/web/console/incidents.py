"""The open decisions in the order to deal with them: as incidents, and as a queue of jobs."""

from collections import Counter, defaultdict
from collections.abc import Container
from datetime import datetime
from itertools import groupby
from operator import attrgetter, itemgetter

from msgspec import Struct
from msgspec.structs import replace

from truckroll.decisions import Action, Decision, Dispatch, Notice, Staffing, incident_of, names_in
from truckroll.engine.view import View
from truckroll.events import utc
from truckroll.web.backend import Backend
from truckroll.web.cache import Cache
from truckroll.web.console.paging import Page, Paging

_NOTES_SHOWN = 5


class OpenDecision(Struct, omit_defaults=True):
    """An open decision with its present figures. Those in the decision itself are from when it was made."""

    decision: Decision
    damage_probability: float | None = None  # of a repair job only
    cost_per_hour: float = 0
    opened: datetime | None = None
    reason_time: datetime | None = None  # when the reason last changed, which an acknowledgement does not do
    latest_time: datetime | None = None  # the same for a dispatch's `latest`
    crew_until: datetime | None = None  # when the crew that has the job should be free
    back_since: datetime | None = None  # its nodes are back, and it ends if that lasts
    actions: list[Action] = []  # the latest on it, and notes on its incident; the earliest first


class Incident(Struct):
    incident: str
    cost_per_hour: float
    open_decisions: int
    decisions: list[OpenDecision]  # those that come in a row on this page; others may come elsewhere


class CrewOut(Struct):
    node: str
    to: str | None
    until: datetime


class Jobs(Struct):
    now: Page[OpenDecision]  # nobody has acknowledged these
    taken: Page[OpenDecision]
    scheduled: Page[OpenDecision]  # the earliest first
    on_duty: int | None  # None while crews are taken to be unlimited
    on_call: int
    out: list[CrewOut]


class _Order:
    """The open decisions with their present stakes, sorted, and the size and the cost of each incident."""

    def __init__(self, view: View) -> None:
        decisions = view.open_decisions()
        dispatches = [each for each in decisions if isinstance(each, Dispatch)]
        found = [OpenDecision(each) for each in decisions if not isinstance(each, Dispatch)]
        self.sizes, self.costs = Counter(map(incident_of, decisions)), defaultdict[str, float](float)
        for job, (chance, cost) in zip(dispatches, view.stakes(dispatches), strict=True):
            found.append(OpenDecision(job, round(chance, 4) if job.job == "repair" else None, round(cost, 2)))
            self.costs[job.incident] += round(cost, 2)
        self.ranked = sorted(found, key=self._sort_key)

    def _sort_key(self, each: OpenDecision) -> tuple[int, float, str, float, int]:
        """Jobs come before notices, and within each, those that are not acknowledged come first."""
        decision, incident = each.decision, incident_of(each.decision)
        if isinstance(decision, Dispatch):
            tier = 3 if decision.acknowledged else 2 if decision.urgency == "scheduled" else 0
        else:
            tier = 1 if isinstance(decision, Staffing) else 4 + decision.acknowledged
        cost, subscribers = self.costs[incident], getattr(decision, "subscribers", None) or 0
        return tier, -cost, incident if cost else "", -each.cost_per_hour, -subscribers


class Ranking:
    def __init__(self, backend: Backend, cache: Cache) -> None:
        view = self._view = backend.view()
        order = cache.per_decision(view, _Order)
        self._store, self._crews = backend.store, view.crews()
        self._ranked, self._sizes, self._costs = order.ranked, order.sizes, order.costs
        self.cost_per_hour = round(sum(self._costs.values()), 2)

    def incidents(self, paging: Paging, only: str | None = None) -> Page[Incident]:
        """Pages by decision, since one incident can hold thousands."""
        wanted = [each for each in self._ranked if incident_of(each.decision) == only] if only else self._ranked
        page = self._page(wanted, paging)
        runs = groupby(page.items, lambda each: incident_of(each.decision))
        incidents = [Incident(name, round(self._costs[name], 2), self._sizes[name], [*run]) for name, run in runs]
        return Page(page.total, incidents)

    def jobs(self, paging: Paging) -> Jobs:
        dispatches = [(each, each.decision) for each in self._ranked if isinstance(each.decision, Dispatch)]
        due = [each for each, job in dispatches if job.urgency != "scheduled"]
        later = [(job.start or job.time, each) for each, job in dispatches if job.urgency == "scheduled"]
        crews, out = self._crews, self._crews.out if self._crews else {}
        return Jobs(
            now=self._page([each for each in due if not each.decision.acknowledged], paging),
            taken=self._page([each for each in due if each.decision.acknowledged], paging),
            scheduled=self._page([each for _, each in sorted(later, key=itemgetter(0))], paging),
            on_duty=crews.on_duty if crews else None,
            on_call=crews.on_call if crews else 0,
            out=[CrewOut(job.node, job.to, utc(out[job.id])) for _, job in dispatches if job.id in out],
        )

    def staffing(self) -> OpenDecision | None:
        return next((self._with_details(each) for each in self._ranked if isinstance(each.decision, Staffing)), None)

    def notices(self, paging: Paging, without: Container[str]) -> Page[OpenDecision]:
        """Leaves out those about just one of the nodes in `without`."""
        notices = ((each, each.decision) for each in self._ranked if isinstance(each.decision, Notice))
        return self._page([each for each, it in notices if it.nodes or it.node not in without], paging)

    def about(self, node: str, paging: Paging) -> Page[OpenDecision]:
        """Those that name the node: as their own, as a span's other end, or among their members."""
        return self._page([each for each in self._ranked if node in names_in(each.decision)], paging)

    def _page(self, decisions: list[OpenDecision], paging: Paging) -> Page[OpenDecision]:
        return Page(len(decisions), [self._with_details(each) for each in decisions[paging.indices]])

    def _with_details(self, bare: OpenDecision) -> OpenDecision:
        """These take queries of the store, so they are filled in only for the decisions on a page."""
        each, decision, audit = replace(bare), bare.decision, self._store.audit
        timeline = self._store.decisions.timeline(decision.id) or [decision]
        each.opened, each.reason_time = timeline[0].time, _unchanged_since(timeline, "reason")
        if isinstance(decision, Dispatch) and decision.latest:
            each.latest_time = _unchanged_since(timeline, "latest")
        if isinstance(decision, Dispatch) and decision.job != "generator" and not decision.to:
            back = self._view.back_since(decision.nodes or [decision.node], each.opened.timestamp())
            each.back_since = utc(back) if back else None
        notes = audit.latest(limit=_NOTES_SHOWN, incident=incident_of(decision), action="note")
        own = audit.latest(limit=_NOTES_SHOWN, decision=decision.id)
        each.actions = sorted({*decision.actions, *notes, *own}, key=lambda action: action.id)
        if self._crews and decision.id in self._crews.out:
            each.crew_until = utc(self._crews.out[decision.id])
        return each


def _unchanged_since(timeline: list[Decision], field: str) -> datetime:
    _, last_run = next(groupby(reversed(timeline), attrgetter(field)))
    return min(it.time for it in last_run)
