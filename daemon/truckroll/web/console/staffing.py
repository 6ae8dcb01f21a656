"""The agents to have on the phones. An open decision sets the figures, so that all screens and receivers agree."""

from datetime import datetime

from msgspec import Struct

from truckroll.decisions import Staffing
from truckroll.engine.view import Outlook, View


class Need(Struct):
    start: datetime
    agents: int
    roster: int | None
    short: bool


class Plan(Struct):
    next: Need  # the next 30 minutes
    hours: list[Need]  # the whole shift


def staffing_plan(view: View, outlook: Outlook) -> Plan:
    """An open decision is slow to lower its figures, so the latest forecast alone would often contradict it."""
    decision = next((each for each in view.open_decisions() if isinstance(each, Staffing)), None)
    asked = {hour.start: hour.agents for hour in decision.hours} if decision else {}
    periods = [outlook.next, *outlook.hours]
    figures = [(decision or outlook.next).agents, *(asked.get(hour.start, hour.agents) for hour in outlook.hours)]
    first, *hours = (
        Need(each.start, agents, each.roster, each.probability > 0.5 if each.roster is None else agents > each.roster)
        for each, agents in zip(periods, figures, strict=True)
    )
    return Plan(first, hours)
