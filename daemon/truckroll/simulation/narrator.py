"""Tells what really happens to the demo's network, beside what the daemon decides about it."""

from collections.abc import Iterable
from datetime import datetime

from rich.console import Console
from rich.text import Text

from truckroll.decisions import Decision, Dispatch, Staffing
from truckroll.simulation.recording import Recording

_BEGINS = {
    "outage": "{node} goes dark ({subscribers:,.0f} subscribers). It will come back by itself.",
    "maintenance": "{node} goes dark for planned work.",
    "congestion": "Congestion in {node}: all its nodes lose packets.",
    "storm": "A storm hits {node}.",
    "cut": "A cable is cut at {node} ({subscribers:,.0f} subscribers). It will stay down.",
    "degraded": "Damage at {node} makes it lose some packets.",
    "silent": "Damage at {node} upsets subscribers, but it still answers every ping.",
}
_ENDS = {
    "outage": "{node} is back after a brief outage of {minutes} min: {trucks}.",
    "maintenance": "{node} is back after {minutes} min of planned work: {trucks}.",
    "congestion": "The congestion in {node} is over after {minutes} min: {trucks}.",
    "storm": "The storm has left {node}.",
}
_REPAIRED = "{node} is repaired after {minutes} min: {trucks}."


class Narrator:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._trucks: list[Dispatch] = []

    def tell_minute(self, recording: Recording, minute: int) -> None:
        world, time = recording.world, recording.time(minute)
        topology = world.network.topology
        for what, windows in (
            ("A weather warning is issued", world.alerts),
            ("Maintenance is announced", world.schedules),
        ):
            for node, announced, start, end in windows:
                if announced == minute:
                    hours = f"{recording.time(start):%a %H:%M} to {recording.time(end):%H:%M}"
                    self._say(time, "network", f"{what} for {topology.names[node]}, {hours}.")
        for node, start, end, kind in (*world.passing, *(damage[:4] for damage in world.damages)):
            if minute in (start, end):
                nodes = topology.names[topology.below(node)]
                trucks = sum(truck.node in nodes and truck.time > recording.time(start) for truck in self._trucks)
                sentence = (_BEGINS[kind] if minute == start else _ENDS.get(kind, _REPAIRED)).format(
                    node=topology.names[node],
                    subscribers=topology.behind[node],
                    minutes=end - start,
                    trucks={0: "no truck was sent", 1: "one truck was sent"}.get(trucks, f"{trucks} trucks were sent"),
                )
                self._say(time, "network", sentence)

    def tell_decisions(self, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            if decision.status == "resolved":
                self._say(decision.time, "resolved", f"{decision.kind}: {decision.reason}", "green")
            elif decision.status == "updated":
                continue
            elif isinstance(decision, Dispatch):
                self._trucks = [*self._trucks[-200:], decision]
                order = f"Send a truck to {decision.node}, P(damage) {decision.probability:.0%}"
                self._say(decision.time, "DISPATCH", f"{order}: {decision.reason}", "bold red")
            elif isinstance(decision, Staffing):
                order = f"Put {decision.agents} agents on the phones"
                self._say(decision.time, "STAFFING", f"{order}: {decision.reason}", "bold magenta")
            else:
                self._say(decision.time, "NOTICE", decision.reason, "yellow")

    def _say(self, time: datetime, speaker: str, sentence: str, style: str = "cyan") -> None:
        self._console.print(Text.assemble(f"{time:%H:%M}  ", (f"{speaker:8}", style), "  ", sentence))
