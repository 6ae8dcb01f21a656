"""Turns closed tickets into `outcome` events."""

from datetime import datetime
from typing import get_args

from truckroll.events import Outcome
from truckroll.inputs.common.parsed import Parsed, Problem, shown
from truckroll.inputs.tables.sheet import plain
from truckroll.settings.sources import CallSettings, Finding

_USUAL_WORDS: dict[Finding, tuple[str, ...]] = {"no_fault": ("no fault found", "no trouble found", "NFF", "NTF")}


class Findings:
    """Words such as "fixed" or "solved" have no default, since a reset password is fixed too."""

    def __init__(self, settings: CallSettings) -> None:
        self._meanings: dict[str, Finding] = {plain(finding): finding for finding in get_args(Finding)}
        for results in (_USUAL_WORDS, settings.results):
            self._meanings |= {plain(word): finding for finding, words in results.items() for word in words}
        self.left_out: list[str] = []

    def add_outcome(self, parsed: Parsed, line: int, time: datetime, ticket: str, words: str, node: str | None) -> None:
        finding = self._meanings.get(plain(words))
        if finding is None:
            what = f"the result {shown(words, 40)}" if words else "no result"
            self.left_out.append(f"ticket closed with {what}; see [calls.results]")
        elif finding != "ignore" and node:
            identity = f"{ticket[:256]}/closed" if ticket else None
            parsed.events.append(Outcome(time=time, id=identity, node=node, result=finding))
        elif finding != "ignore":
            cause = "the ticket has no known node, so it gives no outcome"
            parsed.problems.append(Problem("unmatched", f"line {line}", cause, "(a closed ticket)"))
