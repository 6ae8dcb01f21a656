"""The staffing decision, and the outlook that it rests on."""

from datetime import datetime
from typing import Any

from msgspec import Struct, field

from truckroll.decisions import Forecast, Shift, Staffing
from truckroll.engine import reasons
from truckroll.engine.ledger import Ledger
from truckroll.engine.network import LiveNetwork
from truckroll.engine.staffing.calls import HALF_HOUR, HOUR, Calls, next_hour
from truckroll.engine.staffing.periods import Period, limit_of, period_of, roster_of
from truckroll.engine.staffing.shards import Shards
from truckroll.events import Shard, utc
from truckroll.settings.policy import StaffingPolicy
from truckroll_models.fleet.detectors.base import Step

_SUBJECT, _AHEAD = "staffing/", "staffing_ahead/"
_REVIEW_SECONDS, _STEADY_REVIEW_SECONDS = 300, 900
_CALM_SECONDS = 1200  # before a decision is resolved
_SECONDS_BEFORE_MORE, _SECONDS_BEFORE_FEWER = 600, 1800


class HalfHour(Struct, frozen=True):
    start: datetime
    calls: int


class Outlook(Struct, frozen=True):
    next: Period  # 30 minutes
    hours: list[Period]
    cause: str  # of calls above the usual, if there are any
    recent: list[HalfHour]  # this instance's own calls in the last day; the last half hour is not over
    feed_silent: bool
    missing_shards: list[str]
    decides: bool


class CallDesk(Struct):
    calls: Calls = field(default_factory=Calls)
    shards: Shards = field(default_factory=Shards)
    reviewed_at: float = 0
    borderline: bool = False  # the last review came close to opening or resolving a decision
    reviewed_at_calls: float = 0  # the rough forecast at that review
    busy_at: float = 0  # when the roster was last found short
    told_at: float = 0
    needed_at: float = 0  # when about as many agents as were asked for were last needed
    missing: list[str] = []  # shards

    def forecast(self, network: LiveNetwork, now: float) -> Forecast:
        """What the feed will show, which on a holiday is little. Staffing never relies on that."""
        expected = self.shards.added_to(self.calls.expect(network, now, hours=0), network, now)
        return Forecast(utc(now), round(float(expected.mean[0]) - expected.unreported, 2))

    def periods(self, network: LiveNetwork, now: float, hours: int) -> tuple[list[Period], str]:
        """The next 30 minutes and the coming hours, over all shards, and the cause of any calls above the usual."""
        expected = self.shards.added_to(self.calls.expect(network, now, hours), network, now)
        spans = [(now, 30), *((next_hour(network, now) + HOUR * i, 60) for i in range(hours))]
        rows = zip(spans, expected.mean.tolist(), expected.variance.tolist(), expected.usual.tolist(), strict=True)
        return [period_of(network, *span, *row) for span, *row in rows], expected.cause

    def end_step(self, network: LiveNetwork, ledger: Ledger, step: Step) -> None:
        now, policy = ledger.now, network.policy
        rough, usual = self.calls.end_step(network, now, 60 * step.minutes)
        if policy.shards.members or self.shards.awaited_since:
            self.shards.review(network, ledger)
            self.missing = ledger.keys("shard")
            rough += sum(report.mean[0] for report in self.shards.reports.values())
            usual += sum(report.usual[0] for report in self.shards.reports.values())
        if not policy.shards.decides:
            for subject in (_SUBJECT, _AHEAD):
                ledger.resolve(subject, f"the shard {policy.shards.members[0]} now decides on staffing")
            return
        # A forecast is costly, so one is made only near the limit: every few minutes, or as soon as things worsen.
        change, waited = rough - self.reviewed_at_calls, now - self.reviewed_at
        steady = abs(change) < rough / 10 and not self.borderline
        if waited >= (_STEADY_REVIEW_SECONDS if steady else _REVIEW_SECONDS) or change > rough / 5 + 1:
            self.reviewed_at, self.reviewed_at_calls, self.borderline = now, rough, False
            near = limit_of(network, roster_of(network, now, 30), 30, usual) * min(0.9, 1.5 * policy.staffing.threshold)
            if _SUBJECT in ledger.open or rough + 1 >= near:
                self._review(network, ledger)
        if isinstance(told := ledger.open.get(_SUBJECT), Staffing):
            ledger.resolve(_AHEAD, "the staffing decision now has the plan for the coming hours")
            if now % HOUR == 0:
                self._review_plan(network, ledger, told)
        elif now % HOUR == 0 and (policy.staffing.agents or _AHEAD in ledger.open):
            self._review_shift(network, ledger)

    def _review(self, network: LiveNetwork, ledger: Ledger) -> None:
        now, policy, told = ledger.now, network.policy.staffing, ledger.open.get(_SUBJECT)
        (coming,), _ = self.periods(network, now, hours=0)
        self.borderline = (coming.probability < policy.threshold / 2) == (told is not None)
        if _is_short(coming, policy, still=True):
            self.busy_at = now
        if not isinstance(told, Staffing):
            if _is_short(coming, policy):
                ledger.begin(_SUBJECT, Staffing, **self._tell(network, now))
        elif now - self.busy_at >= _CALM_SECONDS:
            ledger.resolve(_SUBJECT, **self._tell(network, now, "no more agents are needed: "))
        elif self._changed_much(told.agents, coming.agents, now) and self.busy_at == now:
            self._update(network, ledger, told)

    def _review_plan(self, network: LiveNetwork, ledger: Ledger, told: Staffing) -> None:
        """A plan counts on repairs, which may not come, and its reason names a roster, which may have changed."""
        (present, coming), _ = self.periods(network, ledger.now, hours=1)
        planned = next((hour.agents for hour in told.hours if hour.start == coming.start), coming.agents)
        if coming.agents >= planned + _margin(planned) or present.roster != roster_of(network, self.told_at, 30):
            self._update(network, ledger, told)

    def _update(self, network: LiveNetwork, ledger: Ledger, told: Staffing) -> None:
        """A rise takes back the acknowledgement, since whoever took it on has yet to hear of it."""
        fields = self._tell(network, ledger.now)
        ledger.update(_SUBJECT, acknowledged=told.acknowledged and fields["agents"] <= told.agents, **fields)

    def _changed_much(self, told: int, needed: int, now: float) -> bool:
        margin = _margin(told)
        if needed <= told - margin:
            return now - self.needed_at >= _SECONDS_BEFORE_FEWER
        self.needed_at = now
        return needed >= told + margin and (now - self.told_at >= _SECONDS_BEFORE_MORE or needed >= 2 * told)

    def _tell(self, network: LiveNetwork, now: float, preface: str = "") -> dict[str, Any]:
        """The fields of a decision that is about to go out."""
        self.told_at = self.needed_at = now
        (coming, *hours), cause = self.periods(network, now, network.policy.staffing.shift_hours)
        parts = [
            f"{preface}{_in_words(coming, 'in the next 30 min')}",
            "" if preface else cause,
            "no calls are being reported, so this rests on the model alone" if self.calls.feed_silent else "",
            f"no recent forecast from {reasons.some(self.missing)}" if self.missing else "",
        ]
        return {
            "probability": coming.probability,
            "expected_calls": coming.expected_calls,
            "agents": coming.agents,
            "hours": tuple(Shift(hour.start, hour.expected_calls, hour.agents) for hour in hours),
            "reason": "; ".join(filter(None, parts)),
        }

    def _review_shift(self, network: LiveNetwork, ledger: Ledger) -> None:
        """Agents need notice, so tell of a later hour that the roster will not cover."""
        policy = network.policy.staffing
        (coming, *hours), _ = self.periods(network, ledger.now, policy.shift_hours)
        rostered = [hour for hour in hours if hour.roster is not None]
        short = next((hour for hour in rostered if _is_short(hour, policy)), None)
        if short:
            when = f"in the hour from {reasons.clock_time(short.start.timestamp(), ledger.now, network.zone)}"
            need, told = f"{reasons.count(short.agents, 'agent')} needed later", ledger.open.get(_AHEAD)
            if not (told and told.reason.startswith(need) and when in told.reason):
                ledger.tell(_AHEAD, reason=f"{need}: {_in_words(short, when)}")
        elif not any(_is_short(period, policy, still=True) for period in (coming, *rostered)):
            ledger.resolve(_AHEAD, "the roster covers the coming hours")


