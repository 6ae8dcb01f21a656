"""Gives events in truckroll's own JSON the node table's names."""

from truckroll.events import Call, Event, Level, Link, Override, Ping, Presence, Session
from truckroll.inputs.common.directory import Directory, host_key
from truckroll.inputs.tables.subscribers import Subscribers

_ONLY_OF_A_NODE = frozenset({Ping, Presence, Level})


def place(events: list[Event], directory: Directory, subscribers: Subscribers) -> None:
    """Changes the events in place. A name that no one node has is left for the engine to report."""
    known = directory.topology.index
    # Nearly all are readings of known nodes, which this passes over quickly.
    unsettled = [
        each
        for each in events
        if type(each) not in _ONLY_OF_A_NODE or (known and each.node not in known)  # type: ignore[union-attr, operator]
    ]
    for event in unsettled:
        name = getattr(event, "node", None)
        if name is not None and name not in known and (node := directory.only(name)):
            event.node = node  # type: ignore[union-attr]  # it has one
            if type(event) is Ping and event.target is None and node.casefold() != name.casefold():
                event.target = host_key(name)
        if type(event) is Link:
            event.to = directory.only(event.to) or event.to
        elif type(event) is Override and event.into:
            event.into = directory.only(event.into) or event.into
        elif type(event) is Session and (found := subscribers.find(str(event.subscriber))):
            event.subscriber, event.node = found[0], event.node or found[1]
        elif type(event) is Call and event.caller is not None and (found := subscribers.find(str(event.caller))):
            event.caller, event.node = found[0], event.node or found[1]
