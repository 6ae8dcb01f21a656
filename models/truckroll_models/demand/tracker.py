"""A Kalman filter on the call rate. The live forecast and its training both run on it.

    rate = usual * (1 + three swings) + from faults * (1 + two swings) + burst

A swing dies away in its own time. The burst is what nothing explains, such as a billing run, and stays at zero until
the calls are a surprise. A last component adds up the rate, which gives the count over any span, with its variance.

Silence counts only once a call shows that the feed was alive. So a feed that has stopped teaches nothing, and one that
delivers in batches teaches the same as one that does not.
"""

import math

import numpy as np

from truckroll_models.arrays import Floats
from truckroll_models.compiling import inlined, kernel
from truckroll_models.demand.parameters import Demand

# The state is one flat array: the components' means, then these, then the components' covariance.
_HOURS_SWING, _FAULT_SWINGS, BURST, _COUNT, _COMPONENTS = 1, 3, 5, 6, 7
_NOTICED, _REPEATING, _PUT_OFF, MISSED, SILENT_MINUTES, _RECENT_CALLS, _RECENT_DUE = range(7, 14)
_SLACK, _BURST_AGE, _BATCH_MINUTES, _REPORTED, _REPORTS_DUE, _COVARIANCE = range(14, 20)
# The columns of a forecast.
MEAN, VARIANCE, USUAL, FROM_FAULTS, CALLBACKS = range(5)

_LIFETIMES = (30.0, 360.0, 5760.0, 90.0, 10_080.0)  # of the swings, in minutes
_BURST_MINUTES = 30  # at first; one that has lasted is likely to last as long again
_LONGEST_BURST_MINUTES = 240.0
_BURST_WANDERS_MINUTES = 150  # by as much as its own size
_NOTICE_MINUTES = 3
_REPEAT_MINUTES = 15
_CALLBACK_MINUTES = 120  # of average readiness to ring
_RECENT_MINUTES = 6
_REPORTED_MINUTES = 30
_LONGEST_BATCH_MINUTES = 35
_SURPRISE = 3  # standard deviations
STOPPED_AFTER = 6  # calls that were due and did not come
_FLOOD = 15  # calls at once
_NEVER_HEARD = 1e6


def parameters(demand: Demand) -> Floats:
    return np.array([*demand.usual_spread, *demand.fault_spread, demand.repeats, demand.callbacks])


def start(params: Floats, before: Floats | None = None) -> Floats:
    """With the swings unknown. All else carries over from `before`."""
    state = np.zeros(_COVARIANCE + _COMPONENTS**2)
    state[MISSED] = state[SILENT_MINUTES] = _NEVER_HEARD
    if before is not None:
        state[BURST:_COVARIANCE] = before[BURST:_COVARIANCE]
    state[_COVARIANCE :: _COMPONENTS + 1][:BURST] = params[:BURST] ** 2
    return state


def lasting_swing(state: Floats) -> float:
    """The factor on the usual calls that will hold for days."""
    return max(0.1, 1 + float(state[_HOURS_SWING + 1]))


def rebase(state: Floats, old: float, new: float) -> None:
    """The usual calls an hour have been revised. The rate that the filter has seen stays as it is."""
    from_burst = min(state[BURST], max(0, new - old))
    state[BURST] -= from_burst
    state[_HOURS_SWING] = ((1 + state[_HOURS_SWING]) * old + from_burst) / new - 1


@inlined
def _ring(state: Floats, params: Floats, minutes: float, rhythm: float, upset: float) -> tuple[float, float]:
    """The calls about present faults, and the callbacks. `upset` is the calls an hour at an average hour."""
    repeats, callbacks = params[BURST], params[BURST + 1]
    noticed = _lag(state, _NOTICED, upset, minutes / _NOTICE_MINUTES)
    again = _lag(state, _REPEATING, noticed * rhythm, minutes / _REPEAT_MINUTES)
    made_up = -state[_PUT_OFF] * math.expm1(-minutes * rhythm / _CALLBACK_MINUTES)
    state[_PUT_OFF] += callbacks * noticed * max(0.0, 1 - rhythm) * minutes / 60 - made_up
    return ((1 - repeats) * noticed * rhythm + repeats * again) * minutes / 60, made_up


@inlined
def _lag(state: Floats, index: int, target: float, lifetimes: float) -> float:
    """Lets a value follow its target for a while, and returns its mean over that while."""
    gap, closed = state[index] - target, -math.expm1(-lifetimes)
    state[index] -= gap * closed
    return float(target + gap * closed / lifetimes)


