"""Finds whose session an accounting record is about, and at which node."""

import re
from collections.abc import Iterator

from truckroll.inputs.common.directory import Directory
from truckroll.inputs.radius.detail import Record
from truckroll.inputs.tables.subscribers import Subscribers

_OWN_INTERFACE = re.compile(r"(ppp|pppoe|ipoe|l2tp|pptp|sstp)\d+")  # which accel-ppp makes for each session
_INTERFACE = re.compile(r"([a-z][\w.-]*?)(?::[0-9a-f]{2}){6}|([a-z][\w.-]*)", re.IGNORECASE)
_MAC = re.compile(r"(?:[0-9a-f]{2}[-:.]?){6}")
_SEPARATORS = re.compile(r"[-:.]")


def subscriber_of(record: Record, subscribers: Subscribers) -> tuple[str, str, str | None]:
    """The subscriber's canonical name, the station if others may share that name, and the node if the table has it."""
    user, *others = record.subscriber
    known = [(name, found) for name in (user, user.partition("@")[0], *others) if (found := subscribers.find(name))]
    # Prefer the first name that the table has at just one node.
    by, (name, node) = min(known, key=lambda each: each[1][1] is None, default=(user, (user.casefold()[:256], None)))
    is_of_a_line = by in others or (record.circuit and record.circuit in user)
    return name, "" if is_of_a_line else "/".join(map(_station, others or [record.device])), node


def node_of(record: Record, directory: Directory) -> str | None:
    """The node that lists the port or the service in its `hosts`, or else the NAS itself."""
    topology, nases = directory.topology, record.nas.best_first()
    hosts = (_as_host(f"{nas}:{port}" if nas else port) for port in _ports(record) for nas in (*nases, ""))
    if topology.nodes and (node := next(filter(None, map(directory.only, hosts)), None)):
        return node
    for node in filter(None, map(directory.only, nases)):
        # A central NAS has no subscribers of its own, and a cut far below it must not send a truck there.
        if not topology.nodes or topology.subscribers[topology.index[node]]:
            return node
    return None


def port_name(record: Record) -> str:
    """The record's port, as a user would list it in `hosts`."""
    port = _port(record).partition(".")[0] or ".".join(_interface(record).split(".")[:2]) or record.called
    return _as_host(":".join(filter(None, (record.nas.best_first()[0], port))))[:256]


def _station(name: str) -> str:
    """Each maker has its own way to write a MAC address."""
    name = name.casefold()
    return _SEPARATORS.sub("", name) if _MAC.fullmatch(name) else name


def _port(record: Record) -> str:
    return "" if _OWN_INTERFACE.fullmatch(record.port) else record.port


def _interface(record: Record) -> str:
    """The interface that Called-Station-Id names, alone or in front of its MAC address."""
    found = _INTERFACE.fullmatch(record.called)
    return found[1] or found[2] if found else ""


def _ports(record: Record) -> Iterator[str]:
    names = (*_and_parents(_port(record)), record.called, *_and_parents(_interface(record)))
    return filter(None, dict.fromkeys(names))


def _and_parents(interface: str) -> Iterator[str]:
    """A subscriber's VLAN, the one that carries it, and so on to the port."""
    while interface:
        yield interface
        interface = interface.rpartition(".")[0]


def _as_host(name: str) -> str:
    """Spaces separate the names in `hosts`, so a name is listed there without its own."""
    return "".join(name.split())
