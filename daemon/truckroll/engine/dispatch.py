"""Opens a dispatch for each candidate that is due and not held, and takes what crews and operators say of it."""

from functools import partial
from itertools import chain
from typing import Any, cast

import numpy as np
from msgspec import Struct, field

from truckroll.decisions import Dispatch
from truckroll.engine import candidates, crews, reasons
from truckroll.engine.candidates import Candidate
from truckroll.engine.following import JobFollower, nodes_among, shrunk
from truckroll.engine.holds import CALLERS_COUNT_SECONDS, REPORT_SECONDS, Hold, Report, hold_on, operators_hold
from truckroll.engine.incidents import Incidents, number_of
from truckroll.engine.ledger import Ledger
from truckroll.engine.lifecycle import Change, Job, Stage, apply_change
from truckroll.engine.network import LiveNetwork
from truckroll.engine.reasons import Wording, sentences
from truckroll.events import Outcome, Override, utc
from truckroll_models.arrays import Flags, Floats, Indices
from truckroll_models.fleet.detectors.base import DARK, PART
from truckroll_models.fleet.detectors.company import NETWORK, REGION
from truckroll_models.fleet.outlook import CLEAR, SILENT
from truckroll_models.fleet.states import DAMAGED

MOST_A_STEP = 2000  # the costliest go first, and the rest in the next steps
_REPORT_KEPT_SECONDS = 30 * 86_400
_SAME_TROUBLE_MINUTES = 60  # of health, after which a crew's report belongs to the past


