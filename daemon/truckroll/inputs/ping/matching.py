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


class PingResult(Struct, gc=False):
    """One round of probes to a host. If none was `sent`, the measurement failed, which is not loss."""

    line: int
    host: str
    sent: int = 0
    lost: float = 0
    time: float | None = None
    region: str = ""  # where the prober says that it is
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
        """The first node of each region. For the implicit region, which is no node, that is one of its members."""
        if self._named_regions:
            return [name for name in map(self._directory.node, self._named_regions) if name]
        topology, firsts = self._directory.topology, dict[int, str]()
        for name, region in zip(topology.names, topology.region.tolist(), strict=False):
            firsts.setdefault(region, name)
        return list(firsts.values()) or ["internet"]

    def match(self, results: Iterable[PingResult | Problem], unit: str = "line") -> Parsed:
        parsed = Parsed()
        for result in results:
            if isinstance(result, Problem):
                parsed.problems.append(result)
            elif not 0 < result.sent <= MAX_SENT:
                cause = f"the prober could not measure {shown(result.host)}, which does not count as loss"
                parsed.problems.append(Problem("unmeasured", f"{unit} {result.line}", cause))
            elif events := self._events(result):
                parsed.events += events
            else:
                parsed.problems.append(unmatched(f"{unit} {result.line}", result.host, "hosts"))
        return parsed

    def _events(self, result: PingResult) -> list[Ping]:
        host, sent = result.host, result.sent
        lost = min(max(result.lost, 0), sent)  # late and doubled replies can outnumber the probes
        time = None if result.time is None else utc(result.time)
        key = host_key(host)
        is_internet = self._internet and (key in self._internet or host_key(result.alias) in self._internet)
        scope: Literal["node", "internet"] = "internet" if is_internet else "node"
        if scope == "node":
            nodes = self._directory.with_host(host) or self._directory.with_host(result.alias)
        else:
            own = result.region and self._directory.node(result.region)
            nodes = [own] if own else self._regions
        target, prober = key[:256] or None, result.prober[:256] or None
        return [
            Ping(time=time, node=node, sent=sent, lost=lost, scope=scope, target=target, prober=prober)
            for node in nodes
        ]
