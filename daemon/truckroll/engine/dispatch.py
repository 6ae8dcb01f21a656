"""Opens a dispatch for each candidate that is due and not held, and follows it through its life."""

from functools import partial
from typing import Any, cast

import numpy as np
from msgspec import Struct, field

from truckroll.decisions import Dispatch
from truckroll.engine import candidates, crews, reasons
from truckroll.engine.candidates import Candidate
from truckroll.engine.holds import CALLERS_COUNT_SECONDS, REPORT_SECONDS, Hold, Report, hold_on, operators_hold
from truckroll.engine.incidents import Incidents, number_of
from truckroll.engine.ledger import Ledger
from truckroll.engine.lifecycle import LIFE, Change, Job, Stage
from truckroll.engine.network import LiveNetwork, is_stale
from truckroll.engine.reasons import Wording, sentences
from truckroll.events import Outcome, Override, utc
from truckroll_models.arrays import Flags, Floats, Indices
from truckroll_models.fleet.detectors.base import DARK, PART, WEAK, WELL
from truckroll_models.fleet.outlook import CLEAR, SILENT
from truckroll_models.fleet.states import DAMAGED

RESOLVE_BELOW = 0.05
RECOVERY_MINUTES = {True: 10, False: 30}  # healthy ones, after darkness and after loss, which comes and goes
FADED_SECONDS = 12 * 3600
GONE_SECONDS = 900  # a node table may be read while it is half written
MOST_A_STEP = 2000  # the costliest go first, and the rest in the next steps
_SAME_TROUBLE_MINUTES = 60  # of health, after which a crew's report belongs to the past
_DEADLINE_MOVED_SECONDS = 900
_GROWN_BY = 1.5  # times as many subscribers or as dear, before a dispatch tells of it


