"""Decisions and records as lines of a log, for people."""

from datetime import tzinfo

from truckroll.decisions import Decision, Forecast, Outage
from truckroll.engine.reasons import count, duration
from truckroll.outputs import wording


def line(item: Decision | Forecast | Outage, zone: tzinfo, before: Decision | None = None) -> str:
    """`before` is the last message of the same decision."""
    match item:
        case Forecast():
            time, text = item.time, f"{count(item.expected_calls, 'call')} expected in the next 30 min"
        case Outage():
            lasted = f"for {duration((item.end - item.start).total_seconds())}" if item.end else "and still out"
            who = count(item.subscribers, "subscriber")
            text = wording.one_line(f"Outage at {wording.place(item)}: {who} out {lasted} (cause: {item.cause})")
            time = item.start
        case _:
            is_update = item.status == "updated" and not (before and wording.needs_new_action(item, before))
            heading = wording.headline(wording.heading(item, as_update=is_update), [item])
            said = wording.line(item, zone).removeprefix(f"{getattr(item, 'node', '')}: ")  # the heading names it
            time, text = item.time, f"{heading}: {said}"
    return f"{time.astimezone(zone):%Y-%m-%d %H:%M}  {text}"
