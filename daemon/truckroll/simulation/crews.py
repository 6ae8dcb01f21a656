"""Simulated crews that follow the daemon's dispatches. Their repairs end the simulation's faults."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count

from msgspec.structs import replace

from truckroll.decisions import Decision, Dispatch
from truckroll.events import Acknowledge, Event, Outcome
from truckroll.settings.policy import CrewPolicy
from truckroll.simulation.facts import DAY, SpanCut, TrueDamage
from truckroll.simulation.recording import Recording
from truckroll.simulation.trouble import Simulation

# Minutes after which damage that no job names is found and mended outside the queue.
MENDED_BY_HAND = 600
# A value for a climate's `median_damage_minutes` that is so long that damage lasts until a crew repairs it.
UNTIL_MENDED = 5 * DAY


@dataclass
class Trip:
    job: Dispatch
    opened: datetime
    start: datetime
    called_out: bool
    crew: str
    ticket: str
    mended: TrueDamage | SpanCut | None = None


class FieldTeam:
    """Free crews take the jobs that are not `scheduled`, oldest first.

    If all crews on duty are busy, those on call are woken for a job whose urgency is `now`. A job with no urgency wakes
    them only while nobody is on duty. The roster is in UTC.
    """

    def __init__(self, crews: CrewPolicy) -> None:
        self._crews = crews
        self._open: dict[str, tuple[datetime, Dispatch]] = {}
        self._taken: set[str] = set()
        self.out: list[Trip] = []
        self.done: list[Trip] = []

    def receive(self, decisions: Iterable[Decision]) -> None:
        for job in decisions:
            if job.status == "resolved":
                self._open.pop(job.id, None)
                self._taken.discard(job.id)
            elif isinstance(job, Dispatch):
                self._open[job.id] = self._open.get(job.id, (job.time,))[0], job

    def work(self, simulation: Simulation, recording: Recording, minute: int) -> list[Event]:
        """What the team does and reports at the start of a minute."""
        now, reports = recording.time(minute), list[Event]()
        for trip in [trip for trip in self.out if now - trip.start >= timedelta(minutes=self._crews.job_minutes)]:
            self.out.remove(trip)
            self.done.append(trip)
            reports.append(replace(_finish(trip, simulation, now, minute), by=trip.crew, ticket=trip.ticket))
        if minute % 10 == 0:
            reports += self._mend_by_hand(simulation, now, minute)
        if reports:
            recording.refresh()
        return [*reports, *self._set_out(now)]

    def _mend_by_hand(self, simulation: Simulation, now: datetime, minute: int) -> Iterator[Outcome]:
        named = {job.node for _, job in self._open.values()} | {trip.job.node for trip in self.out}
        for damage in list(simulation.world.damages):
            name = simulation.topology.names[damage.node]
            if damage.start + MENDED_BY_HAND <= minute < damage.end and name not in named:
                simulation.repair(damage, minute)
                yield Outcome(time=now, node=name, result="repaired")

    def _set_out(self, now: datetime) -> Iterator[Acknowledge]:
        on_duty = self._crews.on_duty.at(now) or 0
        for opened, job in self._open.values():
            if job.urgency == "scheduled" or job.id in self._taken:
                continue
            woken = sum(trip.called_out for trip in self.out)
            all_busy = len(self.out) - woken >= on_duty
            if not all_busy or (woken < self._crews.on_call and (job.urgency == "now" or not on_duty)):
                self._taken.add(job.id)
                free = next(name for n in count(1) if (name := f"crew {n}") not in {trip.crew for trip in self.out})
                ticket, note = f"T-{101 + len(self.out + self.done)}", "woken for it" if all_busy else None
                self.out.append(Trip(job, opened, now, all_busy, free, ticket))
                yield Acknowledge(time=now, decision=job.id, by=free, note=note, ticket=ticket)


def _finish(trip: Trip, simulation: Simulation, now: datetime, minute: int) -> Outcome:
    job, world, index = trip.job, simulation.world, simulation.topology.index
    ends = {index[job.node], index[job.to or job.node]}
    faults: list[TrueDamage | SpanCut] = [cut for cut in world.span_cuts if {cut.node, cut.to} == ends]
    faults += [damage for damage in world.damages if damage.node in ends and job.job != "generator"]
    if fault := next((fault for fault in faults if fault.start < minute < fault.end), None):
        trip.mended = fault._replace(end=minute)
        simulation.repair(fault, minute)
        return Outcome(time=now, node=job.node, result="repaired")
    lineage = simulation.topology.lineage(index[job.node])
    if any(each.node in lineage and each.start <= minute < each.end for each in world.damages):
        return Outcome(time=now, node=job.node, result="upstream")
    mains = (each for each in world.passing if each.kind == "mains" and each.node in ends)
    unpowered = any(each.start <= minute < each.end for each in mains)
    return Outcome(time=now, node=job.node, result="power" if unpowered else "no_fault")
