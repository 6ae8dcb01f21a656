"""Makes the open decisions agree with those that the receivers were told, where a restart has come to others."""

from msgspec import Struct
from msgspec.structs import replace

from truckroll.decisions import Decision, Dispatch, Notice
from truckroll.engine.dispatch import Dispatcher
from truckroll.engine.following import RESOLVE_BELOW
from truckroll.engine.lifecycle import Job, Stage
from truckroll.engine.network import LiveNetwork, site_name
from truckroll.engine.stepping import Deciders
from truckroll.events import Outcome, utc


class Finished(Struct):
    dispatch: Dispatch  # as it was resolved
    found: str | None  # by its crew


def agree(
    network: LiveNetwork, deciders: Deciders, told: list[Decision], ended: list[str], finished: list[Finished]
) -> None:
    """What was told stands. An untold dispatch may be for a fault that has had its truck, so it is decided afresh."""
    adopt(network, deciders, told)
    ledger, dispatcher, known = deciders.ledger, deciders.dispatcher, {decision.id for decision in told}
    for subject, decision in list(ledger.open.items()):
        if decision.id in ended or (isinstance(decision, Dispatch) and decision.id not in known):
            del ledger.open[subject]
            dispatcher.jobs.pop(subject, None)
            deciders.notices.told.pop(subject, None)
    # A job's end counts as its crew's report. Otherwise the engine would send another truck for what it last saw.
    served, reports = dispatcher.served(network), Dispatcher(reports=dispatcher.reports)
    for each in finished:
        result = each.found or ("generator_placed" if each.dispatch.job == "generator" else "repaired")
        for site in _sites(network, each.dispatch):
            if not served[site]:
                outcome = Outcome(node=network.site_names[site], result=result)  # type: ignore[arg-type]
                reports.hear_outcome(network, ledger, site, outcome, each.dispatch.time.timestamp())


def corrections(deciders: Deciders, told: list[Decision], now: float) -> list[Decision]:
    """What makes receivers that hold `told` open agree with the engine."""
    known, ours = {each.id for each in told}, {each.id: each for each in deciders.ledger.open.values()}
    reason = "the daemon has started again, and judges it afresh"
    return [
        *(replace(d, status="resolved", time=max(utc(now), d.time), reason=reason) for d in told if d.id not in ours),
        *(replace(d, status="open") for d in ours.values() if d.id not in known),
    ]


def is_borne_out(network: LiveNetwork, decision: Decision, since: float) -> bool:
    """Whether readings after that time still show the trouble that it is about."""
    seen = network.fleet.seen[_sites(network, decision)]
    return bool(((seen["depth"] > 0) & (seen["heard_at"] > since)).any())


def adopt(network: LiveNetwork, deciders: Deciders, told: list[Decision]) -> None:
    """Each takes the place of the engine's own on the same matter. A dispatch without one is followed from now."""
    ledger, ids = deciders.ledger, {decision.id for decision in told}
    subjects = {decision.id: subject for subject, decision in ledger.open.items()}
    untold = {_matter(decision): subject for subject, decision in ledger.open.items() if decision.id not in ids}
    for decision in told:
        subject = subjects.get(decision.id) or untold.pop(_matter(decision), None)
        if isinstance(decision, Dispatch):
            site = site_name(decision.node, decision.to)
            if subject is None:
                subject = f"{'generator' if decision.job == 'generator' else 'dispatch'}/{site}"
                if subject in ledger.open:  # an earlier one has its place
                    continue
                deciders.dispatcher.jobs[subject] = _job(network, site, decision)
            job = deciders.dispatcher.jobs[subject]
            if ledger.open.get(subject) != decision:
                job.sent = min(job.sent, decision.time.timestamp())
                job.taken |= decision.acknowledged
        if subject is not None:
            ledger.open[subject] = decision


def _sites(network: LiveNetwork, decision: Decision) -> list[int]:
    own = site_name(getattr(decision, "node", None), getattr(decision, "to", None))
    return list(network.sites_of(getattr(decision, "nodes", ()) or [own]).tolist())


def _matter(decision: Decision) -> tuple[object, ...]:
    match decision:
        case Dispatch():
            return decision.kind, decision.node, decision.to, decision.job or "repair"
        case Notice():
            return decision.kind, decision.topic, decision.node, decision.regions
        case _:
            return (decision.kind,)


def _job(network: LiveNetwork, site: str, dispatch: Dispatch) -> Job:
    job = Job(site, dispatch.time.timestamp(), Stage.STALE if dispatch.stale else Stage.OPEN, dark=True)
    job.members, job.deadline = list(dispatch.nodes), dispatch.deadline.timestamp() if dispatch.deadline else 0
    if (vertex := network.site_index.get(site)) is not None:
        seen = network.fleet.seen[vertex]
        is_back = seen["heard_at"] and network.fleet.status["damage"][vertex] < RESOLVE_BELOW
        job.seen = bool(job.members or seen["depth"] or is_back)
    job.began = 0 if dispatch.urgency == "scheduled" else job.sent
    return job
