"""Finds the outages that affected a node, since each is recorded only at the highest site that was out."""

from typing import Literal, NamedTuple

from truckroll.decisions import Outage
from truckroll.engine.view import View

# With "span", the node is an end of the span that was cut, and kept its service.
Involvement = Literal["own", "above", "span"]


class Upstream(NamedTuple):
    """The sites that one node depends on."""

    node: str
    above: set[str]  # an outage of any of these is an outage of the node
    ring_entries: set[str]  # in each ring on its path, the member that it hangs from
    sites: list[str]  # all those whose records may concern it

    def part_in(self, outage: Outage) -> Involvement | None:
        if outage.to is None and outage.node == self.node:
            return "own"
        is_cut_off = not self.ring_entries.isdisjoint(outage.cut_off)
        if is_cut_off or (outage.to is None and outage.node in self.above and not outage.partial):
            return "above"
        return "span" if outage.to and self.node in (outage.node, outage.to) else None

    def was_out_in(self, outage: Outage) -> bool:
        return self.part_in(outage) in ("own", "above")


class UpstreamIndex:
    """For one node table. A ring's members do not depend on each other, whatever their `parent` says."""

    def __init__(self, view: View) -> None:
        self._topology, self._rings = view.topology, view.rings()
        self._ring_of = {node: ring for ring, members in enumerate(self._rings) for node in members}

    def of(self, name: str) -> Upstream:
        topology, ring_of = self._topology, self._ring_of
        if name not in topology.index:
            return Upstream(name, set(), set(), [name])
        path, names = topology.lineage(topology.index[name]), topology.names
        entries = {ring_of[node]: node for node in path if node in ring_of}
        above = {names[node] for node in path if node not in ring_of or entries[ring_of[node]] == node}
        sites = {*path, *(node for ring in entries for node in self._rings[ring])}
        return Upstream(name, above, {names[node] for node in entries.values()}, [names[node] for node in sites])
