"""Who did what. Each event of an operator becomes an action: on record, and on the decisions that it bears on.

Receivers know only decisions. So an action with an author, a note or a ticket that bears on no open decision gets a
notice of its own, which resolves at once.
"""

from typing import Any

from msgspec import Struct

from truckroll.decisions import ACTION_TOPIC, Action, Decision, Dispatch, Forecast, incident_of, names_in
from truckroll.engine import reasons
from truckroll.engine.ledger import Ledger, short_id
from truckroll.engine.network import LiveNetwork, site_name
from truckroll.engine.reasons import Wording
from truckroll.events import Acknowledge, Mute, Note, Outcome, Override, Schedule, Signed, seconds, utc

_ON_A_DECISION = 10  # the latest actions; the record has them all
_DEEDS = {
    "acknowledge": "acknowledged it",
    "close": "closed it: the crew {found}",
    "report": "reported that a crew at {node} {found}",
    "correct": "corrected a report: the crew at {node} {found}",
    "send": "sent a truck to {node}",
    "split": "split {node} off the job at {left}",
    "lift": "lifted the hold on {node}",
    "merge": "merged the job at {node} into that at {into}",
    "retire": "retired {node}",
    "mute": "muted {node} until {end}",
    "unmute": "lifted the mute on {node}",
    "window": "set maintenance at {node} from {start} to {end}",
    "cancel": "cancelled the maintenance at {node} from {start} to {end}",
    "note": "added a note",
}


class Finding(Struct):
    """A site's last report: its action, the time at which it counts, and the outage that it is about."""

    action: str
    time: float
    outage: str | None


class Audit(Struct):
    taken: int = 0
    unstored: list[Action] = []
    findings: dict[str, Finding] = {}  # by site, for as long as a correction would change the engine

    def record(
        self, network: LiveNetwork, ledger: Ledger, told: int, event: Signed, moment: float, **known: Any
    ) -> Action:
        """The event's own decisions begin at `ledger.unsent[told]`. `known` are fields that it does not give."""
        made = [each for each in ledger.unsent[told:] if not isinstance(each, Forecast)]
        fields, about = _fields(event, ledger.now) | known, _decisions_about(event, made, ledger)
        about += [ledger.open[subject] for subject in fields.pop("leaves", ())]  # a job that the node is split off
        if about:
            place = {name: getattr(about[0], name, None) for name in ("node", "to")}
            fields = fields | place | {"action": "close"} if fields["action"] == "report" else fields
            fields = fields if "node" in fields else fields | place
            fields |= {"decision": about[0].id, "incident": incident_of(about[0])}
        self.taken += 1
        signature: dict[str, Any] = {
            "by": event.by or None,
            "note": event.note or None,
            "ticket": str(event.ticket or "") or None,
        }
        name = f"action-{self.taken:09}-{short_id(moment, fields['action'], fields.get('node'))[:8]}"
        text = _text(fields, about, Wording(network, moment))
        action = Action(id=name, time=utc(moment), text=text, **signature, **fields)
        self.unstored.append(action)
        if any(signature.values()) and action.source != "calendar":
            for decision in about:
                # A job that takes another in keeps its tickets, and who took it.
                earlier = {it for each in (about if action.into else [decision]) for it in each.actions}
                ledger.amend(decision, told, actions=(*sorted(earlier, key=lambda it: it.id), action)[-_ON_A_DECISION:])
            if not about:
                _announce(network, ledger, action)
        return action

    def take(self) -> list[Action]:
        taken, self.unstored = self.unstored, []
        return taken


def _fields(event: Signed, now: float) -> dict[str, Any]:
    fields: dict[str, Any]
    match event:
        case Acknowledge():
            return {"action": "acknowledge"}
        case Note():
            fields = {"action": "note", "incident": event.incident}
        case Outcome():
            fields = {"action": "correct" if event.corrects else "report", "result": event.result}
            fields["corrects"] = event.corrects
        case Override():
            fields = {"action": event.action, "into": event.into}
        case Mute():
            until = seconds(event.until)
            fields = {"action": "mute", "end": utc(until)} if until > now else {"action": "unmute"}
        case Schedule():
            fields = {"action": "cancel" if event.cancelled else "window", "source": event.source}
            fields["window"] = None if event.id is None else str(event.id)
    return fields | ({"node": event.node} if event.node else {})


def _decisions_about(event: Signed, made: list[Decision], ledger: Ledger) -> list[Decision]:
    """Those that the action bears on, and not those whose turn in the queue it has moved."""
    still_open, ended = ledger.open.values(), [each for each in made if each.status == "resolved"]
    match event:
        case Acknowledge():
            return [each for each in still_open if each.id == event.decision]
        case Note():
            same = (each for each in still_open if incident_of(each) == event.incident)
            return sorted(same, key=lambda each: (event.node not in names_in(each), not isinstance(each, Dispatch)))[:1]
        case Outcome() | Override(action="retire"):
            return ended
        case Override(action="merge"):
            return [each for each in made if each.status == "updated"] + ended
        case Override(action="send"):
            return [ledger.open[f"dispatch/{event.node}"]]
        case _:
            return []


def _text(fields: dict[str, Any], about: list[Decision], words: Wording) -> str:
    times = {edge: words.time(fields[edge].timestamp()) for edge in ("start", "end") if edge in fields}
    node = reasons.title(site_name(fields.get("node"), fields.get("to")))
    found = reasons.FINDINGS.get(fields.get("result", ""))
    left = names_in(about[1])[0] if fields["action"] == "send" and about[1:] else None
    deed = _DEEDS["split" if left else fields["action"]]
    return deed.format(node=node, into=fields.get("into"), left=left, found=found, **times)


def _announce(network: LiveNetwork, ledger: Ledger, action: Action) -> None:
    node, subject = network.topology.index.get(action.node or ""), f"{ACTION_TOPIC}/{action.id}"
    regions = () if node is None else network.topology.regions_touched(node)
    reason = f"{action.by or 'an operator'} {action.text}"
    ledger.tell(subject, node=action.node, incident=action.incident, regions=regions, reason=reason, actions=(action,))
    ledger.resolve(subject, reason)
