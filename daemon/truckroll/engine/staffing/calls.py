"""The calls that one instance hears: how many there have been, how many are usual, and how many are coming."""

from collections.abc import Sequence
from datetime import datetime
from math import exp
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from truckroll.engine import reasons
from truckroll.engine.network import LiveNetwork, half_hour_of_week
from truckroll.settings.policy import StaffingPolicy
from truckroll_models.arrays import Floats
from truckroll_models.demand import tracker, week
from truckroll_models.demand.tracker import CALLBACKS, FROM_FAULTS, MEAN, USUAL, VARIANCE
from truckroll_models.fleet.detectors.base import DARK, LOSSY, PART
from truckroll_models.fleet.outlook import Audience

HALF_HOUR, HOUR, DAY = 1800, 3600, 86_400

_SHORTEST_SPAN_SECONDS = 300
_LEVEL_MEMORY_HOURS = 14 * 24
_SURGE_BECOMES_USUAL_SECONDS = 6 * HOUR
_SETTLING_SECONDS = 900
_RHYTHM_ERROR, _RHYTHM_SPREAD = 0.25, 0.02  # the rhythm is itself an estimate, from a few weeks' counts
_CLOSING_MINUTES = 120  # a silence may begin with a new closing time, but a long one teaches nothing
# Until a week's rhythm has been learned, an ordinary hour can be this many times as busy as the model has it.
_DOUBT_ON_THE_FIRST_DAY, _DOUBT_UNTIL_A_WEEK = 4, 3


class Expected(NamedTuple):
    """The calls of the next 30 minutes, and then of each coming hour."""

    mean: Floats
    variance: Floats
    usual: Floats
    cause: str = ""  # of those above the usual, in the next 30 minutes
    unreported: float = 0  # ordinary calls of the next 30 minutes that a silent feed is unlikely to show


def surge_limit(usual: float, minutes: float, policy: StaffingPolicy) -> float:
    return policy.surge_factor * usual + policy.surge_calls * minutes / 30


def next_hour(network: LiveNetwork, now: float) -> float:
    """The next full hour on the local clock."""
    local = datetime.fromtimestamp(int(now), network.zone)
    return int(now) + HOUR - 60 * local.minute - local.second


class _Tally(Struct):
    calls: int = 0
    from_faults: float = 0
    hours: float = 0  # times the rhythm


class _Level(Struct):
    """What the ordinary calls heard so far say about the usual rate, beside what the model says."""

    rate: float = 0  # the model's, per subscriber
    prior_hours: float = 0
    calls: float = 0
    hours: float = 0
    watched_hours: float = 0

    def calls_an_hour(self, subscribers: float) -> float:
        return (self.prior_hours * self.rate * subscribers + self.calls + 1e-9) / (self.prior_hours + self.hours)

    def add(self, calls: float, hours: float) -> None:
        kept = exp(-hours / _LEVEL_MEMORY_HOURS)
        self.prior_hours *= kept
        self.calls, self.hours = kept * self.calls + calls, kept * self.hours + hours
        self.watched_hours += 0.5


