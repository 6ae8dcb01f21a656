"""Which messages a receiver gets for a run of decisions."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from truckroll.decisions import Decision
from truckroll.outputs.channel import Channel
from truckroll.outputs.tables import Queue
from truckroll.outputs.wording import is_open


def route(channel: Channel, queue: Queue, decisions: Sequence[Decision], hold: bool) -> Iterator[bytes]:
    """A receiver that has heard of a decision hears the rest of it, whatever the filters and the hold say by then."""
    for _, moment in groupby(decisions, attrgetter("time")):
        for together in _bundles(channel, moment):
            subjects = []
            for decision in together:
                subject = queue.subject_of(decision)
                if subject is None and decision.status == "open" and not hold and channel.wants(decision):
                    subject = channel.subject(decision)
                if subject is not None:
                    queue.put_on_page(subject, decision)
                    subjects.append(subject)
            yield from _announce(channel, queue, subjects)


def introduce(channel: Channel, queue: Queue, decisions: Iterable[Decision]) -> Iterator[bytes]:
    """Tells a receiver of those open decisions that are new to it."""
    unheard = [decision for decision in decisions if channel.wants(decision) and queue.subject_of(decision) is None]
    for together in _bundles(channel, unheard):
        for decision in together:
            queue.put_on_page(channel.subject(decision), decision)
        yield from _announce(channel, queue, map(channel.subject, together))


def _bundles(channel: Channel, decisions: Iterable[Decision]) -> list[list[Decision]]:
    return [list(decisions)] if channel.pages_people else [[decision] for decision in decisions]


def _announce(channel: Channel, queue: Queue, subjects: Iterable[str]) -> Iterator[bytes]:
    for subject in dict.fromkeys(subjects):
        page, announced = queue.page(subject)
        message = channel.render(page, announced)
        if not is_open(page):
            queue.remove_page(subject)
        elif message is not None:
            queue.mark_announced(subject)
        if message is not None:
            yield message