@inlined
def _predict(
    state: Floats, params: Floats, minutes: float, usual: float, from_faults: float, burst_life: float
) -> None:
    cov = state[_COVARIANCE:].reshape(_COMPONENTS, _COMPONENTS)
    state[_COUNT] += usual + from_faults
    for i in range(_COUNT):
        kept = math.exp(-minutes / (burst_life if i == BURST else _LIFETIMES[i]))
        noise = state[BURST] ** 2 * minutes / _BURST_WANDERS_MINUTES if i == BURST else (1 - kept**2) * params[i] ** 2
        weight = usual if i < _FAULT_SWINGS else from_faults if i < BURST else minutes / 60
        state[i] *= kept
        for j in range(_COMPONENTS):
            cov[i, j] *= kept
            cov[j, i] *= kept
        cov[i, i] += noise
        state[_COUNT] += weight * state[i]
        for j in range(_COMPONENTS):
            cov[_COUNT, j] += weight * cov[i, j]
        for j in range(_COMPONENTS):
            cov[j, _COUNT] += weight * cov[j, i]


@inlined
def _condition(state: Floats, calls: float, noise: float) -> None:
    cov = state[_COVARIANCE:].reshape(_COMPONENTS, _COMPONENTS)
    total, error = cov[_COUNT, _COUNT] + noise + 1e-9, calls - state[_COUNT]
    for i in range(_COUNT):
        state[i] = max(0.0 if i == BURST else -0.9, state[i] + cov[i, _COUNT] * error / total)
        for j in range(_COUNT):
            cov[i, j] -= cov[i, _COUNT] * cov[j, _COUNT] / total


@inlined
def _restart_count(state: Floats) -> None:
    cov = state[_COVARIANCE:].reshape(_COMPONENTS, _COMPONENTS)
    state[_COUNT] = cov[_COUNT, :] = cov[:, _COUNT] = 0


@inlined
def _hear(state: Floats, calls: float) -> None:
    minutes, slack, due = state[SILENT_MINUTES], state[_SLACK], max(state[_COUNT], 0.1 * state[MISSED])
    kept = math.exp(-minutes / _RECENT_MINUTES)
    heard = state[_RECENT_CALLS] = kept * state[_RECENT_CALLS] + calls
    lately = state[_RECENT_DUE] = kept * state[_RECENT_DUE] + due + slack
    if math.sqrt(heard) - math.sqrt(1.2 * lately) > _SURPRISE / 2:
        cov, hours = state[_COVARIANCE:].reshape(_COMPONENTS, _COMPONENTS), minutes / 60
        doubt = max(0.0, ((heard - lately) * 60 / max(minutes, _RECENT_MINUTES)) ** 2 - cov[BURST, BURST])
        cov[BURST, BURST] += doubt
        cov[BURST, _COUNT] = cov[_COUNT, BURST] = cov[BURST, _COUNT] + doubt * hours
        cov[_COUNT, _COUNT] += doubt * hours**2
        due = max(due, (heard - lately) * min(1.0, minutes / _RECENT_MINUTES))
    _condition(state, calls, due + slack**2)
    lasting = state[BURST] * minutes / 60 > state[MISSED] / 2 and state[BURST] > 1
    state[_BURST_AGE] = min(state[_BURST_AGE] + min(minutes, _RECENT_MINUTES), _LONGEST_BURST_MINUTES) if lasting else 0


@kernel
def step(
    state: Floats, params: Floats, level: float, minutes: float, rhythm: float, slack: float, upset: float, calls: float
) -> float:
    """Takes in a span of time, and returns the calls that faults were due to bring in it.

    `level` is the usual calls an hour, and `upset` what faults add, both at an average hour. `slack` is how far
    off the rhythm may be.
    """
    usual, from_faults = level * rhythm * minutes / 60, sum(_ring(state, params, minutes, rhythm, upset))
    _predict(state, params, minutes, usual, from_faults, _LONGEST_BURST_MINUTES)  # the calls will show its end
    state[MISSED] += usual + from_faults
    state[SILENT_MINUTES] += minutes
    state[_SLACK] += level * slack * minutes / 60
    kept = math.exp(-minutes / _REPORTED_MINUTES)
    state[_REPORTED] = kept * state[_REPORTED] + calls
    state[_REPORTS_DUE] = kept * state[_REPORTS_DUE] + level * max(0.0, rhythm - slack) * minutes / 60
    if calls > 0:
        spans = _LONGEST_BATCH_MINUTES / minutes
        after_a_gap = state[MISSED] >= STOPPED_AFTER and state[SILENT_MINUTES] > _LONGEST_BATCH_MINUTES
        if after_a_gap and calls > _FLOOD + 2 * spans * (usual + from_faults):
            # Nobody knows over how long these built up, but they are too many even for the longest batch.
            _restart_count(state)
            _predict(state, params, spans * minutes, spans * usual, spans * from_faults, _LONGEST_BURST_MINUTES)
            state[MISSED], state[SILENT_MINUTES], state[_SLACK] = state[_COUNT], _LONGEST_BATCH_MINUTES, 0
        if state[MISSED] < STOPPED_AFTER or state[SILENT_MINUTES] <= _LONGEST_BATCH_MINUTES:
            _hear(state, calls)
        _restart_count(state)
        state[_BATCH_MINUTES] = state[SILENT_MINUTES] if calls >= STOPPED_AFTER else 0
        state[MISSED] = state[SILENT_MINUTES] = state[_SLACK] = 0
    return float(from_faults)


