"""One pass of the filter over a tape, boiled down to what Baum-Welch needs.

Nearly all of a node's steps are plainly healthy, and are only counted. The *episodes*, the steps around any sign of
trouble, are kept to be smoothed again and again.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from truckroll_models import hmm
from truckroll_models.fleet.filtering import REGION_COLUMNS, Fleet, Posterior
from truckroll_models.fleet.model import Model
from truckroll_models.fleet.signals import EVIDENCE, Floats, Records, feed_alive
from truckroll_models.fleet.states import (
    CLEAR,
    CONDITIONS,
    CONGESTED,
    DARK,
    DEGRADED,
    REGION_STATES,
    SILENT,
    STORM_OF,
)
from truckroll_models.fleet.training.tape import Label, Step, Tape

_STEPS_A_BLOCK = 1440
# How long before the filter notices it trouble may have begun.
_LOSS_LEAD_MINUTES, _CALLS_LEAD_MINUTES = 8, 120
_QUICKEST_REPAIR_MINUTES = 120
_LOSSY_PINGS_KEPT, _OTHER_PINGS_KEPT = 0.15, 0.015
_TICKET_LAG_SECONDS = 12 * 3600

EPISODE_STEP = np.dtype(
    [
        ("node", "i4"),
        ("step", "i4"),
        ("time", "f8"),
        ("input", "i4"),  # into `Dynamics.square`
        ("message", "f4", CONDITIONS),
        ("trouble", "f4"),  # the greater of P(Damage) and `visible`
        ("visible", "f4"),  # P(lossy or dark through a cause of its own)
        ("on_its_own", "?"),  # it is pinged, and nothing above it is in trouble
        ("label", "i1"),  # 1: a crew found damage; -1: there was none
        ("calls", "f4", 2),  # as in `Survey.calls`; zero where something above it has a part in them
    ]
)


class PingSample(NamedTuple):
    """Ping results drawn at random, as `weigh_pings` takes them."""

    evidence: Records
    memory: Records
    weights: Floats  # [result, pattern]: how many results of usual, shared and own loss each stands for


@dataclass
class Survey:
    quiet: Floats  # [input]: healthy steps outside the episodes
    episodes: Records = field(default_factory=lambda: np.zeros(0, EPISODE_STEP))  # by node, then by step
    region_likelihoods: list[Floats] = field(default_factory=list)  # blocks of [step, region, state]
    region_alerts: list[NDArray[np.int32]] = field(default_factory=list)
    # By line condition, outside the episodes: callers, and subscriber-hours.
    calls: Floats = field(default_factory=lambda: np.zeros((CONDITIONS, 2)))
    pings: list[PingSample] = field(default_factory=list)
    steps: int = 0
    steps_with_calls: float = 0  # in which the call feed was alive
    usual_loss: dict[str, float] = field(default_factory=dict)


class _Block:
    """The filter's results for up to a day of steps."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet, self.steps = fleet, 0
        nodes, vertices = fleet.tree.nodes, len(fleet.evidence)
        self.time, self.hours = np.zeros((2, _STEPS_A_BLOCK))
        self.evidence = np.zeros((_STEPS_A_BLOCK, vertices), EVIDENCE)
        self.context = np.zeros((_STEPS_A_BLOCK, vertices), np.int32)
        self.message = np.zeros((_STEPS_A_BLOCK, vertices, 2, CONDITIONS))
        self.line = np.zeros((_STEPS_A_BLOCK, vertices, CONDITIONS), np.float32)
        self.internet = np.zeros((_STEPS_A_BLOCK, vertices - nodes, REGION_STATES))
        self.damage, self.trouble, self.echo, self.unheard = np.zeros((4, _STEPS_A_BLOCK, nodes), np.float32)
        self.burst_lost, self.burst_sent = np.zeros((2, _STEPS_A_BLOCK, nodes), np.float32)

    def add(self, step: Step, after: Posterior, hours: float) -> None:
        t, nodes, memory = self.steps, self.fleet.tree.nodes, self.fleet.memory
        self.time[t], self.hours[t] = step.end, hours
        self.evidence.view(np.uint8)[t] = step.evidence.view(np.uint8)
        self.context[t], self.message[t], self.line[t] = after.context, after.message, after.line
        self.internet[t], self.damage[t], self.trouble[t] = after.internet, after.damage, after.trouble
        self.burst_lost[t], self.burst_sent[t] = memory["burst_lost"][:nodes], memory["burst_sent"][:nodes]
        self.echo[t], self.unheard[t] = memory["echo"][:nodes], memory["unheard"][:nodes]
        self.steps += 1