class Dispatcher(Struct):
    jobs: dict[str, Job] = {}  # by their subjects in the ledger
    reports: dict[str, Report] = {}  # by site
    incidents: Incidents = field(default_factory=Incidents)

    def hold(self, network: LiveNetwork, site: int, now: float) -> Hold | None:
        return hold_on(network, site, now, self.reports.get(network.site_names[site]))

    def served(self, network: LiveNetwork) -> Flags:
        """By vertex: whether a repair job is for it."""
        served, repairs = np.zeros(network.fleet.graph.vertices, bool), self._repairs().values()
        served[[network.site_index[name] for job in repairs for name in job.sites if name in network.site_index]] = True
        return served

    def review(self, network: LiveNetwork, ledger: Ledger, sites: Indices) -> Floats:
        """After a step. `sites` are those that have something going on. Returns their thresholds."""
        mains, now, due, thresholds = network.fleet.watch.mains, ledger.now, list[Candidate](), np.zeros(0)
        self._forget_reports(network, now)
        if self.jobs:
            self._follow(network, ledger)
        if len(sites):
            may_go = partial(self._may_go, network, now)
            due, thresholds = candidates.due(network, sites, self.served(network), may_go, now, MOST_A_STEP)
        for site in mains.memory["empty_at"].nonzero()[0].tolist() if mains.awake else ():
            name = network.site_names[site]
            attended = name in self.reports and self.reports[name].time >= mains.memory["lost_since"][site]
            if f"generator/{name}" not in self.jobs and not attended and not network.fleet.graph.is_cpe[site]:
                found = candidates.for_generator(network, site, now)
                due += [found] if found and not operators_hold(network, site, now) else []
        self._open(network, ledger, due)
        if network.policy.crews:
            crews.remind(ledger, network.policy.crews, self.jobs)
        return thresholds

    def reconsider(self, network: LiveNetwork, ledger: Ledger, node: int) -> None:
        """In mid-step, after a call. Nodes that are out in company wait for the step, which prices them together."""
        fleet = network.fleet
        if fleet.status["blame"][node] == node and fleet.seen["circle"][node] < 0:
            belief = fleet.with_callers_so_far(node)
            if belief @ DAMAGED > 0.01 and self._may_go(network, ledger.now, node):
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
        members = [network.site_index[each] for each in (job.sites if job else ()) if each in network.site_index]
        sites = [node] if node in members or not members else members  # a report at the job's clue is about them all
        last = self.reports.get(network.site_names[sites[0]])
        began = job.sent if job else fleet.seen["out_since"][node] or fleet.status["onset"][node]
        if moment < max(began, last.time if last else 0):
            return sites
        is_generator = result == "generator_placed" or bool(subject and subject.startswith("generator/"))
        if subject:
            self._change(ledger, subject, Change.CREW_REPORTS, reasons.FINDINGS[result])
            network.marks["visited_at"][members] = moment * (len(members) > 1)
        visits, longest = (last.crews + (job is not None) if last else 1), network.policy.dispatch.hold_hours * 3600
        held = 0 if is_generator else min(longest, REPORT_SECONDS[result] * 2 ** min(visits - 1, 10))
        for site in sites:
            self.reports[network.site_names[site]] = Report(result, moment, moment + held, visits)
            if not is_generator:
                fleet.watch.findings.hear(site, moment, result)
            if result == "power" or (last and last.result == "power" and not is_generator):  # or it corrects that
                fleet.watch.mains.hear(site, moment, mains=result != "power")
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
                    ledger.update(subject, **_shrunk(network, told, job.members), latest=latest)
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
            nodes=_nodes_of(job.members),
            subscribers=sum(each.subscribers for each in told),
            cost_per_hour=round(sum(each.cost_per_hour for each in told), 2),
            since=min(each.since for each in told),
            regions=tuple(dict.fromkeys(told[0].regions + told[1].regions)),
            latest=f"{who} merged the job at {reasons.title(gone.site)} into it",
            **turn,
        )
        self._change(ledger, ending, Change.MERGED, f"{reasons.title(job.site)} by {who}")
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
            self._change(ledger, subject, Change.RETIRED)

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

    def _may_go(self, network: LiveNetwork, now: float, site: int, confirmed: bool = False) -> bool:
        job = self.jobs.get(f"dispatch/{(name := network.site_names[site])}")
        free = job is None or (job.stage == Stage.FADED and bool(network.fleet.seen["depth"][site]))
        if not free or ((hold := self.hold(network, site, now)) and not (confirmed and hold.kind == "confirmation")):
            return False
        return not any(it.merged and it.stage != Stage.FADED and name in it.members for it in self.jobs.values())

    def _open(self, network: LiveNetwork, ledger: Ledger, due: list[Candidate], at_once: bool = False) -> None:
        """Also tells of the jobs whose turn has changed."""
        fleet, now, new = network.fleet, ledger.now, dict[str, dict[str, Any]]()
        for found in due:
            if (
                found.members and f"dispatch/{network.site_names[found.site]}" in self.jobs
            ):  # the clue has a job already
                found = found._replace(site=found.members[0])
            name, mains, first = network.site_names[found.site], fleet.watch.mains.memory[found.site], found.site
            subject, depth = (
                f"{'dispatch' if found.job == 'repair' else 'generator'}/{name}",
                fleet.seen["depth"][first],
            )
            if subject in self.jobs:
                self._change(ledger, subject, Change.NEW_FAULT)
            new[subject] = self._fields(network, found, now)
            job = self.jobs[subject] = Job(
                name, now, members=[network.site_names[site] for site in found.members], at_once=at_once
            )
            job.seen, job.dark = bool(depth or found.members), bool(depth == DARK or found.members)
            job.without_mains, job.deadline = (
                bool(mains["lost_since"]),
                float(mains["empty_at"]) * (found.job != "repair"),
            )
        if network.policy.crews and self.jobs:
            crews.tell_turns(network, ledger, self.jobs, new)
        for subject, fields in new.items():
            ledger.begin(subject, Dispatch, **fields)

    def _fields(self, network: LiveNetwork, found: Candidate, now: float) -> dict[str, Any]:
        fleet, topology, site, words = network.fleet, network.topology, found.site, Wording(network, now)
        (node, *other), mains, sites = network.ends(site), fleet.watch.mains.memory[site], list(found.members or [site])
        seen, incident = fleet.seen[sites], self.incidents.of(network, sites[0], now)
        network.marks["incident"][sites] = number_of(incident)
        subscribers = _subscribers_at(network, sites)
        if found.job == "generator":
            since, subscribers = float(mains["lost_since"]), round(float(fleet.graph.behind[site]))
            reason = sentences(words.one(site), f"its battery will be empty at about {words.time(mains['empty_at'])}")
        else:
            since = float(seen["since"].min()) or _calls_began(network, site, now) or now
            report = self.reports.get(network.site_names[sites[0]])
            lead = words.several(sites, "out together", since, subscribers) if found.members else words.one(site, since)
            reason = sentences(lead, "; ".join(filter(None, (found.note, words.circumstances(sites, since, report)))))
        return {
            "node": topology.names[node],
            "to": topology.names[other[0]] if other else None,
            "nodes": _nodes_of([network.site_names[member] for member in found.members]),
            "job": found.job,
            "probability": round(found.probability, 3),
            "threshold": round(found.threshold, 3),
            "subscribers": subscribers,
            "cost_per_hour": round(found.probability * found.cost_per_hour, 2),
            "incident": incident,
            "since": utc(since),
            "deadline": utc(float(mains["empty_at"])) if found.job == "generator" else None,
            "regions": topology.regions_touched(node),
            "details": dict(topology.nodes[node].details),
            "reason": reason,
        }

    def _forget_reports(self, network: LiveNetwork, now: float) -> None:
        seen = network.fleet.seen
        for name, report in list(self.reports.items()):
            site = network.site_index.get(name)
            well = site is not None and not seen["depth"][site] and seen["watched_for"][site] >= _SAME_TROUBLE_MINUTES
            if (well and report.held_until <= now) or report.time < now - 30 * 86_400:
                del self.reports[name]

    def _follow(self, network: LiveNetwork, ledger: Ledger) -> None:
        """Most jobs have nothing new in most steps, so those that may have are found first, all at once."""
        fleet, now, jobs = network.fleet, ledger.now, list(self.jobs.items())
        sites = np.array([network.site_index.get(job.site, -1) for _, job in jobs], np.intp)
        seen, no_mains = fleet.seen[sites], (fleet.watch.mains.memory["lost_since"][sites] > 0).tolist()
        status, was_dark = fleet.status[sites], np.array([job.dark for _, job in jobs])
        is_well = (status["damage"] - was_dark * status["own_dark"] < RESOLVE_BELOW) & (seen["depth"] <= WEAK)
        is_dark = (seen["depth"] == DARK) & (seen["began"] > 0) & (seen["began"] < now - 300)
        columns = (sites, is_stale(seen, now), is_well, is_dark, seen["offline"] * (seen["watched_for"] > 5))
        for (subject, job), lost, site, stale, well, dark, offline, chance in zip(
            jobs, no_mains, *(c.tolist() for c in (*columns, status["damage"])), strict=True
        ):
            if now < job.sent:  # it was adopted after a restore, and the events have yet to catch up
                continue
            if site < 0:
                if now - network.facts.retired.get(job.site, 0) >= GONE_SECONDS:
                    self._change(ledger, subject, Change.NODE_IS_GONE)
            elif subject.startswith("generator/"):
                self._follow_battery(network, ledger, subject, site)
            elif job.members:
                self._follow_members(network, ledger, subject)
            elif stale != (job.stage == Stage.STALE) and job.stage != Stage.FADED:
                since = Wording(network, now).time(fleet.seen["heard_at"][site])
                self._change(ledger, subject, Change.RESULTS_STOP if stale else Change.RESULTS_RESUME, since)
            elif well:
                self._follow_recovery(network, ledger, subject, site)
            elif job.stage == Stage.OPEN:
                told, changes = cast(Dispatch, ledger.open[subject]), dict[str, Any]()
                each = float(network.worth[site] / max(1, fleet.graph.behind[site]) * chance)
                cost = offline * max(each, told.cost_per_hour / max(1, told.subscribers))
                # A job that waits for a shift is priced again as damage gets surer, so that it may yet wake a crew.
                is_dearer = told.urgency == "scheduled" and cost > _GROWN_BY * told.cost_per_hour
                if offline > _GROWN_BY * told.subscribers or is_dearer:
                    changes = {"subscribers": round(offline), "cost_per_hour": round(cost, 2)}
                elif dark > job.dark:
                    changes = {"cost_per_hour": round(float(network.worth[site] * chance), 2)}
                if changes or lost > job.without_mains:
                    job.seen, job.dark, job.without_mains = True, job.dark or dark, lost
                    self._change(ledger, subject, Change.WORSENS, Wording(network, now).symptoms(site), **changes)

    def _follow_battery(self, network: LiveNetwork, ledger: Ledger, subject: str, site: int) -> None:
        """The queue goes by the battery's latest estimate. Receivers hear of it only when it has moved much."""
        mains, job = network.fleet.watch.mains.memory[site], self.jobs[subject]
        if not mains["lost_since"]:
            self._change(ledger, subject, Change.MAINS_IS_BACK)
        elif (empty_at := float(mains["empty_at"])) > ledger.now:
            job.deadline, told = empty_at, cast(Dispatch, ledger.open[subject]).deadline
            if told is None or abs(told.timestamp() - empty_at) > _DEADLINE_MOVED_SECONDS:
                latest = f"its battery will now be empty at about {Wording(network, ledger.now).time(empty_at)}"
                ledger.update(subject, deadline=utc(empty_at), latest=latest)

    def _follow_recovery(self, network: LiveNetwork, ledger: Ledger, subject: str, site: int) -> None:
        job, seen = self.jobs[subject], network.fleet.seen[site]
        probability = round(float(network.fleet.status["damage"][site]), 3)
        if not job.seen:
            self._fade(ledger, subject)
        elif seen["depth"] == WEAK and seen["began"] < ledger.now - 60 * RECOVERY_MINUTES[False]:
            self._change(ledger, subject, Change.DOUBTED, probability=probability)
        elif (
            seen["depth"] == WELL
            and seen["heard_at"] == ledger.now
            and seen["watched_for"] >= RECOVERY_MINUTES[job.dark]
        ):
            self._change(
                ledger, subject, Change.RECOVERS, reasons.duration(60 * seen["watched_for"]), probability=probability
            )

    def _follow_members(self, network: LiveNetwork, ledger: Ledger, subject: str) -> None:
        """A job for several lasts until they are seen back, or so many are that it was not one cut."""
        job = self.jobs[subject]
        sites = np.array([network.site_index[name] for name in job.members if name in network.site_index], np.intp)
        seen = network.fleet.seen[sites]
        # One cut explains outages only, but an operator may merge jobs for any symptom.
        is_ill = seen["depth"] >= (WEAK if job.merged else PART)
        is_recovering = (seen["depth"] == WELL) & (seen["watched_for"] < RECOVERY_MINUTES[job.dark])
        is_unseen = np.array([network.site_names[site] in job.unseen for site in sites.tolist()], bool)
        out, may_start_over = sites[is_ill | is_recovering | is_unseen], is_ill.any() and not (job.taken or job.merged)
        if not len(out):
            self._change(ledger, subject, Change.ALL_ARE_BACK)
        elif is_unseen.all() and not is_ill.any() and network.fleet.status["damage"][sites].max() < RESOLVE_BELOW:
            self._fade(ledger, subject)
        elif (stale := bool(is_stale(network.fleet.seen[out], ledger.now).all())) != (job.stage == Stage.STALE):
            since = Wording(network, ledger.now).time(seen["heard_at"].max())
            self._change(ledger, subject, Change.RESULTS_STOP if stale else Change.RESULTS_RESUME, since)
        elif may_start_over and 2 * is_ill.sum() <= len(sites) - len(out):
            self._change(ledger, subject, Change.MOST_ARE_BACK)
        elif may_start_over and network.site_index[job.site] in np.setdiff1d(sites, out):
            self._change(ledger, subject, Change.CLUE_IS_BACK)
        elif len(out) < len(sites):
            job.members, back = [network.site_names[site] for site in out.tolist()], len(sites) - len(out)
            told = cast(Dispatch, ledger.open[subject])
            ledger.update(subject, **_shrunk(network, told, job.members), latest=f"{back:,} of its nodes came back")

    def _fade(self, ledger: Ledger, subject: str) -> None:
        job = self.jobs[subject]
        is_over = ledger.now - job.sent >= FADED_SECONDS and job.stage == Stage.FADED
        self._change(ledger, subject, Change.TIME_IS_UP if is_over else Change.CALLS_END)

    def _change(self, ledger: Ledger, subject: str, change: Change, detail: str = "", **fields: Any) -> None:
        job = self.jobs[subject]
        job.stage, template = LIFE.get((job.stage, change), (job.stage, ""))
        words = template.format(name=reasons.title(job.site), detail=detail)
        if job.stage == Stage.RESOLVED:
            del self.jobs[subject]
            ledger.resolve(subject, words, stale=False, latest=None, **fields)
        elif words:
            ledger.update(subject, latest=words, stale=job.stage == Stage.STALE, **fields)


