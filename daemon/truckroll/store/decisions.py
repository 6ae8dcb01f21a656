"""The record of every decision made, sent or not."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from truckroll.decisions import Action, Decision, Dispatch
from truckroll.engine.reasons import FINDINGS
from truckroll.store.jobs import JobLog
from truckroll.store.rows import PRUNED_AT_ONCE, OnDamage, read_rows, refuse
from truckroll.store.sql import Database

_decoder: msgspec.json.Decoder[Decision] = msgspec.json.Decoder(Decision)

# Each half has an index. `nodes` includes a span's far end, and has a line break on either side of each name.
_NAMES_THE_NODE = """seq IN (
    SELECT seq FROM decisions WHERE latest AND node = :node
    UNION SELECT seq FROM decisions WHERE latest AND nodes IS NOT NULL AND replace(nodes, :line, '') <> nodes
)"""


class Page(NamedTuple):
    decisions: list[Decision]
    before: int | None  # gives the next page, if there is one


class DecisionLog:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            others = [*filter(None, [getattr(decision, "to", None)]), *getattr(decision, "nodes", ())]
            self._db.execute("UPDATE decisions SET latest = FALSE WHERE id = ? AND latest", (decision.id,))
            self._db.execute(
                "INSERT INTO decisions (id, kind, resolved, node, nodes, time, body) VALUES (?, ?, ?, ?, ?, ?, ?)",
                (
                    decision.id,
                    decision.kind,
                    decision.status == "resolved",
                    getattr(decision, "node", None),
                    "\n".join(["", *others, ""]) if others else None,
                    decision.time.timestamp(),
                    msgspec.json.encode(decision),
                ),
            )
            if isinstance(decision, Dispatch):
                JobLog(self._db).put(decision)

    def correct(self, action: Action) -> None:
        """A decision resolves only once, so a correction of what its crew found changes that resolution."""
        for last in self.timeline(action.decision or "")[-1:]:
            old = next((words for words in FINDINGS.values() if last.reason.endswith(words)), None)
            if old and last.status == "resolved" and action not in last.actions:
                reason = last.reason.removesuffix(old) + FINDINGS[action.result or ""]
                body = msgspec.json.encode(replace(last, reason=reason, actions=(*last.actions, action)))
                self._db.execute("UPDATE decisions SET body = ? WHERE id = ? AND latest", (body, last.id))
                self._db.execute("UPDATE jobs SET ending = ? WHERE id = ?", (reason, last.id))

    def page(
        self,
        *,
        kind: str | None = None,
        node: str | None = None,
        resolved: bool | None = None,
        before: int | None = None,
        limit: int = 100,
    ) -> Page:
        """The present state of each decision, the most recently changed first. `node` also matches `nodes`."""
        wanted = {
            "kind = :kind": kind,
            _NAMES_THE_NODE: node,
            "resolved = :resolved": resolved,
            "seq < :before": before,
        }
        tests = " AND ".join(["latest", *(test for test, value in wanted.items() if value is not None)])
        query = f"SELECT seq, body FROM decisions WHERE {tests} ORDER BY seq DESC LIMIT :limit + 1"
        values = {"kind": kind, "node": node, "resolved": resolved, "before": before, "limit": limit}
        rows = self._db.execute(query, values | {"line": f"\n{node}\n"})
        return Page([_decoder.decode(body) for _, body in rows[:limit]], rows[limit - 1][0] if rows[limit:] else None)

    def timeline(self, decision_id: str) -> list[Decision]:
        """One decision from its opening on."""
        rows = self._db.execute("SELECT body FROM decisions WHERE id = ? ORDER BY seq", (decision_id,))
        return [_decoder.decode(body) for (body,) in rows]

    def still_open(self) -> list[Decision]:
        rows = self._db.execute("SELECT body FROM decisions WHERE latest AND resolved = FALSE ORDER BY seq")
        return [_decoder.decode(body) for (body,) in rows]

    def all(self, on_damage: OnDamage = refuse) -> Iterator[Decision]:
        """Every opening, update and resolution, in the order made."""
        return read_rows(self._db, "decisions", "body", lambda _, body: _decoder.decode(body), on_damage)

    def prune(self, before: float) -> None:
        self._db.execute(
            "DELETE FROM decisions WHERE seq IN"
            " (SELECT seq FROM decisions WHERE time < ? AND (resolved OR NOT latest) LIMIT ?)",
            (before, PRUNED_AT_ONCE),
        )
        old = "SELECT id FROM jobs WHERE ended < ? LIMIT ?"
        self._db.execute(f"DELETE FROM jobs WHERE id IN ({old})", (before, PRUNED_AT_ONCE))
