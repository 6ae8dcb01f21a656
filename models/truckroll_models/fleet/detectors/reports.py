"""The sources that speak only when something changes: links, mains, and crews. The last word stands."""

import numpy as np

from truckroll_models.arrays import Indices, Records
from truckroll_models.compiling import inlined, kernel
from truckroll_models.fleet.detectors.base import DARK, LINKS, Detector, Fact, Step, Words, vouch
from truckroll_models.fleet.detectors.habits import QUIET
from truckroll_models.fleet.signs import MAINS_HAS_CHANGED, rank

FINDINGS = ("repaired", "no_fault", "power", "upstream")

_UP, _DOWN = 1, 2
# The values of the sign `power`. The four after these tell how long mains has been lost.
_NEVER_SAID, _ON, _JUST_BACK, _BATTERY_LEFT, _LOST = range(5)
_LOST_MINUTES = (4.0, 15.0, 120.0, 720.0)
_RESTART_SECONDS = 300  # that equipment takes once mains is back
_BATTERY_MARGIN_SECONDS, _BATTERY_MARGIN = 1800, 0.3  # by which a battery may give out early, if that is more
_POLLED_SECONDS = 1800  # a site that says that it has mains after so long a silence has just got it back
_NEXT_POLL = 90  # seconds for each minute between polls, by which the next one has come
_OUTLASTED_SECONDS = 3600
_LEAST_BATTERY_MINUTES = 5  # a site that dies sooner had no battery to speak of
_JUST_BACK_SECONDS, _MENDED_SECONDS = 1200, 180


class Links(Detector):
    """A ring's span or a node's uplink, as the equipment at one end sees it."""

    NAME = "links"
    MEMORY = np.dtype(
        [("newest", "f8"), ("down_since", "f8"), ("back_at", "f8"), ("symbol", "u1"), ("said_up", "u1", 2)], align=True
    )

    def hear(self, site: int, time: float, up: bool, end: int = 0) -> None:
        """`end` is 0 or 1. Where one fibre of a pair is cut, one end goes on saying that the link is up."""
        memory, self.awake = self.memory[site], True
        if time >= memory["newest"] and not (up and memory["down_since"] and memory["said_up"][end]):
            memory["said_up"][end] = up
            memory["back_at"] = time if up and memory["down_since"] else memory["back_at"]
            memory["newest"], memory["down_since"] = time, 0 if up else memory["down_since"] or time

    def look(self, step: Step, signs: Records, seen: Records) -> None:
        _look_at_links(self.memory, signs, seen, self.graph.nodes, step.end)

    def symptom(self, vertex: int, words: Words) -> str:
        since, what = self.memory["down_since"][vertex], "its uplink " * (vertex < self.graph.nodes)
        return f"{what}down since {words.time(since)}" if since else ""


@kernel
def _look_at_links(memory: Records, signs: Records, seen: Records, nodes: int, now: float) -> None:
    for v in range(len(memory)):
        past, sign, me = memory[v], signs[v], seen[v]
        if past.newest:
            # Equipment that reports only changes has said nothing of a link that is up.
            sign.last_link, past.symbol = past.symbol or _UP, _DOWN if past.down_since else _UP
            # A node can be dead behind a port that is up, so only a span is vouched for by its silence.
            sign.link = past.symbol if v >= nodes or past.symbol != sign.last_link else 0
            me.back_at = max(me.back_at, past.back_at)
            if v >= nodes:
                vouch(me, now, 1.0)
            if past.down_since:
                me.unanswered_since, me.sources = min(me.unanswered_since or now, past.down_since), me.sources | LINKS


