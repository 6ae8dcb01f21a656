"""The three promises, over random timelines. The oracle knows what happened, and nothing of the engine."""

import os
import random
import re
from functools import cache
from itertools import chain, groupby

import pytest
from msgspec.structs import replace

from tests.engine.timeline import FOREVER, Day, isp
from truckroll.decisions import Dispatch, Notice
from truckroll.events import Alert, Call, Level, Mute, Outcome, Ping, Power, Presence, Schedule
from truckroll.topology import Node

MINUTES, LAST_START, LAST_END = 720, 300, 420
# A long run takes new seeds: PROMISE_SEEDS=100:400 pytest tests/engine/test_promises.py
SEEDS = range(*map(int, os.environ.get("PROMISE_SEEDS", "0:12").split(":")))
SOURCES = [
    set(each.split()) for each in ("pings", "pings levels", "counts", "counts levels", "pings counts", "sessions")
]


class Chaos(Day):
    """Up to `LAST_START` anything may begin. What ends at all has ended by `LAST_END`.

    With an odd seed, cabinets have any mix of sources, each region has a ring, and crews may be few.
    """

    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        nodes = isp(rng.choice([1, 2]), hubs=3, cabinets=4, subscribers=rng.choice([80, 150, 600]))
        is_mixed, options = seed % 2, {"hour": rng.randrange(24), "every": rng.choice([60, 60, 120, 300]), "seed": seed}
        if is_mixed:
            nodes = [replace(it, backup=f"{it.name[:2]}-h0") if it.name.endswith("-h1") else it for it in nodes]
            options |= rng.choice([{}, {"crews": {"on_duty": 1, "on_call": 1}}])
        super().__init__(nodes=nodes, **options)
        self.round, self.sites = self.every / 60, list(self.pinged)
        self.sources = {name: rng.choice(SOURCES) if is_mixed and "-c" in name else {"pings"} for name in self.sites}
        self.pinged = [name for name in self.sites if "pings" in self.sources[name]]
        kinds = [self._cut, self._cut, self._loss, self._flaps, self._storm, self._power_cut, self._work, self._muted]
        kinds += [self._visit, self._late, self._stopped, self._no_internet, self._new_table]
        kinds += [self._span, self._branch, self._card] * is_mixed
        self.branches = []
        for happen in [self._lasting_cut, *rng.choices(kinds, k=7)]:
            since = rng.randrange(20, LAST_START)
            happen(rng.choice(self.sites), since, min(LAST_END, since + rng.choice([5, 20, 45, 90, 200])))
        for name in self.sites:
            self._report(name)

    def _report(self, name):
        """All but its pings."""
        sources, every = self.sources[name], int(self.round)
        if "counts" in sources:
            self.counts(name, lambda minute: self.size(name) - self.offline(name, minute), every=every)
        if "levels" in sources:
            self.levels(name, lambda minute: 6 * (0 < self.loss(name, minute) < 1))
        if "sessions" in sources:
            self.sessions(name, range(self.size(name)), 0, up=True)
            for minute in range(1, MINUTES):
                before, now = self.offline(name, minute - 1), self.offline(name, minute)
                self.sessions(name, range(before, now), minute, cause="signal")
                self.sessions(name, range(now, before), minute, up=True)

    def arrivals(self, minutes):
        def is_lost(event):
            if not isinstance(event, Presence | Level):
                return False
            minute = (event.time - self.start) / 60
            return self.unheard(event.node, minute) or (isinstance(event, Level) and self.loss(event.node, minute) == 1)

        return [each for each in super().arrivals(minutes) if not is_lost(each[1])]

    def _span(self, name, since, until):
        ends = f"{name[:2]}-h1", f"{name[:2]}-h0"
        self.link(*ends, since).link(*ends, until, up=True)

    def _branch(self, name, since, until):
        if self.sources[name] & {"counts", "sessions"}:
            self.branches.append((name, since, until))

    def _card(self, name, since, until):
        for struck in self.rng.sample(self.below(name[:5])[1:], 3):
            self._cut(struck, since, until)

    def _lasting_cut(self, name, since, until):
        self.victim = name
        self.cut(name, since).callers(name, since, MINUTES)

    def _cut(self, name, since, until):
        self.cut(name, since, until).callers(name, since, until, self.rng.choice([0, 0.04]))

    def _loss(self, name, since, until):
        self.cut(name, since, until, self.rng.choice([0.3, 0.5]))

    def _flaps(self, name, since, until):
        for start in range(since, min(since + 150, LAST_END - 6), 18):
            self.cut(name, start, start + 6)

    def _storm(self, name, since, until):
        self.alert(name[:2], since - 15, until)
        for struck in self.rng.sample(self.below(name[:2])[1:], 4):
            self._cut(struck, since + self.rng.randrange(5), self.rng.choice([until, LAST_END]))

    def _power_cut(self, name, since, until):
        for dark in self.below(name):
            self.mains(dark, since, False).mains(dark, until, True)
        self.cut(name, since + self.rng.choice([0, 15]), until)

    def _work(self, name, since, until):
        self.schedule(name, since, until).cut(name, since + 2, until + self.rng.choice([-2, 0, 20]))

    def _muted(self, name, since, until):
        self.mute(self.rng.choice([name, self.victim]), since, until)

    def _visit(self, name, since, until):
        self.cut(name, since, until).outcome(name, until - 1, self.rng.choice(["repaired", "no_fault", "upstream"]))

    def _late(self, name, since, until):
        self.add_late(Outcome, 10, since, node=self.victim, result="repaired")
        self.add_late(Ping, 10, since, node=self.victim, sent=10, lost=0)

    def _stopped(self, name, since, until):
        self.stop(self.rng.choice([[name], self.below(name), self.below(name[:2]), self.topology.names]), since, until)

    def _no_internet(self, name, since, until):
        self.lose([name[:2]], since, until)

    def _new_table(self, name, since, until):
        self.table(since, [Node(f"new-{since}", name[:5], 50), *reversed(self.topology.nodes)])

    def loss(self, name, minute):
        spells = (share for names, since, until, share in self.losses if name in names and since <= minute < until)
        worst = max(spells, default=0)
        return worst if worst == 1 or "pings" in self.sources.get(name, ["pings"]) else 0

    def size(self, name):
        return int(self.topology.behind[self.topology.index[name]])

    def offline(self, name, minute):
        if self.loss(name, minute) == 1:
            return self.size(name)
        return any(it == name and since <= minute < until for it, since, until in self.branches) * self.size(name) // 3

    def unheard(self, name, minute):
        if "sessions" in self.sources.get(name, ()):  # they speak only of changes, so they cannot be missed
            return False
        return any(name in names and since <= self.at(minute) < until for names, since, until in self.stops)

    def heard(self, kind, name, minute):
        """The events about the node, or one above it, that had come by then."""
        came = [*((event.time, event) for event in self.others), *self.late]
        return [e for at, e in came if isinstance(e, kind) and at <= self.at(minute) and name in self.below(e.node)]

    def spans(self, kind, name, minute):
        return [
            (
                (getattr(e, "start", e.time) - self.start) / 60,
                (getattr(e, "end", None) or e.until) / 60 - self.start / 60,
            )
            for e in self.heard(kind, name, minute)
        ]