def _margin(agents: int) -> float:
    """A smaller change in the need is no news."""
    return max(2, agents / 5)


def _is_short(period: Period, policy: StaffingPolicy, still: bool = False) -> bool:
    """Whether more agents are worth asking for. With `still`, the test is milder, or a decision would flap.

    A small desk passes its limit by a call or two on most days, and nobody is fetched for that. So the calls beyond a
    roster's limit must be enough to keep `least_shortfall` agents busy. A surge's limit has its own margin.
    """
    least = policy.least_shortfall * 60 * period.minutes / policy.handle_seconds if period.roster else 0
    chance, excess = (policy.threshold / 4, 0.75 * least) if still else (policy.threshold, least)
    return period.probability >= chance and period.excess >= excess


def _in_words(period: Period, when: str) -> str:
    against = (
        f"against a usual {period.usual_calls:,.0f}"
        if not period.roster
        else f"and a roster of {period.roster:,} can take {period.limit:,}"
    )
    return (
        f"{reasons.count(period.expected_calls, 'call')} expected {when} ({period.low:,} to {period.high:,}), {against}"
    )


def outlook(desk: CallDesk, network: LiveNetwork, now: float) -> Outlook:
    """Asking changes nothing."""
    (coming, *hours), cause = desk.periods(network, now, network.policy.staffing.shift_hours)
    calls = desk.calls
    running = (now - now % HALF_HOUR, calls.heard + (calls.tally.calls if calls.tally else 0))
    recent = [HalfHour(utc(start), count) for start, count in (*calls.recent, running)]
    return Outlook(coming, hours, cause, recent, calls.feed_silent, desk.missing, network.policy.shards.decides)


def shard_forecast(desk: CallDesk, network: LiveNetwork, now: float) -> Shard:
    """What this shard tells the one that decides."""
    name, expected = network.policy.shards.name, desk.calls.expect(network, now, network.policy.staffing.shift_hours)
    assert name is not None
    mean, variance, usual = (column.round(3).tolist() for column in (expected.mean, expected.variance, expected.usual))
    return Shard(time=now, name=name, mean=mean, variance=variance, usual=usual)
