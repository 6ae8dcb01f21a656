"""Which outages a node had a part in. A record is kept only at the highest site that was out."""

from typing import Literal, NamedTuple

from truckroll.decisions import Outage
from truckroll.engine.view import View

Part = Literal["own", "above", "span"]  # the last: it is an end of that span, and kept its service


class Reach(NamedTuple):
    node: str
    above: set[str]  # the darkness of each of these takes it along
    gates: set[str]  # in each ring on its way, the node that it hangs on
    sites: list[str]  # all whose records may concern it

    def part_in(self, outage: Outage) -> Part | None:
        if outage.to is None and outage.node == self.node:
            return "own"
        is_cut_off = not self.gates.isdisjoint(outage.cut_off)
        if is_cut_off or (outage.to is None and outage.node in self.above and not outage.partial):
            return "above"
        return "span" if outage.to and self.node in (outage.node, outage.to) else None

    def was_out_in(self, outage: Outage) -> bool:
        return self.part_in(outage) in ("own", "above")


class Reaches:
    """For one node table. A ring's members do not hang on each other, whatever their `parent` says."""

    def __init__(self, view: View) -> None:
        self._topology, self._rings = view.topology, view.rings()
        self._ring_of = {node: ring for ring, members in enumerate(self._rings) for node in members}

    def of(self, name: str) -> Reach:
        topology, ring_of = self._topology, self._ring_of
        if name not in topology.index:
            return Reach(name, set(), set(), [name])
        path, names = topology.lineage(topology.index[name]), topology.names
        gates = {ring_of[node]: node for node in path if node in ring_of}
        above = {names[node] for node in path if node not in ring_of or gates[ring_of[node]] == node}
        sites = {*path, *(node for ring in gates for node in self._rings[ring])}
        return Reach(name, above, {names[node] for node in gates.values()}, [names[node] for node in sites])
