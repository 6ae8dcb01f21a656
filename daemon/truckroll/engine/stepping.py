"""What happens in each step and on each event, once the engine has settled when that is."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from truckroll.decisions import Dispatch, Outage, incident_of, jobs_among
from truckroll.engine import blind_spots
from truckroll.engine.audit import Audit, Finding
from truckroll.engine.dispatch import Dispatcher
from truckroll.engine.incidents import number_of
from truckroll.engine.ledger import Ledger
from truckroll.engine.network import LiveNetwork
from truckroll.engine.notices import Notices
from truckroll.engine.outages import Outages
from truckroll.engine.staffing import CallDesk
from truckroll.engine.trace import Trace
from truckroll.events import (
    Acknowledge,
    Call,
    Event,
    Feed,
    Link,
    Mute,
    Note,
    Outcome,
    Override,
    Power,
    Schedule,
    Shard,
    Window,
    seconds,
    utc,
)
from truckroll_models.fleet.detectors.base import Step

_SLOW_REVIEW_SECONDS = 300


class Deciders(Struct):
    """The parts that turn beliefs into decisions."""

    ledger: Ledger = field(default_factory=Ledger)
    dispatcher: Dispatcher = field(default_factory=Dispatcher)
    notices: Notices = field(default_factory=Notices)
    outages: Outages = field(default_factory=Outages)
    desk: CallDesk = field(default_factory=CallDesk)
    audit: Audit = field(default_factory=Audit)
    last_step: float = 0
    next_slow_review: float = 0

    def end_step(self, network: LiveNetwork, trace: Trace, step: Step, observer: Callable[[Step], None] | None) -> None:
        fleet, ledger = network.fleet, self.ledger
        ledger.set_time(step.end)
        network.apply_windows(step.end - network.policy.step_seconds)
        if step.minutes >= 1 or step.end // 60 > self.last_step // 60:  # the tables are for a minute at the least
            network.sessions.tell(fleet, self.last_step, step.end)
            fleet.step(whole := step._replace(minutes=max(1.0, step.minutes)))
            self.last_step, told = step.end, len(ledger.unsent)
            if observer:
                observer(whole)
            if self.outages.review(network, self.dispatcher.incidents, step.end):
                self.outages.note(network, ledger.open.values())  # its node may have a job or a notice already
            trace.complete(self.dispatcher.review(network, ledger, trace.begin(network, step.end)))
            self.notices.review(network, ledger, self.dispatcher)
            self.outages.note(network, ledger.unsent[told:])
        if step.end >= self.next_slow_review:
            self.next_slow_review = step.end - step.end % _SLOW_REVIEW_SECONDS + _SLOW_REVIEW_SECONDS
            blind_spots.review(network, ledger)
        self.desk.end_step(network, ledger, step)

    def hear(self, network: LiveNetwork, node: int | None, event: Event, moment: float) -> str | None:
        """An event that is neither a reading nor a window. It takes effect at once. Returns why it does not, if so."""
        ledger, watch, dispatcher, told = self.ledger, network.fleet.watch, self.dispatcher, len(self.ledger.unsent)
        record = partial(self.audit.record, network, ledger, told)
        match event:
            case Call():
                self.desk.calls.hear(placed=node is not None)  # somebody must answer it, wherever it is from
                network.facts.callers.in_trouble += node is not None and network.is_upset(node)
                if node is None:
                    network.facts.callers.unplaced += 1
                    watch.calls.hear(None)
                elif network.facts.callers.add(network.site_names[node], event.caller, moment, ledger.now):
                    watch.calls.hear(node)
                    dispatcher.reconsider(network, ledger, node)
            case Acknowledge():
                if (subject := ledger.acknowledge(event.decision)) is None:
                    return "unknown_decision"
                dispatcher.hear_acknowledgement(network, ledger, subject)
                record(event, moment)
            case Note() if node is not None or event.node is None:
                record(event, moment)
            case Feed():
                blind_spots.hear_feed(ledger, event)
            case Shard():
                self.desk.shards.hear(event, moment)
            case Outcome() if node is not None:
                self._hear_outcome(network, node, event, moment)
            case Override(action="retire") if node is not None:
                self.retire(network, np.arange(len(network.topology))[network.topology.below(node)])
                record(event, moment)
            case Override(into=str(into)) if node is not None:
                if not dispatcher.merge(ledger, event.node, into, event.by):
                    return "unknown_decision"
                self._join_incidents(network, record(event, moment).decision)
            case Override() if node is not None:
                shared = {subject: job for subject, job in dispatcher.jobs.items() if event.node in job.members}
                dispatcher.hear_override(network, ledger, node, event)
                left = [subject for subject, job in shared.items() if event.node not in job.members]
                record(event, moment, leaves=left)
            case Power() if node is not None:
                watch.mains.hear(node, moment, event.mains, event.battery_minutes)
            case Link() if node is not None:
                other = network.topology.index.get(event.to)
                if other is None or (link := network.link_site(node, other)) is None:
                    return "unknown_node" if other is None else "unknown_link"
                watch.links.hear(link, moment, event.up, int(node > other))
            case Mute() if node is not None:
                network.facts.muted_until[event.node] = seconds(event.until)
                network.facts.muted_by[event.node] = record(event, moment)
        self.outages.note(network, ledger.unsent[told:])
        return None

    def hear_window(self, network: LiveNetwork, event: Window, moment: float) -> str | None:
        """Returns why it changes nothing, if so."""
        windows, ledger = network.facts.windows, self.ledger
        old = windows.versions.get(key := windows.key_of(event))
        if refusal := windows.put(event, moment, ledger.now):
            return refusal
        new = windows.versions[key]
        if isinstance(event, Schedule) and new is not old and (cover := new.span or (old and old.span)):
            known = {"node": cover.node, "start": utc(cover.start), "end": utc(cover.end), "title": cover.title}
            action = self.audit.record(network, ledger, len(ledger.unsent), event, moment, **known)
            if action.by or action.note or action.ticket or action.source == "person":
                windows.sign(key, action)
        return None

    def _hear_outcome(self, network: LiveNetwork, node: int, outcome: Outcome, moment: float) -> None:
        audit, records, told = self.audit, self.outages.latest, len(self.ledger.unsent)
        findings = self._correct(network, outcome) if outcome.corrects else self._close(network, node, outcome, moment)
        found = {
            name: records[name] for name in findings if name in records and records[name].id == findings[name].outage
        }
        for name in found:
            self.outages.hear_finding(name, outcome.result, findings[name].time)
        known = dict[str, Any]()
        if first := next(iter(found.values()), None):
            outages = tuple(record.id for record in found.values())
            known = {"outages": outages, "incident": first.incident, "decision": self._ended_job(first)}
        action, reports = audit.record(network, self.ledger, told, outcome, moment, **known), self.dispatcher.reports
        audit.findings = {name: it for name, it in audit.findings.items() if name in reports or name in records}
        audit.findings |= {name: replace(it, action=action.id) for name, it in findings.items()}

    def _close(self, network: LiveNetwork, node: int, outcome: Outcome, moment: float) -> dict[str, Finding]:
        """Closes the node's job, if it has one. Returns a finding for each site that the crew's word is about."""
        ledger, records, told = self.ledger, self.outages.latest, len(self.ledger.unsent)
        sites = self.dispatcher.hear_outcome(network, ledger, node, outcome, moment)
        closed = next((each for each in ledger.unsent[told:] if isinstance(each, Dispatch)), None)
        names = (network.site_names[site] for site in sites)
        findings = {name: Finding("", moment, _outage_meant(records.get(name), closed, moment)) for name in names}
        own = (records[name] for name, it in findings.items() if it.outage)
        # It is about all the outages that its job was for, also those that ended before the crew spoke.
        if job := closed.id if closed else self._ended_job(next(own, None)):
            others = {name: it for name, it in records.items() if job in it.decisions and not it.found}
            last_for = {name: it for name, it in others.items() if jobs_among(it.decisions)[-1] == job}
            findings |= {name: Finding("", moment, it.id) for name, it in last_for.items()}
        return findings

    def _correct(self, network: LiveNetwork, outcome: Outcome) -> dict[str, Finding]:
        """The new word counts at the time of the report that it replaces, and closes no job. Returns those findings."""
        reports = self.dispatcher.reports
        findings = {name: it for name, it in self.audit.findings.items() if it.action == outcome.corrects}
        for name, it in findings.items():
            if name in network.site_index and name in reports and reports[name].time == it.time:
                Dispatcher(reports=reports).hear_outcome(
                    network, self.ledger, network.site_index[name], outcome, it.time
                )
        return findings

    def _join_incidents(self, network: LiveNetwork, merged: str | None) -> None:
        """Outages that one truck will mend share a log and an export of accounts."""
        subject, told = next(pair for pair in self.ledger.open.items() if pair[1].id == merged)
        names = tuple(self.dispatcher.jobs[subject].sites)
        network.marks["incident"][network.sites_of(names)] = number_of(incident_of(told))
        self.outages.note(network, [replace(told, nodes=names)])  # its spans too, which receivers are not told of

    def _ended_job(self, outage: Outage | None) -> str | None:
        still_open = {each.id for each in self.ledger.open.values()}
        jobs = jobs_among(outage.decisions if outage else ())
        return next((each for each in reversed(jobs) if each not in still_open), None)

    def retire(self, network: LiveNetwork, nodes: np.ndarray) -> None:
        self.dispatcher.retire(network, self.ledger, nodes)
        network.retire(nodes)

    def rename(self, network: LiveNetwork, names: dict[str, str]) -> None:
        if names:
            network.facts.rename(names)
            self.dispatcher.rename(self.ledger, names)
            self.outages.rename(names)


def _outage_meant(latest: Outage | None, closed: Dispatch | None, moment: float) -> str | None:
    """A report is not about an outage that began after it, nor one that was over before the trouble of its job."""
    if latest is None or latest.start > utc(moment) or (closed and latest.end and latest.end < closed.since):
        return None
    return latest.id
