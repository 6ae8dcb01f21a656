"""The only reasons for which a truck that is due does not go. Each is an operator's reason, and has an end."""

from typing import Literal, NamedTuple

from msgspec import Struct

from truckroll.engine.network import LiveNetwork
from truckroll_models.fleet.detectors.base import DARK, LOSSY
from truckroll_models.fleet.detectors.symptoms import FLAPPING, LEFT_BEHIND

CONFIRM_MINUTES = 5  # before this, no symptom is worth a truck
_CONFIRM_LOSS_MINUTES = 7
_FOLLOW_SECONDS = 600  # that the nodes of one job get to come back after its repair
_RINGING_SHARE = 0.005  # of subscribers in an hour: ten times an ordinary hour's, and a tenth of an outage's
CALLERS_COUNT_SECONDS = 12 * 3600
_NEW_TROUBLE_SECONDS = 600  # what begins so long after a report is not what the crew saw
LONGEST_WINDOW_SECONDS = 72 * 3600  # a longer one only says that work will happen at some time
# After a first report. Each further one on the same trouble doubles it, up to `hold_hours`.
REPORT_SECONDS = {"repaired": 1800, "no_fault": 7200, "power": 1800, "upstream": 7200}


class Hold(NamedTuple):
    kind: Literal["mute", "maintenance", "crew", "confirmation"]
    node: str  # that it was laid on
    until: float


class Report(Struct):
    """What the last crew at a site found."""

    result: str
    time: float
    held_until: float
    crews: int = 1  # that have been there for this trouble


def operators_hold(network: LiveNetwork, site: int, now: float) -> Hold | None:
    """A mute or a maintenance window, at the site or above it."""
    facts = network.facts
    if not facts.muted_until and not facts.windows.versions:
        return None
    names, grace = network.names_above(site), 60 * CONFIRM_MINUTES
    holds = [Hold("mute", name, facts.muted_until[name]) for name in names if name in facts.muted_until]
    for cover in facts.windows.over(names, now - grace, now + 1):
        if cover.kind == "schedule" and cover.end - cover.start <= LONGEST_WINDOW_SECONDS:
            holds.append(Hold("maintenance", cover.node, cover.end + grace))
    return max((hold for hold in holds if hold.until > now), key=lambda hold: hold.until, default=None)


def hold_on(network: LiveNetwork, site: int, now: float, report: Report | None, confirmed: bool = False) -> Hold | None:
    if hold := operators_hold(network, site, now):
        return hold
    name = network.site_names[site]
    is_same_trouble = report is not None and network.fleet.seen["since"][site] < report.time + _NEW_TROUBLE_SECONDS
    if report and is_same_trouble and (until := _held_until(network, site, report, now)) > now:
        return Hold("crew", name, until)
    if confirmed or (confirmed_at := _unconfirmed_until(network, site, now)) is None:
        return None
    return Hold("confirmation", name, max(confirmed_at, now + network.policy.step_seconds))


def _unconfirmed_until(network: LiveNetwork, site: int, now: float) -> float | None:
    """None once its trouble has lasted for two rounds of results or, where those show nothing, people have rung."""
    fleet, seen = network.fleet, network.fleet.seen[site]
    heard_at, interval = float(seen["heard_at"]), float(seen["interval"])
    is_silent = heard_at > 0 and now - heard_at > 2 * max(60 * interval, network.policy.step_seconds, 60)
    # While all regions are dark, or are just coming back, its own darkness says no more than theirs.
    root = fleet.seen[fleet.graph.root]
    are_all_out = root["children_alike"] > 1 or now < root["last_drop_out"] + _FOLLOW_SECONDS
    is_one_of_all = seen["owner"] >= fleet.graph.sites and are_all_out
    if not seen["depth"] or is_silent or fleet.graph.is_cpe[site] or (is_one_of_all and not seen["began"]):
        return None if _callers_show_it(network, site, now, is_silent * heard_at) else now
    # The model hears of an outage that its parent has left behind only now, and cannot yet say how soon it may end.
    if awaits_mains(network, site, now) or fleet.signs["cover"][site] == LEFT_BEHIND:
        return now
    began = float(seen["out_since"] or seen["began"] or seen["since"] or now)
    least = max(_CONFIRM_LOSS_MINUTES if seen["depth"] == LOSSY else CONFIRM_MINUTES, 1.5 * interval)
    if seen["depth"] == DARK:
        least = max(least, network.policy.dispatch.min_dark_minutes)
    if seen["drop_outs"] >= 2 * FLAPPING:  # it may never stay down for so long
        began, least = float(seen["first_drop_out"]), CONFIRM_MINUTES
    # A node needs some minutes to start, once mains is back or the cut that it shared is mended.
    until = max(began, float(fleet.watch.mains.back_at[site])) + 60 * least
    until = max(until, float(network.marks["visited_at"][site]) + _FOLLOW_SECONDS)
    return None if until <= now and seen["watched_for"] >= least - 1 else until


def awaits_mains(network: LiveNetwork, site: int, now: float) -> bool:
    """Whether it has died without mains, which explains its darkness until many ring or `hold_hours` have passed.

    Its neighbours' mains says little, since power lines are restored one by one."""
    mains = network.fleet.watch.mains
    if not mains.died[site] or now > mains.lost_since[site] + 3600 * network.policy.dispatch.hold_hours:
        return False
    return len(network.callers_since(now - 3600, site)) < max(2, _RINGING_SHARE * network.fleet.graph.behind[site])


def _held_until(network: LiveNetwork, site: int, report: Report, now: float) -> float:
    """Where a crew found nothing of ours to mend, another would see the same, unless people have gone on ringing."""
    if report.result not in ("no_fault", "upstream") or not report.held_until:
        return report.held_until
    still_ringing = len(network.callers_since(max(now - 3600, report.time + _NEW_TROUBLE_SECONDS), site)) >= 2
    return report.held_until if still_ringing else report.time + 3600 * network.policy.dispatch.hold_hours


def _callers_show_it(network: LiveNetwork, site: int, now: float, since: float) -> bool:
    """One caller among hundreds of subscribers is an ordinary day, and people ring about a power cut too."""
    if network.fleet.watch.mains.lost_since[site] > now - CALLERS_COUNT_SECONDS:
        return False
    if since and network.fleet.graph.behind[site] > 10 and not network.fleet.seen["depth"][site]:
        return len(network.callers_since(max(since, now - 3600), site)) >= 2
    return bool(network.callers_since(max(now - CALLERS_COUNT_SECONDS, since), site))
