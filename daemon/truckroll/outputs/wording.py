"""Decisions in plain words, for the receivers that people read."""

from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import get_args

from truckroll.decisions import ACTION_TOPIC, Action, Decision, Dispatch, Notice, Outage, Severity, Staffing

SEVERITIES = get_args(Severity)  # from the mildest
MAX_LINE_LENGTH = 1000
AGENTS_GROWTH = 1.25  # a staffing update asks for new action when the agents have grown by this factor
_ACTIONS_SHOWN = 2
_CREW_WARNINGS = {"on_call": "Wake the crew on call. ", "none": "No crew is free in time. "}


def carries_an_action(decision: Decision) -> bool:
    """Such a notice resolves at once, which is no news to a reader."""
    return isinstance(decision, Notice) and decision.topic == ACTION_TOPIC


def describe_action(action: Action) -> str:
    """For example: ana acknowledged it (ticket 4711): on my way."""
    ticket, note = f" (ticket {action.ticket})" if action.ticket else "", f": {action.note}" if action.note else ""
    return f"{action.by or 'an operator'} {action.text}{ticket}{note}"


def is_scheduled(decision: Decision) -> bool:
    return isinstance(decision, Dispatch) and decision.urgency == "scheduled"


def reminders(decision: Decision) -> int:
    return decision.reminders if isinstance(decision, Dispatch) else 0


def severity(decision: Decision) -> Severity:
    if isinstance(decision, Notice):
        return decision.severity or "info"
    return "critical" if isinstance(decision, Dispatch) and not is_scheduled(decision) else "warning"


def needs_new_action(now: Decision, then: Decision) -> bool:
    """Whether an update asks for something that nobody has been asked for yet."""
    if isinstance(now, Staffing) and isinstance(then, Staffing):
        grown = now.agents >= max(then.agents * AGENTS_GROWTH, then.agents + 2)
        return grown or (then.acknowledged and not now.acknowledged)
    if isinstance(now, Notice) and isinstance(then, Notice):
        return SEVERITIES.index(severity(now)) > SEVERITIES.index(severity(then))
    is_due = (is_scheduled(then) and not is_scheduled(now)) or reminders(now) > reminders(then)
    return is_due and not now.acknowledged


def heading(decision: Decision, *, as_update: bool = False) -> str:
    """What a reader is to do or to know, with `{}` for the place or the number of agents."""
    match decision:
        case Dispatch(job="generator"):
            order, matter = "Send a generator to {}", "generator for {}"
        case Dispatch():
            order, matter = "Send a truck to {}", "dispatch to {}"
        case Staffing():
            order = "Have {} agents on the phones"
            matter = "call for more agents" if decision.status == "resolved" else "call for {} agents"
        case Notice():
            order, matter = ("Notice for {}", "notice for {}") if decision.node else ("Notice", "notice")
    if decision.status == "resolved":
        return f"Resolved: {matter}"
    if decision.acknowledged:
        return f"Acknowledged: {matter}"
    if is_scheduled(decision):
        return f"Scheduled: {matter}"
    crew = _CREW_WARNINGS.get(decision.crew or "", "") if isinstance(decision, Dispatch) else ""
    reminder = "Not acknowledged yet. " if reminders(decision) else ""
    return reminder + crew + (f"Update: {matter}" if as_update else order)


def headline(heading: str, decisions: Sequence[Decision]) -> str:
    first, *others = decisions
    text = heading.replace("a truck", "trucks") if others else heading
    text = text.format(f"{first.agents:,}" if isinstance(first, Staffing) else place(first))
    return one_line(f"{text} and {len(others):,} more" if others else text)


def place(item: Dispatch | Notice | Outage) -> str:
    if not isinstance(item, Notice) and item.to:
        return f"the span from {item.node} to {item.to}"
    return item.node or ""


def line(decision: Decision, zone: tzinfo) -> str:
    """Why, what has changed since, and what a reader needs in order to act."""
    text, facts = decision.reason, []
    match decision:
        case Dispatch():
            if decision.latest and decision.status != "resolved":
                text = f"{text.removesuffix('.')}. Latest: {decision.latest}"
            text = text if decision.node in text else f"{decision.node}: {text}"
            facts += [f"damage {decision.probability:.0%}"] if decision.job != "generator" else []
            if decision.start and is_scheduled(decision):
                facts.append(f"starts about {_clock(decision.start, zone)}")
            facts += [f"{key}: {value}" for key, value in decision.details.items()]
        case Notice(until=datetime() as until):
            facts.append(f"until {_clock(until, zone)}")
    text = f"{text} ({'; '.join(facts)})" if facts and decision.status != "resolved" else text
    parts = [
        *([] if carries_an_action(decision) else [text]),
        *map(describe_action, decision.actions[-_ACTIONS_SHOWN:]),
    ]
    return " | ".join(map(one_line, parts))


def one_line(text: str) -> str:
    """A name with a line break in it must not pass for a line of ours."""
    flat = " ".join(text.split())
    return flat if len(flat) <= MAX_LINE_LENGTH else flat[: MAX_LINE_LENGTH - 1] + "…"


def _clock(time: datetime, zone: tzinfo) -> str:
    return f"{time.astimezone(zone):%a %H:%M %Z}"
