"""The open decisions in the order to deal with them: as incidents, and as a queue of jobs."""

from collections import Counter
from collections.abc import Container
from datetime import datetime
from itertools import groupby
from operator import attrgetter, itemgetter

from msgspec import Struct

from truckroll.decisions import Action, Decision, Dispatch, Notice, Staffing, incident_of, names_in
from truckroll.engine.view import View
from truckroll.events import utc
from truckroll.web.backend import Backend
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

    @property
    def incident(self) -> str:
        return incident_of(self.decision)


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


class Ranking:
    def __init__(self, view: View, backend: Backend) -> None:
        self._store, self._view, self._crews = backend.store, view, view.crews()
        decisions = _open_decisions(view)
        self._sizes = Counter(each.incident for each in decisions)
        self._costs = dict.fromkeys(self._sizes, 0.0)
        for each in decisions:
            self._costs[each.incident] += each.cost_per_hour
        self._ranked = sorted(decisions, key=self._sort_key)
        self.cost_per_hour = round(sum(self._costs.values()), 2)

    def incidents(self, paging: Paging, only: str | None = None) -> Page[Incident]:
        """Pages by decision, since one incident can hold thousands."""
        page = self._page([each for each in self._ranked if only in (None, each.incident)], paging)
        runs = groupby(page.items, lambda each: each.incident)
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
        found = [each for each in self._ranked if isinstance(each.decision, Staffing)]
        return next(iter(self._page(found, Paging()).items), None)

    def notices(self, paging: Paging, without: Container[str]) -> Page[OpenDecision]:
        """Leaves out those about just one of the nodes in `without`."""
        notices = ((each, each.decision) for each in self._ranked if isinstance(each.decision, Notice))
        return self._page([each for each, it in notices if it.nodes or it.node not in without], paging)

    def about(self, node: str, paging: Paging) -> Page[OpenDecision]:
        """Those that name the node: as their own, as a span's other end, or among their members."""
        return self._page([each for each in self._ranked if node in names_in(each.decision)], paging)

    def _sort_key(self, each: OpenDecision) -> tuple[int, float, str, float, int]:
        """The sort key. Jobs come before notices, and within each, those that are not acknowledged come first."""
        decision, cost = each.decision, self._costs[each.incident]
        if isinstance(decision, Dispatch):
            tier = 3 if decision.acknowledged else 2 if decision.urgency == "scheduled" else 0
        else:
            tier = 1 if isinstance(decision, Staffing) else 4 + decision.acknowledged
        subscribers = getattr(decision, "subscribers", None) or 0
        return tier, -cost, each.incident if cost else "", -each.cost_per_hour, -subscribers

    def _page(self, decisions: list[OpenDecision], paging: Paging) -> Page[OpenDecision]:
        page = paging.of(decisions)
        for each in page.items:
            self._add_details(each)
        return page

    def _add_details(self, each: OpenDecision) -> None:
        """These take queries of the store, so they are filled in only for the decisions on a page."""
        decision, audit = each.decision, self._store.audit
        timeline = self._store.decisions.timeline(decision.id) or [decision]
        each.opened, each.reason_time = timeline[0].time, _unchanged_since(timeline, "reason")
        if isinstance(decision, Dispatch) and decision.latest:
            each.latest_time = _unchanged_since(timeline, "latest")
        if isinstance(decision, Dispatch) and decision.job != "generator" and not decision.to:
            back = self._view.back_since(decision.nodes or [decision.node], each.opened.timestamp())
            each.back_since = utc(back) if back else None
        notes = audit.latest(limit=_NOTES_SHOWN, incident=each.incident, action="note")
        own = audit.latest(limit=_NOTES_SHOWN, decision=decision.id)
        each.actions = sorted({*decision.actions, *notes, *own}, key=lambda action: action.id)
        if self._crews and decision.id in self._crews.out:
            each.crew_until = utc(self._crews.out[decision.id])


def _open_decisions(view: View) -> list[OpenDecision]:
    decisions = view.open_decisions()
    dispatches = [each for each in decisions if isinstance(each, Dispatch)]
    return [OpenDecision(each) for each in decisions if not isinstance(each, Dispatch)] + [
        OpenDecision(dispatch, round(chance, 4) if dispatch.job == "repair" else None, round(cost, 2))
        for dispatch, (chance, cost) in zip(dispatches, view.stakes(dispatches), strict=True)
    ]


def _unchanged_since(timeline: list[Decision], field: str) -> datetime:
    _, last_run = next(groupby(reversed(timeline), attrgetter(field)))
    return min(it.time for it in last_run)