def survey(tape: Tape, fleet: Fleet, rhythm: Callable[[Model, float], float], until: float) -> Survey:
    found, block, episodes = Survey(np.zeros(len(fleet.dynamics.square))), _Block(fleet), []
    played = ((step, after) for step, after in tape.play(fleet, rhythm, 0, until) if step.length == 1)
    while True:
        block.steps, region_belief = 0, fleet.region_belief
        for step, after in islice(played, _STEPS_A_BLOCK):
            alive = feed_alive(fleet.desk["missed"][0])
            block.add(step, after, (alive > 0.01) * rhythm(fleet.model, step.end - 1) * fleet.minutes / 60)
        if not block.steps:
            break
        episodes.append(_digest(block, _storms(block, region_belief, found), found))
    if episodes:
        rows = np.concatenate(episodes)
        found.episodes = rows[np.argsort(rows["node"], kind="stable")]
    _label_short_troubles(found.episodes, fleet.minutes)
    for label in tape.labels:
        _attach(label, found.episodes)
    for name, memory in zip(tape.layout.names, fleet.memory, strict=False):
        if memory["usual_sent"] > 500:
            found.usual_loss[name] = float(f"{np.clip(memory['usual_lost'] / memory['usual_sent'], 1e-5, 0.9):.3g}")
    return found


def _storms(block: _Block, region_belief: Floats, found: Survey) -> NDArray[np.bool_]:
    """[step, region]: the weather, with hindsight."""
    steps, nodes, transitions = block.steps, block.fleet.tree.nodes, block.fleet.dynamics.region_transitions
    messages = block.message[:steps, nodes:].reshape(steps, -1, 2 * CONDITIONS)
    likelihoods = block.internet[:steps] * messages[..., REGION_COLUMNS]
    likelihoods = np.maximum(likelihoods / likelihoods.max(axis=2, keepdims=True), 1e-40)
    alerts = block.context[:steps, nodes:].copy()
    found.region_likelihoods.append(likelihoods)
    found.region_alerts.append(alerts)
    smoothed = [
        hmm.smooth(before @ transitions[alerts[0, region]], transitions, likelihoods[:, region], alerts[:, region])
        for region, before in enumerate(region_belief)
    ]
    return np.asarray((np.array(smoothed) @ STORM_OF).T > 0.5)


def _digest(block: _Block, storms: NDArray[np.bool_], found: Survey) -> Records:
    """Counts the block's quiet steps into `found`, and returns the rest."""
    fleet, steps, nodes = block.fleet, block.steps, block.fleet.tree.nodes
    memory, line, evidence = fleet.memory[:nodes], block.line[:steps, :nodes], block.evidence[:steps, :nodes]
    trouble, damage = block.trouble[:steps], block.damage[:steps]
    # Without pings the filter knows nothing, and that is not health.
    watched = block.unheard[:steps] <= 3 * np.maximum(memory["interval"], fleet.minutes)
    active = _before(trouble > 0.05, _LOSS_LEAD_MINUTES / fleet.minutes)
    active |= _before(watched & (damage - trouble > 0.03), _CALLS_LEAD_MINUTES / fleet.minutes)
    inputs = 2 * block.context[:steps, :nodes] + storms[:, fleet.region[:nodes]]
    found.quiet += np.bincount(inputs[watched & ~active], minlength=len(found.quiet))

    # Calls just after an outage belong to no condition.
    counts_calls = (block.echo[:steps] < 0.02) | (line[..., DARK] > 0.5)
    audience = np.outer(block.hours[:steps], fleet.layout.subscribers) * counts_calls
    calls = np.stack([evidence["callers"] * (audience > 0), audience], axis=2, dtype=np.float32)
    clear_above = block.line[:steps, fleet.tree.parent[:nodes], CLEAR]
    own = active & (clear_above > 0.5)
    found.calls += line.reshape(-1, CONDITIONS).T @ (calls * ~own[..., None]).reshape(-1, 2)
    found.pings.append(_sample_pings(block, clear_above, np.random.default_rng(found.steps)))

    when, where = np.nonzero(active)
    rows = np.zeros(len(when), EPISODE_STEP)
    message = block.message[when, where].sum(axis=1)
    rows["node"], rows["step"], rows["time"] = where, found.steps + when, block.time[when]
    rows["input"], rows["message"] = inputs[active], message / message.max(axis=1, keepdims=True)
    rows["visible"], rows["on_its_own"] = trouble[active], (own & watched)[active]
    rows["trouble"] = np.maximum(trouble[active], damage[active])
    rows["calls"] = calls[active] * own[active][:, None]
    found.steps += steps
    found.steps_with_calls += np.count_nonzero(block.hours[:steps])
    return rows


