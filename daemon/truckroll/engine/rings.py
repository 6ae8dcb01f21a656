"""Tells the job at a span when the rest of its ring breaks or is mended, since its reason says whom the ring serves."""

from truckroll.decisions import Dispatch
from truckroll.engine import reasons
from truckroll.engine.ledger import Ledger
from truckroll.engine.network import LiveNetwork
from truckroll_models.fleet.detectors.base import DARK

_BROKEN, _SERVING = "the ring no longer serves everyone", "the ring serves everyone again"


def review(network: LiveNetwork, ledger: Ledger) -> None:
    graph, seen = network.fleet.graph, network.fleet.seen
    for subject, job in ledger.open.items() if graph.rings else ():
        if not isinstance(job, Dispatch) or not job.to or job.nodes:
            continue
        span = network.site_index.get(f"{job.node}\n{job.to}")
        if span is None or seen["depth"][span] != DARK:
            continue
        nodes = (each for ring in graph.rings if span in ring.members for each in ring.members if each < graph.nodes)
        out = [network.site_names[each] for each in nodes if seen["depth"][seen["owner"][each]] == DARK]
        said_so = (job.latest or "").startswith(_BROKEN) or (job.subscribers > 0 and job.latest != _SERVING)
        if bool(out) != said_so:
            ledger.update(subject, latest=f"{_BROKEN}: {reasons.some(sorted(out))} cut off" if out else _SERVING)
