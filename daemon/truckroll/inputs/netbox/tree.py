"""Hangs an inventory's devices from the top ones, each by its shortest path. A link that closes a loop is a backup."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from truckroll.errors import BadSetup
from truckroll.inputs.common.parsed import listed
from truckroll.inputs.netbox import paths
from truckroll.inputs.netbox.graph import Graph
from truckroll.inputs.netbox.records import Device, Inventory
from truckroll.inputs.netbox.tops import guess_tops

# Words in the slug of a role.
_NO_TRAFFIC = re.compile(r"\b(pdu|ups|console|oob|out-of-band|management|mgmt|patch|panel|odf|camera|server)s?\b")
_TRAFFIC = re.compile(r"\b(access|pppoe)-server\b")
_CPE = re.compile(r"\b(cpe|ont|onu)s?\b")


class Row(NamedTuple):
    node: str
    parent: str
    backup: str
    subscribers: str
    plant: str
    role: str
    hosts: str
    circuits: str
    site: str


class Tree:
    """`remarks` says what was guessed, left out or not placed. Raises BadSetup for a top that is not there."""

    def __init__(
        self, inventory: Inventory, tops: Collection[str], skip: Collection[str], keep: Collection[str]
    ) -> None:
        self.remarks = list(inventory.remarks)
        self._names = _unique_names(inventory.devices.values())
        devices = self._in_service(inventory.devices.values(), tops, skip, keep)
        radio, ambiguous = paths.wireless(inventory, devices)
        self._graph = graph = Graph(devices.values(), [*paths.cabled(inventory), *radio])
        self._links = graph.links
        stacks = [" + ".join(self._names[each.id] for each in own) for own in graph.members.values() if len(own) > 1]
        self._remark("A virtual chassis is one node, with the first name", stacks, most=10)
        self._remark("Stations with several access points to choose from", [self._names[each] for each in ambiguous])
        firsts = self._named(tops) if tops else guess_tops(graph)
        if not tops:
            self._remark("Guessed to be at the top; name the true ones with --top", [self._names[n] for n in firsts])
        graph.link_media(firsts)
        self._parents = self._search(firsts)
        self._backups = self._close_loops()
        unplaced = [self._names[node] for node in graph.members if node not in self._parents]
        self._remark("Not placed, for want of a path to a top device", unplaced)

    def rows(self) -> Iterator[Row]:
        for node, parent in self._parents.items():
            members, backup = self._graph.members[node], self._backups.get(node)
            uplinks = self._graph.exits.get(node, []) if parent is None else self._links[node][parent]
            circuits = dict.fromkeys("".join(circuit.cid.split()) for path in uplinks for circuit in path.circuits)
            counts = [int(text) for each in members if (text := str(each.custom_fields.get("subscribers"))).isdecimal()]
            yield Row(
                node=self._names[node],
                parent="" if parent is None else self._names[parent],
                backup="" if backup is None else self._names[backup],
                subscribers=str(sum(counts)) if counts else "",
                plant="wireless" if uplinks and all(path.is_wireless for path in uplinks) else "",
                role="cpe" if _CPE.search(members[0].role_slug) else "",
                hosts=" ".join(each.primary_ip.address.partition("/")[0] for each in members if each.primary_ip),
                circuits=" ".join(circuits),
                site=(members[0].site and members[0].site.name) or "",
            )

    def _in_service(
        self, devices: Iterable[Device], tops: Collection[str], skip: Collection[str], keep: Collection[str]
    ) -> dict[int, Device]:
        kept, left_out = {}, dict[str, list[str]]()
        for device in sorted(devices, key=lambda device: self._names[device.id]):
            role, name = device.role_slug, self._names[device.id]
            seems_idle = role not in keep and _NO_TRAFFIC.search(role) and not _TRAFFIC.search(role)
            if not device.status.is_active:
                left_out.setdefault(f"the status {device.status.value}", []).append(name)
            elif (role in skip or seems_idle) and name not in tops:
                left_out.setdefault(f"the role {role}", []).append(name)
            else:
                kept[device.id] = device
        for reason, names in sorted(left_out.items()):
            self._remark(f"Left out for {reason}", names, most=10)
        return kept

    def _named(self, tops: Iterable[str]) -> list[int]:
        numbers = {self._names[device].casefold(): device for device in self._graph.node_of}
        for name in tops:
            if name.casefold() not in numbers:
                alike = [self._names[numbers[key]] for key in numbers if key.startswith(name.casefold())][:5]
                hint = f"; did you mean {' or '.join(map(repr, alike))}?" if alike else ""
                raise BadSetup(f"--top: there is no active device {name!r}{hint}")
        return [self._graph.node_of[numbers[name.casefold()]] for name in tops]

    def _search(self, tops: list[int]) -> dict[int, int | None]:
        """The parent of each node that a breadth-first search from the tops reaches."""
        parents: dict[int, int | None] = dict.fromkeys(tops)
        for device in (waiting := list(parents)):
            for neighbour in sorted(self._links[device].keys() - parents.keys(), key=self._names.__getitem__):
                parents[neighbour] = device
                waiting.append(neighbour)
        return parents

    def _close_loops(self) -> dict[int, int]:
        """A node has one backup, so a link is written at its lower end, or else at its upper."""
        order = {device: place for place, device in enumerate(self._parents)}
        backups: dict[int, int] = {}
        spare = []
        for lower, parent in self._parents.items():
            for upper in sorted(self._links[lower], key=order.__getitem__):
                if order[upper] > order[lower] or upper == parent:
                    continue
                if lower not in backups:
                    backups[lower] = upper
                elif upper not in backups:
                    backups[upper] = lower
                else:
                    spare.append(f"{self._names[upper]} to {self._names[lower]}")
        self._remark("Links not placed, since both ends have a backup already", spare)
        return backups

    def _remark(self, text: str, names: list[str], most: int | None = None) -> None:
        if names:
            self.remarks.append(f"{text}: {listed(names, most)}")


def _unique_names(devices: Collection[Device]) -> dict[int, str]:
    """A device may have no name, or share one. A shared name gets the site as a suffix, and then if need be the id."""
    names = {each.id: " ".join((each.name or "").split()) or f"device-{each.id}" for each in devices}
    for suffixes in ({each.id: each.site and each.site.slug for each in devices}, {number: number for number in names}):
        count = Counter(name.casefold() for name in names.values())
        names |= {key: f"{name}@{suffixes[key]}" for key, name in names.items() if count[name.casefold()] > 1}
    return names
