"""Guesses which nodes are at the top of a network."""

import re

from truckroll.inputs.netbox.graph import Graph, is_upstream

# Words in the slug of a role, from the less likely to the more.
_ROLES = (re.compile(r"\b(router|gateway|firewall|edge|bng|bras)s?\b"), re.compile(r"\b(core|border|backbone)s?\b"))


def guess_tops(graph: Graph) -> list[int]:
    """In each connected part, the best-ranked nodes with a circuit to another company. If none has, the biggest hub.

    A circuit alone is no sign, since one to a customer is often recorded just like one to a carrier.
    """
    ranks = {node: _rank(graph, node) for node in graph.members}
    tops, sizes = set[int](), dict[int, int]()
    for first in graph.members:
        if first not in sizes:
            island = graph.depths([first])
            sizes |= dict.fromkeys(island, len(island))
            exits = [node for node in island if node in graph.exits and ranks[node]]
            best = max((ranks[node] for node in exits), default=0)
            tops.update(node for node in exits if ranks[node] == best)
    hubs = sorted(graph.members, key=lambda node: (-sizes[node], -ranks[node], -graph.neighbours(node)))
    return [node for node in graph.members if node in tops] or hubs[:1]


def _rank(graph: Graph, node: int) -> int:
    if any(map(is_upstream, graph.exits.get(node, ()))):
        return len(_ROLES)
    role = graph.members[node][0].role_slug
    return max((rank for rank, words in enumerate(_ROLES, 1) if words.search(role)), default=0)