@inlined
def _between_batches(state: Floats) -> bool:
    return bool(state[SILENT_MINUTES] < min(2 * state[_BATCH_MINUTES], _LONGEST_BATCH_MINUTES))


def feed_silent(state: Floats) -> bool:
    return bool(state[MISSED] > STOPPED_AFTER) and not _between_batches(state)


def reported_share(state: Floats) -> float:
    """At most this share of the ordinary calls will be reported: the line may be closed, or its feed broken."""
    if state[MISSED] >= _NEVER_HEARD or _between_batches(state):
        return 1
    due = state[_REPORTS_DUE]
    lately, since_last = (state[_REPORTED] + 2) / (due + 2), 2 / (min(due, state[MISSED]) + 2)
    return float(np.clip(3 * min(lately, since_last), 0.05, 1))


@kernel
def look_ahead(
    state: Floats, params: Floats, level: float, minutes: Floats, rhythm: Floats, upset: Floats, period: Floats
) -> Floats:
    """A row for each period. The arrays describe the spans to come; those of period -1 are only passed through."""
    state, silent = state.copy(), state.copy()
    if not _between_batches(state):
        _condition(silent, 0, max(state[_COUNT], 0.1 * state[MISSED]))
    alive = 1 / (1 + math.exp(min(state[MISSED] - STOPPED_AFTER, 100.0)))
    for i in range(BURST):
        state[i] += alive * (silent[i] - state[i])
    state[BURST] = silent[BURST]
    out = np.zeros((int(period[-1]) + 1, 5))
    for i in range(len(period)):
        if i == 0 or period[i] != period[i - 1]:
            _restart_count(state)
        usual = level * rhythm[i] * minutes[i] / 60
        from_faults, callbacks = _ring(state, params, minutes[i], rhythm[i], upset[i])
        _predict(state, params, minutes[i], usual, from_faults + callbacks, _BURST_MINUTES + state[_BURST_AGE])
        if period[i] >= 0:
            row = out[int(period[i])]
            row[USUAL] += usual
            row[FROM_FAULTS] += from_faults
            row[CALLBACKS] += callbacks
            row[MEAN] = max(state[_COUNT], 0.1 * (row[USUAL] + row[FROM_FAULTS]))
            row[VARIANCE] = row[MEAN] + max(0.0, state[-1])
    return out


@kernel
def rough_rate(state: Floats, level: float, rhythm: float, upset: float) -> float:
    """The calls an hour, should the present faults all last."""
    from_faults = upset * rhythm + state[_PUT_OFF] * rhythm * 60 / _CALLBACK_MINUTES
    usual_swing, fault_swing = state[:_FAULT_SWINGS].sum(), state[_FAULT_SWINGS:BURST].sum()
    return float(level * rhythm * (1 + usual_swing) + from_faults * (1 + max(0.0, fault_swing)) + state[BURST])


@kernel
def fault_calls(state: Floats, params: Floats, minutes: Floats, rhythm: Floats, upset: Floats) -> Floats:
    """For each span of a history, the calls that faults were due to bring."""
    return np.array([sum(_ring(state, params, minutes[i], rhythm[i], upset[i])) for i in range(len(upset))])


@kernel
def retrace(
    state: Floats,
    params: Floats,
    level: float,
    minutes: Floats,
    rhythm: Floats,
    upset: Floats,
    slack: Floats,
    calls: Floats,
    ends: Floats,
) -> Floats:
    """The forecast for each period of a history, from the calls before it. Period k ends before span `ends[k]`."""
    out, first = np.empty((len(ends), 5)), 0
    for k in range(len(ends)):
        spans = slice(first, int(ends[k]))
        out[k] = look_ahead(state, params, level, minutes[spans], rhythm[spans], upset[spans], 0 * calls[spans])[0]
        for i in range(first, int(ends[k])):
            step(state, params, level, minutes[i], rhythm[i], slack[i], upset[i], calls[i])
        first = int(ends[k])
    return out
