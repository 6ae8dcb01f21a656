"""Which jobs are for now, and when the others will begin.

Jobs take equally long, so serving them by the cost of an hour's wait gives the least total. A job that is for now stays
so. It holds a crew for `job_minutes` whether or not anyone acknowledges it, and once taken until its outcome.
A generator job is worth nothing once the battery is empty, so those go first, by their deadlines.
"""

from bisect import insort
from collections.abc import Iterable
from datetime import datetime
from heapq import heapify, heappop, heappush
from math import inf
from typing import Any

from truckroll.engine.ledger import Ledger
from truckroll.engine.lifecycle import Job
from truckroll.engine.network import LiveNetwork
from truckroll.engine.staffing.calls import next_hour
from truckroll.events import utc
from truckroll.settings.policy import CrewPolicy

_OVERDUE_SECONDS = 1800  # that a crew which is late is expected to need yet
_FORGOTTEN_JOBS = 4  # after so many times the usual, a crew has moved on without a report
_LONGEST_BREAK_SECONDS = 62 * 86_400  # a roster of dates alone may have nobody ever again


def on_duty(network: LiveNetwork, crews: CrewPolicy, moment: float) -> int:
    return crews.on_duty.at(datetime.fromtimestamp(moment, network.zone)) or 0


def free_at(job: Job, crews: CrewPolicy, now: float) -> float | None:
    """When the job's crew should be free, if it has one."""
    end = job.began + 60 * crews.job_minutes
    if job.taken and end <= now < job.began + _FORGOTTEN_JOBS * 60 * crews.job_minutes:
        return now + _OVERDUE_SECONDS
    return end if job.began and end > now else None


def plan(
    network: LiveNetwork, crews: CrewPolicy, jobs: Iterable[tuple[Job, float]], now: float
) -> list[tuple[Job, float]]:
    """Takes jobs with the cost of an hour's wait. Begins those that are for now, and gives the others a start."""
    jobs = list(jobs)
    out = [(job, end) for job, _ in jobs if (end := free_at(job, crews, now))]
    busy, on_call = (
        [end for job, end in out if not job.called_out],
        crews.on_call - sum(job.called_out for job, _ in out),
    )
    heapify(busy)
    back = sorted(end for job, end in out if job.called_out)  # when those who were called out are free
    waiting = ((job, cost) for job, cost in jobs if not job.began)
    queue = sorted(waiting, key=lambda each: (each[0].deadline or inf, -each[1], each[0].sent))
    start, starts = now if crews.on_duty.has_anybody else inf, []
    for job, cost in queue:
        horizon = start + _LONGEST_BREAK_SECONDS
        while start < inf and len(busy) >= on_duty(network, crews, start):
            start = min(next_hour(network, start), busy[0] if busy else inf) if start < horizon else inf
            while busy and busy[0] <= start:
                heappop(busy)
        is_too_late = bool(job.deadline) and start > job.deadline - 60 * network.policy.dispatch.drive_minutes
        if start > now and on_call > 0 and (is_too_late or cost * (start - now) / 3600 > crews.call_out_cost):
            job.began, job.called_out, on_call = now, True, on_call - 1
            insort(back, now + 60 * crews.job_minutes)
        elif start > now and is_too_late:  # no crew can make it, and only a person can find another
            job.began = now
        elif back and cost * (start - back[0]) / 3600 > crews.call_out_cost:
            starts.append((job, again := back.pop(0)))
            insort(back, again + 60 * crews.job_minutes)
            continue
        elif start < inf:
            job.began = now if start == now else 0
            heappush(busy, start + 60 * crews.job_minutes)
        starts.append((job, job.began or start))
    return starts


def tell_turns(network: LiveNetwork, ledger: Ledger, jobs: dict[str, Job], new: dict[str, dict[str, Any]]) -> None:
    """Adds their turn to the fields of the `new` jobs, and updates the others whose turn has changed."""
    now, team, subjects = ledger.now, network.policy.crews, {id(job): subject for subject, job in jobs.items()}
    assert team is not None
    costs = (new[s]["cost_per_hour"] if s in new else getattr(ledger.open[s], "cost_per_hour", 0) for s in jobs)
    latest = 0.0  # of the starts that those ahead in the queue have been given
    for job, start in plan(network, team, zip(jobs.values(), costs, strict=True), now):
        turn = {"urgency": "now" if job.began else "scheduled", "start": utc(start) if now < start < inf else None}
        if (subject := subjects[id(job)]) in new:
            new[subject] |= turn
        elif _turn_has_changed(ledger.open[subject], turn["urgency"], start, now, latest):
            ledger.update(subject, **turn)
        told = turn["start"] if subject in new else getattr(ledger.open[subject], "start", None)
        latest = max(latest, told.timestamp() if isinstance(told, datetime) else 0)


def _turn_has_changed(told: Any, urgency: object, start: float, now: float, ahead: float) -> bool:
    """A start is a guess, and is told again only when it is well off, or no longer after those of the jobs `ahead`."""
    was = told.start.timestamp() if told.start else inf
    near = ahead < was and abs(was - start) <= max(900, (min(was, start) - now) / 4)
    return told.urgency != urgency or (was != start and not near)
