"""Trouble that has lasted and has no truck is named by a notice. Sites with one cause share one.

A vertex stays in the notice that first named it until it is seen back or has a truck, whatever is believed meanwhile.
"""

from collections import Counter
from typing import Any, NamedTuple, Self
from zlib import crc32

import numpy as np
from msgspec import Struct

from truckroll.decisions import Notice, Severity
from truckroll.engine import causes, regional
from truckroll.engine.dispatch import Dispatcher
from truckroll.engine.endings import why_over
from truckroll.engine.holds import Hold, operators_hold
from truckroll.engine.incidents import in_company, name_of
from truckroll.engine.ledger import Ledger, short_id
from truckroll.engine.network import LiveNetwork, is_stale
from truckroll.engine.reasons import Wording, naming, sentences
from truckroll.engine.regional import LASTING, LASTING_FOR_ALL, LASTING_TOGETHER
from truckroll_models.arrays import Flags, Floats, Indices, Records, Singles
from truckroll_models.compiling import kernel
from truckroll_models.fleet.detectors.base import COUNTS, DARK, LEVELS, LOSSY, PART, PINGS, UNANSWERED, WEAK, WELL
from truckroll_models.fleet.detectors.pings import has_stopped_losing, never_answered_since
from truckroll_models.fleet.detectors.symptoms import FOLLOWING
from truckroll_models.fleet.tree import Tree

LASTING_WITHOUT_MAINS = 5  # minutes
CRITICAL_MINUTES = 30  # of a large outage that has no truck
MOST_APART = 50  # notices of one topic; the rest share one
_RETOLD_SECONDS, _GATHERED_SECONDS = 600, 300  # before it tells of those that have left, and that a storm has added
_A_CROWD = 3  # the value of the symbol `company` for two or more others
_WORTH_A_NOTICE = 0.2  # P(Damage), for a count that only flutters
_MAINS_FORGOTTEN = 0.02  # below this chance of a power cut, the report that it has ended must have gone astray

_HOW = {"common_cause": "failed together", "mains": "without mains", "never_answered": "dark"}


class Told(Struct):
    members: int = 0  # a hash of them
    size: int = 0
    gist: int = 0  # a hash of what they were said to wait for
    time: float = 0
    site: str | None = None  # if there is only one
    retell_at: float = 0  # when the wait that it told of should be over
    has_slipped: bool = False  # such a wait has passed with no truck, so it names no further time


def key_of(subject: str) -> int:
    return int(short_id(subject), 16)