@cache
def played(seed):
    return Chaos(seed).play(MINUTES)


def runs(minutes):
    """Each stretch of consecutive minutes, as its first and last."""
    stretches = ([minute for _, minute in run] for _, run in groupby(enumerate(minutes), lambda at: at[1] - at[0]))
    return [(stretch[0], stretch[-1]) for stretch in stretches]


def is_named(day, name, minute, decisions):
    """A notice about the Internet or about missing results does not stand for other trouble."""
    for each in decisions:
        topic, named = getattr(each, "topic", ""), {each.node, *getattr(each, "nodes", ())} - {None}
        if topic == "internet" and name not in day.regions:
            continue
        if any(name in day.below(one) for one in named) or (topic in ("no_pings", "no_counts") and not named):
            return True
    return False


def silences(day):
    open_at, found = [day.open_at(minute) for minute in range(MINUTES)], []
    for name in day.topology.names:
        troubles = runs([m for m in range(MINUTES) if day.unheard(name, m)])
        for first, last in runs([m for m in range(MINUTES) if day.loss(name, m) or day.offline(name, m)]):
            troubles.append((next((m for m in range(first, last) if not day.unheard(name, m)), last), last))
        lasting = sorted({m for first, last in troubles for m in range(first + 30, last + 1)})
        unnamed = runs([m for m in lasting if not is_named(day, name, m, open_at[m])])
        # A node may take some minutes to be named anew when what explained it has ended.
        found += [
            (name, first, last)
            for first, last in unnamed
            if last - first >= 4 + 2 * day.round or not is_named(day, name, first - 1, open_at[first - 1])
        ]
    return found


def broken_words(day):
    """A notice that has said for half an hour that a truck goes within minutes."""
    return [
        (minute, notice.reason)
        for minute in range(0, MINUTES, 10)
        for notice in day.open_at(minute, Notice)
        if "within minutes" in notice.reason and day.minute(notice) < minute - 30
    ]


