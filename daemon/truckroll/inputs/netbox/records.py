"""The fields that are read of NetBox's answers."""

from typing import Any, NamedTuple

from msgspec import Struct


class _Choice(Struct):
    value: str | int | bool

    @property
    def is_active(self) -> bool:
        return self.value in ("active", 1)  # NetBox 2 numbered them


class Record(Struct):
    id: int


class _Named(Record):
    name: str | None = None
    slug: str = ""


class _Address(Struct):
    address: str


class _Chassis(Record):
    master: _Named | None = None


class Device(Record):
    status: _Choice
    name: str | None = None
    role: _Named | None = None
    device_role: _Named | None = None  # before 3.6
    site: _Named | None = None
    tenant: _Named | None = None
    primary_ip: _Address | None = None
    virtual_chassis: _Chassis | None = None
    vc_position: int | None = None
    custom_fields: dict[str, Any] = {}

    @property
    def role_slug(self) -> str:
        role = self.role or self.device_role
        return role.slug if role else ""


class _Service(Record, kw_only=True):
    status: _Choice | None = None  # absent where it is nested

    @property
    def is_active(self) -> bool:
        return self.status is None or self.status.is_active


class Circuit(_Service):
    cid: str
    type: _Named | None = None
    tenant: _Named | None = None


class VirtualCircuit(_Service):
    cid: str
    provider_network: _Named


class WirelessLan(_Service):
    pass


class End(Record):
    """An interface, a panel's port, a circuit's end or a provider's network."""

    device: _Named | None = None
    circuit: Circuit | None = None


class VirtualEnd(Struct):
    virtual_circuit: VirtualCircuit
    interface: End


class _Cable(Struct):
    status: str = "connected"


class Hop(NamedTuple):
    near: list[End] | None
    cable: _Cable | list[Any] | None  # an empty list leads into a site or a provider's network
    far: list[End] | None

    @property
    def is_connected(self) -> bool:
        return not isinstance(self.cable, _Cable) or self.cable.status == "connected"


class Interface(Record):
    device: _Named
    enabled: bool = True
    mgmt_only: bool = False
    wireless_link: _Named | None = None
    wireless_lans: list[WirelessLan] = []
    rf_role: _Choice | None = None
    rf_channel_frequency: float | str | None = None
    link_peers: list[End] | None = None
    link_peers_type: str | None = None
    connected_endpoints: list[End] | None = None
    connected_endpoints_type: str | None = None
    connected_endpoints_reachable: bool | None = None
    connected_endpoint: End | None = None  # before 3.3
    connected_endpoint_reachable: bool | None = None
    connected_interface: End | None = None  # before 2.5

    @property
    def far_ends(self) -> list[End]:
        ends = [*(self.connected_endpoints or ()), self.connected_endpoint, self.connected_interface]
        return [end for end in ends if end and end.device]

    @property
    def provider_networks(self) -> list[int]:
        ends = self.connected_endpoints if self.connected_endpoints_type == "circuits.providernetwork" else None
        return [end.id for end in ends or ()]

    @property
    def is_usable(self) -> bool:
        """NetBox also calls a path with no far end unreachable. That one counts, as it may lead to another company."""
        is_planned = False in (self.connected_endpoints_reachable, self.connected_endpoint_reachable)
        return self.enabled and not self.mgmt_only and not (is_planned and (self.far_ends or self.provider_networks))


class Inventory(NamedTuple):
    """All that was fetched. Each dict is keyed by NetBox's ids."""

    devices: dict[int, Device]
    interfaces: dict[int, Interface]
    traces: dict[int, list[Hop]]  # of the interfaces whose paths may pass circuits
    circuits: dict[int, Circuit]
    virtual_circuits: dict[int, VirtualCircuit]
    virtual_ends: list[VirtualEnd]
    wireless_lans: dict[int, WirelessLan]
    remarks: list[str]