class Notices(Struct):
    told: dict[str, Told] = {}  # by their subjects in the ledger

    def review(self, network: LiveNetwork, ledger: Ledger, dispatcher: Dispatcher) -> None:
        fleet, watch, marks = network.fleet, network.fleet.watch, network.marks["notice"]
        sources = (watch.mains.lost_since, watch.pings.memory, fleet.graph.tree)
        vertices, minutes = _troubled(fleet.seen, fleet.signs, fleet.status, network.marks, *sources, ledger.now)
        if not len(vertices) and not self.told:
            return
        subjects, served = {key_of(subject): subject for subject in self.told}, dispatcher.served(network)
        is_over, were_in = (minutes < 0) | served[vertices], marks[vertices]
        marks[vertices[is_over | ~np.isin(marks[vertices], np.array(list(subjects), np.uint64))]] = 0
        new = ~is_over & (marks[vertices] == 0) & (minutes > 0)
        for vertex, subject in self._subjects(network, ledger, dispatcher, vertices[new], minutes[new]):
            marks[vertex] = key = key_of(subject)
            subjects[key] = subject
        named = vertices[marks[vertices] > 0]
        for key, subject in subjects.items():
            if len(members := named[marks[named] == key]):
                self._tell(network, ledger, dispatcher, subject, members)
            else:
                words, last, name = Wording(network, ledger.now), vertices[were_in == key], self.told.pop(subject).site
                ledger.resolve(subject, why_over(words, served, _topic_of(subject), name, last))

    def _subjects(
        self, network: LiveNetwork, ledger: Ledger, dispatcher: Dispatcher, vertices: Indices, minutes: Singles
    ) -> list[tuple[int, str]]:
        """The notice that each of these vertices joins, if its trouble has lasted long enough."""
        trouble = _Trouble.of(network, vertices, minutes)
        due = minutes >= _minutes_before_a_notice(network, trouble)
        in_incidents = due & trouble.in_company & (vertices < network.fleet.graph.sites)
        dispatcher.incidents.numbers(network, vertices[in_incidents], ledger.now)
        found, known, by_topic = [], set(self.told), Counter(map(_topic_of, self.told))
        for one in map(_Trouble, *(column[due].tolist() for column in trouble)):
            if subject := _subject_for(network, ledger, known, one):
                if subject not in known:
                    by_topic[topic := _topic_of(subject)] += 1
                    known.add(subject := subject if by_topic[topic] <= MOST_APART else f"{topic}/")
                found.append((one.vertex, subject))
        return found

    def _tell(
        self, network: LiveNetwork, ledger: Ledger, dispatcher: Dispatcher, subject: str, sites: np.ndarray
    ) -> None:
        fleet, now, topic, told = network.fleet, ledger.now, _topic_of(subject), self.told.get(subject)
        first, words = int(sites[network.worth[sites].argmax()]), Wording(network, now)
        if first >= fleet.graph.sites:
            self._tell_of_region(words, ledger, subject, first)
            return
        if told and not (fleet.seen["depth"][sites].any() or topic in _HOW):
            return  # it is back, and keeps its notice only until those below it have followed
        severity, members = _severity(network, sites, now), int(np.bitwise_xor.reduce(network.name_hash[sites])) >> 1
        gist = _gist(network, first, dispatcher.hold(network, first, now), severity, now)
        if told and told.gist == gist and not 0 < told.retell_at <= now:
            patience = _RETOLD_SECONDS if len(sites) < told.size else _GATHERED_SECONDS * (topic == "storm")
            if told.members == members or now < told.time + patience:
                return
        has_slipped = told is not None and (told.has_slipped or 0 < told.retell_at <= now)
        wait = causes.why_no_truck(words, dispatcher, first, fleet.beliefs.state[first], not has_slipped)
        only, subscribers = network.site_names[first] if len(sites) == 1 else None, network.subscribers_affected(sites)
        retell_at = wait.about + _RETOLD_SECONDS if wait.about and not has_slipped else 0
        self.told[subject] = Told(members, len(sites), gist, now, only, retell_at, has_slipped)
        truck = "repair truck" if f"generator/{network.site_names[first]}" in dispatcher.jobs else "truck"
        lead = words.one(first) if only else _lead_for_several(words, topic, sites, subscribers)
        if topic == "storm" and fleet.status["storm"][first] > 0.5 and not fleet.signs["warned"][first]:
            lead += ", in what looks like a storm, though there is no warning"
        reason, last = sentences(lead, f"no {truck} yet: {wait.why}"), ledger.open.get(subject)
        if (
            isinstance(last, Notice)
            and told
            and (last.reason, last.severity, told.members) == (reason, severity, members)
        ):
            return
        ledger.tell(
            subject,
            reason=reason,
            severity=severity,
            subscribers=subscribers,
            probability=round(wait.probability, 3),
            threshold=round(wait.threshold, 3),
            incident=dispatcher.incidents.of(network, first, now) if only or "/incident-" in subject else None,
            until=wait.until,
            **naming(network, [network.ends(site)[0] for site in sites.tolist()]),
        )

    def _tell_of_region(self, words: Wording, ledger: Ledger, subject: str, vertex: int) -> None:
        """The monitoring is the likely cause, but the outage may be real, so a large one pages once it has lasted."""
        network, told = words.network, self.told.get(subject)
        if told is None:
            fields, seen = regional.fields(words, _topic_of(subject), vertex), network.fleet.seen[vertex]
            may_page = (
                fields["severity"] != "info" and fields["subscribers"] >= network.policy.dispatch.notice_subscribers
            )
            pages_at = float(seen["since"] or words.now) + 60 * CRITICAL_MINUTES
            self.told[subject] = Told(time=words.now, retell_at=pages_at * may_page)
            ledger.tell(subject, **fields)
        elif 0 < told.retell_at <= words.now:
            told.retell_at = 0
            ledger.update(subject, severity="critical")


