"""Scores each side of the comparison, and prints the result."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from textwrap import fill
from zoneinfo import ZoneInfo

from msgspec import Struct

from truckroll.comparison.history import History
from truckroll.comparison.judge import VERDICTS, Judge, Verdict
from truckroll.decisions import Dispatch
from truckroll.events import utc
from truckroll.learning.bill import Bill, Truck

_WIDTH = 100


class JudgedTruck(Struct):
    time: datetime
    node: str
    verdict: Verdict
    wait_minutes: float | None


class Score(Struct):
    name: str
    trucks: int
    verdicts: dict[Verdict, int]
    faults_missed: int
    median_wait_minutes: float | None
    subscriber_hours: float
    wasted_truck_cost: float
    waiting_cost: float
    cost: float
    cost_if_unconfirmed_wasted: float  # only the faults that crews confirmed count
    dispatches: list[JudgedTruck]


class Comparison(Struct):
    faults: int
    faults_confirmed: int
    lasting_minutes: float
    truck_cost: float
    subscriber_hour_cost: float
    sides: list[Score]


def compare(history: History, lasting: float) -> Comparison:
    judge, costs = Judge(history, lasting), history.engine.policy.dispatch
    ends = {job.id: job.time.timestamp() for job in history.dispatches if job.status == "resolved"}
    jobs = (job for job in history.dispatches if job.status == "open")
    ours = [(Truck.of(job, ends.get(job.id, math.inf)), _verdict_if_nobody_out(job)) for job in jobs]
    scores = [_score("truckroll", ours, judge, costs.truck_cost)]
    for name, rule in history.rules.items():
        scores.append(_score(f"for: {name}", [(truck, "served") for truck in rule.trucks], judge, costs.truck_cost))
    confirmed = sum(fault.confirmed for fault in judge.faults)
    return Comparison(len(judge.faults), confirmed, lasting / 60, costs.truck_cost, costs.subscriber_hour_cost, scores)


def _verdict_if_nobody_out(job: Dispatch) -> Verdict:
    """A job can be right with nobody out: for packet loss, a fallen level, a span of a ring, or a battery."""
    return "generator" if job.job == "generator" else "span" if job.to else "unconfirmed"


def _score(name: str, trucks: list[tuple[Truck, Verdict]], judge: Judge, truck_cost: float) -> Score:
    """Each truck comes with its verdict for the case that nobody was out."""
    repairs = [(truck, verdict) for truck, verdict in trucks if verdict != "generator"]
    bill, nobody_out = Bill(judge.faults, (truck for truck, _ in repairs)), dict(repairs)

    def judged(truck: Truck, verdict: Verdict, wait: float | None = None) -> JudgedTruck:
        return JudgedTruck(utc(truck.time), str(truck.nodes[0]), verdict, wait)

    every = [judged(truck, verdict) for truck, verdict in trucks if verdict == "generator"]
    for truck, faults in bill.needed:
        wait = max((bill.waited(fault) / 60 for fault in faults if fault.out), default=None)
        every.append(judged(truck, "needed" if any(fault.confirmed for fault in faults) else "likely", wait))
    every += [judged(truck, "repeat") for truck in bill.repeats]
    every += [judged(truck, judge.why_not(truck, nobody_out[truck])) for truck in bill.unmatched]
    counts = Counter(each.verdict for each in every)
    waits = [each.wait_minutes for each in every if each.wait_minutes is not None]
    wasted = truck_cost * sum(count for verdict, count in counts.items() if VERDICTS[verdict].startswith("wasted"))
    confirmed_waiting = sum(hours * fault.hourly_cost for fault, hours in bill.hours.items() if fault.confirmed)
    return Score(
        name=name,
        trucks=len(every),
        verdicts={verdict: counts[verdict] for verdict in VERDICTS},
        faults_missed=len(judge.faults) - len(bill.answered),
        median_wait_minutes=statistics.median(waits) if waits else None,
        subscriber_hours=bill.subscriber_hours,
        wasted_truck_cost=wasted,
        waiting_cost=bill.waiting_cost,
        cost=wasted + bill.waiting_cost,
        cost_if_unconfirmed_wasted=wasted + confirmed_waiting + (counts["likely"] + counts["unconfirmed"]) * truck_cost,
        dispatches=sorted(every, key=lambda each: (each.time, each.node)),
    )


def summary(comparison: Comparison) -> str:
    sides = comparison.sides
    figures: dict[str, list[float | None]] = {
        "trucks": [side.trucks for side in sides],
        **{
            f"  {label}": [side.verdicts[verdict] for side in sides]
            for verdict, label in VERDICTS.items()
            if verdict == "needed" or any(side.verdicts[verdict] for side in sides)
        },
        f"faults missed, of {comparison.faults:,}": [side.faults_missed for side in sides],
        "median wait for a truck, min": [side.median_wait_minutes for side in sides],
        "subscriber-hours of waiting": [side.subscriber_hours for side in sides],
        "cost": [side.cost for side in sides],
        f"  wasted trucks, at {comparison.truck_cost:g}": [side.wasted_truck_cost for side in sides],
        f"  subscriber-hours, at {comparison.subscriber_hour_cost:g}": [side.waiting_cost for side in sides],
        "cost if only crews are believed": [side.cost_if_unconfirmed_wasted for side in sides],
    }
    rows = [["", *(side.name for side in sides)]]
    rows += [[label, *("-" if each is None else f"{each:,.0f}" for each in row)] for label, row in figures.items()]
    method = (
        f"How this was judged: a crew's outcome confirms {comparison.faults_confirmed:,} of the {comparison.faults:,} "
        "faults. A fault with no outcome is only likely: truckroll's own model takes it for damage, and it lasted "
        f"{comparison.lasting_minutes:g} min (--lasting) or more, but so do most power cuts. The last row counts those "
        "as no faults, and all likely and unconfirmed trucks as wasted. An outage that ended sooner with no outcome "
        "counts as recovered unaided, which is wrong if a crew mended it that fast. Waiting is billed for those "
        "without service, until the truck is sent and for 3 hours at most. The rule fires when no ping is answered or "
        "nobody is online, and is held back by maintenance, mutes and a dark node above."
    )
    return "\n".join([*_aligned(rows, text_columns=1), "", fill(method, _WIDTH, break_on_hyphens=False)])


def listing(comparison: Comparison, zone: ZoneInfo) -> str:
    """Every truck of every side, in order of time."""
    rows = sorted(
        [
            f"{truck.time.astimezone(zone):%Y-%m-%d %H:%M}",
            truck.node,
            side.name,
            VERDICTS[truck.verdict],
            "" if truck.wait_minutes is None else f"{truck.wait_minutes:.0f}",
        ]
        for side in comparison.sides
        for truck in side.dispatches
    )
    titles = [f"time ({zone})", "node", "sent by", "verdict", "wait, min"]
    return "\n".join(_aligned([titles, *rows], text_columns=4))


def _aligned(rows: list[list[str]], text_columns: int) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(widths[i]) if i < text_columns else cell.rjust(widths[i]) for i, cell in enumerate(row))
        yield "   ".join(cells).rstrip()
