"""A page in plain words, for the receivers that people read."""

from truckroll.decisions import Decision, Dispatch, Notice, Staffing
from truckroll.outputs.channel import Page

MAX_LINES = 20
MAX_LINE_LENGTH = 1000


def incident(decision: Decision) -> str:
    """A decision outside any incident is one of its own."""
    return decision.id if isinstance(decision, Staffing) else decision.incident or decision.id


def is_open(page: Page) -> bool:
    return any(decision.status != "resolved" for decision in page)


def foremost(page: Page) -> Page:
    """What a reader should hear of: the open decisions while there are any, and trucks ahead of notices."""
    current = [decision for decision in page if decision.status != "resolved"] or page
    return [decision for decision in current if isinstance(decision, Dispatch)] or current


def headline(page: Page) -> str:
    first, *others = foremost(page)
    more = f" and {len(others):,} more" if others else ""
    match first:
        case Dispatch():
            text = f"Send {'trucks' if others else 'a truck'} to {first.node}{more}"
            over = f"Resolved: dispatch to {first.node}{more}"
        case Staffing():
            text, over = f"Have {first.agents:,} agents on the phones", "Resolved: call for more agents"
        case Notice():
            text = f"Notice for {first.node}{more}" if first.node else "Notice"
            over = f"Resolved: n{text[1:]}"
    return _one_line(text if is_open(page) else over)


def description(page: Page) -> str:
    """A line for each decision."""
    decisions = foremost(page)
    lines = [_one_line(_explain(decision)) for decision in decisions[:MAX_LINES]]
    if len(decisions) > MAX_LINES:
        lines.append(f"… and {len(decisions) - MAX_LINES:,} more")
    return "\n".join(lines)


def _explain(decision: Decision) -> str:
    if not isinstance(decision, Dispatch):
        return decision.reason
    text = decision.reason if decision.node in decision.reason else f"{decision.node}: {decision.reason}"
    if decision.status == "resolved":
        return text
    facts = [f"damage {decision.probability:.0%}", *(f"{key}: {value}" for key, value in decision.details.items())]
    return f"{text} ({'; '.join(facts)})"


def _one_line(text: str) -> str:
    """A name with a line break in it must not pass for a line of ours."""
    line = " ".join(text.split())
    return line if len(line) <= MAX_LINE_LENGTH else line[: MAX_LINE_LENGTH - 1] + "…"