class _Trouble(NamedTuple):
    """Of a vertex that has no notice yet, or with arrays for fields, of several."""

    vertex: Any
    minutes: Any  # that it has lasted
    is_large: Any
    without_mains: Any
    in_company: Any
    never_answered: Any

    @classmethod
    def of(cls, network: LiveNetwork, vertices: Indices, minutes: Singles) -> Self:
        fleet, pings, seen = network.fleet, network.fleet.watch.pings, network.fleet.seen[vertices]
        is_large = fleet.graph.behind[vertices] >= network.policy.dispatch.notice_subscribers
        without_mains = fleet.watch.mains.lost_since[vertices] > 0
        shows_nothing_else = (seen["depth"] == WELL) & (seen["children_alike"] == 0) & ~without_mains
        never_answered = ~pings.answered[vertices] & (pings.dark_since(vertices) > 0) & shows_nothing_else
        is_large &= seen["depth"] == DARK
        return cls(vertices, minutes, is_large, without_mains, in_company(network, vertices), never_answered)


def _minutes_before_a_notice(network: LiveNetwork, trouble: _Trouble) -> np.ndarray:
    fleet, vertices, seen = network.fleet, trouble.vertex, network.fleet.seen[trouble.vertex]
    is_crowd = trouble.in_company & (fleet.watch.company["company"][vertices] >= _A_CROWD)
    a_round = np.maximum(LASTING_FOR_ALL, seen["interval"] + 1)  # the rest of it may show a wider cause
    rules = (
        (vertices >= fleet.graph.sites, 0),  # regions have their own waits
        ((vertices >= fleet.graph.nodes) & (seen["depth"] == DARK), 0),  # a span
        (trouble.is_large, is_crowd * a_round),
        (trouble.without_mains, LASTING_WITHOUT_MAINS),
        (trouble.in_company | trouble.never_answered, LASTING_TOGETHER),
    )
    return np.select([holds for holds, _ in rules], [wait for _, wait in rules], LASTING)


def _subject_for(network: LiveNetwork, ledger: Ledger, known: set[str], trouble: _Trouble) -> str:
    """Empty if it is to have no notice yet."""
    vertex, minutes = trouble.vertex, trouble.minutes
    if vertex >= network.fleet.graph.sites:
        return regional.subject_for(network, vertex, minutes)
    if hold := operators_hold(network, vertex, ledger.now):
        return f"{'muted' if hold.kind == 'mute' else 'maintenance'}/{hold.node}" if minutes >= LASTING else ""
    if trouble.without_mains or trouble.in_company:
        incident = name_of(int(network.marks["incident"][vertex]))
        mains, common = f"mains/{incident}", f"common_cause/{incident}"
        return mains if (trouble.without_mains or mains in known) and common not in known else common
    if trouble.never_answered:
        return "never_answered/"
    return _about_one(network, ledger, vertex, minutes, trouble.is_large)


def _topic_of(subject: str) -> str:
    return subject.partition("/")[0]


def _gist(network: LiveNetwork, site: int, hold: Hold | None, severity: Severity, now: float) -> int:
    """A hash of what a notice says that its reader would want to hear of again."""
    seen = network.fleet.seen[site]
    state: tuple[object, ...] = (bool(is_stale(seen, now)), bool(seen["depth"] >= PART), severity)
    state += (causes.dark_above(network, site) is None, bool(network.marks["awaits_company"][site]))
    if site >= network.fleet.graph.nodes:
        state += (bool(network.cut_off_by_other_spans[site]),)
    return crc32(repr((hold if hold and hold.kind != "confirmation" else None, state)).encode())


def _lead_for_several(words: Wording, topic: str, sites: np.ndarray, subscribers: int) -> str:
    fleet = words.network.fleet
    mains_lost = fleet.watch.mains.lost_since[sites]
    began = np.where(
        mains_lost, mains_lost, np.maximum(fleet.seen["since"][sites], fleet.watch.pings.dark_since(sites))
    )
    how = _HOW.get("common_cause" if topic == "mains" and not mains_lost.all() else topic, "in trouble")
    return words.several(sites.tolist(), how, began[began > 0].min(initial=words.now), subscribers)


def _severity(network: LiveNetwork, sites: np.ndarray, now: float) -> Severity:
    """A large outage opens as a warning, so that a blip pages nobody."""
    since = network.fleet.seen["out_since"][sites]
    out, large = network.subscribers_out(sites) * (since > 0), network.policy.dispatch.notice_subscribers
    if out.sum() < large or operators_hold(network, int(sites[out.argmax()]), now):
        return "info"
    return "critical" if out[since < now - 60 * CRITICAL_MINUTES].sum() >= large else "warning"


