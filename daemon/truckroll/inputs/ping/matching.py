"""Turns a prober's count for a host into events for its nodes."""

from collections.abc import Iterable
from functools import cached_property
from typing import Literal

from msgspec import Struct

from truckroll.errors import BadSetup
from truckroll.events import Ping, utc
from truckroll.inputs.common.directory import Directory, host_key
from truckroll.inputs.common.parsed import Parsed, Problem, shown, unmatched
from truckroll.settings.sources import PingSettings

MAX_SENT = 1_000_000


class Reading(Struct, gc=False):
    """One round of probes. With none `sent`, the measurement failed, which is not loss."""

    line: int
    host: str
    sent: int = 0
    lost: float = 0
    time: float | None = None
    region: str = ""  # that the prober says it is in
    prober: str = ""
    alias: str = ""  # another name of the host


class PingMatcher:
    def __init__(self, directory: Directory, settings: PingSettings) -> None:
        self._directory = directory
        self._internet = set(map(host_key, settings.internet))
        self._named_regions = settings.regions
        for region in settings.regions:
            if directory.node(region) is None:
                raise BadSetup(f"ping.regions: there is no node {region!r}")

    @cached_property
    def _regions(self) -> list[str]:
        """A node for each region. Any of its nodes stands for the region that has no name."""
        if self._named_regions:
            return [name for name in map(self._directory.node, self._named_regions) if name]
        topology = self._directory.topology
        regions = {region: topology.names[node] for node, region in reversed(list(enumerate(topology.region.tolist())))}
        return list(regions.values())[::-1] or ["internet"]

    def match(self, readings: Iterable[Reading | Problem], unit: str = "line") -> Parsed:
        parsed = Parsed()
        for reading in readings:
            if isinstance(reading, Problem):
                parsed.problems.append(reading)
            elif not 0 < reading.sent <= MAX_SENT:
                cause = f"the prober could not measure {shown(reading.host)}, which does not count as loss"
                parsed.problems.append(Problem("unmeasured", f"{unit} {reading.line}", cause))
            elif events := self._events(reading):
                parsed.events += events
            else:
                parsed.problems.append(unmatched(f"{unit} {reading.line}", reading.host, "hosts"))
        return parsed

    def _events(self, reading: Reading) -> list[Ping]:
        host, sent = reading.host, reading.sent
        lost = min(max(reading.lost, 0), sent)  # late and doubled replies can outnumber the probes
        time = None if reading.time is None else utc(reading.time)
        key = host_key(host)
        is_internet = self._internet and (key in self._internet or host_key(reading.alias) in self._internet)
        scope: Literal["node", "internet"] = "internet" if is_internet else "node"
        if scope == "node":
            nodes = self._directory.with_host(host) or self._directory.with_host(reading.alias)
        else:
            own = reading.region and self._directory.node(reading.region)
            nodes = [own] if own else self._regions
        target, prober = key[:256] or None, reading.prober[:256] or None
        return [
            Ping(time=time, node=node, sent=sent, lost=lost, scope=scope, target=target, prober=prober)
            for node in nodes
        ]
