"""A small language for timelines: say what goes wrong when, in minutes, and read the decisions."""

import random
from datetime import UTC, datetime
from itertools import groupby

from truckroll.decisions import Dispatch, Notice
from truckroll.engine import Engine
from truckroll.events import Alert, Call, Level, Link, Mute, Outcome, Ping, Power, Presence, Schedule, Session
from truckroll.settings.policy import Policy
from truckroll.store import snapshot
from truckroll.topology import Node, Topology
from truckroll_models.fleet import Model

MONDAY_NOON = datetime(2026, 3, 16, 12, tzinfo=UTC).timestamp()
FOREVER = float("inf")


def isp(regions=1, hubs=3, cabinets=5, subscribers=150, top=None):
    """Nodes r0, r0-h0, r0-h0-c0 and so on. Even cabinets are aerial, odd ones buried."""
    nodes = [Node(top)] if top else []
    for r in range(regions):
        nodes.append(Node(f"r{r}", top, role="region"))
        for h in range(hubs):
            nodes.append(Node(f"r{r}-h{h}", f"r{r}", plant="buried"))
            plants = ("aerial", "buried")
            nodes += [Node(f"r{r}-h{h}-c{c}", f"r{r}-h{h}", subscribers, plants[c % 2]) for c in range(cabinets)]
    return nodes


def flat(count):
    return [Node(f"n{i}") for i in range(count)]


