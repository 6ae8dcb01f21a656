"""Alertmanager's v2 API.

Labels are an alert's identity, and only a new identity makes Alertmanager notify anybody. So each truck is an alert of
its own, unless many come at once, and an update that calls for action again ends its alert and fires another.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta, tzinfo

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from truckroll.decisions import Decision, Dispatch, Notice, Severity, Staffing, incident_of
from truckroll.outputs import wording
from truckroll.outputs.channel import Group
from truckroll.outputs.http import HttpChannel
from truckroll.settings.receivers import AlertmanagerReceiver

LIFETIME_IN_RESENDS = 15  # long enough that restarting the daemon neither resolves an alert nor pages again
REPEAT_RESOLVED_FOR = timedelta(minutes=5)
ALERTS_PER_POST = 200
FEWEST_GROUPED, MOST_GROUPED = 5, 100
MAX_LINES = 20
_OWN_LABELS = {"action", "alertname", "kind", "incident", "node", "region", "reminder", "topic"}


class Alert(Struct, rename="camel", omit_defaults=True):
    labels: dict[str, str]
    annotations: dict[str, str]
    starts_at: datetime
    ends_at: datetime | None = None  # in the queue, None means firing


class AlertmanagerChannel(HttpChannel):
    def __init__(self, name: str, receiver: AlertmanagerReceiver, zone: tzinfo) -> None:
        super().__init__(name, receiver, zone)
        for label in receiver.labels:
            if label in _OWN_LABELS or not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]*", label):
                raise self._bad(f"{label!r} cannot be a label: it is malformed, or one that truckroll sets")
        base = self._url.raw_path.rstrip("/").removesuffix("/alerts").removesuffix("/api/v2")
        self._url = self._url.with_path(f"{base}/api/v2/alerts", encoded=True).with_query(self._url.query)
        self.resend_seconds = receiver.resend_seconds
        self._lifetime = timedelta(seconds=LIFETIME_IN_RESENDS * receiver.resend_seconds)
        self._labels = receiver.labels
        self._resolved: dict[frozenset[tuple[str, str]], Alert] = {}

    def subjects(self, decisions: Sequence[Decision]) -> list[str]:
        """A job with an urgency is never grouped: its turn comes by itself, and the crews limit how many page."""
        alike: dict[object, list[Decision]] = {}
        for decision in decisions:
            alone = isinstance(decision, Dispatch) and decision.urgency
            alike.setdefault(decision.id if alone else repr(_identity(decision) | {"node": ""}), []).append(decision)
        subjects = {}
        for members in alike.values():
            size = MOST_GROUPED if len(members) >= FEWEST_GROUPED else 1
            for i, decision in enumerate(members):
                subjects[decision.id] = repr(_identity(members[i - i % size]))
        return [subjects[decision.id] for decision in decisions]

    def announced(self, group: Group) -> Sequence[Decision]:
        """The labels follow from this. It stays as it was while a change must not page anybody again."""
        now, then = group.decisions[0], group.announced[0]
        keeps_labels = isinstance(now, Staffing) or (wording.is_scheduled(then) and now.status != "resolved")
        if keeps_labels and not wording.needs_new_action(now, then):
            return [replace(then, acknowledged=now.acknowledged), *group.decisions[1:]]
        return group.decisions

    def render(self, group: Group) -> bytes | None:
        if wording.carries_an_action(group.decisions[0]) and not group.open:
            return None  # ended at once, it would notify nobody, so it is left to expire
        if not group.announced:
            return msgspec.json.encode([self._alert(group.decisions, group.decisions)])
        before = self._alert(group.decisions, group.announced)
        after = self._alert(group.decisions, self.announced(group)) if group.open else before
        ended = [] if after.labels == before.labels else [replace(before, ends_at=group.decisions[0].time)]
        return msgspec.json.encode([*ended, after])

    async def send(self, body: bytes) -> str:
        queued = msgspec.json.decode(body, type=list[Alert])
        dated = [self._dated(alert) for alert in queued]
        answer = await self._post(msgspec.json.encode(dated))
        for alert, sent in zip(queued, dated, strict=True):
            if alert.ends_at is None:
                self._resolved.pop(frozenset(alert.labels.items()), None)
            else:
                self._resolved[frozenset(alert.labels.items())] = sent
        return answer

    async def resend(self, groups: Iterable[Group]) -> bool:
        # Resolved alerts are repeated too: one whose end is still ahead by Alertmanager's clock is taken as firing.
        oldest = datetime.now(UTC) - REPEAT_RESOLVED_FOR
        self._resolved = {key: old for key, old in self._resolved.items() if old.ends_at and old.ends_at > oldest}
        alerts = [*self._resolved.values(), *(self._dated(self._alert(*group)) for group in groups)]
        for start in range(0, len(alerts), ALERTS_PER_POST):
            await self._post(msgspec.json.encode(alerts[start : start + ALERTS_PER_POST]))
        return bool(alerts)

    def _dated(self, queued: Alert) -> Alert:
        """Alertmanager goes by the wall clock, and event time may be far from that."""
        now = datetime.now(UTC)
        ends_at = now + self._lifetime if queued.ends_at is None else now
        return replace(queued, starts_at=min(queued.starts_at, now), ends_at=ends_at)

    def _alert(self, decisions: Sequence[Decision], announced: Sequence[Decision]) -> Alert:
        """Its text is that of the decisions as they are, and its labels those of when they were announced."""
        first, still_open = announced[0], Group(decisions).open
        gravest = max(map(wording.severity, Group(announced).open or announced), key=wording.SEVERITIES.index)
        labels = _identity(first) | self._labels | {"severity": _capped(gravest, self._labels.get("severity"))}
        if wording.reminders(first):
            labels["reminder"] = str(wording.reminders(first))
        if isinstance(first, Staffing) and first.status == "updated":
            labels["raised"] = first.time.isoformat(timespec="seconds")
        return Alert(
            labels={key: value for key, value in labels.items() if value},
            annotations=_annotations(still_open or decisions, self._zone),
            starts_at=first.since if isinstance(first, Dispatch) else first.time,
            ends_at=None if still_open else max(decision.time for decision in decisions),
        )


def _capped(severity: Severity, configured: str | None) -> str:
    """The configured severity is a ceiling, or every alert would page. An unknown word ranks as `critical`."""
    ranks = {word: rank for rank, word in enumerate(wording.SEVERITIES)}
    return configured if configured and ranks[severity] >= ranks.get(configured, ranks["critical"]) else severity


def _identity(decision: Decision) -> dict[str, str]:
    """The labels that never change."""
    kind = decision.kind
    labels = {"alertname": f"Truckroll{kind.title()}", "kind": kind, "incident": incident_of(decision)}
    if not isinstance(decision, Staffing):
        labels |= {"node": decision.node or "", "region": ",".join(decision.regions)}
    if isinstance(decision, Dispatch):  # Prometheus has taken the label `job`
        labels |= {"to": decision.to or "", "work": "generator" if decision.job == "generator" else ""}
    if isinstance(decision, Notice):
        labels["topic"] = decision.topic
    if wording.carries_an_action(decision):
        labels["action"] = decision.id
    return labels


def _annotations(decisions: Sequence[Decision], zone: tzinfo) -> dict[str, str]:
    unacknowledged = [decision for decision in decisions if not decision.acknowledged]
    foremost = unacknowledged or decisions
    lines = [
        wording.line(decision, zone) + ", acknowledged" * (decision.acknowledged and bool(unacknowledged))
        for decision in decisions[:MAX_LINES]
    ]
    if others := [wording.place(each) for each in decisions[MAX_LINES:] if not isinstance(each, Staffing)]:
        lines.append(f"Also: {', '.join(map(wording.one_line, others))}")
    headline = wording.headline(wording.heading(foremost[0]), foremost)
    annotations = {"summary": wording.one_line(f"{headline}: {foremost[0].reason}"), "description": "\n".join(lines)}
    # A generator job's probability is no chance of damage, which a reader would take it for.
    priced = (each for each in decisions if not isinstance(each, Notice))
    if chances := [each.probability for each in priced if isinstance(each, Staffing) or each.job != "generator"]:
        annotations["probability"] = f"{max(chances):.2f}"
    return annotations if unacknowledged else annotations | {"acknowledged": "true"}
