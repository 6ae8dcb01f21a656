"""How a node and a region change in one step: a two-slice Bayes net each, and the matrices that they imply."""

from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from truckroll_models.bayes import Network
from truckroll_models.fleet.model import Durations, Model, Regions, Risks, risk
from truckroll_models.fleet.states import (
    CONDITION_OF,
    CONDITIONS,
    DAMAGE_OF,
    OUTAGE_OF,
    REGION_STATES,
    STATES,
    Congestion,
    Damage,
    Outage,
    Sched,
    Tier,
)

Floats = NDArray[np.float64]

MINUTES_A_DAY = 1440
DAMAGE_KINDS = (Damage.SILENT, Damage.DEGRADED, Damage.CUT)
OUTAGE_KINDS = (Outage.BUSY, Outage.BRIEF, Outage.MEDIUM, Outage.LONG)
# What a node's transitions depend on besides its plant and the region's weather, and how many values each takes.
INPUTS = {"Tier": len(Tier), "Sched": len(Sched), "MainsLost": 2, "Warned": 2}

# Mean minutes for what is too rare in a history to learn.
_UNTIL_DAMAGE_CHANGES = 20 * MINUTES_A_DAY
_UNTIL_UNSCHEDULED_WORK = 1e6
_ON_BATTERY = 30
_WITHOUT_MAINS = MINUTES_A_DAY
_BOOTING = 5
_DEVICE_ON = 600
_DEVICE_OFF = 100 * MINUTES_A_DAY  # so that the hours for which many devices stay off never add up to a cut above them
# The ISP net's P(Weather | Alert). It serves where an alert covers a node but not its whole region.
STORM_IF_WARNED = 0.64

_NO_YES = ("false", "true")


def onset_tags(plant: str, tier: Tier) -> set[str]:
    """The conditions of `Risks` that hold for a node at all times."""
    tiers = {Tier.TRUNK: {"trunk"}, Tier.UNWATCHED: {"trunk", "unwatched"}, Tier.LONE: {"trunk", "unwatched", "lone"}}
    return {f"plant={plant}", *tiers.get(tier, ())}


class Dynamics:
    """The transition matrices of a model at one length of step.

    A node's *context* numbers its plant and `INPUTS`. `transitions[context]` takes its state to the next one in calm
    weather and, in the columns beside those, in a storm.
    """

    def __init__(self, model: Model, minutes: float) -> None:
        keys = (*model.damage_risks, *model.outage_risks)
        self.plants = sorted({key.partition("plant=")[2] for key in keys} | {""})
        self.shape = (len(self.plants), *INPUTS.values())
        self.network = _node_network(model, self.plants, minutes)
        rows = _every_row({"Plant": len(self.plants), **INPUTS, "Before": STATES, "Weather": 2})
        self.transitions = self.network.joint(["Damage", "Outage"], rows=rows).reshape(-1, STATES, 2 * STATES)
        rows = _every_row({"Alert": 2, "WeatherBefore": 2, "CongBefore": len(Congestion)})
        joint = _region_network(model.regions, minutes).joint(["Weather", "Cong"], rows=rows)
        self.region_transitions = joint.reshape(2, REGION_STATES, REGION_STATES)

    @cached_property
    def square(self) -> Floats:
        """The same transitions as square matrices, at `2 * context + storm`, for when the weather is known."""
        return self.transitions.reshape(-1, STATES, 2, STATES).transpose(0, 2, 1, 3).reshape(-1, STATES, STATES)

    def over(self, steps: int) -> tuple[Floats, Floats]:
        """The node and region transitions for several steps at once, through unchanging weather."""
        if steps == 1:
            return self.transitions, self.region_transitions
        halves = [np.linalg.matrix_power(half, steps) for half in np.split(self.transitions, 2, axis=2)]
        return np.concatenate(halves, axis=2), np.linalg.matrix_power(self.region_transitions, steps)

    def inputs_of(self, context: int) -> dict[str, str]:
        """A context as evidence for `network`."""
        values = zip(("Plant", *INPUTS), np.unravel_index(context, self.shape), strict=True)
        return {name: self.network.states(name)[value] for name, value in values}


def _every_row(sizes: dict[str, int]) -> dict[str, NDArray[np.intp]]:
    return dict(zip(sizes, np.indices(tuple(sizes.values())).reshape(len(sizes), -1), strict=True))


def _add_root(network: Network, name: str, states: tuple[str, ...]) -> None:
    network.add(name, states, [], np.full(len(states), 1 / len(states)))


def _names(members: type[Damage | Outage | Tier | Sched | Congestion]) -> tuple[str, ...]:
    return tuple(member.name.lower() for member in members)


def _node_network(model: Model, plants: list[str], minutes: float) -> Network:
    net = Network()
    _add_root(net, "Plant", tuple(f"plant={plant}" for plant in plants))
    _add_root(net, "Tier", _names(Tier))
    _add_root(net, "Sched", _names(Sched))
    for name in ("MainsLost", "Warned", "Weather"):
        _add_root(net, name, _NO_YES)
    _add_root(net, "Before", tuple(map("/".join, product(_names(Damage), _names(Outage)))))
    net.add("DamageBefore", _names(Damage), ["Before"], np.eye(len(Damage))[DAMAGE_OF])
    net.add("OutageBefore", _names(Outage), ["Before"], np.eye(len(Outage))[OUTAGE_OF])
    net.add("Exposed", _NO_YES, ["Weather", "Warned"], np.array([[0, STORM_IF_WARNED], [1, 1]]))

    places = list(product(plants, Tier, (False, True)))
    outage = [
        _one_step(_outage_rates(model, *place, sched, mains_lost), minutes)
        for place in places
        for sched, mains_lost in product(Sched, (False, True))
    ]
    parents = ["Plant", "Tier", "Exposed", "Sched", "MainsLost", "OutageBefore"]
    net.add("Outage", _names(Outage), parents, _table(net, parents, outage))

    work_ends = np.outer(np.arange(len(Outage)) == Outage.WORK, np.arange(len(Outage)) != Outage.WORK)
    net.add("WorkEnds", _NO_YES, ["OutageBefore", "Outage"], work_ends.astype(float))
    damage = [_damage_step(model, *place, after_work, minutes) for place in places for after_work in (False, True)]
    parents = ["Plant", "Tier", "Exposed", "WorkEnds", "DamageBefore"]
    net.add("Damage", _names(Damage), parents, _table(net, parents, damage))

    # The rest of the network speaks to a node through this one variable.
    seen = np.eye(2 * CONDITIONS)[np.add.outer([0, CONDITIONS], CONDITION_OF)]
    parents = ["Weather", "Damage", "Outage"]
    net.add("Seen", [str(i) for i in range(2 * CONDITIONS)], parents, _table(net, parents, list(seen)))
    return net


