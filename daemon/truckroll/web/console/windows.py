"""Maintenance windows, weather alerts and holds, as the lists show them."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import asdict

from truckroll.engine.view import LONGEST_WINDOW_SECONDS, Hold, View, Window
from truckroll.events import utc
from truckroll.web.console.paging import Page, Paging


def coming_windows(windows: Iterable[Window], kind: str, now: float, paging: Paging) -> Page[dict[str, Any]]:
    """Those that have yet to end, the earliest first."""
    page = paging.of(sorted((each for each in windows if each.kind == kind and each.end > now), key=lambda w: w.start))
    return Page(page.total, [_window(each, now) for each in page.items])


def _window(it: Window, now: float) -> dict[str, Any]:
    too_long = it.kind == "schedule" and it.end - it.start > LONGEST_WINDOW_SECONDS
    return asdict(it) | {"start": utc(it.start), "end": utc(it.end), "in_force": it.start <= now, "too_long": too_long}


def holds_in_force(view: View, holds: Iterable[Hold], now: float, paging: Paging) -> Page[dict[str, Any]]:
    """Sorted by their ends. `under` is a mute on a node above, which would still apply if this hold were lifted."""
    page = paging.of(sorted((each for each in holds if each.until > now), key=lambda hold: (hold.until, hold.node)))
    topology, mutes = view.topology, {hold.node: hold for hold in view.holds() if hold.kind == "mute"}

    def shown(hold: Hold) -> dict[str, Any]:
        above = (mutes.get(topology.names[node]) for node in topology.lineage(topology.index[hold.node])[:-1])
        under = max(filter(None, above), key=lambda mute: mute.until, default=None)
        mute_above = under and {"node": under.node, "until": utc(under.until)}
        return asdict(hold) | {"until": utc(hold.until), "under": mute_above}

    return Page(page.total, list(map(shown, page.items)))
