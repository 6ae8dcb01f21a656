"""The calls to expect and the agents for them, on one basis for every screen and receiver."""

from typing import Any

from msgspec.structs import asdict

from truckroll.decisions import Decision, Shift, Staffing
from truckroll.engine.staffing import Outlook
from truckroll.engine.staffing.periods import Period


def staffing_plan(outlook: Outlook, open_decisions: list[Decision]) -> dict[str, Any]:
    """An open decision follows the forecast only in large steps, so its figures take the place of the forecast's."""
    decision = next((each for each in open_decisions if isinstance(each, Staffing)), None)
    asked = {hour.start: hour for hour in decision.hours} if decision else {}
    return asdict(outlook) | {
        "next": _need(outlook.next, decision),
        "hours": [_need(hour, asked.get(hour.start)) for hour in outlook.hours],
        "easing": decision is not None and outlook.next.agents < decision.agents,
    }


def _need(period: Period, told: Staffing | Shift | None) -> dict[str, Any]:
    basis, roster = told or period, period.roster
    return {
        "start": period.start,
        "minutes": period.minutes,
        "usual_calls": period.usual_calls,
        "roster": roster,
        "limit": period.limit,
        "expected_calls": basis.expected_calls,
        "low": None if told else period.low,
        "high": None if told else period.high,
        "probability": None if isinstance(basis, Shift) else basis.probability,
        "agents": basis.agents,
        "short": basis.expected_calls > period.limit if roster is None else basis.agents > roster,
    }