def _about_one(network: LiveNetwork, ledger: Ledger, site: int, minutes: float, is_large: bool) -> str:
    """The subject for a site that went out alone. Lesser trouble that the weather spreads shares one for its region."""
    fleet, name, seen = network.fleet, network.site_names[site], network.fleet.seen[site]
    region = fleet.graph.region[site] - fleet.graph.sites
    if site >= fleet.graph.nodes:
        return f"span/{name}"
    if is_large:  # it is news at once, unless the next round of results may well show a wider cause
        rounds = minutes / max(1, seen["interval"])
        others_answer = fleet.seen["answered_at"].max() > seen["newest_since"]
        is_alone = rounds > 3 if fleet.signs["top"][site] else rounds > 1.5 or others_answer
        return f"outage/{name}" if is_alone else ""
    if seen["depth"] == UNANSWERED and f"node_table/{name}" in ledger.open:
        return ""
    if fleet.status["storm"][site] > 0.5 or (seen["sources"] & LEVELS and fleet.signs["wet"][site] >= 2):
        return f"storm/{region}"
    return f"common_cause/{region}" if seen["depth"] == LOSSY and fleet.signs["murk"][site] else f"outage/{name}"


@kernel
def _troubled(
    seen: Records,
    signs: Records,
    status: Records,
    marks: Records,
    mains_lost: Floats,
    pings: Records,
    tree: Tree,
    now: float,
) -> tuple[Indices, Singles]:
    """The vertices that have a notice or may need one, and for how many minutes the trouble that each accounts for has
    lasted. That is 0 for one that only has to keep its notice, and negative if its trouble is over."""
    minutes = np.full(len(seen), -1, np.float32)
    following: Flags = np.zeros(len(seen), np.bool_)
    for v in tree.order[::-1]:
        me = seen[v]
        if tree.detached[v]:
            continue
        is_covered = me.owner != v and signs[me.owner].cover != FOLLOWING
        # Routers come and go at healthy nodes too, and that leaves nobody out.
        is_noise = me.depth == WEAK and me.sources == COUNTS and status[v].damage < _WORTH_A_NOTICE
        # Loss that is over may show for longer than at the node that caused it.
        is_noise |= me.depth == LOSSY and me.sources == PINGS and has_stopped_losing(pings[v])
        if me.depth and not is_noise and (me.began or is_covered) and not (v >= tree.sites and me.depth == DARK):
            culprit = status[me.owner].blame if me.depth != WEAK or me.owner != v else v
            if culprit < tree.sites and not seen[culprit].depth:  # a notice names only what is seen to be wrong
                culprit = me.owner if me.owner < tree.sites else v
            # A region and its top node show the same loss, so its notice stays with the one that was blamed first.
            if me.depth == LOSSY and not marks[culprit].notice:
                other = me.owner if culprit >= tree.sites else tree.parent[culprit]
                is_same = max(culprit, other) >= tree.sites and signs[min(culprit, other)].top
                culprit = other if is_same and marks[other].notice else culprit
            lasted = max(me.watched_for, (now - me.since) / 60)
            if me.depth == UNANSWERED and me.began:  # its next ping may yet follow its children back
                lasted = (now - me.began) / 60
            minutes[culprit] = max(minutes[culprit], lasted)
        if mains_lost[v] and status[v].no_mains > _MAINS_FORGOTTEN:
            minutes[v] = max(minutes[v], (now - mains_lost[v]) / 60)
        since = never_answered_since(pings[v])
        if since and me.owner == v and v < tree.sites:
            minutes[v] = max(minutes[v], (now - since) / 60)
        # Those below it may need some minutes to follow it back, and have no notice of their own meanwhile.
        following[v] |= signs[v].cover == FOLLOWING
        if tree.parent[v] >= 0:
            following[tree.parent[v]] |= following[v]
        if marks[v].notice and (following[v] or (me.began and (v < tree.sites or me.depth != DARK))):
            minutes[v] = max(minutes[v], 0)
    vertices, count = np.empty(len(seen), np.int32), 0
    for v in range(len(seen)):
        if minutes[v] >= 0 or marks[v].notice:
            vertices[count], minutes[count], count = v, minutes[v], count + 1
    return vertices[:count], minutes[:count]