def _sample_pings(block: _Block, clear_above: NDArray[np.float32], random: np.random.Generator) -> PingSample:
    nodes, line = block.fleet.tree.nodes, block.line[: block.steps]
    lossy = line[:, :nodes, CONGESTED] + line[:, :nodes, DEGRADED]
    share = np.where(lossy > 0.05, _LOSSY_PINGS_KEPT, _OTHER_PINGS_KEPT)
    pinged = (block.evidence["sent"][: block.steps, :nodes] > 0) & block.fleet.memory["answered"][:nodes]
    pinged[0] = False  # what the node remembered then is in the block before
    at = when, where = np.nonzero(pinged & (random.random(share.shape) < share))
    memory = block.fleet.memory[where]
    memory["burst_lost"], memory["burst_sent"] = block.burst_lost[when - 1, where], block.burst_sent[when - 1, where]
    shared = np.minimum(lossy[at], 1 - clear_above[at])
    patterns = np.column_stack([line[at][:, CLEAR] + line[at][:, SILENT], shared, lossy[at] - shared])
    return PingSample(block.evidence[at], memory, patterns / share[at][:, None])


def _before(marked: NDArray[np.bool_], steps: float) -> NDArray[np.bool_]:
    """The marked steps, those that lead up to them, and two after."""
    size = int(steps) + 5
    return np.asarray(maximum_filter1d(marked, size, axis=0, origin=2 - size // 2))


def _label_short_troubles(episodes: Records, minutes: float) -> None:
    """Loss or darkness that was over before a crew could have come was no damage.

    The chain, whose repairs may take any time, cannot know that, and would learn too much damage and too few long
    outages.
    """
    if not len(episodes):
        return
    seen = episodes["visible"] > 0.5
    continues = np.append((np.diff(episodes["node"]) == 0) & (np.diff(episodes["step"]) == 1), False)
    last = np.flatnonzero(seen & ~(continues & np.roll(seen, -1)))
    first = np.flatnonzero(seen & ~np.roll(continues & seen, 1))
    starts = np.flatnonzero(~np.roll(continues, 1))
    episode = np.searchsorted(starts, first, side="right") - 1
    # Damage that flaps is one long episode of short troubles.
    short = np.bincount(episode, last - first + 1)[episode] * minutes < _QUICKEST_REPAIR_MINUTES
    episodes["label"][
        last[short & continues[last] & episodes["on_its_own"][last] & np.roll(episodes["on_its_own"], -1)[last]]
    ] = -1


def _attach(label: Label, episodes: Records) -> None:
    """Tickets are closed late, so a label goes to the last step before it that was nearly as troubled as any."""
    first, last = np.searchsorted(episodes["node"], [label.node, label.node + 1])
    rows = episodes[first:last]
    recent = np.flatnonzero((rows["time"] <= label.time) & (rows["time"] > label.time - _TICKET_LAG_SECONDS))
    if not len(recent):
        return
    lasting = np.convolve(rows["trouble"][recent], np.ones(10) / 10)[: len(recent)]  # a blip is not what it is about
    troubled = recent[(lasting >= 0.8 * lasting.max()) & (rows["trouble"][recent] >= 0.8 * lasting.max())]
    if len(troubled):
        rows["label"][troubled[-1]] = 1 if label.damaged else -1
    mended = np.flatnonzero((rows["time"] > label.time) & (rows["time"] < label.time + 600))
    rows["label"][mended[-1:]] = -1
