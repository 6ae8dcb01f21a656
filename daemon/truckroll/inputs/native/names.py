"""Replaces the host names in events with node names, and finds the nodes of callers and subscribers."""

from truckroll.events import Call, Event, Level, Link, Override, Ping, Presence, Session
from truckroll.inputs.common.directory import Directory, host_key
from truckroll.inputs.tables.subscribers import Subscribers

_READINGS = frozenset({Ping, Presence, Level})


def resolve_names(events: list[Event], directory: Directory, subscribers: Subscribers) -> None:
    """Changes the events in place. A name that matches no node, or several, is left for the engine to report."""
    known = directory.topology.index
    # Nearly all are readings of known nodes, which this passes over quickly.
    to_look_up = [
        each
        for each in events
        if type(each) not in _READINGS or (known and each.node not in known)  # type: ignore[union-attr, operator]
    ]
    for event in to_look_up:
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