class Dispatcher(Struct):
    jobs: dict[str, Job] = {}  # by their subjects in the ledger
    reports: dict[str, Report] = {}  # by site
    incidents: Incidents = field(default_factory=Incidents)

    def hold(self, network: LiveNetwork, site: int, now: float) -> Hold | None:
        return hold_on(network, site, now, self.reports.get(network.site_names[site]))

    def served(self, network: LiveNetwork) -> Flags:
        """By vertex: whether a repair job is for it."""
        served, repairs = np.zeros(network.fleet.graph.vertices, bool), self._repairs().values()
        served[network.sites_of(chain((job.site for job in repairs), *(job.members for job in repairs)))] = True
        served[self._dead_ends(network)] = True
        return served

    def review(self, network: LiveNetwork, ledger: Ledger, sites: Indices) -> Floats:
        """After a step. `sites` are those that have something going on. Returns their thresholds."""
        mains, now, due, thresholds = network.fleet.watch.mains, ledger.now, list[Candidate](), np.zeros(0)
        self._forget_reports(network, now)
        if self.jobs:
            JobFollower(network, ledger, self.jobs).follow_all()
        if len(sites):
            may_go = partial(self._may_go, network, now, self._attended(network))
            due, thresholds = candidates.due(network, sites, self.served(network), may_go, now, MOST_A_STEP)
        for site in mains.empty_at.nonzero()[0].tolist() if mains.awake else ():
            name = network.site_names[site]
            attended = name in self.reports and self.reports[name].time >= mains.lost_since[site]
            if f"generator/{name}" not in self.jobs and not attended and not network.fleet.graph.is_cpe[site]:
                found = candidates.for_generator(network, site, now)
                due += [found] if found and not operators_hold(network, site, now) else []
        self._open(network, ledger, due)
        if network.policy.crews:
            crews.remind(ledger, network.policy.crews, self.jobs)
        return thresholds

    def reconsider(self, network: LiveNetwork, ledger: Ledger, node: int) -> None:
        """In mid-step, after a call. If others are out with it or ring too, the step will weigh them together."""
        fleet, calls = network.fleet, network.fleet.watch.calls
        is_alone = fleet.seen["circle"][node] < 0 and calls.are_all_from(node)
        if fleet.status["blame"][node] == node and is_alone:
            belief = fleet.with_callers_so_far(node)
            if belief @ DAMAGED > 0.01 and self._may_go(network, ledger.now, set(), node):
                found = candidates.for_site(network, node, belief)
                if found.probability >= found.threshold and not self.served(network)[node]:
                    self._open(network, ledger, [found])

    def hear_outcome(
        self, network: LiveNetwork, ledger: Ledger, node: int, outcome: Outcome, moment: float
    ) -> list[int]:
        """It counts at its own time, so one about earlier trouble closes nothing. Returns the sites that it is about.

        The queue moves up at the end of the step, so that closing many jobs at once pages nobody for the next of them.
        """
        fleet, name, result = network.fleet, outcome.node, outcome.result
        subject = self._job_reported_at(name, is_generator=result == "generator_placed")
        job = self.jobs.get(subject or "")
        members = network.sites_of(job.sites if job else ()).tolist()
        sites = [node] if node in members or not members else members  # a report at the job's clue is about them all
        last = self.reports.get(network.site_names[sites[0]])
        began = job.sent if job else fleet.seen["out_since"][node] or fleet.status["onset"][node]
        if moment < max(began, last.time if last else 0):
            return sites
        is_generator = result == "generator_placed" or bool(subject and subject.startswith("generator/"))
        if subject:
            apply_change(self.jobs, ledger, subject, Change.CREW_REPORTS, reasons.FINDINGS[result])
            network.marks["visited_at"][members] = moment * (len(members) > 1)
        visits, longest = (last.crews + (job is not None) if last else 1), network.policy.dispatch.hold_hours * 3600
        held = 0 if is_generator else min(longest, REPORT_SECONDS[result] * 2 ** min(visits - 1, 10))
        for site in sites:
            self.reports[network.site_names[site]] = Report(result, moment, moment + held, visits)
            if not is_generator:
                fleet.watch.findings.hear(site, moment, result)
            if result == "power" and fleet.seen["depth"][site] >= PART:  # at one that is back, the power cut is over
                fleet.watch.mains.hear(site, moment, mains=False)
            elif result != "power" and last and last.result == "power" and not is_generator:  # it corrects that
                fleet.watch.mains.hear(site, moment, mains=True)
        return sites

    def hear_override(self, network: LiveNetwork, ledger: Ledger, node: int, override: Override) -> None:
        for site, report in self.reports.items():
            if override.node in site.split("\n"):  # the node, and its spans
                report.held_until = 0
        if override.action == "send" and f"dispatch/{override.node}" not in self.jobs:
            found = candidates.for_site(network, node, network.fleet.with_callers_so_far(node))
            for subject, job in self.jobs.items():  # this splits it off a job for several
                if override.node in job.members and len(job.members) > 1:
                    job.members.remove(override.node)
                    told, latest = cast(Dispatch, ledger.open[subject]), f"{override.node} has a job of its own"
                    ledger.update(subject, **shrunk(network, told, job.members), latest=latest)
            self._open(network, ledger, [found._replace(note=f"sent by {override.by or 'an operator'}")], at_once=True)

    def merge(self, ledger: Ledger, name: str, into: str, by: str | None) -> bool:
        """Whether the two nodes had two repair jobs. The one that stays takes the earlier turn of the two."""
        ending, staying = self._repair_at(name), self._repair_at(into)
        if not ending or not staying or ending == staying:
            return False
        (gone, job), who = (self.jobs[ending], self.jobs[staying]), by or "an operator"
        told = [cast(Dispatch, ledger.open[subject]) for subject in (staying, ending)]
        job.unseen = [site for each in (job, gone) for site in (each.unseen if each.seen else each.sites)]
        job.members, job.merged, job.seen = list(dict.fromkeys(job.sites + gone.sites)), True, True
        job.sent, job.dark = min(job.sent, gone.sent), job.dark and gone.dark
        job.stage = Stage.OPEN if job.stage == Stage.FADED else job.stage
        turn = dict[str, Any]()
        if (gone.taken, gone.began > 0) > (job.taken, job.began > 0):
            job.began, job.taken, job.called_out = gone.began, gone.taken, gone.called_out
            turn = {key: getattr(told[1], key) for key in ("urgency", "start", "crew", "reminders", "acknowledged")}
        ledger.update(
            staying,
            nodes=nodes_among(job.members),
            subscribers=sum(each.subscribers for each in told),
            cost_per_hour=round(sum(each.cost_per_hour for each in told), 2),
            since=min(each.since for each in told),
            regions=tuple(dict.fromkeys(told[0].regions + told[1].regions)),
            latest=f"{who} merged the job at {reasons.title(gone.site)} into it",
            **turn,
        )
        apply_change(self.jobs, ledger, ending, Change.MERGED, f"{reasons.title(job.site)} by {who}")
        return True

    def hear_acknowledgement(self, network: LiveNetwork, ledger: Ledger, subject: str) -> None:
        if (job := self.jobs.get(subject)) and not job.taken:
            job.taken, job.began = True, ledger.now
            if getattr(ledger.open[subject], "urgency", None) == "scheduled":
                ledger.update(subject, urgency="now", start=None)
            self._open(network, ledger, [])

    def retire(self, network: LiveNetwork, ledger: Ledger, nodes: np.ndarray) -> None:
        names = {network.site_names[node] for node in nodes.tolist()}
        for subject in [subject for subject, job in self.jobs.items() if names.issuperset(job.sites)]:
            apply_change(self.jobs, ledger, subject, Change.RETIRED)

    def rename(self, ledger: Ledger, names: dict[str, str]) -> None:
        self.reports = {names.get(name, name): report for name, report in self.reports.items()}
        for subject, job in list(self.jobs.items()):
            job.members, job.unseen = ([names.get(name, name) for name in each] for each in (job.members, job.unseen))
            renamed = names.get(job.site) or "\n".join(names.get(end, end) for end in job.site.split("\n"))
            if renamed != job.site:
                was, job.site, (node, _, to) = reasons.title(job.site), renamed, renamed.partition("\n")
                moved = f"{subject.partition('/')[0]}/{job.site}"
                self.jobs[moved], ledger.open[moved] = self.jobs.pop(subject), ledger.open.pop(subject)
                if was != reasons.title(f"{to}\n{node}"):  # its ends have only changed places
                    latest = f"{was} is now called {reasons.title(job.site)}"
                    ledger.update(moved, node=node, to=to or None, latest=latest)

    def _repairs(self) -> dict[str, Job]:
        return {subject: job for subject, job in self.jobs.items() if subject.startswith("dispatch/")}

    def _repair_at(self, name: str) -> str | None:
        """A job goes by its own node, either end of its span, or any node that it is for."""
        if f"dispatch/{name}" in self.jobs:
            return f"dispatch/{name}"
        jobs = self._repairs().items()
        return next((s for s, job in jobs if any(name in site.split("\n") for site in (job.site, *job.members))), None)

    def _job_reported_at(self, name: str, is_generator: bool) -> str | None:
        subjects = [f"generator/{name}"] if is_generator else [f"dispatch/{name}", f"generator/{name}"]
        return next((s for s in subjects if s in self.jobs), None) or (None if is_generator else self._repair_at(name))

    def _dead_ends(self, network: LiveNetwork) -> list[int]:
        """The nodes that have turned out to be why a span with a job is down. That job's crew will find them."""
        spans = network.sites_of(job.site for job in self.jobs.values() if "\n" in job.site)
        owners = zip(spans.tolist(), network.fleet.seen["owner"][spans].tolist(), strict=True)
        return [owner for span, owner in owners if owner in network.ends(span)]

    def _attended(self, network: LiveNetwork) -> set[int]:
        """The sites that need no job of their own: dead ends, and those that are on a job for several.

        Where the table shows nothing that they share, that job is a guess, and each may yet prove to have its own cut.
        """
        attended = set(self._dead_ends(network))
        for job in self.jobs.values():
            if job.members and job.stage != Stage.FADED:
                kin = network.fleet.watch.company["kin"][sites := network.sites_of(job.members)]
                attended.update(sites[job.merged | ((kin != REGION) & (kin != NETWORK))].tolist())
        return attended

    def _may_go(self, network: LiveNetwork, now: float, attended: set[int], site: int, confirmed: bool = False) -> bool:
        job = self.jobs.get(f"dispatch/{(name := network.site_names[site])}")
        if site in attended or (job and not (job.stage == Stage.FADED and network.fleet.seen["depth"][site])):
            return False
        return hold_on(network, site, now, self.reports.get(name), confirmed) is None

    def _open(self, network: LiveNetwork, ledger: Ledger, due: list[Candidate], at_once: bool = False) -> None:
        """Also tells of the jobs whose turn has changed."""
        new = dict[str, dict[str, Any]]()
        for found in due:
            clue_has_a_job = found.members and f"dispatch/{network.site_names[found.site]}" in self.jobs
            found = found._replace(site=found.members[0]) if clue_has_a_job else found
            subject = f"{'dispatch' if found.job == 'repair' else 'generator'}/{network.site_names[found.site]}"
            if subject in self.jobs:
                apply_change(self.jobs, ledger, subject, Change.NEW_FAULT)
            new[subject] = self._fields(network, found, ledger.now)
            self.jobs[subject] = _job_for(network, found, ledger.now, at_once)
        if network.policy.crews and self.jobs:
            crews.tell_turns(network, ledger, self.jobs, new)
        for subject, fields in new.items():
            ledger.begin(subject, Dispatch, **fields)

    def _fields(self, network: LiveNetwork, found: Candidate, now: float) -> dict[str, Any]:
        fleet, topology, site, words = network.fleet, network.topology, found.site, Wording(network, now)
        (node, *other), mains, sites = network.ends(site), fleet.watch.mains, list(found.members or [site])
        seen, incident = fleet.seen[sites], self.incidents.of(network, sites[0], now)
        network.marks["incident"][sites] = number_of(incident)
        subscribers = network.subscribers_affected(sites)
        if found.job == "generator":
            since, subscribers = float(mains.lost_since[site]), round(float(fleet.graph.behind[site]))
            reason = sentences(
                words.one(site), f"its battery will be empty at about {words.time(mains.empty_at[site])}"
            )
        else:
            since = float(seen["since"].min()) or _calls_began(network, site, now) or now
            report = self.reports.get(network.site_names[sites[0]])
            lead = words.several(sites, "out together", since, subscribers) if found.members else words.one(site, since)
            reason = sentences(lead, "; ".join(filter(None, (found.note, words.circumstances(sites, since, report)))))
        return {
            "node": topology.names[node],
            "to": topology.names[other[0]] if other else None,
            "nodes": nodes_among([network.site_names[member] for member in found.members]),
            "job": found.job,
            "probability": round(found.probability, 3),
            "threshold": round(found.threshold, 3),
            "subscribers": subscribers,
            "cost_per_hour": round(found.probability * found.cost_per_hour, 2),
            "incident": incident,
            "since": utc(since),
            "deadline": utc(float(mains.empty_at[site])) if found.job == "generator" else None,
            "regions": topology.regions_touched(node),
            "details": dict(topology.nodes[node].details),
            "reason": reason,
        }

    def _forget_reports(self, network: LiveNetwork, now: float) -> None:
        """A report is kept while its trouble lasts, which may be only the loss of mains."""
        seen = network.fleet.seen
        for name, report in list(self.reports.items()):
            site = network.site_index.get(name)
            is_calm = site is not None and not (seen["depth"][site] or network.fleet.watch.mains.lost_since[site])
            is_over = is_calm and seen["watched_for"][site] >= _SAME_TROUBLE_MINUTES
            if (is_over and report.held_until <= now) or report.time < now - _REPORT_KEPT_SECONDS:
                del self.reports[name]


def _job_for(network: LiveNetwork, found: Candidate, now: float, at_once: bool) -> Job:
    depth, mains = network.fleet.seen["depth"][found.site], network.fleet.watch.mains
    return Job(
        network.site_names[found.site],
        now,
        members=[network.site_names[site] for site in found.members],
        seen=bool(depth or found.members),
        dark=bool(depth == DARK or found.members),
        without_mains=bool(mains.lost_since[found.site]),
        deadline=float(mains.empty_at[found.site]) if found.job == "generator" else 0,
        at_once=at_once,
    )


def _calls_began(network: LiveNetwork, site: int, now: float) -> float:
    """The call with which the node's rate most likely rose. Those before it had other reasons."""
    times, rates = np.array(network.callers_since(now - CALLERS_COUNT_SECONDS, site)), network.audience.rates
    due = rates[SILENT] * network.fleet.graph.behind[site] * network.rhythm(now) * (now - times) / 3600
    gain = np.arange(len(times), 0, -1) * np.log1p(rates[SILENT] / rates[CLEAR]) - due
    return float(times[gain.argmax()]) if len(times) else 0
