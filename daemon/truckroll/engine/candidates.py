"""From beliefs to candidates for a truck: a site, a probability, a threshold, and what waiting costs."""

from collections.abc import Iterator
from math import exp
from typing import Literal, NamedTuple, Protocol

import numpy as np

from truckroll.engine.holds import CONFIRM_MINUTES
from truckroll.engine.network import LiveNetwork
from truckroll_models.arrays import Flags, Floats, Indices, Singles
from truckroll_models.fleet import stopping
from truckroll_models.fleet.detectors import company
from truckroll_models.fleet.detectors.base import WELL
from truckroll_models.fleet.detectors.symptoms import FLAPPING
from truckroll_models.fleet.states import DAMAGED, NO_MAINS, Cause, among
from truckroll_models.fleet.stopping import Stakes

_SPARE_MINUTES = 15  # beside the drive, to load and connect a generator
_SELF_TEST_MINUTES = 3  # a UPS that tests itself is back on mains by then
_POWER_CUT_MINUTES = 140  # that a power cut is expected to last yet, at the least
_HOMES_WITH_POWER = 0.5  # of a site's own subscribers while its mains is off, where nobody counts them
_HOURS_TO_A_FINDING = 0.75  # on average, for a crew that is out
_PATIENT_HOURS = 2.5  # by then a first crew should have reported, so the others wait less and less for it
_LATE_MINUTES = 2  # by which equipment may notice a cut later than the rest
_A_MULTITUDE = 10  # nodes; the largest value of the symbol `company` begins here
_WORTH_GROUPING = 0.1  # a smaller chance of damage sends no truck
_PAST_THE_CEILING = "sent whatever the odds, as the longest wait allowed is over"
_COMMON, _SHARED_CUT = NO_MAINS | among(Cause.SHARED_PASSING), among(Cause.SHARED_CUT)


class MayGo(Protocol):
    def __call__(self, site: int, confirmed: bool = False) -> bool:
        """Whether nothing holds the site's truck. Its trouble is `confirmed` if that of its company has lasted."""


class Candidate(NamedTuple):
    site: int
    probability: float
    threshold: float
    cost_per_hour: float  # if it is damaged
    job: Literal["repair", "generator"] = "repair"
    note: str = ""  # for the reason
    members: tuple[int, ...] = ()  # the sites that it is for, the largest first, if one cut explains several


class _Judged(NamedTuple):
    """The sites that have something going on. A group is some places in these arrays."""

    sites: Indices
    belief: Singles
    chance: Floats  # of damage
    at_stake: Stakes


def stakes(network: LiveNetwork, sites: Indices, belief: Singles) -> Stakes:
    return stopping.stakes(network.fleet, sites, belief, network.worth, network.policy.dispatch.truck_cost)


def thresholds(network: LiveNetwork, at_stake: Stakes) -> Floats:
    fixed = network.policy.dispatch.threshold
    return at_stake.threshold if fixed is None else np.full(len(at_stake.saving), fixed)


def for_site(network: LiveNetwork, site: int, belief: Singles) -> Candidate:
    found = stakes(network, np.array([site], np.int32), belief[None])
    return Candidate(
        site, min(1.0, float(belief @ DAMAGED)), thresholds(network, found).item(), found.cost_per_hour.item()
    )


def due(
    network: LiveNetwork, sites: Indices, served: Flags, may_go: MayGo, now: float, most: int
) -> tuple[list[Candidate], Floats]:
    """The costliest repairs that are due, and the sites' thresholds. `served` marks the sites that have a job."""
    fleet = network.fleet
    belief, own = fleet.beliefs.state[sites], fleet.status["blame"][sites] == sites
    if fleet.graph.spans:
        _answer_for_silent_spans(network, sites, belief, own)
    at_stake, chance = stakes(network, sites, belief), np.minimum(1, belief @ DAMAGED, dtype=float)
    out, found = network.subscribers_out(sites), list[Candidate]()
    is_unvisited = network.marks["visited_at"][sites] < fleet.seen["last_out"][sites]
    together, overdue = own & (fleet.seen["circle"][sites] >= 0) & is_unvisited, _overdue(network, sites, out, now)
    judged, network.marks["awaits_company"][sites] = _Judged(sites, belief, chance, at_stake), False
    leads = (chance > _WORTH_GROUPING) | _overdue(network, sites, out.sum(), now)
    for group in _groups(network, sites, together, leads, at_stake.cost_per_hour):
        found += _judge_group(network, judged, group, served, may_go, now)
    limits, taken = thresholds(network, at_stake), {candidate.site for candidate in found}
    ready = np.flatnonzero((own & (chance >= limits)) | (overdue & ~served[sites]))
    for i in ready[np.argsort(-at_stake.cost_per_hour[ready], kind="stable")].tolist():
        if len(found) < most and (site := int(sites[i])) not in taken and may_go(site):
            note = _PAST_THE_CEILING * bool(chance[i] < limits[i])
            found.append(
                Candidate(site, float(chance[i]), float(limits[i]), float(at_stake.cost_per_hour[i]), note=note)
            )
    return found, limits


