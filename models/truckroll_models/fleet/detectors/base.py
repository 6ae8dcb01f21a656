"""What all detectors share: the step, the record of what has been seen at a vertex, and how they add to it."""

from enum import IntEnum, IntFlag, auto
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from truckroll_models.arrays import Indices, Records
from truckroll_models.compiling import inlined
from truckroll_models.fleet.graph import Graph


class Step(NamedTuple):
    end: float  # Unix time
    minutes: float
    rhythm: float  # how ready people are to ring; 1 on average
    hour: float  # of the local day


class Depth(IntEnum):
    """How bad a symptom is. From `PART` on, subscribers are out."""

    WELL = 0
    WEAK = 1  # its level has fallen, or a few subscribers keep dropping off
    LOSSY = 2  # it loses packets, or keeps dropping out
    UNANSWERED = 3  # it answers no ping, but is seen to serve
    PART = 4  # some of its subscribers are offline
    DARK = 5


class Source(IntFlag):
    PINGS = auto()
    COUNTS = auto()
    LEVELS = auto()
    LINKS = auto()
    CHILDREN = auto()
    DROP_OUTS = auto()


WELL, WEAK, LOSSY, UNANSWERED, PART, DARK = map(int, Depth)
PINGS, COUNTS, LEVELS, LINKS, CHILDREN, DROP_OUTS = map(int, Source)
BACKLOG_SECONDS = 120  # readings that are later than this, and come one after another, are a backlog
ROUND_SECONDS = 60  # a prober goes through its targets in turn, so results that are this close may be of one round
LAG_SECONDS = 240  # by which a count may be behind, and that a node needs to follow its parent back
_NEW_GAP_WEIGHT = 0.25  # in the usual interval, so that one missed poll changes it little
_LONGEST_INTERVAL_MINUTES = 120  # a longer first gap is a pause, and not the pace of the polls

# Times are Unix seconds, with 0 for never. Spans of time are minutes.
SEEN = np.dtype(
    [
        # What the sources show, afresh in each step:
        ("since", "f8"),  # the first reading that showed its deepest symptom
        ("newest_since", "f8"),  # the same for the source that was the last to show it
        ("unanswered_since", "f8"),  # its pings or its uplink, which is darkness unless it is seen to serve
        ("answered_at", "f8"),  # the last ping that it answered
        ("served_at", "f8"),  # the last count that had subscribers online
        ("back_at", "f8"),  # the last reading that showed the end of an outage
        ("no_mains_since", "f8"),  # by its own report, or by its subscribers' dying gasps
        ("heard_at", "f8"),  # from it, or from anything below it
        # Its own trouble, which is trouble that no vertex above it shows too:
        ("began", "f8"),  # the present symptom
        ("out_since", "f8"),  # subscribers' loss of service
        ("last_out", "f8"),  # the start of the last such outage, which may be over
        ("covered_at", "f8"),  # the last step in which a dark vertex was above it
        ("first_drop_out", "f8"),
        ("last_drop_out", "f8"),
        ("mended_at", "f8"),
        ("upset_at", "f8"),  # the last step in which its subscribers had trouble, here or above
        ("deprived_at", "f8"),  # the same for an outage that had lasted
        ("healed_began", "f8", 2),  # the start of the last trouble that ended by itself; see `healed`
        ("overdue", "f4"),  # seconds by which the news of its outage came late; the filter has not seen it last so long
        ("interval", "f4"),  # the usual gap between results; 0 until known
        ("offline", "f4"),  # of its own subscribers, beyond the usual; negative where nobody counts them
        ("out", "f4"),  # all those whom its symptom leaves without service, below it too
        ("watched_for", "f4"),  # the time in which results have shown a symptom, or since then none
        ("drop_outs", "f4"),  # each within an hour of the last
        ("healed", "f4", 2),  # a fading count of the troubles that ended by themselves: lesser ones, and outages
        ("healed_after", "f4", 2),
        ("callers", "f4"),  # in this step
        ("rang", "f4"),  # a fading count of those
        ("due", "f4"),  # how many of them an outage would have brought
        ("owner", "i4"),  # the highest vertex whose symptom accounts for its own
        ("circle", "i4"),  # that of its company; see `company`
        ("children_alike", "i4"),  # its children that show its symptom
        ("depth", "u1"),
        ("last_depth", "u1"),
        ("ailed", "u1"),  # see the sign
        ("sources", "u1"),  # those that show a symptom
        ("pinged", "?"),
        ("bypassed", "?"),  # it goes on answering below a dark parent, so the table is wrong or there is a second path
        ("excused", "?"),  # its outage is not to be counted among the network's habits, or not again
        ("withdrawn", "?"),  # its maintenance window, since the last step
        ("moved", "?"),  # those who were missing have turned up at a sibling
    ],
    align=True,
)