def overdue_notices(day):
    return [
        (minute, notice.reason)
        for minute in range(0, MINUTES, 10)
        for notice in day.open_at(minute, Notice)
        if notice.until and notice.until.timestamp() < day.at(minute - 4 - 2 * day.round)
    ]


def endless_waits(day):
    found = []
    if not [job for job in day.told(day.victim, MINUTES) if isinstance(job, Dispatch)]:
        found.append((day.victim, "has no truck"))
    for job in day.jobs():
        minute = day.minute(job)
        mutes = [max(spans) for spans in [day.spans(Mute, job.node, minute)] if spans]
        if any(since < minute < until for since, until in mutes + day.spans(Schedule, job.node, minute)):
            found.append((minute, job.node, "was held"))
    still_out = set(day.below(day.victim))
    ended = [each for each in day.open_at(MINUTES, Notice) if not still_out & set(each.nodes or [each.node])]
    return found + [(notice.topic, notice.reason) for notice in ended]


def minutes_in(text):
    return sum(int(amount) * {"h": 60, "min": 1}[unit] for amount, unit in re.findall(r"(\d+) (h|min)", text))


def false_words(day, decision):
    """What the decision says that did not happen."""
    minute, name, slack = day.minute(decision), decision.node, 2 + day.round
    text = (
        (decision.latest or "") if isinstance(decision, Dispatch) and decision.status == "updated" else decision.reason
    )
    for subject, lasted, clock in re.findall(r"(\S+) dark (?:for ((?:\d+ (?:h|min) ?)+)|since (\d\d:\d\d))", text):
        if subject not in day.topology.index:
            continue
        seen = [m for m in range(int(minute) + 1) if not day.unheard(subject, m)]
        darks = runs([m for m in range(int(minute) + 1) if day.loss(subject, m) == 1])
        said = minute - minutes_in(lasted) if lasted else (int(clock[:2]) - day.hour) % 24 * 60 + int(clock[3:])
        lit = [m for m in seen if m > said + slack and day.loss(subject, m) < 1]
        before = range(int(said - slack - day.round), int(said))
        if not darks or any(last - first >= day.round and last < minute - slack for first, last in runs(lit)):
            yield "it was not dark for so long"
        elif all(day.loss(subject, m) == 1 and m in seen for m in before) and seen[-1] > minute - slack:
            yield "it has been dark for longer"
    if re.search(r"(has|have) lost mains|without mains", text):
        names = getattr(decision, "nodes", ()) or [name]
        if not all(any(not power.mains for power in day.heard(Power, one, minute)) for one in names):
            yield "it never reported lost mains"
    if "on its way" in text:
        yield "nobody has acknowledged"
    recovered = decision.status == "resolved" and re.search(r"^\S+ (has been healthy|is back)", text)
    if recovered and all(day.loss(name, m) == 1 for m in range(int(minute - slack), int(minute) + 1)):
        yield "it is still dark"
    updated = isinstance(decision, Dispatch) and decision.status == "updated"
    if updated and decision.reason != day.history(decision)[0].reason:
        yield "an update rewrote the reason"
    if isinstance(decision, Dispatch) and decision.status == "open":
        yield from false_circumstances(day, decision)


def false_circumstances(day, job):
    minute, since, below = day.minute(job), job.since.timestamp(), list(chain(*map(day.below, job.nodes or [job.node])))
    calls = [e for _, e in day.arrivals(int(minute) + 1) if isinstance(e, Call) and e.node in below]
    rang = sum(since - 0.001 <= call.time <= day.at(minute) + 0.001 for call in calls)
    if (said := re.search(r"(no|[\d,]+) callers?\b", job.reason)) and abs(int(said[1].replace("no", "0")) - rang) > 1:
        yield f"{rang} rang"
    if "storm warning" in job.reason and not day.heard(Alert, job.node, minute):
        yield "there was no warning"
    if "no maintenance" in job.reason and any(a <= minute < b for a, b in day.spans(Schedule, job.node, minute)):
        yield "there is maintenance"
    visited = {job.node, *(earlier.node for earlier in day.jobs() if job.node in earlier.nodes)}
    if "crew" in job.reason and not any(e.node in visited for e in day.heard(Outcome, job.node, minute)):
        yield "no crew has been there"
    if (
        not rang
        and not job.to
        and not any(
            day.loss(name, m) + day.offline(name, m) for name in below for m in range(int(minute) - 30, int(minute) + 1)
        )
    ):
        yield "nothing is wrong there"


