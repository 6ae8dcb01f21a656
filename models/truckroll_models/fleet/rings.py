"""Rings, as a tree that follows the failures.

Each span of a ring is a site of its own. A ring's member hangs below the nearest site that every remaining way to it
passes through, its *dominator*. So while a ring is whole its members hang side by side, and one that dies darkens no
other. After a cut they form chains. The tree is exact for one more failure, and is wired again when that comes.
"""

from collections import defaultdict, deque
from collections.abc import Mapping

import numpy as np

from truckroll_models.arrays import Indices

TOP = -1  # above the nodes that have no parent
_TOGETHER_SECONDS = 300


class Ring:
    """Loops that touch each other, and so are wired as one. `links` has the neighbours of each node and span."""

    def __init__(self, head: int, links: dict[int, list[int]], first_span: int) -> None:
        self.head, self.links, self._first_span = head, links, first_span
        self.members = [member for member in links if member != head]

    def wire(self, failed_since: Mapping[int, float]) -> dict[int, int]:
        """Each member's parent, when these nodes are dark and these spans down."""
        failed = {member: failed_since[member] for member in self.members if member in failed_since}
        symptoms = self._spans_of_dead_nodes(failed)
        causes = failed.keys() - symptoms.keys()
        parent = self._dominators(causes)
        # What no way reaches is put down to the latest failure in its way.
        for cause in sorted(causes & parent.keys(), key=lambda member: (-failed[member], member)):
            queue = deque([cause])
            while queue:
                for neighbour in self.links[member := queue.popleft()]:
                    if neighbour not in parent and neighbour != self.head:
                        parent[neighbour] = member
                        queue.append(neighbour)
        for member in parent:  # a dead node's spans hang below it, and nothing hangs below them
            while parent[member] in symptoms:
                parent[member] = parent[parent[member]]
        return parent | symptoms

    def _spans_of_dead_nodes(self, failed: Mapping[int, float]) -> dict[int, int]:
        """A dead node takes its spans down with it. Cuts are the better account only if they enclose more than that."""
        down = {member for member in failed if member >= self._first_span}
        reached = self._dominators(down)

        def fell_together(span: int, node: int) -> bool:
            return span in failed and abs(failed[span] - failed[node]) <= _TOGETHER_SECONDS

        dead = {
            node
            for node in failed.keys() - down
            if node in reached or all(fell_together(span, node) for span in self.links[node])
        }
        return {s: node for s in sorted(down) for node in self.links[s] if node in dead and fell_together(s, node)}

    def _dominators(self, blocked: set[int]) -> dict[int, int]:
        """For each member that can be reached. The method is Cooper, Harvey and Kennedy's."""
        finished: dict[int, int] = {}
        seen, stack = {self.head}, [(self.head, iter(self.links[self.head]))]
        while stack:
            if (member := next((m for m in stack[-1][1] if m not in seen), None)) is None:
                finished[stack.pop()[0]] = len(finished)
            else:
                seen.add(member)
                stack.append((member, iter(() if member in blocked else self.links[member])))
        above, changed = {self.head: self.head}, True
        while changed:
            changed = False
            for member in list(finished)[-2::-1]:
                common, *others = (m for m in self.links[member] if m in above and m not in blocked)
                for other in others:
                    while common != other:
                        if finished[common] < finished[other]:
                            common = above[common]
                        else:
                            other = above[other]
                changed |= above.get(member) != common
                above[member] = common
        del above[self.head]
        return above


def find_rings(parent: Indices, backup: Indices) -> tuple[list[tuple[int, int]], list[Ring]]:
    """The spans, as their two ends, and the rings. Span `i` is site `len(parent) + i`. Parents come before children."""
    edges: dict[tuple[int, int], None] = {}
    for node in np.flatnonzero(backup >= 0).tolist():
        one, other = node, int(backup[node])
        if parent[one] == other or parent[other] == one:
            continue
        edges[min(one, other), max(one, other)] = None
        while one != other:
            one, other = max(one, other), min(one, other)
            edges[int(parent[one]), one] = None
            one = int(parent[one])
    spans, links = [edge for edge in sorted(edges) if edge[0] != TOP], defaultdict(list)
    joints = [(end, len(parent) + i) for i, ends in enumerate(spans) for end in ends]
    for one, other in (*joints, *(edge for edge in sorted(edges) if edge[0] == TOP)):
        links[one].append(other)
        links[other].append(one)
    rings, placed = [], set[int]()
    for head in sorted(links):
        if head not in placed:
            ring, queue = {head: links[head]}, [head]
            while queue:
                fresh = [member for member in links[queue.pop()] if member not in ring]
                ring |= {member: links[member] for member in fresh}
                queue += fresh
            placed |= ring.keys()
            rings.append(Ring(head, ring, len(parent)))
    return spans, rings