def _answer_for_silent_spans(network: LiveNetwork, sites: Indices, belief: Singles, own: Flags) -> None:
    """Pings cannot tell a dark site from the one span that it hangs on. Unless that span reports, the site takes over
    its `belief`, and the trouble is the site's `own`."""
    fleet, graph = network.fleet, network.fleet.graph
    above = graph.tree.parent[sites]
    is_silent_span = (above >= graph.nodes) & (above < graph.sites) & (fleet.seen["depth"][above] == WELL)
    places = np.flatnonzero(is_silent_span & (fleet.seen["out_since"][sites] > 0))
    troubles = belief[places, 1:] + fleet.beliefs.state[above[places], 1:]
    troubles /= np.maximum(1, troubles.sum(axis=1, keepdims=True))
    belief[places, 1:], belief[places, Cause.NONE] = troubles, np.maximum(0, 1 - troubles.sum(axis=1))
    own[places] |= fleet.status["blame"][sites[places]] == above[places]


def _judge_group(
    network: LiveNetwork, judged: _Judged, group: np.ndarray, served: Flags, may_go: MayGo, now: float
) -> list[Candidate]:
    """The first truck for those that went out together, if it is due. It will show whether they share a cause, so
    while it is out this lowers the others' `chance` and raises their `saving`."""
    sites, belief, chance, at_stake = judged
    since, has_job = network.fleet.seen["last_out"][sites[group]], served[sites[group]]
    rest, hours_overdue = group[~has_job], (now - since.min()) / 3600 - _PATIENT_HOURS
    # One cut takes its nodes at once. Those that fell one after another, as in a squall, have a cut each.
    is_one_cut = np.ptp(since) / 60 <= 2 * _reach(network, sites[group[0]]) + _LATE_MINUTES
    # The model judges each node alone. Damage is not each one's own if they are many, or keep dropping out together.
    is_all_shared = len(group) >= _A_MULTITUDE or network.fleet.seen["drop_outs"][sites[group]].min() >= FLAPPING
    shared, first = belief[group] @ (DAMAGED if is_all_shared else _SHARED_CUT) * is_one_cut, None
    alone = None if has_job.any() else _first_due_alone(network, judged, group, may_go)
    if len(rest) > 1 and (not has_job.any() or hours_overdue > 0):
        first = _for_group(network, sites[rest], shared[~has_job], at_stake.of(rest), may_go, now, alone)
    first = first if first and (first.members or not has_job.any()) else alone
    if first:
        served[list(first.members or [first.site])] = True
    if first or has_job.any():
        chance[group] -= shared
        network.marks["awaits_company"][sites[group]] = True
        answered = (belief[group] @ _COMMON + shared) / (1 - chance[group] + 1e-9)
        at_stake.saving[group] += (
            answered * network.policy.dispatch.truck_cost / max(_HOURS_TO_A_FINDING, hours_overdue)
        )
    return [first] if first else []


def _first_due_alone(network: LiveNetwork, judged: _Judged, group: np.ndarray, may_go: MayGo) -> Candidate | None:
    limits = thresholds(network, judged.at_stake.of(group))
    for i, limit in zip(group.tolist(), limits.tolist(), strict=True):
        if judged.chance[i] >= limit and may_go(site := int(judged.sites[i])):
            return Candidate(site, float(judged.chance[i]), limit, float(judged.at_stake.cost_per_hour[i]))
    return None


def waits_end(network: LiveNetwork, sites: Indices, out: Floats | float) -> Floats:
    """When the longest wait that the operator allows is over, for outages of so many subscribers.

    It never is while the site, or the dying gasps of its subscribers, report a loss of mains.
    """
    seen, longest = network.fleet.seen, network.longest_wait[sites]
    for size, minutes in network.policy.dispatch.max_wait_minutes.items():
        longest = np.minimum(longest, np.where(out >= size, minutes, np.inf))
    since = seen["out_since"][sites]
    applies = (since > 0) & (seen["no_mains_since"][sites] == 0) & (seen["owner"][sites] == sites)
    return np.where(applies, since + 60 * longest, np.inf)


def _overdue(network: LiveNetwork, sites: Indices, out: Floats | float, now: float) -> Flags:
    return waits_end(network, sites, out) <= now if network.has_ceilings else np.zeros(len(sites), bool)


def _reach(network: LiveNetwork, site: int) -> int:
    seen = network.fleet.seen[site]
    return company.reach(float(seen["interval"]), not seen["pinged"])


def _groups(network: LiveNetwork, sites: Indices, together: Flags, leads: Flags, cost: Floats) -> Iterator[np.ndarray]:
    """Those that went out `together`, as places in `sites`, the largest first. Each group has one of the `leads`."""
    left, waiting = together.copy(), np.flatnonzero(together & leads)
    if len(waiting):
        circles, places = network.fleet.watch.circles.memberships(sites)
    for one in waiting[np.argsort(-cost[waiting], kind="stable")].tolist():
        if left[one]:
            circle = network.fleet.seen["circle"][sites[one]]
            inside = places[slice(*np.searchsorted(circles, [circle, circle + 1]))]
            group = _companions(network, sites, one, inside[left[inside]])
            left[group] = False
            yield group[np.argsort(-network.worth[sites[group]], kind="stable")]


