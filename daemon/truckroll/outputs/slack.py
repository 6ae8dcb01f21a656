"""Slack's incoming webhooks. Each decision that is news is a line, and the lines that wait are sent as one message."""

import html
import re
from collections.abc import Sequence
from datetime import tzinfo

import msgspec

from truckroll.decisions import Decision, Dispatch, Notice
from truckroll.outputs import wording
from truckroll.outputs.channel import Group
from truckroll.outputs.http import HttpChannel

MAX_TEXT_LENGTH = 3900  # Slack advises staying under 4,000
_FORMATTED = b'{"text"'  # release 0.1.0 queued finished messages, which begin like this

_decode = msgspec.json.Decoder[Decision](Decision).decode


class SlackChannel(HttpChannel):
    pause_seconds = 1.0  # Slack's limit for one webhook

    def announced(self, group: Group) -> Sequence[Decision]:
        return group.decisions if _is_news(group.decisions[0], group.announced[0]) else group.announced

    def render(self, group: Group) -> bytes | None:
        """The decision itself, as `open` if it calls for action. It is formatted when it is sent."""
        [now] = group.decisions
        if wording.carries_an_action(now) and not group.open:
            return None
        if group.open and (not group.announced or wording.needs_new_action(now, group.announced[0])):
            return msgspec.json.encode(msgspec.structs.replace(now, status="open"))
        return msgspec.json.encode(now) if not group.open or _is_news(now, group.announced[0]) else None

    def batch(self, messages: Sequence[bytes]) -> tuple[bytes, int]:
        if messages[0].startswith(_FORMATTED):
            return messages[0], 1
        taken: dict[str, Decision] = {}
        for message in messages:
            if message.startswith(_FORMATTED) or (decision := _decode(message)).id in taken:
                break
            if taken and len(_text([*taken.values(), decision], self._zone)) > MAX_TEXT_LENGTH:
                break
            taken[decision.id] = decision
        text = _text(list(taken.values()), self._zone)
        if len(text) > MAX_TEXT_LENGTH:
            text = re.sub(r"&\w*$", "", text[: MAX_TEXT_LENGTH - 1]) + "…"  # never half an entity
        body = {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        return msgspec.json.encode(body), len(taken)


def _is_news(now: Decision, then: Decision) -> bool:
    if (
        wording.needs_new_action(now, then)
        or wording.heading(now) != wording.heading(then)
        or now.actions != then.actions
    ):
        return True
    if isinstance(now, Dispatch) and isinstance(then, Dispatch):
        return (now.reason, now.latest) != (then.reason, then.latest)
    return False


def _text(decisions: Sequence[Decision], zone: tzinfo) -> str:
    """A section for each heading, with trucks first. A notice that has turned into a truck is not called resolved."""
    trucks = {(each.incident, each.node) for each in decisions if isinstance(each, Dispatch) and each.status == "open"}
    sections: dict[str, list[Decision]] = {}
    for each in sorted(decisions, key=lambda each: (each.status != "open", not isinstance(each, Dispatch))):
        if not (isinstance(each, Notice) and each.status == "resolved" and (each.incident, each.node) in trucks):
            sections.setdefault(wording.heading(each, as_update=each.status == "updated"), []).append(each)
    lines = []
    for heading, section in sections.items():
        lines += [wording.headline(heading, section), *(wording.line(each, zone) for each in section)]
    return html.escape("\n".join(lines), quote=False)
