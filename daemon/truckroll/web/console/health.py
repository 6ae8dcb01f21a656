"""The health of the daemon's feeds and receivers, and the model in use."""

from typing import Literal

from msgspec import Struct

from truckroll.engine.view import Heard, View, duration
from truckroll.events import utc
from truckroll.outputs.sender import Health
from truckroll.settings.daemon import Settings
from truckroll.web.backend import Vitals

State = Literal["ok", "idle", "patchy", "failing"]

_STREAMS = {
    "ping": "Pings",
    "presence": "Subscribers online",
    "session": "Sessions",
    "level": "Levels",
    "link": "Links",
    "power": "Power",
    "call": "Calls",
    "alert": "Weather alerts",
    "schedule": "Maintenance",
}
_ALWAYS_LISTED = ("ping", "call", "alert", "schedule")


class Component(Struct):
    name: str
    state: State
    detail: str


def feeds(settings: Settings, view: View, vitals: Vitals, heard: dict[str, Heard]) -> list[Component]:
    failed = vitals.broker_error
    broker = Component("MQTT broker", "failing" if failed else "ok", failed or f"subscribed at {vitals.broker}")
    streams = [
        _stream(name, view.accepted[kind], heard.get(kind), view.last_step or 0)
        for kind, name in _STREAMS.items()
        if kind in _ALWAYS_LISTED or view.accepted[kind]
    ]
    names = [feed.name for feed in settings.feeds] + [server.name for server in settings.prometheus]
    names += ["queue_log"] if settings.calls.queue_log else []
    # After a restart, only its open notice shows that a feed has failed.
    errors = view.failed_feeds() | vitals.feeds
    names += [name for name, error in errors.items() if error and name != "mqtt"]
    return [broker, *streams, *(_polled(name, errors) for name in dict.fromkeys(names))]


def _polled(name: str, errors: dict[str, str | None]) -> Component:
    if name not in errors:
        return Component(name, "idle", "no answer yet")
    return Component(name, "failing" if errors[name] else "ok", errors[name] or "answering")


def _stream(name: str, received: int, heard: Heard | None, now: float) -> Component:
    if not received:
        return Component(name, "idle", "none received yet")
    if heard and heard.stale and heard.stale < heard.nodes:
        state: State = "failing" if 2 * heard.stale >= heard.nodes else "patchy"
        return Component(name, state, f"stopped at {heard.stale:,} of {heard.nodes:,} nodes")
    if heard and (heard.stale or heard.stopped):
        return Component(name, "failing", f"none for {duration(now - heard.last)}")
    lately = f", the last {duration(now - heard.last)} ago" if heard and now - heard.last >= 120 else ""
    return Component(name, "ok", f"{received:,} received{lately}")


def receiver(health: Health) -> Component:
    counts = {"delivered": health.delivered, "waiting": health.waiting, "given up": health.given_up}
    tally = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    if health.error:
        return Component(health.name, "failing", "; ".join(filter(None, (health.error, tally))))
    return Component(health.name, "ok" if health.delivered else "idle", tally or "nothing sent yet")


def warnings(view: View, vitals: Vitals) -> list[str]:
    """Faults of the daemon itself, because of which the rest of the screen may be wrong."""
    jump, reload_error = vitals.clock_jump, vitals.reload_error
    catching_up = vitals.catching_up and view.now is not None
    found = {
        f"No event is being accepted: {vitals.store_error}": vitals.store_error,
        "Catching up with a backlog. New decisions are held until that is done.": catching_up,
        f"The machine's clock jumped by {duration(abs(jump))}, and is being ignored.": jump,
        f"The last reload was refused, so the old settings hold: {reload_error}": reload_error,
    }
    return [warning for warning, holds in found.items() if holds]


def model_in_use(vitals: Vitals) -> dict[str, object]:
    model, last = vitals.model, vitals.last_training
    return {
        "version": model.version,
        "source": model.source,
        "created": utc(model.created),
        "score": model.score,
        "changes": model.changes.splitlines(),
        "training_now": vitals.training_now,
        "last_training": last and {"finished": utc(last.finished), "result": last.result, "detail": last.detail},
    }
