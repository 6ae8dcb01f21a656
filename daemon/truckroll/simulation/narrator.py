"""Tells what really happens to the demo's network, beside what the daemon decides about it."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby

from rich.console import Console
from rich.text import Text

from truckroll.decisions import Decision, Dispatch, Staffing
from truckroll.outputs.wording import carries_an_action, describe_action
from truckroll.simulation.crews import FieldTeam
from truckroll.simulation.recording import Recording

_BEGINS = {
    "outage": "{node} goes dark ({subscribers:,.0f} subscribers). It will come back by itself.",
    "maintenance": "{node} goes dark for planned work.",
    "congestion": "Congestion in {node}: all its nodes lose packets.",
    "storm": "A storm hits {node}.",
    "mains": "Mains fails around {node}.",
    "cut": "A cable is cut at {node} ({subscribers:,.0f} subscribers). It will stay down.",
    "degraded": "Damage at {node} makes it lose some packets.",
    "silent": "A branch breaks past {node} ({subscribers:,.0f} subscribers). It answers every ping, and only {sign}.",
    "span": "The span {node} is cut. The ring keeps everybody online.",
}
_ENDS = {
    "outage": "{node} is back after a brief outage of {minutes} min: {trucks}.",
    "maintenance": "{node} is back after {minutes} min of planned work: {trucks}.",
    "congestion": "The congestion in {node} is over after {minutes} min: {trucks}.",
    "storm": "The storm has left {node}.",
    "mains": "Mains is back around {node} after {minutes} min: {trucks}.",
    "span": "The span {node} is repaired after {minutes} min: {trucks}.",
}
_REPAIRED = "{node} is repaired after {minutes} min: {trucks}."


class Narrator:
    def __init__(self, console: Console, team: FieldTeam) -> None:
        self._console, self._team = console, team
        self._urgencies: dict[str, str | None] = {}

    def tell_minute(self, recording: Recording, minute: int) -> None:
        world, time = recording.world, recording.time(minute)
        for trip in self._team.out:
            if trip.start == time:
                who = "The crew on call is woken, and" if trip.called_out else "A crew"
                self._say(time, "crews", f"{who} sets out for {_site(trip.job)}.", "blue")
        announcements = {"A weather warning is issued": world.alerts, "Maintenance is announced": world.schedules}
        for what, windows in announcements.items():
            for node, announced, start, end in windows:
                if announced == minute:
                    hours = f"{recording.time(start):%a %H:%M} to {recording.time(end):%H:%M}"
                    self._say(time, "network", f"{what} for {world.network.topology.names[node]}, {hours}.")
        for sentence in self._happenings(recording, minute):
            self._say(time, "network", sentence)

    def tell_decisions(self, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            if carries_an_action(decision):
                if decision.status == "open":
                    self._say(decision.time, "operator", describe_action(decision.actions[0]), "blue")
            elif decision.status == "resolved":
                self._urgencies.pop(decision.id, None)
                self._say(decision.time, "resolved", f"{decision.kind}: {decision.reason}", "green")
            elif isinstance(decision, Dispatch):
                if self._urgencies.get(decision.id, "") != decision.urgency:
                    self._urgencies[decision.id] = decision.urgency
                    self._tell_job(decision)
            elif decision.status == "updated":
                continue
            elif isinstance(decision, Staffing):
                order = f"Put {decision.agents} agents on the phones"
                self._say(decision.time, "STAFFING", f"{order}: {decision.reason}", "bold magenta")
            else:
                self._say(decision.time, "NOTICE", decision.reason, "yellow")

    def _tell_job(self, job: Dispatch) -> None:
        what = f"a {'generator' if job.job == 'generator' else 'truck'} to {_site(job)}"
        why = f", P(damage) {job.probability:.0%}" if job.job != "generator" else ""
        why += f": {job.reason}" if job.status == "open" else ""
        if job.urgency == "scheduled":
            when = f" for {job.start:%a %H:%M}" if job.start else ""
            self._say(job.time, "QUEUED", f"Schedule {what}{when}{why}", "red")
        else:
            self._say(job.time, "DISPATCH", f"Send {what}{why}", "bold red")

    def _happenings(self, recording: Recording, minute: int) -> Iterator[str]:
        world = recording.world
        topology, equipment = world.network.topology, world.network.equipment

        def told(kind: str, nodes: list[int], start: int, end: int, subscribers: float = 0) -> str:
            names = [topology.names[node] for node in nodes]
            sites = {name for node in nodes for name in topology.names[topology.below(node)]}
            trips = (trip for trip in self._team.done + self._team.out if trip.start > recording.time(start))
            trucks = sum(trip.job.node in sites and bool(trip.job.to) == (kind == "span") for trip in trips)
            return (_BEGINS[kind] if minute == start else _ENDS.get(kind, _REPAIRED)).format(
                node=" to ".join(names) if kind == "span" else ", ".join(names),
                subscribers=subscribers,
                sign="its count falls" if equipment and equipment.counted[nodes[0]] else "callers tell of it",
                minutes=end - start,
                trucks={0: "no truck was sent", 1: "one truck was sent"}.get(trucks, f"{trucks} trucks were sent"),
            )

        passing = (each for each in world.passing if minute in (each.start, each.end))
        for (start, end, kind), together in groupby(passing, lambda each: each[1:]):
            nodes = [each.node for each in together]
            yield told(kind, nodes, start, end, topology.behind[nodes].sum())
        for node, start, end, mode, affected in world.damages:
            if minute in (start, end):
                yield told(mode, [node], start, end, affected)
        for node, start, end, to in world.span_cuts:
            if minute in (start, end):
                yield told("span", [to, node], start, end)

    def _say(self, time: datetime, speaker: str, sentence: str, style: str = "cyan") -> None:
        self._console.print(Text.assemble(f"{time:%H:%M}  ", (f"{speaker:8}", style), "  ", sentence))


def _site(job: Dispatch) -> str:
    return f"the span {job.node} to {job.to}" if job.to else job.node
