"""`truckroll check`: says how the settings and the node table were understood."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from truckroll.cli.common import Config
from truckroll.inputs.common.parsed import listed

if TYPE_CHECKING:
    from truckroll.topology import Topology


def command(config: Config = None) -> None:
    """Check the settings and the tables that they name. It connects to nothing and changes nothing."""
    from truckroll.service.setup import Setup
    from truckroll.settings.daemon import load_settings

    warnings: list[str] = []
    settings, topology, *_ = Setup.read(load_settings(config), warn=warnings.append)
    no_table = [("nodes", f"no table; up to {settings.max_learned_nodes:,} are learned")]
    receivers = ", ".join(name for name, _ in settings.named_receivers())
    print("The settings can be used, but part of the node table is not read." if warnings else "The settings are good.")
    for label, text in (
        *(("warning", warning) for warning in warnings),
        *(_describe(topology) if len(topology) else no_table),
        *(("metrics", f"{each.name}, with {len(each.all_queries)} queries") for each in settings.prometheus),
        ("broker", settings.mqtt.address or f"embedded, on {settings.broker.listen}"),
        ("receivers", receivers or "none; decisions go only to MQTT, the API and the log"),
        ("http", settings.http.listen),
        ("state", settings.location),
    ):
        print(f"{label + ':':<10} {text}")


def _describe(topology: "Topology") -> Iterator[tuple[str, str]]:
    nodes, regions, subscribers = topology.nodes, topology.is_region.sum(), topology.subscribers.sum()
    yield "nodes", f"{len(nodes):,} (regions: {regions:,}, subscribers: {subscribers:,.0f})"
    yield "roots", _counted([node.name for node in nodes if node.parent is None])
    depths: list[int] = []
    for parent in topology.parent.tolist():
        depths.append(1 + (depths[parent] if parent >= 0 else 0))
    deepest = max(depths)
    example = nodes[depths.index(deepest)].name
    yield "depth", f"{deepest} levels, down to {example}" if deepest > 1 else "1 level: a flat list, with no parents"
    if rings := [f"{node.name} to {node.backup}" for node in nodes if node.backup]:
        yield "rings", _counted(rings)
    assumed: dict[int, list[str]] = {}
    for node, count in zip(nodes, topology.subscribers.tolist(), strict=True):
        if node.subscribers is None and count:
            assumed.setdefault(int(count), []).append(node.name)
    defaults = (f"subscribers taken as {count} at {_counted(names)}" for count, names in assumed.items())
    yield "defaults", "; ".join(defaults) or "none; every leaf states its subscribers"
    columns = ("plant", "hosts", "zones", "circuits", "hourly_cost", "shares", "max_wait_minutes")
    filled = Counter(column for node in nodes for column in columns if getattr(node, column) not in ("", (), None))
    yield "filled", ", ".join(f"{column} at {filled[column]:,}" for column in columns)


def _counted(names: Sequence[str]) -> str:
    return f"{len(names):,} ({listed(names, most=5)})"