def _table(net: Network, parents: list[str], parts: list[Floats]) -> Floats:
    return np.reshape(parts, (*(len(net.states(parent)) for parent in parents), -1))


def _one_step(rates: Floats, minutes: float) -> Floats:
    """From rates per minute of going from each state to each other one, to the chances in one step."""
    leaving = rates.sum(axis=1)
    staying = np.exp(-leaving * minutes)
    return np.asarray(np.diag(staying) + rates * ((1 - staying) / leaving)[:, None])


def _onset_rate(risks: Risks, kind: Damage | Outage, plant: str, tier: Tier, storm: bool) -> float:
    tags = {kind.name.lower(), *onset_tags(plant, tier)}
    return (risk(risks, tags | {"wear"}) + storm * risk(risks, tags | {"weather"})) / MINUTES_A_DAY


def _damage_step(model: Model, plant: str, tier: Tier, storm: bool, after_work: bool, minutes: float) -> Floats:
    rates = np.zeros((len(Damage), len(Damage)))
    for kind in DAMAGE_KINDS:
        rates[Damage.NONE, kind] = _onset_rate(model.damage_risks, kind, plant, tier, storm)
        if after_work:
            tags = {"work", kind.name.lower(), *onset_tags(plant, tier)} - {
                "unwatched",
                "lone",
            }  # the work has been seen
            rates[Damage.NONE, kind] += risk(model.damage_risks, tags) / minutes
        rates[kind, Damage.NONE] = 1 / model.durations.damage
    rates[Damage.DEGRADED, Damage.CUT] = rates[Damage.CUT, Damage.DEGRADED] = 1 / _UNTIL_DAMAGE_CHANGES
    return _one_step(rates, minutes)


def _outage_rates(model: Model, plant: str, tier: Tier, storm: bool, sched: Sched, mains_lost: bool) -> Floats:
    lasts: Durations = model.durations
    rates = np.zeros((len(Outage), len(Outage)))
    for kind in OUTAGE_KINDS:
        rates[Outage.NONE, kind] = _onset_rate(model.outage_risks, kind, plant, tier, storm)
        rates[kind, Outage.NONE] = 1 / getattr(lasts, kind.name.lower())
    rates[Outage.NONE, Outage.WORK] = 1 / (_UNTIL_UNSCHEDULED_WORK, lasts.until_work_below, lasts.until_work)[sched]
    if sched != Sched.NONE:
        rates[Outage.NONE, Outage.BUSY] += 1 / lasts.until_lossy_work
        rates[Outage.BUSY, Outage.NONE] = 1 / lasts.work
    if tier in (Tier.UNWATCHED, Tier.LONE) and sched == Sched.ABOVE:
        rates[Outage.NONE, Outage.WORK] *= risk(model.outage_risks, {"unwatched"})
    rates[Outage.WORK, Outage.NONE] = 1 / (lasts.overrun if sched == Sched.NONE else lasts.work)
    rates[Outage.UNPOWERED, Outage.NONE] = 1 / _BOOTING
    if tier == Tier.CPE:
        rates[Outage.NONE, Outage.UNPOWERED], rates[Outage.UNPOWERED, Outage.NONE] = 1 / _DEVICE_ON, 1 / _DEVICE_OFF
    if mains_lost:
        rates[: Outage.UNPOWERED, Outage.UNPOWERED] = 1 / _ON_BATTERY
        rates[Outage.UNPOWERED, Outage.NONE] = 1 / _WITHOUT_MAINS
    return rates


def _region_network(regions: Regions, minutes: float) -> Network:
    net = Network()
    _add_root(net, "Alert", _NO_YES)
    _add_root(net, "WeatherBefore", _NO_YES)
    _add_root(net, "CongBefore", _names(Congestion))
    spells = ((regions.until_storm, regions.storm), (regions.until_storm_in_alert, regions.storm_in_alert))
    weather = [_one_step(np.array([[0, 1 / calm], [1 / storm, 0]]), minutes) for calm, storm in spells]
    net.add("Weather", _NO_YES, ["Alert", "WeatherBefore"], np.array(weather))
    rates = np.zeros((len(Congestion), len(Congestion)))
    rates[Congestion.NONE, 1:] = 1 / regions.until_transit_congestion, 1 / regions.until_shared_congestion
    rates[1:, Congestion.NONE] = 1 / regions.congestion
    # Shared congestion comes in bursts. In a lull only the Internet ping may show it.
    rates[Congestion.TRANSIT, Congestion.SHARED] = rates[Congestion.SHARED, Congestion.TRANSIT] = 1 / regions.congestion
    net.add("Cong", _names(Congestion), ["CongBefore"], _one_step(rates, minutes))
    return net
