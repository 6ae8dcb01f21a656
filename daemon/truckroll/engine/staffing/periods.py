"""A forecast set beside the roster."""

from datetime import datetime
from math import floor, sqrt

from msgspec import Struct
from scipy.special import betainc, nbdtrik

from truckroll.engine.network import LiveNetwork
from truckroll.engine.staffing.calls import surge_limit
from truckroll.events import utc
from truckroll_models.demand import erlang


class Period(Struct, frozen=True):
    start: datetime
    minutes: int
    expected_calls: float
    spread: float  # the standard deviation
    usual_calls: float
    roster: int | None
    limit: int  # the calls that the roster can take or, without one, the most that are no surge
    probability: float  # of more calls than that
    excess: float  # the calls that are expected beyond the limit, if it is passed
    agents: int  # that the expected calls need
    low: int  # one time in ten there are fewer calls
    high: int  # and one time in ten more


def roster_of(network: LiveNetwork, start: float, minutes: int) -> int | None:
    """The agents on the roster in the middle of a period."""
    agents = network.policy.staffing.agents
    return agents.at(datetime.fromtimestamp(start + 30 * minutes, network.zone)) if agents else None


def limit_of(network: LiveNetwork, roster: int | None, minutes: int, usual: float) -> int:
    """The most calls that need no more agents. A closed desk is opened for a surge, and not for the odd call."""
    policy = network.policy.staffing
    return erlang.capacity(roster, minutes, policy) if roster else floor(surge_limit(usual, minutes, policy))


def period_of(network: LiveNetwork, start: float, minutes: int, mean: float, variance: float, usual: float) -> Period:
    """The calls are taken to be negative binomial."""
    roster = roster_of(network, start, minutes)
    limit = limit_of(network, roster, minutes, usual)
    mean = max(mean, 1e-9)
    variance = max(variance, 1.0001 * mean)
    success, size = mean / variance, mean**2 / (variance - mean)
    low, high = (int(nbdtrik(share, size, success) + 0.999) for share in (0.1, 0.9))
    expected, probability = round(mean, 2), float(betainc(limit + 1, size, 1 - success))
    # The sum of n P(n) over n > limit is the mean times a tail of the same law with one more success.
    beyond = mean * (float(betainc(limit, size + 1, 1 - success)) if limit else 1)
    return Period(
        start=utc(start),
        minutes=minutes,
        expected_calls=expected,
        spread=round(sqrt(variance), 2),
        usual_calls=round(usual, 2),
        roster=roster,
        limit=limit,
        probability=round(probability, 4),
        excess=round(beyond / probability - limit, 2) if probability > 1e-9 else 0,
        agents=erlang.agents_needed(expected * 60 / minutes, network.policy.staffing),
        low=low,
        high=high,
    )