class Missed(NamedTuple):
    """An outage whose end came in a backlog, so that no step may have seen it."""

    reading: int  # the place of the one that showed its end
    start: float
    end: float
    offline: float  # negative where nobody counts them


class Words(Protocol):
    """How figures are written for operators."""

    def count(self, number: float, noun: str) -> str: ...
    def time(self, moment: float) -> str: ...


class Fact:
    """A field of a detector's memory that others may read, as an array by vertex."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, detector: "Detector", owner: type) -> np.ndarray:
        return detector.memory[self._name]


class Detector:
    """One source. `memory` has a row for each vertex, in which zeros mean that nothing is known.

    Others read only its facts. It sleeps, and costs nothing, until it first hears.
    """

    newest = Fact()  # the time of the latest reading
    heard_at, interval = Fact(), Fact()  # only if it has `RESULTS`: the step that had one, and the minutes between them

    NAME: ClassVar[str]
    MEMORY: ClassVar[np.dtype]
    RESULTS: ClassVar[str] = ""  # what its readings are called, if they come regularly
    PLOTTED: ClassVar[tuple[str, ...]] = ()

    def __init__(self, graph: Graph) -> None:
        self.graph, self.awake = graph, False
        self.memory: Records = np.zeros(graph.vertices, self.MEMORY)

    def look(self, step: Step, signs: Records, seen: Records) -> None:
        """Writes its own signs for what it has heard in the step, and adds its symptoms to `seen`."""
        raise NotImplementedError

    def forget(self, vertices: np.ndarray) -> None:
        self.memory[vertices] = 0

    def plotted(self, vertices: Indices, now: float) -> tuple[np.ndarray, ...]:
        """The readings of the step that ended `now`, as named in `PLOTTED`. NaN where there was none."""
        return ()

    def symptom(self, vertex: int, words: Words) -> str:
        """What it sees that is wrong, to follow the node's name."""
        return ""


def missed_in(ended: np.ndarray) -> list[Missed]:
    """`ended[reading]` has the other three fields, with a start of 0 where no outage ended."""
    return [Missed(i, *ended[i].tolist()) for i in ended[:, 0].nonzero()[0].tolist()]


@inlined
def show(seen: np.record, depth: int, since: float, source: int) -> None:
    """The deepest symptom counts, so the detectors' order does not matter."""
    seen.sources |= source
    if depth > seen.depth:
        seen.depth, seen.since, seen.newest_since = depth, since, since
    elif depth == seen.depth:
        seen.since, seen.newest_since = min(seen.since, since), max(seen.newest_since, since)


@inlined
def note_result(memory: np.record, now: float) -> float:
    """Keeps `heard_at` and `interval` in a source's memory. Returns the minutes since its last result."""
    gap = (now - memory.heard_at) / 60
    if memory.interval > 0:
        memory.interval += _NEW_GAP_WEIGHT * (min(gap, 2 * memory.interval) - memory.interval)
    elif gap <= _LONGEST_INTERVAL_MINUTES:
        memory.interval = gap
    memory.heard_at = now
    return float(min(gap, max(2 * memory.interval, 1.0)))


@inlined
def vouch(seen: np.record, heard_at: float, interval: float) -> None:
    """A vertex is heard of as lately, and as often, as its best source is."""
    seen.heard_at = max(seen.heard_at, heard_at)
    if interval > 0 and (seen.interval == 0 or interval < seen.interval):
        seen.interval = interval