class Calls(Struct, dict=True):
    state: list[float] = []  # the tracker's
    level: _Level | None = None
    began: float = 0
    settled: bool = False
    placed: int = 0  # among the first calls, those with a node less those without
    total: int = 0
    heard: int = 0  # in this step
    tally: _Tally | None = None  # of this half hour
    recent: list[tuple[float, int]] = []  # the start and the calls of each of the last day's half hours
    ordinary_at: float = 0  # the end of the last half hour without a surge
    factors: list[float] = []  # on each half hour of the model's rhythm

    def _audience_of(self, network: LiveNetwork) -> Audience:
        """Also drops the cached rhythm when the audience has been replaced."""
        if self.__dict__.get("_audience") is not network.audience:
            self.__dict__.update(_audience=network.audience, _rhythm=None)
        return network.audience

    def _spans(self, audience: Audience) -> Floats:
        """`week.in_spans` of the corrected rhythm. It is kept outside the snapshot, while the audience is the same."""
        spans: Floats | None = self.__dict__["_rhythm"]
        if spans is None:
            rhythm = audience.rhythm * self._factors(audience)
            spans = self.__dict__["_rhythm"] = week.in_spans(rhythm)
        return spans

    def _factors(self, audience: Audience) -> Floats:
        same_model = self.factors and self.level and self.level.rate == audience.usual_rate
        return np.array(self.factors) if same_model else np.ones(len(audience.rhythm))

    def hear(self, placed: bool) -> None:
        self.heard += 1
        self.total += 1
        if not self.settled:
            self.placed += 1 if placed else -1

    @property
    def feed_silent(self) -> bool:
        return not self.state or tracker.feed_silent(np.array(self.state))

    def end_step(self, network: LiveNetwork, now: float, seconds: float) -> tuple[float, float]:
        """Returns a rough, high figure for the next 30 minutes' calls, and the usual one."""
        audience = self._audience_of(network)
        state, usual_rate = self._under(audience)
        if usual_rate is not self.level:
            self.level, self.factors = usual_rate, []
        level, spans = usual_rate.calls_an_hour(audience.subscribers), self._spans(audience)
        span = week.span_of_week(now - seconds / 2, network.zone)
        rhythm, slack = spans[span].tolist()
        if self.tally is None:
            self.tally, self.began, self.ordinary_at = _Tally(), now - seconds, now
        upset, tally = audience.upset(), self.tally
        tally.from_faults += tracker.step(
            state, audience.params, level, seconds / 60, rhythm, slack, upset, float(self.heard)
        )
        tally.calls += self.heard
        tally.hours += rhythm * seconds / HOUR
        self.heard = 0
        if not self.settled and now >= self.began + _SETTLING_SECONDS:
            self._settle(network, state, now)
        if now % HALF_HOUR == 0:
            self._end_half_hour(network, state, now)
        self.state, ahead = state.tolist(), spans.item((span + week.SPANS_A_HALF_HOUR) % len(spans), 0)
        return tracker.rough_rate(state, level, max(rhythm, ahead), upset) / 2, level * min(rhythm, ahead) / 2

    def expect(self, network: LiveNetwork, now: float, hours: int) -> Expected:
        audience, step, policy = self._audience_of(network), network.policy.step_seconds, network.policy.staffing
        state, usual_rate = self._under(audience)
        level = usual_rate.calls_an_hour(audience.subscribers)
        span = next(s for s in range(step, HALF_HOUR + 1, step) if s >= _SHORTEST_SPAN_SECONDS and HALF_HOUR % s == 0)
        now -= now % step
        first_hour = next_hour(network, now)
        middles = np.arange(now + span / 2, first_hour + hours * HOUR if hours else now + HALF_HOUR, span)
        rhythm = self._spans(audience)[[week.span_of_week(t, network.zone) for t in middles.tolist()], 0]
        minutes = np.full(len(middles), span / 60)
        covers = list(network.facts.windows.between(now, middles[-1] + span / 2))
        faults = audience.project(*network.windows_ahead(middles - span / 2, span, covers), span / 60)

        plans: Sequence[Floats] = [np.zeros(HALF_HOUR // span), np.maximum(-1, (middles - first_hour) // HOUR)]
        parts = []
        for period in plans[: 2 if hours else 1]:
            rows = tracker.look_ahead(state, audience.params, level, minutes, rhythm, faults.upset, period)
            # Whether a fault lasts is one question for the whole period, so its doubts add up before they are squared.
            within = (period == np.arange(len(rows))[:, None]) * (rhythm * minutes / 60)[: len(period)]
            doubt = ((within @ faults.doubt[: len(period)]) ** 2).sum(axis=1)
            # The remote chance of a vast outage would make even the ordinary calls seem unlikely.
            rows[:, VARIANCE] += np.minimum(doubt, rows[:, FROM_FAULTS] ** 2)
            parts.append(rows)
        rows = np.concatenate(parts)
        usual = rows[:, USUAL]
        rows[:, VARIANCE] += usual * _RHYTHM_ERROR + (usual * _RHYTHM_SPREAD) ** 2
        ordinary = rows[:, MEAN] * usual / (usual + rows[:, FROM_FAULTS] + rows[:, CALLBACKS])
        # The surge limit's fixed margin already covers so much of the doubt.
        margin = policy.surge_calls / policy.surge_factor * np.array([1] + [2] * hours)
        usual = np.maximum(usual, np.minimum(ordinary, usual * self._doubt(audience, usual_rate) - margin))
        share = tracker.reported_share(state)
        unreported = max(0.0, min(ordinary[0], rows[0, USUAL]) - share * rows[0, USUAL]) if share < 1 else 0
        cause = _cause(rows[0], faults.worst, network, bool(covers))
        return Expected(rows[:, MEAN], rows[:, VARIANCE], usual, cause, float(unreported))

    def _under(self, audience: Audience) -> tuple[Floats, _Level]:
        """The tracker's state and the level. Both start afresh with a new model, whose rates they correct."""
        if self.level is not None and self.level.rate == audience.usual_rate:
            return np.array(self.state), self.level
        level = _Level(audience.usual_rate, prior_hours=max(0.5, min(7, audience.demand.days) * 24))
        return tracker.start(audience.params, np.array(self.state) if self.state else None), level

    def _doubt(self, audience: Audience, level: _Level) -> float:
        """How many times the model's usual calls may still be ordinary. Any number may, until `_settle` has run."""
        days = audience.demand.days
        if days >= 6.5:
            return 1
        if not self.settled and self.placed < 0 and not days:
            return 1e9
        return _DOUBT_UNTIL_A_WEEK if 24 * days + level.watched_hours >= 24 else _DOUBT_ON_THE_FIRST_DAY

    def _settle(self, network: LiveNetwork, state: Floats, now: float) -> None:
        """The node table says nothing on calls without a node. If they come from the very start, they are the usual."""
        assert self.level is not None
        assert self.tally is not None
        self.settled, audience = True, network.audience
        if self.placed < 0 and not audience.demand.days:
            rhythm, old = network.rhythm(now - 1), self.level.calls_an_hour(audience.subscribers)
            calls = self.tally.calls + sum(calls for _, calls in self.recent)
            self.level.prior_hours = 0
            self.level.add(calls, rhythm * (now - self.began) / HOUR)
            tracker.rebase(state, old * rhythm, self.level.calls_an_hour(audience.subscribers) * rhythm)

    def _end_half_hour(self, network: LiveNetwork, state: Floats, now: float) -> None:
        """Corrects the rhythm and the level by the half hour's calls, less those that faults have brought."""
        level, tally, audience = self.level, self.tally, network.audience
        assert level is not None
        assert tally is not None
        self.tally = _Tally()
        self.recent = [*(half for half in self.recent if half[0] >= now - DAY), (now - HALF_HOUR, tally.calls)]
        old, rhythm = level.calls_an_hour(audience.subscribers), 2 * tally.hours
        usual = old * tally.hours
        limit = surge_limit(usual * self._doubt(audience, level), 30, network.policy.staffing)
        if max(tally.calls - tally.from_faults, state[tracker.BURST] / 2) <= limit:
            self.ordinary_at = now
        surging = 0 < now - self.ordinary_at < _SURGE_BECOMES_USUAL_SECONDS
        silent = not tally.calls and tracker.feed_silent(state)
        if not self.settled or (silent and state[tracker.SILENT_MINUTES] > _CLOSING_MINUTES):
            return
        ordinary = usual / (usual + tally.from_faults)
        if now - self.began > HALF_HOUR:
            half_hour, days = half_hour_of_week(now - 1, network.zone), audience.demand.days + level.watched_hours / 24
            due = usual * tracker.lasting_swing(state)
            calls = due + (tally.calls * ordinary - due) * ordinary**2
            factors = week.corrected(self._factors(audience), half_hour, calls, due, days)
            self.factors = (factors * len(factors) / (factors @ audience.rhythm)).tolist()
            self.__dict__["_rhythm"] = None
        if not surging and not silent:
            level.add(tally.calls * ordinary**2, tally.hours * ordinary)  # an hour of faults says little
            tracker.rebase(state, old * rhythm, level.calls_an_hour(audience.subscribers) * rhythm)


def _cause(row: Floats, worst: int | None, network: LiveNetwork, has_windows: bool) -> str:
    above, explained = row[MEAN] - row[USUAL], row[FROM_FAULTS] + row[CALLBACKS]
    if above < row[USUAL] / 4:
        return ""
    if explained < above / 5:
        return "no known fault explains them"
    if row[CALLBACKS] > row[FROM_FAULTS]:
        return "people are ringing about the night's outages"
    # A node that has just come back, or is never heard from, adds to the forecast too. It has no fault to speak of.
    fleet = network.fleet
    faulty = np.isin(fleet.seen["depth"], (LOSSY, PART, DARK)) | (fleet.status["damage"] > 0.5)
    if worst is not None and faulty[worst]:
        return f"the fault that brings most is at {reasons.title(network.site_names[worst])}"
    if (faulty & ~fleet.graph.is_cpe).any():
        return "faults in the network bring them"
    return "announced weather or maintenance may bring them" if has_windows else ""
