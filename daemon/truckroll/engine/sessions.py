"""Each subscriber's last session, folded into a count for each node.

Sessions last for weeks, so those of the node table's subscribers who have not been heard of are taken to be online.
So are those who ended a session on purpose, since they have lost no service.
"""

import numpy as np

from truckroll.engine.gate import FULLEST, Keys, slot_of
from truckroll_models.arrays import Floats, Indices, Records
from truckroll_models.compiling import kernel
from truckroll_models.fleet.detectors.counts import SESSIONS
from truckroll_models.fleet.filtering import Fleet

ON, OFF, NO_SIGNAL, GASPED, LEFT = range(5)
MAX_SUBSCRIBERS = 10_000_000

SUBSCRIBER = np.dtype([("key", "u8"), ("time", "f8"), ("node", "i4"), ("state", "u4")])
_FORGOTTEN_SECONDS = 90 * 86_400  # offline for so long, and it is no subscriber any more


class Sessions:
    """A hash table of subscribers."""

    def __init__(self, nodes: int, subscribers: Records | None = None) -> None:
        self._nodes = nodes
        self._fill(np.zeros(0, SUBSCRIBER) if subscribers is None else subscribers, room=0)

    def subscribers(self) -> Records:
        return self._table.compress(self._keys != 0)

    def newest(self, keys: Keys) -> Floats:
        """When each of these subscribers last came or went; 0 for a new one."""
        return np.array([self._table["time"][slot_of(self._keys, key)] for key in keys], float)

    def last(self) -> float:
        """The time of the latest session."""
        return float(self._changed_at.max(initial=0))

    def without(self, nodes: np.ndarray) -> "Sessions":
        subscribers = self.subscribers()
        return Sessions(self._nodes, subscribers[~np.isin(subscribers["node"], nodes)])

    def hear(self, keys: Keys, nodes: Indices, times: Floats, states: Floats) -> None:
        if self._used + len(keys) > FULLEST * len(self._keys):
            self._fill(self.subscribers(), room=len(keys))
        self._used += _hear(self._keys, self._table, self._counts, self._changed_at, keys, nodes, times, states)

    def tell(self, fleet: Fleet, start: float, end: float) -> None:
        """At the end of a step, gives the counts to their detector."""
        if not self._used:
            return
        if start // 86_400 < end // 86_400:  # by the clock, so that it does not depend on how events were batched
            known = self.subscribers()
            known = known[(known["state"] == ON) | (known["time"] > end - _FORGOTTEN_SECONDS)]
            self._fill(known[np.argsort(known["time"], kind="stable")[-MAX_SUBSCRIBERS:]], room=0)
        # A node whose subscribers have all moved to another still needs a count, or it would stay out for ever.
        is_counted = self._counts.any(axis=1) | (fleet.watch.counts.counter[: self._nodes] == SESSIONS)
        nodes = np.flatnonzero(is_counted).astype(np.int32)
        counts, times = self._counts[nodes], self._changed_at[nodes]
        everyone = np.maximum(fleet.graph.subscribers[nodes], counts.sum(axis=1))
        offline = counts[:, OFF] + counts[:, NO_SIGNAL] + counts[:, GASPED]
        unpowered = np.where(2 * counts[:, OFF] < offline, counts[:, GASPED], -1.0)  # if most have given a cause
        fleet.watch.counts.assume(nodes, everyone)
        fleet.watch.counts.hear(nodes, np.maximum(times, start), everyone - offline, unpowered, SESSIONS)

    def _fill(self, subscribers: Records, room: int) -> None:
        size = 1 << int(1.5 * (len(subscribers) + room + 8) / FULLEST).bit_length()
        self._keys, self._table = np.zeros(size, np.uint64), np.zeros(size, SUBSCRIBER)
        self._counts, self._changed_at = np.zeros((self._nodes, LEFT + 1), np.int32), np.zeros(self._nodes)
        self._used = len(subscribers)
        if self._used:
            keys, nodes, times = (np.ascontiguousarray(subscribers[name]) for name in ("key", "node", "time"))
            states = subscribers["state"].astype(float)
            _hear(self._keys, self._table, self._counts, self._changed_at, keys, nodes, times, states)


@kernel
def _hear(
    table_keys: Keys,
    table: Records,
    counts: Indices,
    changed_at: Floats,
    keys: Keys,
    nodes: Indices,
    times: Floats,
    states: Floats,
) -> int:
    added = 0
    for i in range(len(keys)):
        slot, state = slot_of(table_keys, keys[i]), int(states[i])
        known = table[slot]
        if not table_keys[slot]:
            table_keys[slot], known.key, added = keys[i], keys[i], added + 1
        elif times[i] < known.time:
            continue
        else:
            counts[known.node, known.state] -= 1
        changed_at[nodes[i]] = max(changed_at[nodes[i]], times[i])
        known.time, known.node, known.state = times[i], nodes[i], state
        counts[known.node, state] += 1
    return added