def _nodes_of(site_names: list[str]) -> tuple[str, ...]:
    return tuple(name for name in site_names if "\n" not in name)


def _subscribers_at(network: LiveNetwork, sites: list[int]) -> int:
    """Those who are out, or all of them where the symptom is a lesser one."""
    is_out, behind = network.fleet.seen["depth"][sites] >= PART, network.fleet.graph.behind[sites]
    return round(float(np.where(is_out, network.subscribers_out(np.array(sites, np.intp)), behind).sum()))


def _shrunk(network: LiveNetwork, told: Dispatch, members: list[str]) -> dict[str, Any]:
    """The fields of a job for several that has only these left. Its cost falls too, since the queue goes by that."""
    subscribers = _subscribers_at(network, [network.site_index[name] for name in members if name in network.site_index])
    cost = told.cost_per_hour * min(1, (subscribers + 1) / (told.subscribers + 1))
    return {"nodes": _nodes_of(members), "subscribers": subscribers, "cost_per_hour": round(cost, 2)}


def _calls_began(network: LiveNetwork, site: int, now: float) -> float:
    """The call with which the node's rate most likely rose. Those before it had other reasons."""
    times, rates = np.array(network.callers_since(now - CALLERS_COUNT_SECONDS, site)), network.audience.rates
    due = rates[SILENT] * network.fleet.graph.behind[site] * network.rhythm(now) * (now - times) / 3600
    gain = np.arange(len(times), 0, -1) * np.log1p(rates[SILENT] / rates[CLEAR]) - due
    return float(times[gain.argmax()]) if len(times) else 0
