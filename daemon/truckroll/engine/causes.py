"""Why a site that is in trouble has no truck, and what would change that."""

from typing import NamedTuple

import numpy as np

from truckroll.engine import candidates
from truckroll.engine.dispatch import Dispatcher
from truckroll.engine.holds import awaits_mains
from truckroll.engine.network import LiveNetwork, is_stale
from truckroll.engine.reasons import Wording, title
from truckroll_models.arrays import Singles
from truckroll_models.fleet import stopping
from truckroll_models.fleet.detectors.base import DARK, UNANSWERED
from truckroll_models.fleet.detectors.habits import AT_ITS_TIME, HEALED_OFTEN
from truckroll_models.fleet.states import DAMAGED, FALSE_SOURCE, NO_MAINS, RAIN, Cause, among

# For each harmless cause: its kind, its states, its words, and what would send a truck all the same.
HARMLESS = (
    ("outage", among(Cause.PASSING, Cause.LONG_PASSING), "an outage that clears by itself", "it lasts"),
    ("shared", among(Cause.SHARED_PASSING), "a shared outage that clears by itself", "it lasts"),
    ("busy", among(Cause.BUSY), "a busy link", "it lasts, or people ring"),
    ("power", NO_MAINS, "a power cut", "it outlasts the power cut, or people ring"),
    ("maintenance", among(Cause.WORK), "maintenance", "it outlasts the work"),
    ("rain", RAIN, "a passing fade, as in rain", "it lasts, or people ring"),
    ("changed", among(Cause.CHANGED, Cause.MOVED), "a change that harms nobody", "packets are lost, or people ring"),
    ("off", among(Cause.SWITCHED_OFF), "switched off", "its owner rings"),
    ("source", FALSE_SOURCE, "a fault of the monitoring", "other sources agree, or people ring"),
)
_UNEXPLAINED = "it lasts or gets worse, or people ring"
_WORTH_NAMING = 0.2  # the chance of a harmless cause
_SOONEST_SECONDS = 300


class Wait(NamedTuple):
    why: str
    probability: float
    threshold: float
    until: float | None = None  # the end of a hold
    about: float | None = None  # when the truck should be due, if nothing changes


def distrust(network: LiveNetwork, site: int) -> str:
    """Why its pings are not believed, if so."""
    fleet, pings = network.fleet, network.fleet.watch.pings
    if not pings.dark_since(site) or fleet.graph.is_cpe[site]:
        return ""
    if not pings.answered[site]:
        return "it has never answered a ping, so its darkness says nothing"
    return "it answers no ping, but seems to carry traffic" if fleet.seen["depth"][site] == UNANSWERED else ""


def dark_above(network: LiveNetwork, site: int) -> int | None:
    """The site above it that has gone dark since, and hides its own trouble."""
    fleet, owner = network.fleet, int(network.fleet.seen["owner"][site])
    is_hidden = site != owner < fleet.graph.sites and fleet.status["blame"][site] != site
    return owner if is_hidden and fleet.seen["depth"][owner] == DARK else None


def why_no_truck(words: Wording, dispatcher: Dispatcher, site: int, belief: Singles, may_promise: bool = True) -> Wait:
    """Without `may_promise` it names no time, unless a ceiling sets one."""
    network, fleet, now = words.network, words.network.fleet, words.now
    at_stake = candidates.stakes(network, sites := np.array([site], np.int32), belief[None])
    odds = min(1.0, float(belief @ DAMAGED)), candidates.thresholds(network, at_stake).item()
    hold = dispatcher.hold(network, site, now)
    if hold and hold.kind != "confirmation":
        return Wait(words.hold(hold, dispatcher.reports.get(network.site_names[site])), *odds, hold.until)
    if is_stale(fleet.seen[site], now):
        return Wait("its results have stopped, so it is judged again when they come or people ring", *odds)
    if doubt := distrust(network, site):
        return Wait(f"{doubt}; one goes if other sources agree, or people ring", *odds)
    if awaits_mains(network, site, now):
        return Wait("one goes if it is out once mains is back, or people ring", *odds)
    if (above := dark_above(network, site)) is not None:
        return Wait(f"{title(network.site_names[above])} above it is out too; one goes if it outlasts that", *odds)
    if network.marks["awaits_company"][site]:
        return Wait("a node that went out with it has one; another goes if that does not explain it", *odds)
    if odds[0] >= odds[1]:
        return Wait("one goes within minutes if it lasts", *odds)
    kind, states, cause, unless = max(HARMLESS, key=lambda each: belief @ each[1])
    if kind == "power" and fleet.watch.mains.lost_since[site]:
        is_up = "" if fleet.seen["depth"][site] == DARK else "it runs on its battery, and "
        return Wait(f"{is_up}one goes if it is out once mains is back, or people ring", *odds)
    if fleet.signs["habit"][site] in (HEALED_OFTEN, AT_ITS_TIME, AT_ITS_TIME + 1) and kind in ("outage", "busy"):
        cause += ", as it has done before"
    how = "is more likely" if belief @ states > odds[0] else "may be only"
    likelier, unless = (f"it {how} {cause}; ", unless) if belief @ states >= _WORTH_NAMING else ("", _UNEXPLAINED)
    due = candidates.waits_end(network, sites, network.subscribers_out(sites)).item()
    fixed = network.policy.dispatch.threshold
    if may_promise and not fixed and (minutes := stopping.minutes_to_wait(fleet, site, at_stake)) is not None:
        # The estimate leaves out what the readings will say, and a wait that has lasted tends to go on.
        due = min(due, now + max(_SOONEST_SECONDS, 60 * minutes, (now - float(fleet.seen["began"][site])) / 2))
    if due < np.inf:
        return Wait(f"{likelier}one goes by about {words.time(max(due, now))} if it lasts", *odds, None, due)
    return Wait(likelier + (f"the threshold is set at {fixed:.0%}" if fixed else f"one goes if {unless}"), *odds)
