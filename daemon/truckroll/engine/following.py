"""Follows the open jobs after each step: which have got worse, which are over, and which have gone silent."""

from typing import Any, NamedTuple, cast

import numpy as np

from truckroll.decisions import Dispatch
from truckroll.engine import reasons
from truckroll.engine.ledger import Ledger
from truckroll.engine.lifecycle import Change, Job, Stage, apply_change
from truckroll.engine.network import LiveNetwork, is_stale
from truckroll.engine.reasons import Wording
from truckroll.events import utc
from truckroll_models.fleet.detectors.base import DARK, LOSSY, PART, WEAK, WELL
from truckroll_models.fleet.detectors.symptoms import FLAPPING

RESOLVE_BELOW = 0.05
FADED_SECONDS = 12 * 3600
GONE_SECONDS = 900  # a node table may be read while it is half written
# Healthy minutes that close a job. Loss comes and goes, so it needs more of them than darkness.
_RECOVERY_FROM_DARK, _RECOVERY_FROM_LOSS, _RECOVERY_IN_DOUBT = 10, 30, 60
_SETTLED_MINUTES = 5  # that a new symptom must last before it changes a job
_DEADLINE_MOVED_SECONDS = 900
_GROWN_BY = 1.5  # times as many subscribers or as dear, before a dispatch tells of it


class _Condition(NamedTuple):
    """How a job's site is now."""

    site: int  # negative if the node table has lost it
    is_stale: bool
    is_well: bool
    is_dark: bool
    without_mains: bool
    have_moved: bool  # its missing subscribers, to its siblings
    offline: float
    damage: float


