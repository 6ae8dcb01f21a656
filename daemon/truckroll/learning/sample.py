"""The part of a large network that training looks at."""

from hashlib import blake2b

import numpy as np

from truckroll.topology import Topology

SAMPLE_NODES = 1000
_LARGEST_BRANCH = 100


def watched_nodes(topology: Topology) -> frozenset[str] | None:
    """The nodes whose pings training needs, or None for all.

    Whole branches are drawn, with the nodes above them, by a hash of their names. So the sample does not favour
    trouble, and stays the same from day to day.
    """
    if len(topology) <= SAMPLE_NODES:
        return None
    small = topology.end - np.arange(len(topology)) <= _LARGEST_BRANCH
    branches = np.flatnonzero(small & ((topology.parent < 0) | ~small[topology.parent])).tolist()
    chosen: set[str] = set()
    for branch in sorted(branches, key=lambda node: blake2b(topology.names[node].encode(), digest_size=8).digest()):
        chosen.update(topology.names[topology.below(branch)], (topology.names[i] for i in topology.lineage(branch)))
        if len(chosen) >= SAMPLE_NODES:
            break
    return frozenset(chosen)
