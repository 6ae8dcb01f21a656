"""Finds a series' subjects from its labels."""

import re
from collections.abc import Iterable

import msgspec

from truckroll.events import Ping
from truckroll.inputs.common.directory import host_key
from truckroll.inputs.common.parsed import Problem, unmatched
from truckroll.inputs.ping.matching import PingResult
from truckroll.inputs.prometheus.api import labels_of
from truckroll.inputs.prometheus.memo import Memo
from truckroll.inputs.translator import Translator
from truckroll.settings.prometheus import Query

Subject = bytes  # the JSON of an event's constant part, left open for its time and figures

_WITH_PORT = re.compile(r"(?:\w+://)?(?:\[(.+)]|([^:]+)):\d+")


class Subjects:
    """`server` is put before each prober's name, where there are several servers."""

    def __init__(self, query: Query, translator: Translator, server: str = "") -> None:
        self._query, self._server = query, server
        self._directory, self._pings = translator.directory, translator.pings
        self.of = Memo(self._find)
        self._problems: set[Problem] = set()
        self._splitting_labels: dict[Subject, list[str]] = {}  # those in which a subject's pings have differed
        self._split: dict[Subject, dict[Subject, None]] = {}  # the subjects that those labels have made of it

    def keep_apart(self, series: list[bytes]) -> None:
        """Adds to the prober's name any further label in which one subject's pings differ, such as `module`.

        Otherwise a check that always fails, beside one that works, would be read as half the packets lost.
        """
        if self._query.type != "ping" or "prober" in self._query.model_fields_set:
            return
        sharing: dict[Subject, list[bytes]] = {}
        for each in series:
            for subject in self.of(each)[:1]:
                sharing.setdefault(subject, []).append(each)
        for group in (group for group in sharing.values() if len(group) > 1):
            labels = [set(labels_of(each).items()) for each in group]
            if differing := {label for label, _ in set.union(*labels) - set.intersection(*labels)}:
                whole = self._matched(labels_of(group[0]), [])[0]
                self._splitting_labels[whole] = sorted(differing.union(self._splitting_labels.get(whole, ())))
                self.of = Memo(self._find)

    def within(self, subject: Subject) -> Iterable[Subject]:
        """The subjects that `keep_apart` made of this one. A result without the splitting labels covers them all."""
        return self._split.get(subject, ())

    def end_page(self) -> list[Problem]:
        """Forgets the series that have ended. Returns a problem for each new series that matches no node."""
        problems = sorted(self._problems, key=str)
        self.of.end_page()
        self._problems = set()
        return problems

    def _find(self, series: bytes) -> list[Subject]:
        labels = labels_of(series)
        wholes = self._matched(labels, [])
        if not wholes or wholes[0] not in self._splitting_labels:
            return wholes
        subjects = self._matched(labels, self._splitting_labels[wholes[0]])
        for whole, subject in zip(wholes, subjects, strict=True):
            self._split.setdefault(whole, {})[subject] = None
        return subjects

    def _matched(self, labels: dict[str, str], splitting: list[str]) -> list[Subject]:
        query = self._query
        names = [labels[label] for label in query.node if labels.get(label, "").strip()]
        if not names:
            cause = f"a result has no label {' or '.join(query.node)}; set `node` to the label that names the node"
            self._problems.add(Problem("invalid", "", cause))
            return []
        is_ping = query.type == "ping"
        for name in names:
            if found := self._ping_keys(name, labels, splitting) if is_ping else self._device_keys(name, labels):
                return [msgspec.json.encode({"type": query.type, **keys})[:-1] for keys in found if keys]
        port = labels.get(query.port or "")
        name = f"{(self._device(names[0]) or names)[0]}/{port}" if port else names[0]
        self._problems.add(unmatched("", name, "hosts"))
        return []

    def _ping_keys(self, name: str, labels: dict[str, str], splitting: list[str]) -> list[dict[str, str]]:
        query = self._query
        own = [labels[label] for label in query.prober if labels.get(label) and labels[label] != name]
        own += [labels[label] for label in splitting if label in labels]
        keys = {
            "target": labels.get(query.target or "") or host_key(name),
            "prober": "/".join(filter(None, [self._server, *own]))[:256] or "prometheus",
        }
        pings = self._pings.match([PingResult(0, name, sent=1, region=labels.get("region", ""))]).events
        return [
            {"node": ping.node, **keys} | ({} if ping.scope == "node" else {"scope": ping.scope})
            for ping in pings
            if isinstance(ping, Ping)
        ]

    def _device_keys(self, name: str, labels: dict[str, str]) -> list[dict[str, str]]:
        nodes = self._device(name)
        if port := labels.get(self._query.port or ""):
            nodes = self._port(name, nodes, port)
        if self._query.to is None:
            return [{"node": node} for node in nodes]
        # Most interfaces lead to no other node. They are no mistake, and give an empty subject.
        texts = [labels[label] for label in self._query.to if labels.get(label)]
        return [{"node": node, "to": to} if (to := self._far_end(node, texts)) else {} for node in nodes]

    def _device(self, name: str) -> list[str]:
        """The nodes with this host. An `instance` often ends in the port that is scraped, as in olt-1:161."""
        bare = (match[1] or match[2]) if (match := _WITH_PORT.fullmatch(name)) else name
        return self._directory.with_host(name) or self._directory.with_host(bare)

    def _port(self, name: str, devices: list[str], port: str) -> list[str]:
        """The node that is called DEVICE/PORT, or else the device itself if it has only CPEs below it."""
        topology = self._directory.topology
        for device in (*devices, name):
            is_prefix = host_key(f"{device}/{port}") == host_key(device)
            if not is_prefix and (nodes := self._directory.with_host(f"{device}/{port}")):
                return nodes
        return [
            device
            for device in devices
            if device in topology.index and topology.is_cpe[topology.below(topology.index[device])][1:].all()
        ]

    def _far_end(self, node: str, texts: list[str]) -> str | None:
        """The one linked node that a label names, or that an interface's description mentions."""
        for text in texts:
            names = self._device(text) or self._directory.all_mentioned_in(text)
            if len(linked := {name for name in names if self._are_linked(node, name)}) == 1:
                return linked.pop()
        return None

    def _are_linked(self, one: str, other: str) -> bool:
        topology = self._directory.topology
        if one not in topology.index or other not in topology.index:
            return False
        near, far = (topology.nodes[topology.index[name]] for name in (one, other))
        return other in (near.parent, near.backup) or one in (far.parent, far.backup)