class JobFollower:
    def __init__(self, network: LiveNetwork, ledger: Ledger, jobs: dict[str, Job]) -> None:
        self._network, self._fleet, self._ledger, self._jobs = network, network.fleet, ledger, jobs
        self._now, self._words = ledger.now, Wording(network, ledger.now)

    def follow_all(self) -> None:
        conditions = self._conditions()
        for (subject, job), condition in zip(list(self._jobs.items()), conditions, strict=True):
            if job.sent <= self._now:  # after a restore, the events may have yet to catch up with a job
                self._follow(subject, job, condition)
        if any(condition.site >= self._fleet.graph.nodes for condition in conditions):
            self._follow_rings()

    def _conditions(self) -> list[_Condition]:
        """For all jobs at once, since there may be thousands and most have nothing new."""
        fleet, jobs = self._fleet, self._jobs.values()
        sites = np.array([self._network.site_index.get(job.site, -1) for job in jobs], np.intp)
        seen, status, was_dark = fleet.seen[sites], fleet.status[sites], np.array([job.dark for job in jobs])
        # One that keeps dropping out is not told as dark each time.
        settled = self._now - 60 * np.where(seen["drop_outs"] >= FLAPPING, _RECOVERY_FROM_LOSS, _SETTLED_MINUTES)
        is_doubted = (status["damage"] - was_dark * status["own_dark"] < RESOLVE_BELOW) & (seen["depth"] <= WEAK)
        # The model may go on suspecting damage that shows nothing, but what the job was sent for is over.
        has_returned = seen["back_at"] > np.array([job.sent if job.seen else np.inf for job in jobs])
        has_stayed_back = has_returned & (seen["depth"] == WELL) & (seen["watched_for"] >= _RECOVERY_IN_DOUBT)
        columns = (
            sites,
            is_stale(seen, self._now),
            is_doubted | has_stayed_back,
            (seen["depth"] == DARK) & (seen["began"] > 0) & (seen["began"] < settled),
            fleet.watch.mains.lost_since[sites] > 0,
            seen["moved"] & (seen["depth"] == WELL),
            seen["offline"] * (seen["watched_for"] > _SETTLED_MINUTES),
            status["damage"],
        )
        return list(map(_Condition, *(column.tolist() for column in columns)))

    def _follow(self, subject: str, job: Job, condition: _Condition) -> None:
        site = condition.site
        if site < 0:
            if self._now - self._network.facts.retired.get(job.site, 0) >= GONE_SECONDS:
                self._change(subject, Change.NODE_IS_GONE)
        elif subject.startswith("generator/"):
            self._follow_battery(subject, job, site)
        elif job.members:
            self._follow_clue(subject, job, condition)
            self._follow_members(subject, job)
        elif condition.have_moved:
            self._change(subject, Change.SUBSCRIBERS_MOVED)
        elif condition.is_stale != (job.stage == Stage.STALE) and job.stage != Stage.FADED:
            self._tell_of_results(subject, condition.is_stale, self._fleet.seen["heard_at"][site])
        elif condition.is_well:
            self._follow_recovery(subject, job, site)
        elif job.stage == Stage.OPEN:
            self._follow_trouble(subject, job, condition)

    def _follow_trouble(self, subject: str, job: Job, condition: _Condition) -> None:
        site, fields = condition.site, self._repriced(subject, job, condition)
        depth = self._fleet.seen["depth"][site]
        is_news = depth > WELL if job.back else depth == LOSSY and not job.seen
        if fields or is_news or (condition.without_mains and not job.without_mains):
            job.seen, job.back = True, False
            job.dark, job.without_mains = job.dark or condition.is_dark, condition.without_mains
            news = self._words.symptoms(site)
            # Reminders repeat the news, and would call it dark long after this drop-out has ended.
            if self._fleet.seen["drop_outs"][site] >= FLAPPING and not (condition.is_dark or condition.without_mains):
                news = f"{reasons.title(job.site)} {self._words.drop_outs(site)}"
            self._change(subject, Change.WORSENS, news, **fields)

    def _repriced(self, subject: str, job: Job, condition: _Condition) -> dict[str, Any]:
        """The fields that change because more subscribers are out than the dispatch said."""
        told, site = self._told(subject), condition.site
        expected_cost = float(self._network.worth[site]) * condition.damage
        for_each = max(
            expected_cost / max(1, float(self._fleet.graph.behind[site])), told.cost_per_hour / max(1, told.subscribers)
        )
        cost = condition.offline * for_each
        # A job that waits for a shift is priced again as damage gets surer, so that it may yet wake a crew.
        is_dearer = told.urgency == "scheduled" and cost > _GROWN_BY * told.cost_per_hour
        if condition.offline > _GROWN_BY * told.subscribers or is_dearer:
            return {"subscribers": round(condition.offline), "cost_per_hour": round(cost, 2)}
        return {"cost_per_hour": round(expected_cost, 2)} if condition.is_dark and not job.dark else {}

    def _follow_recovery(self, subject: str, job: Job, site: int) -> None:
        seen, probability = self._fleet.seen[site], round(float(self._fleet.status["damage"][site]), 3)
        if not job.seen:
            self._fade(subject, job)
        elif seen["depth"] == WEAK:
            if seen["began"] < self._now - 60 * _RECOVERY_FROM_LOSS:
                self._change(subject, Change.DOUBTED, probability=probability)
        elif seen["heard_at"] == self._now and seen["watched_for"] >= _recovery_minutes(job):
            words = reasons.duration(60 * seen["watched_for"]) + self._words.still_out_below(site)
            self._change(subject, Change.RECOVERS, words, probability=probability)
        elif job.dark and not job.back and seen["back_at"] > job.sent:
            job.back = True
            self._change(subject, Change.RETURNS, self._words.time(seen["back_at"]) + self._words.still_out_below(site))

    def _follow_clue(self, subject: str, job: Job, condition: _Condition) -> None:
        """The parent that a job for several was sent to may go dark itself, and then the job is for all behind it."""
        told, site = self._told(subject), condition.site
        behind = round(float(self._fleet.graph.behind[site]))
        if condition.is_dark and job.site not in job.members and behind > told.subscribers:
            cost = round(max(told.cost_per_hour, told.probability * float(self._network.worth[site])), 2)
            self._ledger.update(subject, subscribers=behind, cost_per_hour=cost, latest=self._words.symptoms(site))

    def _follow_members(self, subject: str, job: Job) -> None:
        """A job for several lasts until they are seen back, or so many are that it was not one cut."""
        network = self._network
        sites = network.sites_of(job.members)
        seen = self._fleet.seen[sites]
        # One cut explains outages only, but an operator may merge jobs for any symptom.
        is_ill = (seen["depth"] >= (WEAK if job.merged else PART)) | (seen["drop_outs"] >= FLAPPING)
        is_recovering = (seen["depth"] == WELL) & (seen["watched_for"] < _recovery_minutes(job))
        is_unseen = np.isin(sites, network.sites_of(job.unseen))
        is_left = is_ill | is_recovering | is_unseen
        left, back = sites[is_left], sites[~is_left]
        may_start_over = is_ill.any() and not (job.taken or job.merged)
        if not len(left):
            self._change(subject, Change.ALL_ARE_BACK)
        elif is_unseen.all() and not is_ill.any() and self._fleet.status["damage"][sites].max() < RESOLVE_BELOW:
            self._fade(subject, job)
        elif (stale := bool(is_stale(seen[is_left], self._now).all())) != (job.stage == Stage.STALE):
            self._tell_of_results(subject, stale, seen["heard_at"].max())
        elif may_start_over and 2 * is_ill.sum() <= len(back):
            self._change(subject, Change.MOST_ARE_BACK)
        elif may_start_over and network.site_index[job.site] in back:
            self._change(subject, Change.CLUE_IS_BACK)
        elif len(back):
            job.members = [network.site_names[site] for site in left.tolist()]
            fields = shrunk(network, self._told(subject), job.members)
            self._ledger.update(subject, **fields, latest=f"{len(back):,} of its nodes no longer need it")

    def _follow_battery(self, subject: str, job: Job, site: int) -> None:
        """The queue goes by the battery's latest estimate. Receivers hear of it only when it has moved much."""
        mains = self._fleet.watch.mains
        if not mains.lost_since[site]:
            is_reported = mains.is_said_to_be_back(site)
            self._change(subject, Change.MAINS_IS_BACK if is_reported else Change.RUNS_WITHOUT_A_REPORT)
        elif (empty_at := float(mains.empty_at[site])) > self._now:
            job.deadline, told = empty_at, self._told(subject).deadline
            if told is None or abs(told.timestamp() - empty_at) > _DEADLINE_MOVED_SECONDS:
                latest = f"its battery will now be empty at about {self._words.time(empty_at)}"
                self._ledger.update(subject, deadline=utc(empty_at), latest=latest)

    def _follow_rings(self) -> None:
        """A span's job was sent for a ring that still served everyone, which a second cut ends."""
        index, by_span = self._network.site_index, self._network.cut_off_by_other_spans
        for subject, job in self._jobs.items():
            if job.site in index and (cut_off := round(by_span[index[job.site]])) != job.cut_off:
                job.cut_off, who = cut_off, reasons.count(cut_off, "subscriber")
                second_cut = f"its ring has a second cut, and mending either brings back {who}"
                words = second_cut if cut_off else "no other cut in its ring leaves anybody out now"
                self._change(subject, Change.RING_CHANGES, words)

    def _tell_of_results(self, subject: str, have_stopped: bool, heard_at: float) -> None:
        self._change(
            subject, Change.RESULTS_STOP if have_stopped else Change.RESULTS_RESUME, self._words.time(heard_at)
        )

    def _fade(self, subject: str, job: Job) -> None:
        is_over = self._now - job.sent >= FADED_SECONDS and job.stage == Stage.FADED
        self._change(subject, Change.TIME_IS_UP if is_over else Change.CALLS_END)

    def _change(self, subject: str, change: Change, detail: str = "", **fields: Any) -> None:
        apply_change(self._jobs, self._ledger, subject, change, detail, **fields)

    def _told(self, subject: str) -> Dispatch:
        return cast(Dispatch, self._ledger.open[subject])


def _recovery_minutes(job: Job) -> int:
    return _RECOVERY_FROM_DARK if job.dark else _RECOVERY_FROM_LOSS


def nodes_among(site_names: list[str]) -> tuple[str, ...]:
    return tuple(name for name in site_names if "\n" not in name)


def shrunk(network: LiveNetwork, told: Dispatch, members: list[str]) -> dict[str, Any]:
    """The fields of a job for several that has only these left. Its cost falls too, since the queue goes by that."""
    subscribers = network.subscribers_affected(network.sites_of(members))
    cost = told.cost_per_hour * min(1, (subscribers + 1) / (told.subscribers + 1))
    return {"nodes": nodes_among(members), "subscribers": subscribers, "cost_per_hour": round(cost, 2)}
