"""A row for each dispatch, from its opening to what the crew found. The decisions have every step between."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from truckroll.decisions import Action, Dispatch
from truckroll.events import utc
from truckroll.store.periods import RecordTable
from truckroll.store.sql import Database

_REPORT_SECONDS = 86_400  # a job ends by itself once its node is back, which is often before the crew has reported


class Job(Struct, tag_field="kind", tag="job", omit_defaults=True):
    id: str  # of its dispatch
    node: str
    to: str | None
    incident: str
    job: str
    subscribers: int  # at the most
    probability: float  # as stated when it opened
    reason: str
    since: datetime
    opened: datetime
    acknowledged: datetime | None
    ended: datetime | None
    acknowledged_by: str | None
    ending: str | None
    found: str | None


_COLUMNS = ", ".join(Job.__struct_fields__).replace(" to,", " far_end,")


def _job(*row: Any) -> Job:
    fields: tuple[Any, ...] = (*row[:8], *(time and utc(time) for time in row[8:12]), *row[12:])
    return Job(*fields)


class JobLog(RecordTable[Job]):
    def __init__(self, db: Database) -> None:
        super().__init__(db, "jobs", "opened", _COLUMNS, _job, lasts=True)

    def put(self, it: Dispatch) -> None:
        now, is_over = it.time.timestamp(), it.status == "resolved"
        taker = next((each.by for each in it.actions if each.action == "acknowledge"), None)
        what = (it.id, it.node, it.to, it.incident, it.job or "repair", it.subscribers, it.probability, it.reason)
        times = (it.since.timestamp(), now, now if it.acknowledged else None, now if is_over else None)
        self._db.execute(
            f"""INSERT INTO jobs ({_COLUMNS}) VALUES ({", ".join("?" * 15)}) ON CONFLICT (id) DO UPDATE SET
                node = excluded.node, far_end = excluded.far_end, ended = excluded.ended, ending = excluded.ending,
                subscribers = CASE WHEN excluded.subscribers > jobs.subscribers
                    THEN excluded.subscribers ELSE jobs.subscribers END,
                acknowledged = coalesce(jobs.acknowledged, excluded.acknowledged),
                acknowledged_by = coalesce(jobs.acknowledged_by, excluded.acknowledged_by)""",
            (*what, *times, taker, it.reason if is_over else None, None),
        )

    def set_finding(self, job_id: str, result: str) -> None:
        self._db.execute("UPDATE jobs SET found = ? WHERE id = ?", (result, job_id))

    def ended_between(self, since: float, until: float) -> list[Job]:
        return self._select("ended BETWEEN ? AND ? ORDER BY ended", since, until)

    def awaiting_report(self, report: Action) -> Job | None:
        """For a crew's report that closed no job: the last job that ended at its node within a day."""
        time, lately = report.time.timestamp(), "ended BETWEEN ? AND ? AND ? IN (node, far_end) ORDER BY ended DESC"
        return next(iter(self._select(lately, time - _REPORT_SECONDS, time, report.node)), None)
