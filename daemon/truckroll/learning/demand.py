"""Learns how many calls come: the weekly rhythm, the usual rate, what faults add, and how far calls stray from that."""

from collections import deque
from collections.abc import Callable
from functools import cached_property
from math import exp
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from msgspec.structs import replace
from scipy.optimize import Bounds, minimize
from scipy.special import expit, gammaln, logit, xlogy
from threadpoolctl import threadpool_limits

from truckroll.engine import Engine
from truckroll.engine.network import half_hour_of_week
from truckroll.engine.staffing.calls import HALF_HOUR
from truckroll.settings.policy import Policy
from truckroll_models.arrays import Floats
from truckroll_models.demand import tracker, week
from truckroll_models.demand.parameters import HALF_HOURS_A_WEEK, Demand
from truckroll_models.demand.rhythm import fit_rhythm
from truckroll_models.fleet import Model
from truckroll_models.fleet.detectors.base import Step
from truckroll_models.fleet.outlook import CLEAR, DARK, call_rates, rates_by_age

_SPAN_SECONDS = 300
_MOST_SPANS = 12 * 7 * 288  # older ones say little about today's callers
_FEWEST_CALLS = 50
_GAP_CALLS = 20  # that other weeks had in a silence, before it is put down to the feed
_FAULT_SPREAD = 0.3
_OUTLIER = 4  # standard deviations
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


