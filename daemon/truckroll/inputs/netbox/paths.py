"""Finds, in NetBox's records, the connections that are in service."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from truckroll.inputs.netbox.records import Circuit, Interface, Inventory, VirtualCircuit

Medium = tuple[str, int]  # a provider's network, a virtual circuit or a virtual chassis, and its id


class Path(NamedTuple):
    """From a device to another, or into a medium that several may share. With neither, it leaves the network."""

    near: int
    far: int | None = None
    medium: Medium | None = None
    circuits: tuple[Circuit | VirtualCircuit, ...] = ()
    is_wireless: bool = False


def cabled(inventory: Inventory) -> list[Path]:
    """Where a device has virtual circuits over a provider's network, they say whom it reaches there."""
    paths = [path for near in inventory.interfaces.values() if near.is_usable for path in _from(near, inventory)]
    legs: dict[tuple[int, Medium | None], list[Path]] = {}
    for path in paths:
        legs.setdefault((path.near, path.medium), []).append(path)
    virtual, taken = [], set()
    for end in inventory.virtual_ends:
        circuit = inventory.virtual_circuits.get(end.virtual_circuit.id, end.virtual_circuit)
        if end.interface.device:
            taken.add(leg := (end.interface.device.id, ("network", circuit.provider_network.id)))
            below = [each for path in legs.get(leg, ()) for each in path.circuits]
            virtual += [Path(leg[0], None, ("circuit", circuit.id), (*below, circuit))] * circuit.is_active
    return [path for path in paths if (path.near, path.medium) not in taken] + virtual


def _from(near: Interface, inventory: Inventory) -> Iterator[Path]:
    ends = [*(near.link_peers or ())]
    for hop in inventory.traces.get(near.id, ()):
        if not hop.is_connected:
            return
        ends += [*(hop.near or ()), *(hop.far or ())]
        if hop.far == near.far_ends:  # a trace goes on through a bridge, and that is the next device's path
            break
    circuits = tuple(inventory.circuits.get(end.circuit.id, end.circuit) for end in ends if end.circuit)
    if not all(circuit.is_active for circuit in circuits):
        return
    path = Path(near.device.id, circuits=circuits, is_wireless=near.wireless_link is not None)
    for end in near.far_ends:
        if end.device and inventory.interfaces.get(end.id, near).is_usable:
            yield path._replace(far=end.device.id)
    for network in near.provider_networks:
        yield path._replace(medium=("network", network))
    if circuits and not (near.far_ends or near.provider_networks):
        yield path


def wireless(inventory: Inventory, in_service: Collection[int]) -> tuple[list[Path], list[int]]:
    """The paths from stations to their access points, and the stations whose access point cannot be told."""
    radios = [each for each in inventory.interfaces.values() if each.is_usable and each.device.id in in_service]
    points: dict[int, list[Interface]] = {}
    for radio in _with_role("ap", radios):
        for lan in radio.wireless_lans:
            if inventory.wireless_lans.get(lan.id, lan).is_active:
                points.setdefault(lan.id, []).append(radio)
    paths, ambiguous = [], []
    for station in (each for each in _with_role("station", radios) if not each.wireless_link):
        on_its_lans = [point for lan in station.wireless_lans for point in points.get(lan.id, ())]
        channel = station.rf_channel_frequency
        tuned = [point for point in on_its_lans if channel and point.rf_channel_frequency == channel]
        devices = {point.device.id for point in tuned or on_its_lans} - {station.device.id}
        if len(devices) == 1:
            paths.append(Path(station.device.id, devices.pop(), is_wireless=True))
        elif devices:
            ambiguous.append(station.device.id)
    return paths, ambiguous


def _with_role(role: str, radios: list[Interface]) -> list[Interface]:
    return [radio for radio in radios if radio.rf_role and radio.rf_role.value == role]
