"""Each ring as the nodes round it, with the spans that are down."""

from itertools import pairwise

from msgspec import Struct

from truckroll.engine.view import View
from truckroll.web.cache import Cache


class Ring(Struct):
    nodes: list[str]  # it ends where it began, unless the backup leads to another tree
    down: list[int]  # span `i` is from `nodes[i]` to `nodes[i + 1]`
    exposed: list[str]  # those that are up, and now hang on one span
    exposed_subscribers: int


def rings(view: View, cache: Cache, through: str | None = None) -> list[Ring]:
    """The broken ones first."""
    down = {frozenset((span.node, span.to)) for span in cache.per_step(view, View.spans) if span.down}
    found, exposed = [], cache.per_step(view, View.exposed)
    for nodes in cache.per_table(view, _loops):
        if through is None or through in nodes:
            hanging = {name: exposed[name] for name in nodes if name in exposed}
            broken = [i for i, span in enumerate(pairwise(nodes)) if frozenset(span) in down]
            found.append(Ring(nodes, broken, list(hanging), round(sum(hanging.values()))))
    return sorted(found, key=lambda ring: -len(ring.down))


def _loops(view: View) -> list[list[str]]:
    """Each loop runs from the last common ancestor down to a node, across to its backup, and up again."""
    topology, loops = view.topology, {}
    for node, listed in enumerate(topology.nodes):
        if listed.backup is not None:
            there, back = topology.lineage(node), topology.lineage(topology.index[listed.backup])
            fork = max(0, len(set(there) & set(back)) - 1)
            loop = [topology.names[each] for each in there[fork:] + back[fork:][::-1]]
            loops[frozenset((listed.name, listed.backup))] = loop  # both ends may name each other
    return list(loops.values())
