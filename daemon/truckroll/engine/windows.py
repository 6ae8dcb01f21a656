"""Weather alerts and maintenance, and which nodes they cover."""

from collections.abc import Iterable, Iterator
from typing import Literal, get_args

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from truckroll.decisions import Action
from truckroll.engine.gate import REPEAT_SECONDS
from truckroll.events import Alert, Schedule, Source, Window, seconds
from truckroll.topology import Topology
from truckroll_models.fleet.graph import Graph
from truckroll_models.fleet.signs import Window as Work

MAX_WINDOWS = 500_000
EARLY_SECONDS = 900  # by which a crew may start before its window

Kind = Literal["alert", "schedule"]


class Cover(Struct, frozen=True):
    """A window that is not cancelled."""

    kind: Kind
    node: str
    start: float
    end: float
    title: str | None


class _Version(Struct, frozen=True):
    span: Cover | None  # None once cancelled
    issued: float
    keep_until: float
    listed: Cover | None = None  # as its calendar last had it
    action: Action | None = None  # that made it so, if that was signed


class Windows(Struct, dict=True):
    """The latest version of each window."""

    versions: dict[str, _Version] = {}
    withdrawn: list[Cover] = []  # maintenance that was cancelled or moved while in force, since the last step
    next_change: float = 0  # no window begins or ends before this

    def __post_init__(self) -> None:
        self._by_node: dict[str, dict[str, Cover]]
        self.reindex()

    def reindex(self) -> None:
        self._by_node = {}
        for key, version in self.versions.items():
            if version.span:
                self._by_node.setdefault(version.span.node, {})[key] = version.span

    def key_of(self, event: Window) -> str:
        """A calendar names a window after its node, so one whose node has been renamed takes its new name here."""
        kind = "alert" if isinstance(event, Alert) else "schedule"
        if event.id is None:
            return f"{kind} {event.node} {seconds(event.start or 0)} {seconds(event.end or 0)}"
        key, here = f"{kind}/{event.id}", self._by_node.get(event.node or "", {})
        if key not in self.versions and key.endswith(f"@{event.node}"):
            entry = key.removesuffix(f"@{event.node}")
            if old := next((old for old in here if old.rpartition("@")[0] == entry), None):
                self.versions[key], here[key] = self.versions.pop(old), here.pop(old)
        return key

    def source_of(self, key: str) -> Source | None:
        """Of maintenance that is not cancelled."""
        version = self.versions[key]
        if version.span is None or version.span.kind == "alert":
            return None
        is_listed = version.listed == version.span or key.endswith(f"@{version.span.node}")
        return version.action.source if version.action else "calendar" if is_listed else "program"

    def sign(self, key: str, action: Action) -> None:
        self.versions[key] = replace(self.versions[key], action=action)

    def put(self, event: Window, issued: float, now: float) -> str | None:
        """Returns why the event changes nothing, if so. A calendar that only repeats itself undoes nobody's change."""
        kind: Kind = "alert" if isinstance(event, Alert) else "schedule"
        key, cover = self.key_of(event), None
        if event.node is not None and event.start is not None and event.end is not None and not event.cancelled:
            cover = Cover(kind, event.node, seconds(event.start), seconds(event.end), event.title)
        old = self.versions.get(key)
        is_listed = isinstance(event, Schedule) and event.source == "calendar"
        if old is None and len(self.versions) >= MAX_WINDOWS:
            return "too_many_windows"
        if old is not None and (issued < old.issued or _repeats(event, cover, old, is_listed)):
            return None if event.id is None and event.time is None else "duplicate"
        listed = cover if is_listed else None if old is None else old.listed if old.action else old.listed or old.span
        keep_until = max([now, *(each.end for each in (cover, listed) if each)]) + REPEAT_SECONDS
        self.versions[key] = _Version(cover, issued, keep_until, listed)
        if old and old.span:
            del self._by_node[old.span.node][key]
            if kind == "schedule" and old.span.start - EARLY_SECONDS <= now < old.span.end:
                self.withdrawn.append(old.span)
        if cover:
            self._by_node.setdefault(cover.node, {})[key] = cover
        for changed in filter(None, (cover, old.span if old else None)):
            self.next_change = min(self.next_change, changed.start - EARLY_SECONDS)
        return None

    def rename(self, names: dict[str, str]) -> None:
        def moved(cover: Cover | None) -> Cover | None:
            return cover and replace(cover, node=names.get(cover.node, cover.node))

        for key, version in self.versions.items():
            self.versions[key] = replace(version, span=moved(version.span), listed=moved(version.listed))
        self.reindex()

    def between(self, start: float, end: float) -> Iterator[Cover]:
        covers = (version.span for version in self.versions.values())
        return (cover for cover in covers if cover is not None and cover.start < end and cover.end > start)

    def over(self, names: Iterable[str], start: float, end: float) -> list[Cover]:
        covers = (cover for name in names if name in self._by_node for cover in self._by_node[name].values())
        return sorted((c for c in covers if c.start < end and c.end > start), key=lambda c: (c.start, c.end, c.node))

    def in_force(self, start: float, end: float) -> list[Cover]:
        """Those of the step from `start` to `end`. Also forgets old ones, and notes when to ask again."""
        for key in [key for key, version in self.versions.items() if version.keep_until <= start]:
            if cover := self.versions.pop(key).span:
                del self._by_node[cover.node][key]
        ahead = [
            (cover.start - EARLY_SECONDS * (cover.kind == "schedule"), cover) for cover in self.between(start, np.inf)
        ]
        changes = (cover.end if begins < end else begins for begins, cover in ahead)
        self.next_change = min(changes, default=start + REPEAT_SECONDS)
        return [cover for begins, cover in ahead if begins < end]


def id_in(key: str) -> str | None:
    """The window's own id, if it came with one."""
    kind, _, name = key.partition("/")
    return name if kind in get_args(Kind) else None


def _repeats(event: Window, cover: Cover | None, old: _Version, is_listed: bool) -> bool:
    if is_listed and cover and cover == old.listed:
        return True
    said = (old.action.note, old.action.ticket) if old.action else (None, None)
    says = (event.note or None, str(event.ticket or "") or None) if isinstance(event, Schedule) else said
    return cover == old.span and (cover is None or says in (said, (None, None)))


def lay(covers: Iterable[Cover], topology: Topology, graph: Graph) -> np.ndarray:
    """The signs `window` and `warned`, as these windows have them."""
    sched, alert = signs = np.zeros((2, graph.vertices), np.uint8)
    for node, kind in {(topology.index.get(cover.node), cover.kind) for cover in covers}:
        if node is not None and kind == "alert":
            alert[topology.below(node)] = 1
        elif node is not None:
            sched[topology.below(node)] = np.maximum(sched[topology.below(node)], Work.ABOVE)
            sched[node] = Work.HERE
    if graph.spans:
        for marks in (alert, sched):
            marks[graph.nodes : graph.sites] = marks[graph.spans].any(axis=1)
    alert[graph.sites : graph.root - 1] = alert[graph.heads]
    return signs
