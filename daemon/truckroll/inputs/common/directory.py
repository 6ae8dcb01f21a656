"""Finds nodes by the names that the outside world has for them."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from ipaddress import IPv6Address, ip_interface
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from truckroll.errors import BadSetup
from truckroll.inputs.common.parsed import shown
from truckroll.topology import Node, Topology

_WORD = re.compile(r"[^\W_]+")
_JOINED = re.compile(r"\w[-_./]\w")
_LONGEST_NAME = 10  # words
_SHORTEST_CIRCUIT = 6  # a shorter id in a title is more likely a date or a room


def host_key(host: str) -> str:
    host = host.strip().removesuffix(".").lower()
    if "/" in host:  # inventories add a prefix length, but in olt-1/0/3 the rest names a port
        with suppress(ValueError):
            return str(ip_interface(host).ip)
    if ":" in host:
        with suppress(ValueError):
            return str(IPv6Address(host))
    return host


def _folded(name: str) -> str:
    """Ignores letter case, and whether an accent is a character of its own, as macOS writes it."""
    return unicodedata.normalize("NFC", name.casefold())


def _code(text: str) -> str:
    """Spreadsheets drop leading zeros, and a county is 30049 to FIPS and 030049 to SAME."""
    return "".join(text.split()).casefold().lstrip("0")


def zone(code: str) -> str:
    return f"zone:{_code(code)}"


def circuit(name: str) -> str:
    return f"circuit:{_code(name)}"


def named(node: str) -> str:
    return f"node:{node}"


class Directory:
    """Indexes of the node table, each built when first needed. A *place* is a key from `zone`, `circuit` or `named`."""

    def __init__(self, topology: Topology) -> None:
        self.topology = topology

    def _index(self, keys: Callable[[Node], Iterable[str]]) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for node in self.topology.nodes:
            for key in set(keys(node)):
                index.setdefault(key, []).append(node.name)
        return index

    @cached_property
    def _hosts(self) -> dict[str, list[str]]:
        return self._index(lambda node: map(host_key, node.hosts))

    @cached_property
    def _folded_names(self) -> dict[str, list[str]]:
        return self._index(lambda node: [_folded(node.name)])

    @cached_property
    def places(self) -> dict[str, list[str]]:
        """The nodes of each zone and circuit."""
        return self._index(lambda node: [*map(zone, node.zones), *map(circuit, node.circuits)])

    @cached_property
    def _phrases(self) -> dict[str, list[str]]:
        def phrases(node: Node) -> Iterator[str]:
            for name in (node.name, *(name for name in node.circuits if len(name) >= _SHORTEST_CIRCUIT)):
                yield " ".join(_WORD.findall(name.casefold()))

        return self._index(phrases)

    @cached_property
    def points(self) -> tuple[list[str], NDArray[np.float64]]:
        """The zones that are written as `geo:latitude,longitude`, and their coordinates."""
        places = [place for place in self.places if place.startswith("zone:geo:")]
        figures = np.empty((len(places), 2))
        for row, place in enumerate(places):
            try:
                latitude, longitude = figures[row] = [float(part) for part in place.split(":")[2].split(",")]
            except ValueError:
                latitude = longitude = np.nan
            if not (abs(latitude) <= 90 and abs(longitude) <= 180):
                name, text = self.places[place][0], place.removeprefix("zone:")
                raise BadSetup(f"the node {name!r} has the zone {shown(text)}; write a point as geo:47.5,-111.3")
        return places, figures

    def node(self, name: str) -> str | None:
        """The node of this name, in any letter case. With no node table, every name is a node."""
        if name in self.topology.index or not self.topology.nodes:
            return name if 0 < len(name) <= 256 else None
        found = self._folded_names.get(_folded(name), [])
        return found[0] if len(found) == 1 else None

    def with_host(self, host: str) -> list[str]:
        """The nodes that list the host, or else the one that is named so."""
        if found := self._hosts.get(host) or self._hosts.get(host_key(host)):
            return found
        return [name] if (name := self.node(host)) else []

    def only(self, name: str) -> str | None:
        """The one node that has this name, as its own or in its `hosts`."""
        if name in self.topology.index:
            return name
        found = self.with_host(name)
        return found[0] if len(found) == 1 else None

    def at(self, place: str) -> list[str]:
        if place.startswith("node:"):
            return [name] if (name := self.node(place.removeprefix("node:"))) else []
        return self.places.get(place, [])

    def mentioned_in(self, text: str) -> list[str]:
        """The nodes that a text names. In "hub-1 (north)" the region only says where the hub is."""
        topology = self.topology
        found = sorted({topology.index[name] for name in self.all_mentioned_in(text)})
        # Nodes are numbered depth first, so any node below another comes straight after it.
        pairs = pairwise([*found, len(topology)])
        return [topology.names[node] for node, following in pairs if following >= topology.end[node]]

    def all_mentioned_in(self, text: str) -> Iterator[str]:
        """Takes the longest name that starts at each word of the text, and goes on after that name."""
        text = text.casefold()[:2000]
        matches = list(_WORD.finditer(text))
        words = [match[0] for match in matches]
        # "hub-1" is not mentioned in "hub-1-b" or "sub-hub-1".
        whole = [not _JOINED.match(text, match.end() - 1) for match in matches]
        first = 0
        while first < len(words):
            ends = range(min(first + _LONGEST_NAME, len(words)), first, -1) if not first or whole[first - 1] else ()
            for end in ends:
                if whole[end - 1] and (nodes := self._phrases.get(" ".join(words[first:end]))):
                    yield from nodes
                    first = end - 1
                    break
            first += 1