class Timeline:
    """Every node is pinged, spread over the interval, and every region pings the Internet."""

    def __init__(self, nodes=None, start=MONDAY_NOON, every=60, packets=10, seed=0, **policy):
        self.topology = Topology(nodes or isp())
        self.start, self.every, self.packets, self.policy = start, every, packets, Policy(**policy)
        self.random = random.Random(seed)
        self.pinged = [node.name for node in self.topology.nodes if node.role != "region"]
        self.regions = [node.name for node in self.topology.nodes if node.role == "region"]
        self.losses, self.silences, self.others = [], [], []

    def at(self, minute):
        return self.start + 60 * minute

    def below(self, name):
        return self.topology.names[self.topology.below(self.topology.index[name])]

    def lose(self, names, since, until=FOREVER, share=1.0):
        """A region's name stands for its Internet ping."""
        self.losses.append((set(names), since, until, share))
        return self

    def cut(self, name, since, until=FOREVER, share=1.0):
        return self.lose(set(self.below(name)) - set(self.regions), since, until, share)

    def silence(self, since, until=FOREVER):
        self.silences.append((since, until))
        return self

    def add(self, kind, minute, **fields):
        self.others.append(kind(time=self.at(minute), **fields))
        return self

    def alert(self, name, since, until):
        return self.add(Alert, 0, node=name, start=self.at(since), end=self.at(until))

    def schedule(self, name, since, until):
        return self.add(Schedule, 0, node=name, start=self.at(since), end=self.at(until))

    def mains(self, name, minute, mains):
        return self.add(Power, minute, node=name, mains=mains)

    def outcome(self, name, minute, result):
        return self.add(Outcome, minute, node=name, result=result)

    def calls(self, names, count, since, until):
        for _ in range(count):
            caller = f"caller-{len(self.others)}"
            self.add(Call, self.random.uniform(since, until), node=self.random.choice(names), caller=caller)
        return self

    def events(self, minutes):
        events, targets = list(self.others), self.pinged + self.regions
        for second in range(0, 60 * minutes, self.every):
            for place, name in enumerate(targets):
                minute = (second + self.every * place // len(targets)) / 60
                if any(since <= minute < until for since, until in self.silences):
                    continue
                shares = [
                    share for names, since, until, share in self.losses if name in names and since <= minute < until
                ]
                share = max(shares, default=0)
                lost = sum(self.random.random() < share for _ in range(self.packets)) if share else 0
                scope = "internet" if name in self.regions else "node"
                events.append(Ping(time=self.at(minute), node=name, sent=self.packets, lost=lost, scope=scope))
        return sorted((event for event in events if event.time < self.at(minutes)), key=lambda event: event.time)

    def run(self, minutes, table=True, model=None):
        self.engine = Engine(self.topology if table else Topology(), self.policy, model or Model())
        self.decisions = self.engine.feed(self.events(minutes))
        self.decisions += self.engine.tick(self.at(minutes))
        return self

    def opened(self, kind):
        return [decision for decision in self.decisions if isinstance(decision, kind) and decision.status == "open"]

    def history(self, decision):
        return [other for other in self.decisions if other.id == decision.id]

    def minute(self, decision):
        return (decision.time.timestamp() - self.start) / 60

    @property
    def trucks(self):
        return [decision.node for decision in self.opened(Dispatch)]

    @property
    def topics(self):
        return [decision.topic for decision in self.opened(Notice)]

    @property
    def truck_minute(self):
        [truck] = self.opened(Dispatch)
        return self.minute(truck)


class Day(Timeline):
    """Minute 0 is `hour` o'clock on a Tuesday. It has every kind of event, ordinary callers, and an operator."""

    def __init__(self, *more, nodes=None, hour=9, unpinged=(), call_feed=True, **options):
        super().__init__([*(nodes or isp(cabinets=6)), *more], MONDAY_NOON + 3600 * (12 + hour), **options)
        self.pinged = [name for name in self.pinged if name not in unpinged]
        self.hour, self.call_feed = hour, call_feed
        self.stops, self.polls, self.late, self.actions = [], [], [], []

    def stop(self, names, since, until=FOREVER):
        """No ping results come for these."""
        self.stops.append((set(names), self.at(since), self.at(until)))
        return self

    def add_late(self, kind, minute, arrives, **fields):
        self.late.append((self.at(arrives), kind(time=self.at(minute), **fields)))
        return self

    def mute(self, name, minute, until):
        return self.add(Mute, minute, node=name, until=self.at(until))

    def link(self, name, to, minute, up=False):
        return self.add(Link, minute, node=name, to=to, up=up)

    def sessions(self, name, homes, minute, up=False, cause=None):
        for home in homes:
            self.add(Session, minute, node=name, subscriber=f"{name}/{home}", up=up, cause=cause)
        return self

    def counts(self, name, online, unpowered=lambda minute: None, every=1):
        """`online` and `unpowered` are functions of the minute."""
        self.polls.append(
            (every, lambda m: Presence(time=self.at(m), node=name, online=online(m), unpowered=unpowered(m)))
        )
        return self

    def levels(self, name, fall, every=5, usual=-21):
        """`fall` gives the decibels below the usual, by the minute."""
        self.polls.append((every, lambda m: Level(time=self.at(m), node=name, dbm=usual + 0.1 * (m % 3) - fall(m))))
        return self

    def battery(self, name, since, minutes, until=FOREVER):
        """Mains is lost, and the UPS counts down."""
        for minute in range(since, min(until, since + minutes), 5):
            self.add(Power, minute, node=name, mains=False, battery_minutes=since + minutes - minute)
        return self if until == FOREVER else self.mains(name, until, True)

    def callers(self, name, since, until, an_hour=0.05):
        """This share of the subscribers at and below the node ring each hour."""
        for below in self.below(name):
            rate, minute = self.topology.subscribers[self.topology.index[below]] * an_hour / 60, since + 3
            while rate and (minute := minute + self.random.expovariate(rate)) < until:
                self.add(Call, minute, node=below, caller=f"caller-{len(self.others)}")
        return self

    def do(self, minute, action):
        """`action` takes the engine, and returns the decisions that it caused."""
        self.actions.append((self.at(minute), action))
        return self

    def table(self, minute, nodes):
        return self.do(minute, lambda engine: engine.reconfigure(Topology(nodes), engine.policy, engine.model))

    def arrivals(self, minutes):
        """Events and actions, each with the time at which it comes."""
        events = [
            event
            for event in self.events(minutes)
            if not isinstance(event, Ping)
            or not any(event.node in names and since <= event.time < until for names, since, until in self.stops)
        ]
        events += [poll(minute) for every, poll in self.polls for minute in range(0, minutes, every)]
        timed = [(event.time, event) for event in events + self._ordinary_calls(minutes)] + self.late + self.actions
        return sorted((each for each in timed if each[0] < self.at(minutes)), key=lambda each: each[0])

    def play(self, minutes):
        """A restart just before its middle decision must change nothing. A long one runs once, with a restart."""
        arrivals, long = self.arrivals(minutes), minutes > 600
        self.decisions = self._feed(arrivals, minutes, self.at(minutes / 2) if long else None)
        for d in self.decisions:  # shown if the test fails
            about = (getattr(d, field, None) for field in ("topic", "node", "urgency", "start", "latest"))
            print(f"{self.minute(d):.0f}", d.kind, d.status, *filter(None, about), "|", d.reason)
        if self.decisions and not long:
            restart = self.decisions[len(self.decisions) // 2].time.timestamp() - 90
            assert self._feed(arrivals, minutes, restart) == self.decisions, "a restart changed the decisions"
        return self

    def jobs(self, by=FOREVER):
        return [job for job in self.opened(Dispatch) if self.minute(job) <= by]

    def sent_to(self, by=FOREVER):
        return sorted(name for job in self.jobs(by) for name in job.nodes or [job.node])

    def open_at(self, minute, kind=(Dispatch, Notice)):
        latest = {decision.id: decision for decision in self.decisions if self.minute(decision) <= minute}
        return [each for each in latest.values() if each.status != "resolved" and isinstance(each, kind)]

    def told(self, name, minute):
        """The open decisions that name the node, or one above it."""
        above = {self.topology.names[node] for node in self.topology.lineage(self.topology.index[name])}
        return [
            each
            for each in self.open_at(minute)
            if above & {each.node, getattr(each, "to", None), *getattr(each, "nodes", ())}
        ]

    def _ordinary_calls(self, minutes):
        """Four a day for each thousand subscribers, by day, from each node in turn so that none bunch."""
        topology = self.topology
        names = [name for name, size in zip(topology.names, topology.subscribers, strict=True) if size > 1]
        gap = max(1, round(840 / (0.004 * topology.subscribers.sum())))
        return [
            Call(time=self.at(minute), node=names[-1 - turn % len(names)], caller=f"ordinary-{turn}")
            for turn, minute in enumerate(range(5, minutes, gap))
            if self.call_feed and 8 <= (self.hour + minute // 60) % 24 < 22
        ]

    def _feed(self, arrivals, minutes, restart=None):
        if restart:
            arrivals = sorted([*arrivals, (restart, None)], key=lambda each: each[0])
        self.engine, decisions = Engine(self.topology, self.policy, Model()), []
        for is_event, group in groupby(arrivals, lambda each: hasattr(each[1], "time")):
            if is_event:
                decisions += self.engine.feed([event for _, event in group])
                continue
            for _, action in group:
                if action:
                    decisions += action(self.engine)
                else:
                    self.engine = snapshot.decode(snapshot.encode(self.engine))
        return decisions + self.engine.tick(self.at(minutes))
