"""The open decisions in the order to deal with them: as incidents, and as a queue of jobs."""

from collections import Counter
from collections.abc import Callable, Container
from datetime import datetime
from itertools import groupby

from msgspec import Struct

from truckroll.decisions import Action, Decision, Dispatch, Notice, Staffing, incident_of, names_in
from truckroll.engine.view import View
from truckroll.events import utc
from truckroll.web.backend import Backend
from truckroll.web.console.asking import Page, Paging

_NOTES_SHOWN = 5


class Standing(Struct, omit_defaults=True):
    """An open decision. A dispatch states its figures as they were when it was made; these are the present ones."""

    decision: Decision
    damage_probability: float | None = None  # of a repair job only
    cost_per_hour: float = 0
    opened: datetime | None = None
    reason_time: datetime | None = None  # an acknowledgement moves the decision's time, and leaves its words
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
    decisions: list[Standing]  # those at this place on this page


class CrewOut(Struct):
    node: str
    to: str | None
    until: datetime


class Jobs(Struct):
    now: Page[Standing]  # nobody has acknowledged these
    taken: Page[Standing]
    scheduled: Page[Standing]  # the earliest first
    on_duty: int | None  # None while crews are taken to be unlimited
    on_call: int
    out: list[CrewOut]


class Ranking:
    def __init__(self, view: View, backend: Backend) -> None:
        self._backend, self._crews, standings = backend, view.crews(), _standings(view)
        self._view = view
        self._sizes = Counter(each.incident for each in standings)
        self._costs = dict.fromkeys(self._sizes, 0.0)
        for each in standings:
            self._costs[each.incident] += each.cost_per_hour
        self._ranked = sorted(standings, key=self._place)
        self.cost_per_hour = round(sum(self._costs.values()), 2)

    def incidents(self, paging: Paging, only: str | None = None) -> Page[Incident]:
        """It counts decisions, since one incident can hold thousands."""
        page = self._page([each for each in self._ranked if only in (None, each.incident)], paging)
        runs = groupby(page.items, lambda each: each.incident)
        return Page(
            page.total, [Incident(name, round(self._costs[name], 2), self._sizes[name], [*run]) for name, run in runs]
        )

    def jobs(self, paging: Paging) -> Jobs:
        dispatches = [(each, each.decision) for each in self._ranked if isinstance(each.decision, Dispatch)]
        due = [each for each, job in dispatches if job.urgency != "scheduled"]
        later = sorted(
            (pair for pair in dispatches if pair[1].urgency == "scheduled"), key=lambda p: p[1].start or p[1].time
        )
        crews = self._crews
        return Jobs(
            now=self._page([each for each in due if not each.decision.acknowledged], paging),
            taken=self._page([each for each in due if each.decision.acknowledged], paging),
            scheduled=self._page([each for each, _ in later], paging),
            on_duty=crews.on_duty if crews else None,
            on_call=crews.on_call if crews else 0,
            out=[
                CrewOut(job.node, job.to, utc(crews.out[job.id]))
                for _, job in dispatches
                if crews and job.id in crews.out
            ],
        )

    def staffing(self) -> Standing | None:
        found = [each for each in self._ranked if isinstance(each.decision, Staffing)]
        return next(iter(self._page(found, Paging()).items), None)

    def notices(self, paging: Paging, without: Container[str]) -> Page[Standing]:
        """Leaves out those about just one of the nodes in `without`."""
        notices = ((each, each.decision) for each in self._ranked if isinstance(each.decision, Notice))
        return self._page([each for each, told in notices if told.nodes or told.node not in without], paging)

    def about(self, node: str, paging: Paging) -> Page[Standing]:
        """Those that name the node: as their own, as a span's other end, or among their members."""
        return self._page([each for each in self._ranked if node in names_in(each.decision)], paging)

    def _place(self, standing: Standing) -> tuple[int, float, str, float, int]:
        """What nobody has taken on must never be behind what somebody has."""
        decision, cost = standing.decision, self._costs[standing.incident]
        if isinstance(decision, Dispatch):
            tier = 3 if decision.acknowledged else 2 if decision.urgency == "scheduled" else 0
        else:
            tier = 1 if isinstance(decision, Staffing) else 4 + decision.acknowledged
        subscribers = getattr(decision, "subscribers", None) or 0
        return tier, -cost, standing.incident if cost else "", -standing.cost_per_hour, -subscribers

    def _page(self, standings: list[Standing], paging: Paging) -> Page[Standing]:
        page = paging.of(standings)
        for each in page.items:
            timeline = self._backend.store.decisions.timeline(each.decision.id) or [each.decision]
            each.opened, each.reason_time = timeline[0].time, _unchanged_since(timeline, lambda told: told.reason)
            if isinstance(each.decision, Dispatch) and each.decision.latest:
                each.latest_time = _unchanged_since(timeline, lambda told: getattr(told, "latest", None))
            if isinstance(job := each.decision, Dispatch) and job.job != "generator" and not job.to:
                back = self._view.back_since(job.nodes or [job.node], each.opened.timestamp())
                each.back_since = utc(back) if back else None
            notes = self._backend.store.audit.latest(limit=_NOTES_SHOWN, incident=each.incident, action="note")
            own = self._backend.store.audit.latest(limit=_NOTES_SHOWN, decision=each.decision.id)
            each.actions = sorted({*each.decision.actions, *notes, *own}, key=lambda action: action.id)
            if self._crews and each.decision.id in self._crews.out:
                each.crew_until = utc(self._crews.out[each.decision.id])
        return page


def _standings(view: View) -> list[Standing]:
    decisions = view.open_decisions()
    dispatches = [each for each in decisions if isinstance(each, Dispatch)]
    return [Standing(each) for each in decisions if not isinstance(each, Dispatch)] + [
        Standing(dispatch, round(chance, 4) if dispatch.job == "repair" else None, round(cost, 2))
        for dispatch, (chance, cost) in zip(dispatches, view.stakes(dispatches), strict=True)
    ]


def _unchanged_since(timeline: list[Decision], words: Callable[[Decision], object]) -> datetime:
    _, last_run = next(groupby(reversed(timeline), words))
    return min(told.time for told in last_run)