class Mains(Detector):
    """A site's own word on its mains, from a UPS or a dying gasp, and how long its battery lasts."""

    NAME, PLOTTED = "power", ("mains", "battery_minutes")
    lost_since, back_at, empty_at, died = Fact(), Fact(), Fact(), Fact()
    MEMORY = np.dtype(
        [
            ("newest", "f8"),
            ("lost_since", "f8"),
            ("back_at", "f8"),
            ("empty_at", "f8"),  # when the battery will be, by its own report or else by how long it lasted before
            ("lasted", "f4"),  # minutes on battery, the last time that it ran out
            ("interval", "f4"),  # minutes between its last two reports; 0 if it is not polled
            ("died", "?"),  # in this power cut
            ("power", "u1"),  # the sign, for the next step
        ],
        align=True,
    )

    def hear(self, node: int, time: float, mains: bool, battery_minutes: float | None = None) -> None:
        memory, self.awake = self.memory[node], True
        if time < memory["newest"]:
            return
        silence, memory["newest"] = time - memory["newest"], time
        memory["interval"] = silence / 60 * (silence <= _POLLED_SECONDS)
        if mains:
            memory["back_at"] = time if memory["lost_since"] or silence > _POLLED_SECONDS else memory["back_at"]
            memory["lost_since"] = memory["empty_at"] = memory["died"] = 0
            return
        memory["lost_since"] = memory["lost_since"] or time
        if battery_minutes is not None:
            memory["empty_at"] = time + 60 * battery_minutes
        elif memory["lasted"] and not memory["empty_at"]:
            memory["empty_at"] = memory["lost_since"] + 60 * float(memory["lasted"])

    def is_confirmed(self, node: int, now: float) -> bool:
        """Of a loss of mains. A poll may catch a self-test, so the next one must show it too, or be overdue."""
        memory = self.memory[node]
        return bool(
            memory["newest"] > memory["lost_since"] or now > memory["lost_since"] + _NEXT_POLL * memory["interval"]
        )

    def is_said_to_be_back(self, node: int) -> bool:
        """By its own report, and not only because it runs."""
        return bool(not self.memory["lost_since"][node] and self.memory["back_at"][node] <= self.memory["newest"][node])

    def look(self, step: Step, signs: Records, seen: Records) -> None:
        _look_at_mains(self.memory, signs, seen, self.graph.nodes, step.end)

    def plotted(self, vertices: Indices, now: float) -> tuple[np.ndarray, ...]:
        memory = self.memory[vertices]
        left = np.maximum(0, memory["empty_at"] - now) / 60
        return np.where(memory["newest"], memory["lost_since"] == 0, np.nan), np.where(memory["empty_at"], left, np.nan)

    def symptom(self, vertex: int, words: Words) -> str:
        memory = self.memory[vertex]
        ran_out = " and its battery has run out" if memory["died"] and memory["lasted"] else ""
        return f"without mains since {words.time(memory['lost_since'])}{ran_out}" if memory["lost_since"] else ""


@kernel
def _look_at_mains(memory: Records, signs: Records, seen: Records, nodes: int, now: float) -> None:
    for v in range(nodes):
        past, sign, me = memory[v], signs[v], seen[v]
        has_battery = past.empty_at > now + max(
            _BATTERY_MARGIN_SECONDS, _BATTERY_MARGIN * (past.empty_at - past.lost_since)
        )
        if past.lost_since:  # `out_since` is from the step before, so the detectors' order does not matter
            dark = me.out_since > 0 and sign.trouble == DARK
            if not me.out_since and sign.stage == QUIET and me.heard_at:
                _follow_a_running_site(past, me.back_at, now)
            elif dark and not past.died and now > me.began + _RESTART_SECONDS and not has_battery:
                on_battery = (me.began - past.lost_since) / 60
                past.died, past.lasted = True, on_battery if on_battery > _LEAST_BATTERY_MINUTES else past.lasted
        is_lost = past.lost_since > 0
        has_changed = is_lost != (past.power >= _BATTERY_LEFT)
        # A site that has gone dark without mains cannot be heard, so its silence says nothing more.
        sign.mains = MAINS_HAS_CHANGED if has_changed else sign.stage < DARK or not is_lost
        sign.power = past.power
        if is_lost:
            past.power = _BATTERY_LEFT if has_battery else _LOST + rank((now - past.lost_since) / 60, _LOST_MINUTES)
            me.no_mains_since = min(me.no_mains_since or now, past.lost_since)
        elif past.newest:
            past.power = _JUST_BACK if now < past.back_at + _JUST_BACK_SECONDS else _ON


@inlined
def _follow_a_running_site(past: np.record, up_since: float, now: float) -> None:
    """One that runs again, or long after its battery was due to end, has power, whatever became of its report."""
    past.died &= past.newest < up_since  # unless it has said since then that mains is still off
    is_back = past.died and now >= up_since + _NEXT_POLL * past.interval
    outlasted = past.empty_at + max(_OUTLASTED_SECONDS, past.empty_at - past.lost_since)
    if is_back or (past.empty_at and now > max(outlasted, max(past.newest, up_since) + _OUTLASTED_SECONDS)):
        past.back_at, past.lost_since, past.empty_at, past.died = now, 0, 0, False


class Findings(Detector):
    """What crews have found. They may be wrong, so a finding is evidence like any other."""

    NAME = "outcomes"
    MEMORY = np.dtype([("mended_at", "f8"), ("symbol", "u1")], align=True)

    def hear(self, site: int, time: float, finding: str) -> None:
        self.awake, self.memory[site] = True, (time * (finding == "repaired"), 1 + FINDINGS.index(finding))

    def look(self, step: Step, signs: Records, seen: Records) -> None:
        _look_at_findings(self.memory, signs, seen, step.end)


@kernel
def _look_at_findings(memory: Records, signs: Records, seen: Records, now: float) -> None:
    for v in range(len(memory)):
        past = memory[v]
        signs[v].mended = past.symbol == 1 or now < past.mended_at + _MENDED_SECONDS
        if past.symbol == 1:  # so its last trouble did not heal by itself
            seen[v].healed[:] = 0
        signs[v].finding, past.symbol, seen[v].mended_at = past.symbol, 0, past.mended_at