def _companions(network: LiveNetwork, sites: Indices, one: int, places: np.ndarray) -> np.ndarray:
    """Which of the places in its circle went out together with the one at a place. It is among them."""
    fleet = network.fleet
    seen, reach = fleet.seen, _reach(network, sites[one])
    minutes, picks = np.unique(seen["last_out"][sites[places]] // 60, return_inverse=True)
    wave = np.cumsum(np.diff(minutes, prepend=minutes[0]) > reach)[picks]  # a wave lasts for as long as others follow
    found = places[wave == wave[places == one]]
    # A job names one span at the most, and a ring with two cuts needs both mended.
    spans = found[sites[found] >= fleet.graph.nodes]
    return np.setdiff1d(found, spans[spans != (one if one in spans else spans[:1])])


def _for_group(
    network: LiveNetwork,
    sites: Indices,
    shares: Singles,
    at_stake: Stakes,
    may_go: MayGo,
    now: float,
    alone: Candidate | None,
) -> Candidate | None:
    """One truck can find a cut that they share, so it is priced on all of them, and goes too if one is due `alone`.

    `sites` has the largest first, and `shares` has each one's chance of such a cut."""
    fleet, out = network.fleet, network.subscribers_out(sites)
    chance, shared = float(np.median(fleet.status["damage"][sites])), float(np.median(shares))
    costs = shared * at_stake.cost_per_hour.sum() + max(0, chance - shared) * at_stake.cost_per_hour[0]
    cost = float(costs) / (chance + 1e-9)
    threshold = thresholds(network, at_stake.of(slice(1))._replace(cost_per_hour=np.array([cost]))).item()
    is_overdue = _overdue(network, sites, out.sum() if shared else out, now).any()
    # Asking thousands of nodes for their holds takes long, and none can go before the first has lasted.
    is_early = now < fleet.seen["first_drop_out"][sites].min() + 60 * CONFIRM_MINUTES
    if not (chance >= threshold or is_overdue or alone) or is_early or not any(map(may_go, sites.tolist())):
        return None
    is_free = np.array([may_go(site, confirmed=True) for site in sites.tolist()])
    if not is_free.all():  # one that is held adds nothing to the price of the others' truck
        return _for_group(network, sites[is_free], shares[is_free], at_stake.of(is_free), may_go, now, alone)
    found = Candidate(int(sites[0]), chance, threshold, cost)
    if chance < threshold:
        found = alone or found._replace(note=_PAST_THE_CEILING)
    if (shared < chance / 2 and not (shared and is_overdue)) or len(sites) == 1:
        return found
    site, clue = _best_clue(network, sites.tolist())
    note = "; ".join(filter(None, (clue, found.note)))
    return found._replace(site=site, cost_per_hour=cost, members=tuple(sites.tolist()), note=note)


def _best_clue(network: LiveNetwork, sites: list[int]) -> tuple[int, str]:
    """Where the truck for a shared cut goes, and what its crew should look for."""
    graph = network.fleet.graph
    circle, parents = int(network.fleet.seen["circle"][sites[0]]), set(graph.listed_parent[sites].tolist())
    if spans := [site for site in sites if site >= graph.nodes]:
        return spans[0], "look for one cut along that span"
    if circle >= graph.vertices:
        return sites[0], f"look for one fault in {list(graph.sharing)[circle - graph.vertices]}, which they share"
    if len(parents) == 1 and (parent := parents.pop()) < graph.nodes:
        return parent, f"look for one card or cable at {network.site_names[parent]}"
    return sites[0], "look for one link that they share"


def for_generator(network: LiveNetwork, site: int, now: float) -> Candidate | None:
    """Once the battery has only the drive left. It pays if the outage that it may prevent costs more than the truck."""
    fleet, policy, mains = network.fleet, network.policy.dispatch, network.fleet.watch.mains
    left, lasted = (float(mains.empty_at[site]) - now) / 60, (now - float(mains.lost_since[site])) / 60
    is_due = 0 < left <= policy.drive_minutes + _SPARE_MINUTES and lasted > _SELF_TEST_MINUTES
    if not (is_due and mains.is_confirmed(site, now)) or fleet.seen["unanswered_since"][site]:
        return None
    remaining = max(_POWER_CUT_MINUTES, lasted)  # a power cut that has lasted is likely to last as long again
    own, offline = fleet.graph.subscribers[site], fleet.seen["offline"][site]
    without_power = own * (1 - _HOMES_WITH_POWER) if offline < 0 else min(own, offline)
    cost = float(network.worth[site]) - float(without_power) * policy.subscriber_hour_cost
    if cost <= 0:
        return None
    probability = exp(-max(left, policy.drive_minutes) / remaining)
    threshold = policy.truck_cost / (cost * remaining / 60)
    return Candidate(site, probability, threshold, cost, "generator") if probability >= threshold else None
