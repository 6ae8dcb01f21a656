"""Copies beliefs and the detectors' state into a snapshot and back, and to a new node table, matching nodes by name."""

from collections.abc import Mapping, Set

import numpy as np

from truckroll.engine.network import LiveNetwork
from truckroll.engine.sessions import SUBSCRIBER, Sessions
from truckroll.topology import Topology
from truckroll_models.arrays import Indices, Records

RETIRED_SECONDS = 7 * 86_400  # for so long a node that has left the table can come back as it was

Rows = slice | np.ndarray

_RETIRED = "retired."
_NUMBERS = {"blame", "owner", "circle"}  # of vertices, which a new table changes


def arrays_of(network: LiveNetwork) -> dict[str, np.ndarray]:
    retired = {_RETIRED + name: rows for name, rows in network.retired.items()}
    return {**_by_vertex(network), **network.fleet.totals(), "sessions": network.sessions.subscribers(), **retired}


def restore(network: LiveNetwork, arrays: Mapping[str, np.ndarray]) -> None:
    """An array or a field that is absent starts afresh."""
    _take(network, arrays, slice(None), slice(None))
    _copy(arrays, slice(None), network.fleet.totals(), slice(None))
    network.sessions = Sessions(len(network.topology), arrays.get("sessions"))
    network.retired = {name.removeprefix(_RETIRED): rows for name, rows in arrays.items() if name.startswith(_RETIRED)}


def _by_vertex(network: LiveNetwork) -> dict[str, np.ndarray]:
    return network.fleet.arrays() | {"marks": network.marks}


def _take(network: LiveNetwork, arrays: Mapping[str, np.ndarray], rows: Rows, to: Rows) -> None:
    """What follows from the node table stays as it is."""
    for detector in network.fleet.watch.detectors:
        detector.awake |= f"{detector.NAME}.memory" in arrays
    _copy(arrays, rows, _by_vertex(network), to, {"plant"} if isinstance(to, slice) else {"plant", "tier", *_NUMBERS})
    network.fleet.restored()


def _copy(
    sources: Mapping[str, np.ndarray],
    rows: Rows,
    targets: Mapping[str, np.ndarray],
    to: Rows,
    but: Set[str] = frozenset(),
) -> None:
    for name in targets.keys() & sources.keys():
        source, target = sources[name], targets[name]
        kept = {field: target[field].copy() for field in but & set(target.dtype.names or ())}
        if target.dtype.names is None:
            target[to] = source[rows]
        elif source.dtype == target.dtype:  # as bytes, which is many times quicker than field by field
            target.view(f"V{target.itemsize}")[to] = source.view(f"V{source.itemsize}")[rows]
        else:
            for field in set(target.dtype.names) & set(source.dtype.names or ()):
                target[field][to] = source[field][rows]
        for field, values in kept.items():
            target[field] = values


def renames(old: Topology, new: Topology) -> dict[str, str]:
    """The nodes that have a new name and the same hosts."""
    gone = {frozenset(node.hosts): node.name for node in old.nodes if node.hosts and node.name not in new.index}
    fresh = {frozenset(node.hosts): node.name for node in new.nodes if gone and node.name not in old.index}
    return {name: fresh[hosts] for hosts, name in gone.items() if hosts in fresh}


def turned_spans(old: LiveNetwork, new: LiveNetwork) -> dict[str, str]:
    """A span's ends are named in the table's order, so they may change places."""
    spans = [*old.site_names[len(old.topology) :], *old.facts.retired]
    turned = {name: "\n".join(name.split("\n")[::-1]) for name in spans}
    return {name: other for name, other in turned.items() if other in new.site_index and name not in new.site_index}


def carry_over(old: LiveNetwork, new: LiveNetwork, renamed: Mapping[str, str], now: float) -> None:
    """Copies beliefs and the detectors' memory to the new network, matching vertices by name."""
    index, was = {name: i for i, name in enumerate(new.vertex_names())}, old.vertex_names()
    if renamed:
        regions = {f"region {before}": f"region {after}" for before, after in renamed.items()}
        was = [
            renamed.get(name) or "\n".join(renamed.get(part) or regions.get(part, part) for part in name.split("\n"))
            for name in was
        ]
    retired, arrays = new.facts.retired, _by_vertex(old)
    sources = (([renamed.get(name, name) for name in retired], old.retired), (was, arrays))
    places = [np.array([index.get(name, -1) for name in names], np.int32) for names, _ in sources]
    for (_, source), now_at in zip(sources, places, strict=True):
        if len(now_at):
            _take(new, source, np.flatnonzero(now_at >= 0), now_at[now_at >= 0])
    _copy(old.fleet.totals(), slice(None), new.fleet.totals(), slice(None))
    new.fleet.now = old.fleet.now

    kept = np.flatnonzero((places[0] < 0) & (np.array(list(retired.values())) > now - RETIRED_SECONDS))
    leaving, waiting = np.flatnonzero(places[1] < 0), list(retired.items())
    new.facts.retired = dict(waiting[i] for i in kept.tolist()) | {was[i]: now for i in leaving.tolist()}
    for name, rows in arrays.items() if new.facts.retired else ():
        earlier = old.retired[name][kept] if name in old.retired else np.zeros((len(kept), *rows.shape[1:]), rows.dtype)
        new.retired[name] = np.concatenate([earlier, rows[leaving]], dtype=rows.dtype)

    # A retired subscriber's `node` is its place among the retired.
    gone, present = old.retired.get("sessions", np.zeros(0, SUBSCRIBER)), old.sessions.subscribers()
    present["node"] += len(waiting)
    everyone, retired_at = np.concatenate([gone, present]), np.full(len(waiting) + len(was), -1, np.int32)
    retired_at[[*kept, *leaving + len(waiting)]] = np.arange(len(kept) + len(leaving))
    new.sessions = Sessions(len(new.topology), _renumbered(everyone, np.concatenate(places)))
    new.retired["sessions"] = _renumbered(everyone, retired_at)


def _renumbered(subscribers: Records, now_at: Indices) -> Records:
    found = subscribers[now_at[subscribers["node"]] >= 0]
    found["node"] = now_at[found["node"]]
    return np.asarray(found)
