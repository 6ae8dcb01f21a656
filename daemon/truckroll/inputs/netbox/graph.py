"""The graph of NetBox's devices. A node is a device or a stack of them, and has the id of its first device."""

import re
from collections.abc import Collection, Iterable

from truckroll.inputs.netbox.paths import Medium, Path
from truckroll.inputs.netbox.records import Circuit, Device

# Words in the slug of a circuit's type.
_UPSTREAM = re.compile(r"\b(transit|upstream|peering|ix|ixp)s?\b")
_CUSTOMER = re.compile(r"\b(customer|client|subscriber)s?\b")


def is_upstream(path: Path) -> bool:
    return any(_UPSTREAM.search(each.type.slug) for each in path.circuits if isinstance(each, Circuit) and each.type)


def _is_customers(path: Path, device: Device) -> bool:
    return any(
        (each.tenant and each.tenant != device.tenant) or (each.type and _CUSTOMER.search(each.type.slug))
        for each in path.circuits
        if isinstance(each, Circuit)
    )


class Graph:
    def __init__(self, devices: Collection[Device], paths: Iterable[Path]) -> None:
        self.members = _stacked(devices)
        self.node_of = {device.id: node for node, members in self.members.items() for device in members}
        self.links: dict[int, dict[int, list[Path]]] = {node: {} for node in self.members}
        self.exits: dict[int, list[Path]] = {}  # circuits to other companies, but not to customers
        self._media: dict[Medium, dict[int, list[Path]]] = {}
        self._media_of: dict[int, set[Medium]] = {node: set() for node in self.members}
        chassis = [
            Path(each.id, medium=("chassis", each.virtual_chassis.id)) for each in devices if each.virtual_chassis
        ]
        for path in (*paths, *chassis):
            if path.near in self.node_of and (path.far is None or path.far in self.node_of):
                self._add(self.node_of[path.near], path)
        for legs in self._media.values():
            if len(legs) == 1:
                self._add_exits(legs)

    def neighbours(self, node: int) -> int:
        return len(self.links[node]) + sum(len(self._media[medium]) - 1 for medium in self._media_of[node])

    def depths(self, tops: Iterable[int]) -> dict[int, int]:
        """The number of hops to each node that can be reached from the tops."""
        depths, crossed = dict.fromkeys(tops, 0), set[Medium]()
        for node in (waiting := list(depths)):
            media = self._media_of[node] - crossed
            crossed |= media
            for other in set(self.links[node]).union(*(self._media[medium] for medium in media)):
                if other not in depths:
                    depths[other] = depths[node] + 1
                    waiting.append(other)
        return depths

    def link_media(self, tops: Iterable[int]) -> None:
        """Turns each shared medium into links, from its members that are nearest the top to each of the others."""
        depths = self.depths(tops)
        for legs in self._media.values():
            if len(legs) == 1 or not legs.keys() <= depths.keys():
                continue
            least = min(depths[node] for node in legs)
            uppers = [node for node in legs if depths[node] == least]
            for lower in (node for node in legs if depths[node] > least):
                for upper in uppers:
                    self._link(upper, lower, legs[upper] + legs[lower])
            if len(uppers) == len(legs):
                self._add_exits(legs)

    def _add(self, node: int, path: Path) -> None:
        if path.far is not None:
            self._link(node, self.node_of[path.far], [path])
        elif path.medium and not is_upstream(path):  # two routers with the same transit are not joined by it
            self._media.setdefault(path.medium, {}).setdefault(node, []).append(path)
            self._media_of[node].add(path.medium)
        else:
            self._add_exits({node: [path]})

    def _link(self, one: int, other: int, paths: list[Path]) -> None:
        if one != other:
            self.links[one].setdefault(other, []).extend(paths)
            self.links[other].setdefault(one, []).extend(paths)

    def _add_exits(self, legs: dict[int, list[Path]]) -> None:
        for node, paths in legs.items():
            for path in paths:
                if path.circuits and not _is_customers(path, self.members[node][0]):
                    self.exits.setdefault(node, []).append(path)


def _stacked(devices: Iterable[Device]) -> dict[int, list[Device]]:
    """The members of a virtual chassis at one site answer as one device, so they are one node. The master is first."""
    stacks: dict[object, list[Device]] = {}
    for device in devices:
        chassis = device.virtual_chassis
        stacks.setdefault((chassis.id, device.site and device.site.id) if chassis else device.id, []).append(device)
    ordered = (sorted(members, key=_master_first) for members in stacks.values())
    return {members[0].id: members for members in ordered}


def _master_first(device: Device) -> tuple[bool, int]:
    master = device.virtual_chassis and device.virtual_chassis.master
    return not master or master.id != device.id, device.vc_position or 0