def falsehoods(day):
    told = (each for each in day.decisions if isinstance(each, Dispatch | Notice))
    return [(day.minute(each), why, each.reason) for each in told for why in false_words(day, each)]


@cache
def records(day):
    """Each with its first minute and its last."""
    kept = (each for each in day.engine.take_outages(and_open=True) if not each.withdrawn and not each.to)
    start = day.start
    return [
        (it, (it.start.timestamp() - start) / 60, (it.end.timestamp() - start) / 60 if it.end else MINUTES)
        for it in kept
    ]


def is_seen(day, name, minute, dark):
    """Whether the node's results showed that, all through the rounds about that minute."""
    around = range(int(minute - 2 * day.round - 2), int(minute + 2 * day.round + 3))
    return all(
        not day.unheard(name, m) and (day.offline(name, m) if dark else not day.loss(name, m) + day.offline(name, m))
        for m in around
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_node_is_on_record_as_out_just_while_it_is_seen_to_be(seed):
    day, wrong = played(seed), []
    for name in (name for name in day.sites if "-c" in name):
        spans = [(first, last) for it, first, last in records(day) if name in day.below(it.node)]
        for minute in range(15, MINUTES - 15, 3):
            is_on_record = any(first <= minute < last for first, last in spans)
            wrong += [(name, minute)] * is_seen(day, name, minute, dark=not is_on_record)
    assert wrong == []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_record_counts_those_who_were_out_and_one_that_lasts_has_decisions(seed):
    day, told = played(seed), {each.id for each in played(seed).decisions}
    for record, first, last in records(day):
        cabinets, minutes = [name for name in day.below(record.node) if "-c" in name], range(int(first), int(last) + 1)
        if not any(
            day.unheard(name, m) or 0 < day.loss(name, m) < 1 for name in (record.node, *cabinets) for m in minutes
        ):
            most = max(sum(day.offline(name, m) for name in cabinets) for m in minutes)
            added = 50 * len(day.actions)  # each new table has one more cabinet, from which nothing is heard
            assert 0.9 * most <= record.subscribers <= 1.1 * most + added, record
            assert record.subscriber_minutes <= (1.1 * most + added) * (last - first), record
        assert told.issuperset(record.decisions)
        above = (
            it for it, began, _ in records(day) if record.node in day.below(it.node) and first < began < first + 30
        )
        assert record.decisions or last - first < 30 + day.round or any(it.decisions for it in above), record


@pytest.mark.parametrize("seed", SEEDS)
def test_trouble_that_has_lasted_half_an_hour_is_named(seed):
    assert silences(played(seed)) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_every_wait_has_an_end(seed):
    assert endless_waits(played(seed)) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_no_notice_tells_of_a_wait_that_has_ended(seed):
    assert overdue_notices(played(seed)) == broken_words(played(seed)) == []


@pytest.mark.parametrize("seed", [*SEEDS, 6119])  # in that one, a flapping node's job is priced again while it is dark
def test_a_reason_states_only_what_was_seen(seed):
    assert falsehoods(played(seed)) == []


@pytest.mark.parametrize("seed", [*SEEDS, 5112])  # in that one, a flapping hub hides its dark cabinets again and again
def test_no_notice_is_sent_twice_in_the_same_words(seed):
    last = {}
    for notice in (each for each in played(seed).decisions if isinstance(each, Notice)):
        words = notice.reason, notice.severity, notice.nodes, notice.status == "resolved"
        assert last.get(notice.id) != words, notice
        last[notice.id] = words


def test_a_node_that_is_back_and_clean_is_not_said_to_lose_packets():
    day = Day().cut("r0-h0-c0", 30, 100, 0.3).cut("r0-h0-c0", 60, 200).mute("r0-h0-c0", 1, 400).play(300)
    since_back = [each.reason for each in day.decisions if isinstance(each, Notice) and day.minute(each) > 200]
    assert since_back and not any("losing packets since" in reason for reason in since_back)


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_a_mute_or_an_outcome_holds_no_other_node(seed):
    plain, day = played(seed), Chaos(seed)
    held = next(name for name in [*plain.trucks, *plain.pinged] if "-c" in name and name != day.victim)
    day.mute(held, 1, 10 * MINUTES).outcome(held, LAST_START, "no_fault").play(MINUTES)

    def first_truck(day):
        return min((day.minute(job) for job in day.jobs() if day.victim in day.below(job.node)), default=FOREVER)

    assert first_truck(day) <= first_truck(plain) + 15
