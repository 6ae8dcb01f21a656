"""A dispatch's life, as one table."""

from enum import StrEnum, auto
from typing import Any

from msgspec import Struct

from truckroll.decisions import MERGED
from truckroll.engine.ledger import Ledger
from truckroll.engine.reasons import title


class Stage(StrEnum):
    OPEN = auto()
    STALE = auto()  # its results have stopped, and silence is not recovery
    FADED = auto()  # it rested on calls or on an operator's word, and nothing shows it now; the fault may not have
    RESOLVED = auto()


class Change(StrEnum):
    RESULTS_STOP = auto()
    RESULTS_RESUME = auto()
    WORSENS = auto()
    RETURNS = auto()
    RING_CHANGES = auto()
    RECOVERS = auto()
    ALL_ARE_BACK = auto()
    MOST_ARE_BACK = auto()
    CLUE_IS_BACK = auto()
    DOUBTED = auto()
    CALLS_END = auto()
    TIME_IS_UP = auto()
    NEW_FAULT = auto()
    MAINS_IS_BACK = auto()
    RUNS_WITHOUT_A_REPORT = auto()
    SUBSCRIBERS_MOVED = auto()
    CREW_REPORTS = auto()
    NODE_IS_GONE = auto()
    RETIRED = auto()
    MERGED = auto()


# A change that is not listed for a stage does nothing. The words are a resolution's reason, or an update's `latest`.
LIFE: dict[tuple[Stage, Change], tuple[Stage, str]] = {
    (Stage.OPEN, Change.RESULTS_STOP): (Stage.STALE, "no results from {name} since {detail}"),
    (Stage.STALE, Change.RESULTS_RESUME): (Stage.OPEN, "results from {name} are arriving again"),
    (Stage.OPEN, Change.WORSENS): (Stage.OPEN, "{detail}"),
    (Stage.OPEN, Change.RETURNS): (Stage.OPEN, "{name} is back since {detail}, and the job closes if that lasts"),
    (Stage.OPEN, Change.RING_CHANGES): (Stage.OPEN, "{detail}"),
    (Stage.OPEN, Change.RECOVERS): (Stage.RESOLVED, "{name} has been healthy for {detail}"),
    (Stage.OPEN, Change.ALL_ARE_BACK): (Stage.RESOLVED, "all the nodes that it was for are back"),
    (Stage.OPEN, Change.MOST_ARE_BACK): (Stage.RESOLVED, "most of its nodes are back, so the rest are judged alone"),
    (Stage.OPEN, Change.CLUE_IS_BACK): (Stage.RESOLVED, "{name} is back, so the rest are judged again"),
    (Stage.OPEN, Change.DOUBTED): (Stage.RESOLVED, "what {name} still shows no longer points to damage"),
    (Stage.OPEN, Change.CALLS_END): (Stage.FADED, ""),
    (Stage.FADED, Change.TIME_IS_UP): (Stage.RESOLVED, "there has been no sign of a fault at {name} for hours"),
    (Stage.FADED, Change.NEW_FAULT): (Stage.RESOLVED, "a new fault at {name} has a dispatch of its own"),
    **{
        (stage, change): (Stage.RESOLVED, words)
        for stage in (Stage.OPEN, Stage.STALE, Stage.FADED)
        for change, words in (
            (Change.MAINS_IS_BACK, "{name} has mains power again"),
            (Change.RUNS_WITHOUT_A_REPORT, "{name} is running, though it has not said that mains is back"),
            (Change.SUBSCRIBERS_MOVED, "the subscribers who were missing at {name} have turned up at its siblings"),
            (Change.CREW_REPORTS, "a crew at {name} {detail}"),
            (Change.NODE_IS_GONE, "{name} is no longer in the node table"),
            (Change.RETIRED, "{name} has been retired"),
            (Change.MERGED, MERGED + " into the job at {detail}"),
        )
    },
}


class Job(Struct):
    """What is kept of an open dispatch, beside the decision itself."""

    site: str
    sent: float
    stage: Stage = Stage.OPEN
    seen: bool = True  # or it rests on calls alone
    dark: bool = False
    back: bool = False  # it was dark, and has not yet been healthy for long
    without_mains: bool = False
    cut_off: int = 0  # subscribers, by another cut in its span's ring
    members: list[str] = []  # the sites that it is for, if one cut explains several
    merged: bool = False  # by an operator, whose word that one truck will do comes before the model's
    unseen: list[str] = []  # the members whose own jobs rested on calls or on an operator's word, so no return can show
    deadline: float = 0  # of a generator job
    # With crews:
    began: float = 0  # when it became a job for now, or was taken
    taken: bool = False
    called_out: bool = False
    at_once: bool = False  # an operator sent it, so it does not queue

    @property
    def sites(self) -> list[str]:
        return self.members or [self.site]


def apply_change(
    jobs: dict[str, Job], ledger: Ledger, subject: str, change: Change, detail: str = "", **fields: Any
) -> None:
    job = jobs[subject]
    job.stage, template = LIFE.get((job.stage, change), (job.stage, ""))
    words = template.format(name=title(job.site), detail=detail)
    if job.stage == Stage.RESOLVED:
        del jobs[subject]
        ledger.resolve(subject, words, stale=False, latest=None, **fields)
    elif words:
        ledger.update(subject, latest=words, stale=job.stage == Stage.STALE, **fields)
