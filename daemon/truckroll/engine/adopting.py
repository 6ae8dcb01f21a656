"""Makes the open decisions agree with those that the receivers were told, where a restart has come to others."""

from truckroll.decisions import Decision, Dispatch, Notice
from truckroll.engine.lifecycle import Job, Stage
from truckroll.engine.network import LiveNetwork
from truckroll.engine.stepping import Deciders


def adopt(network: LiveNetwork, deciders: Deciders, told: list[Decision]) -> None:
    """Each takes the place of the engine's own on the same matter. A dispatch without one is followed from now."""
    ledger, ids = deciders.ledger, {decision.id for decision in told}
    subjects = {decision.id: subject for subject, decision in ledger.open.items()}
    untold = {_matter(decision): subject for subject, decision in ledger.open.items() if decision.id not in ids}
    for decision in told:
        subject = subjects.get(decision.id) or untold.pop(_matter(decision), None)
        if isinstance(decision, Dispatch):
            site = "\n".join(filter(None, (decision.node, decision.to)))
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


def forget(deciders: Deciders, ids: set[str]) -> None:
    """Without a word. Whatever is still due is decided afresh at the next step."""
    for subject in [subject for subject, decision in deciders.ledger.open.items() if decision.id in ids]:
        del deciders.ledger.open[subject]
        deciders.dispatcher.jobs.pop(subject, None)
        deciders.notices.told.pop(subject, None)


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
        job.seen = bool(
            job.members or seen["depth"] or (seen["heard_at"] and network.fleet.status["damage"][vertex] < 0.05)
        )
    job.began = 0 if dispatch.urgency == "scheduled" else job.sent
    return job
