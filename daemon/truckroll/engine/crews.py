"""Which jobs are for now, and when the others will begin.

Jobs take equally long, so serving them by the cost of an hour's wait gives the least total. A job that is for now stays
so. A crew is kept free for it for `job_minutes`, but is out only once it has acknowledged the job, until its outcome.
A generator job is worth nothing once the battery is empty, so those go first, by their deadlines.
"""

from bisect import insort
from collections.abc import Iterable
from datetime import datetime
from heapq import heapify, heappop, heappush
from math import floor, inf, log2
from typing import Any, NamedTuple, cast

from truckroll.decisions import Crew, Dispatch
from truckroll.engine.ledger import Ledger
from truckroll.engine.lifecycle import Job
from truckroll.engine.network import LiveNetwork
from truckroll.engine.staffing.calls import next_hour
from truckroll.events import utc
from truckroll.settings.policy import CrewPolicy

_OVERDUE_SECONDS = 1800  # that a crew which is late is expected to need yet
_FORGOTTEN_JOBS = 4  # after so many times the usual, a crew has moved on without a report
_LONGEST_BREAK_SECONDS = 62 * 86_400  # a roster of dates alone may have nobody ever again
_NEXT_IN_LINE = 5  # jobs whose starts are kept close and in order


class Turn(NamedTuple):
    job: Job
    start: float
    crew: Crew | None = None  # of a job that begins now


def on_duty(network: LiveNetwork, crews: CrewPolicy, moment: float) -> int:
    return crews.on_duty.at(datetime.fromtimestamp(moment, network.zone)) or 0


def free_at(job: Job, crews: CrewPolicy, now: float) -> float | None:
    """When the job's crew should be free, if it has one or one is kept for it."""
    end = job.began + 60 * crews.job_minutes
    if job.taken and end <= now < job.began + _FORGOTTEN_JOBS * 60 * crews.job_minutes:
        return now + _OVERDUE_SECONDS
    return end if job.began and end > now else None


def plan(network: LiveNetwork, crews: CrewPolicy, jobs: Iterable[tuple[Job, float]], now: float) -> list[Turn]:
    """Takes jobs with the cost of an hour's wait. Begins those that are for now, and gives the others a start."""
    jobs = list(jobs)
    out = [(job, end) for job, _ in jobs if (end := free_at(job, crews, now))]
    busy, on_call = (
        [end for job, end in out if not job.called_out],
        crews.on_call - sum(job.called_out for job, _ in out),
    )
    heapify(busy)
    back = sorted(end for job, end in out if job.called_out)  # when those who were called out are free
    queue = [(_latest_start(network, job, now), job, cost) for job, cost in jobs if not job.began]
    start, length, turns = now if crews.on_duty.has_anybody else inf, 60 * crews.job_minutes, list[Turn]()
    for latest, job, cost in sorted(queue, key=lambda each: (each[0], -each[2], each[1].sent)):
        horizon = start + _LONGEST_BREAK_SECONDS
        while start < inf and len(busy) >= on_duty(network, crews, start):
            start = min(next_hour(network, start), busy[0] if busy else inf) if start < horizon else inf
            while busy and busy[0] <= start:
                heappop(busy)
        called = now if on_call > 0 else back[0] if back else inf  # when a crew on call could begin it
        is_too_late = start > max(latest, now)
        if called <= max(latest, now) and (is_too_late or cost * (start - called) / 3600 > crews.call_out_cost):
            if on_call > 0:
                job.began, job.called_out, on_call = now, True, on_call - 1
            else:
                back.pop(0)
            insort(back, called + length)
            turns.append(Turn(job, called, "on_call" if job.began else None))
        elif is_too_late:  # only a person can find another crew, so it must page
            job.began = now
            turns.append(Turn(job, now, "none"))
        else:
            job.began = now if start == now else 0
            heappush(busy, start + length)
            turns.append(Turn(job, start, "on_duty" if job.began else None))
    return turns


def _latest_start(network: LiveNetwork, job: Job, now: float) -> float:
    return now if job.at_once else (job.deadline or inf) - 60 * network.policy.dispatch.drive_minutes


def tell_turns(network: LiveNetwork, ledger: Ledger, jobs: dict[str, Job], new: dict[str, dict[str, Any]]) -> None:
    """Adds their turn to the fields of the `new` jobs, and updates the others whose turn has changed."""
    now, team, subjects = ledger.now, network.policy.crews, {id(job): subject for subject, job in jobs.items()}
    assert team is not None
    costs = (new[s]["cost_per_hour"] if s in new else getattr(ledger.open[s], "cost_per_hour", 0) for s in jobs)
    place, ahead = 0, 0.0  # in the queue, and the latest start that those before it have been told
    for job, start, crew in plan(network, team, zip(jobs.values(), costs, strict=True), now):
        subject, place = subjects[id(job)], place + (crew is None)
        turn = {"urgency": "now" if crew else "scheduled", "start": utc(start) if now < start < inf else None}
        if subject in new:
            new[subject] |= turn | {"crew": crew}
        else:
            told = cast(Dispatch, ledger.open[subject])
            was = told.start.timestamp() if told.start else inf
            misleads = _is_well_off(was, start, now, place) or was > _latest_start(network, job, now)
            if told.urgency != turn["urgency"] or (
                was != start and (misleads or (place <= _NEXT_IN_LINE and was < ahead))
            ):
                ledger.update(subject, crew=crew, **turn)
            else:
                start = was
        ahead = max(ahead, start)


def _is_well_off(told: float, start: float, now: float, place: int) -> bool:
    """Each job that closes moves all those behind it. Far back in the queue, a start is therefore told again only when
    the wait has doubled, which keeps the messages in proportion to the jobs."""
    if place <= _NEXT_IN_LINE or told == inf:
        return abs(told - start) > max(900, (min(told, start) - now) / 4)
    return start - told > max(900, told - now)


def remind(ledger: Ledger, crews: CrewPolicy, jobs: dict[str, Job]) -> None:
    """Sends each job for now again until it is acknowledged. The gap doubles, so a silent night brings only a few."""
    for subject, job in jobs.items() if crews.remind_minutes else ():
        if 0 < job.began < ledger.now and not job.taken:
            due = floor(log2(1 + (ledger.now - job.began) / 60 / crews.remind_minutes))
            if due > cast(Dispatch, ledger.open[subject]).reminders:
                ledger.update(subject, reminders=due)
