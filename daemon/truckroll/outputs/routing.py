"""Works out which messages a receiver gets for a sequence of decisions."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from truckroll.decisions import Decision, Notice, Status
from truckroll.outputs.channel import Channel
from truckroll.outputs.groups import Groups
from truckroll.outputs.queue import Draft


def _may_be_news(decision: Decision) -> bool:
    """A notice that has grown graver may now pass a receiver's filter."""
    return decision.status == "open" or (decision.status == "updated" and isinstance(decision, Notice))


class Router:
    """Brings a receiver's groups up to date, and collects the messages in `drafts`."""

    def __init__(self, channel: Channel, groups: Groups) -> None:
        self._channel, self._groups = channel, groups
        self._changed: dict[str, None] = {}  # subjects, in order
        self.drafts: list[Draft] = []

    def route(self, decisions: Sequence[Decision], hold: bool) -> None:
        """A receiver that has heard a decision open hears the rest of it, whatever the filters and the hold say."""
        for _, moment in groupby(decisions, attrgetter("time")):
            together = list(moment)
            subjects = self._subjects_for([] if hold else filter(_may_be_news, together))
            opening = {each.id for each in together if each.status == "open"}
            # The first that a receiver hears of a decision must say `open`, even if it is an update.
            late = {each.id: each for each in reversed(together) if each.id in subjects and each.id not in opening}
            self._put([replace(d, status="open") if late.get(d.id) is d else d for d in together], subjects)

    def introduce(self, decisions: Sequence[Decision]) -> None:
        """Tells the receiver of those open decisions that are new to it."""
        subjects = self._subjects_for(decisions)
        self._put([replace(decision, status="open") for decision in decisions if decision.id in subjects], subjects)

    def _subjects_for(self, decisions: Iterable[Decision]) -> dict[str, str]:
        unheard = [each for each in decisions if self._channel.wants(each) and self._groups.subject_of(each) is None]
        return {each.id: subject for each, subject in zip(unheard, self._channel.subjects(unheard), strict=True)}

    def _put(self, decisions: Iterable[Decision], new_subjects: dict[str, str]) -> None:
        """A group gets one message for all its decisions, unless one of them changes twice."""
        seen: set[str] = set()
        for decision in decisions:
            if subject := new_subjects.get(decision.id) or self._groups.subject_of(decision):
                if decision.id in seen:
                    self._announce()
                    seen.clear()
                seen.add(decision.id)
                self._groups.put(subject, decision)
                self._changed[subject] = None
        self._announce()

    def _announce(self) -> None:
        for subject in self._changed:
            group = self._groups.read(subject)
            status: Status = "resolved" if not group.open else "updated" if group.announced else "open"
            if status == "resolved":
                self._groups.remove(subject)
            else:
                before = {each.id: each for each in group.announced}
                after = self._channel.announced(group) if before else group.decisions
                self._groups.set_announced(each for each in after if each != before.get(each.id))
            if body := self._channel.render(group):
                self.drafts.append(Draft(subject, status, body))
        self._changed.clear()