class _History:
    """Spans of about five minutes, and the half hours that they make up."""

    def __init__(self, spans: list[Floats], zone: ZoneInfo) -> None:
        table = np.array(spans)
        starts, self.minutes, self.span_calls, upset, unplaced = np.ascontiguousarray(table[:, :5].T)
        self.in_trouble = table[:, 5:] / self.minutes[:, None]
        halves, self._firsts = np.unique(starts // HALF_HOUR, return_index=True)
        middles = (starts + 30 * self.minutes).tolist()
        self._span = np.array([week.span_of_week(middle, zone) for middle in middles])
        self.starts = halves * HALF_HOUR
        self.slot = np.array([half_hour_of_week(start, zone) for start in self.starts.tolist()])
        self.calls, self.hours = self.by_half_hour(self.span_calls), self.by_half_hour(self.minutes) / 60
        self.upset = self.by_half_hour(upset)  # the calls that came from nodes in trouble
        self._unplaced_share = unplaced.sum() / max(1, self.calls.sum())

    def by_half_hour(self, by_span: Floats) -> Floats:
        return np.add.reduceat(by_span, self._firsts)

    def by_slot(self, by_half_hour: Floats) -> Floats:
        return np.asarray(np.bincount(self.slot, by_half_hour, HALF_HOURS_A_WEEK), float)

    @cached_property
    def heard(self) -> Floats:
        """1 where the feed was working. Silence that recurs each week is closed hours, and other silence is a gap."""
        calls, slot = self.calls, self.slot
        rang = calls > 0
        others = np.bincount(slot)[slot] - 1
        daily = np.bincount(slot % 48, calls)[slot % 48] / np.bincount(slot % 48)[slot % 48]
        elsewhere = np.where(others > 0, self.by_slot(calls)[slot] / np.maximum(others, 1), daily)
        silence = np.cumsum(rang)
        gap = np.bincount(silence, elsewhere * ~rang)[silence] > _GAP_CALLS
        return np.asarray(rang | (~gap & (silence > 0)), float)

    def _inputs(self, rhythm: Floats, rates: Floats, demand: Demand) -> tuple[Floats, Floats, Floats, Floats]:
        ready, slack = np.ascontiguousarray(week.in_spans(rhythm)[self._span].T)
        return self.minutes, ready, self.in_trouble @ rates_by_age(rates, demand.fade_minutes), slack

    def from_faults(self, rhythm: Floats, rates: Floats, demand: Demand) -> Floats:
        params = tracker.parameters(demand)
        return self.by_half_hour(
            tracker.fault_calls(tracker.start(params), params, *self._inputs(rhythm, rates, demand)[:3])
        )

    def unplaced(self, from_faults: Floats) -> Floats:
        """The faults' calls that name no node, and so cannot be told from ordinary ones."""
        missing = 1 - self.upset.sum() / (from_faults.sum() + 1e-9)
        return np.asarray(from_faults * np.clip(missing, 0, self._unplaced_share))

    def log_likelihoods(self, rhythm: Floats, level: float, rates: Floats, demand: Demand) -> Floats:
        """Of each half hour's calls, under the forecast from the calls before it. 0 where the feed did not work."""
        params, ends = tracker.parameters(demand), np.append(self._firsts[1:], len(self.minutes)).astype(float)
        inputs = self._inputs(rhythm, rates, demand)
        rows = tracker.retrace(tracker.start(params), params, level, *inputs, self.span_calls, ends)
        mean, calls = rows[:, tracker.MEAN] + 1e-9, self.calls
        size = mean**2 / np.maximum(rows[:, tracker.VARIANCE] - mean, 1e-6 * mean)
        ways = gammaln(calls + size) - gammaln(size) - gammaln(calls + 1)
        fits = ways - size * np.log1p(mean / size) + xlogy(calls, mean / (size + mean))
        # Now and then something happens that no model foresees, and it must not decide between them.
        return np.asarray(np.logaddexp(fits, np.log(1e-3 / (1 + calls + mean))) * self.heard)


class DemandLearner:
    """Watches an engine go through a history. It keeps the last twelve weeks."""

    def __init__(self, policy: Policy) -> None:
        self._zone = ZoneInfo(policy.timezone)
        # Each is its start, its minutes, its calls, those of them from nodes in trouble, those that name no node, and
        # then the minutes of each kind of subscriber in trouble.
        self._spans: deque[Floats] = deque(maxlen=_MOST_SPANS)
        self._in_trouble: Floats | float = 0.0
        self._calls = (0, 0, 0)  # the three counts so far
        self._span_end, self._subscribers, self._share = 0.0, 1.0, 1.0

    def observe(self, engine: Engine, step: Step) -> None:
        callers, seconds = engine.network.facts.callers, 60 * step.minutes
        calls = engine.deciders.desk.calls.total, callers.in_trouble, callers.unplaced
        audience, start = engine.network.audience, step.end - seconds
        in_trouble = audience.in_trouble()
        if start >= self._span_end:
            self._span_end = start - start % _SPAN_SECONDS + _SPAN_SECONDS
            self._spans.append(np.append(start, np.zeros(4 + len(in_trouble))))
        span = self._spans[-1]
        span[1] += seconds / 60
        span[2:5] += np.subtract(calls, self._calls)
        # The beliefs from before this step's calls, or the calls would seem to predict themselves.
        span[5:] += self._in_trouble * (seconds / 60)
        self._in_trouble, self._calls, self._subscribers = in_trouble, calls, audience.subscribers

    def fit(self, model: Model, until: float, share: float) -> Model:
        """`share` is the part of all subscribers that the engine's nodes have. Too few calls change nothing."""
        self._share = share
        spans = [span for span in self._spans if span[0] < until]
        if sum(span[2] for span in spans) < _FEWEST_CALLS:
            return model
        history, default = _History(spans, self._zone), np.array(Model().rhythm)
        prior = call_rates(replace(model, demand=Demand()))
        rhythm, rates, demand = default, prior, Demand()
        level = history.calls.sum() / (history.heard * history.hours @ rhythm[history.slot])
        with threadpool_limits(1):
            for _ in range(2):
                usual = level * history.hours * rhythm[history.slot]
                from_faults = history.from_faults(rhythm, rates, demand)
                unplaced = history.unplaced(from_faults)
                ordinary = _robust(history, history.calls - history.upset, usual, unplaced)
                due = history.by_slot(ordinary.weights * (usual + unplaced)) / rhythm
                rhythm = fit_rhythm(history.by_slot(ordinary.weights * ordinary.calls), due, default)
                every = _robust(history, history.calls, usual, from_faults)
                level, rates, demand = _fit_rates(history, every, ordinary, rhythm, level, prior)
            demand = _fit_spreads(history, rhythm, level, rates, demand)
        # What seemed usual includes the calls about faults at the nodes outside the sample.
        level = max(level / 4, level - self._unseen(history, rates, demand))
        rates[CLEAR] = level * share / self._subscribers
        days = round(float(history.heard @ history.hours) / 24, 1)
        demand = replace(demand, days=days, rates=tuple(map(_rounded, rates)))
        return replace(model, rhythm=tuple(map(_rounded, rhythm)), demand=demand)

    def log_likelihood(self, model: Model, since: float) -> float:
        """Of the calls in each half hour from `since` on."""
        if not any(self._calls):
            return 0
        history, rates, demand = _History(list(self._spans), self._zone), call_rates(model), model.demand
        level = rates[CLEAR] * self._subscribers / self._share + self._unseen(history, rates, demand)
        return float(history.log_likelihoods(np.array(model.rhythm), level, rates, demand) @ (history.starts >= since))

    def changes(self, old: Model, new: Model) -> list[str]:
        before, after, found = call_rates(old), call_rates(new), []
        if abs(np.log(after[CLEAR] / before[CLEAR])) > 0.1:
            was, now = (rates[CLEAR] * 24 * self._subscribers / self._share for rates in (before, after))
            found.append(f"ordinary calls: {now:,.0f} a day, where {was:,.0f} were expected")
        if np.abs(np.subtract(new.rhythm, old.rhythm)).mean() > 0.05:
            week = np.reshape(new.rhythm, (7, -1))
            peak, days = int(week.mean(axis=0).argmax()), week.mean(axis=1)
            when = f"{peak // 2:02}:{peak % 2 * 30:02}"
            line = f"call rhythm: busiest at {when}, with {week[:, peak].mean():.1f} times the mean"
            quiet = [name for name, day in zip(_WEEKDAYS, days, strict=True) if day < 0.7 * np.median(days)]
            found.append(f"{line}; quiet on {' and '.join(quiet)}" if quiet else line)
        if abs(np.log((after[DARK] + 1e-9) / (before[DARK] + 1e-9))) > 0.2:
            was, now = 1000 * before[DARK], 1000 * after[DARK]
            found.append(f"an outage: {now:.0f} calls an hour from 1,000 subscribers, where {was:.0f} were expected")
        if abs(new.demand.callbacks - old.demand.callbacks) > 0.1:
            found.append(f"of the calls that a night's outage puts off, {new.demand.callbacks:.0%} come in the morning")
        return found

    def _unseen(self, history: _History, rates: Floats, demand: Demand) -> float:
        upset = history.in_trouble @ rates_by_age(rates, demand.fade_minutes)
        return float(np.average(upset, weights=history.minutes)) * (1 / self._share - 1)


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


class _Counts(NamedTuple):
    """Calls with surges cut down to size, and weights that make them as noisy as Poisson counts."""

    calls: Floats
    weights: Floats

    def misfit(self, mean: Floats) -> float:
        return float(self.weights @ (mean - xlogy(self.calls, mean)))


def _robust(history: _History, calls: Floats, usual: Floats, from_faults: Floats) -> _Counts:
    heard, expected = history.heard, usual + from_faults
    # The rhythm is still rough, so each half hour is also set beside the same one in other weeks, or days.
    ratio, typical = (calls + 0.5) / (expected + 0.5), np.ones(len(calls))
    for slot in (history.slot % 48, history.slot):
        for each in np.flatnonzero(np.bincount(slot, heard) >= 3):
            typical[slot == each] = np.median(ratio[(slot == each) & (heard > 0)])
    mean = np.maximum(typical * (expected + 0.5) - 0.5, 0.05)
    errors = (2 * (np.sqrt(calls + 0.375) - np.sqrt(mean + 0.375)))[(heard > 0) & (mean > 1)]
    excess = max(1.0, float(np.median(np.diff(errors) ** 2)) / 0.91) if len(errors) > 10 else 1.0  # 0.91 if Poisson
    variance = excess * mean + (_FAULT_SPREAD * from_faults) ** 2
    ceiling = 2 * np.maximum(mean, expected) + _OUTLIER * np.sqrt(variance) + 3
    weights = heard / (excess + (_FAULT_SPREAD * from_faults) ** 2 / (expected + 1e-9))
    return _Counts(np.minimum(calls, ceiling), weights)


def _fit_rates(
    history: _History, every: _Counts, ordinary: _Counts, rhythm: Floats, level: float, prior: Floats
) -> tuple[float, Floats, Demand]:
    """The usual calls an hour, and what faults add. What the history does not show stays near its default.

    Where some fault is always open, only the ordinary calls tell the usual ones from the faults'."""
    hours, default = history.hours * rhythm[history.slot], Demand()
    centre = np.array(
        [*np.log([level, *prior[1:], default.fade_minutes]), *logit([default.repeats, default.callbacks])]
    )
    strength = np.array([0, 1, 1, 1, 1, 1, 2, 0.5])

    def unpack(x: Floats) -> tuple[float, Floats, Demand]:
        repeats, callbacks = expit(x[-2:]).tolist()
        demand = Demand(fade_minutes=max(1.0, exp(x[-3])), repeats=repeats, callbacks=callbacks)
        return exp(x[0]), np.exp(x[: len(prior)]), demand

    def loss(x: Floats) -> float:
        level, rates, demand = unpack(x)
        usual, from_faults = level * hours, history.from_faults(rhythm, rates, demand)
        misfit = every.misfit(usual + from_faults) + ordinary.misfit(usual + history.unplaced(from_faults))
        return misfit + float(strength @ (x - centre) ** 2 / 2)

    return unpack(_minimum(loss, centre, reach=7))


def _fit_spreads(history: _History, rhythm: Floats, level: float, rates: Floats, demand: Demand) -> Demand:
    centre = np.log([*demand.usual_spread, *demand.fault_spread]) - 0.5

    def unpack(x: Floats) -> Demand:
        spreads = tuple(np.exp(x).tolist())
        return replace(demand, usual_spread=spreads[:3], fault_spread=spreads[3:])

    def loss(x: Floats) -> float:
        return float((x - centre) @ (x - centre) / 2 - history.log_likelihoods(rhythm, level, rates, unpack(x)).sum())

    return unpack(_minimum(loss, centre, reach=2.4))


def _minimum(loss: Callable[[Floats], float], centre: Floats, reach: float) -> Floats:
    offset, bounds = loss(centre), Bounds(centre - reach, centre + reach)

    def gain(x: Floats) -> float:  # the tolerance is relative, so the constant part must go
        return loss(x) - offset

    return minimize(gain, centre, method="L-BFGS-B", bounds=bounds, tol=1e-4, options={"eps": 1e-5}).x
