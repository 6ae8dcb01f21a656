"""Slack's incoming webhooks: a message when an incident begins, when it comes to need a truck, and when it is over."""

import html
import re

import msgspec

from truckroll.decisions import Decision, Dispatch, Staffing
from truckroll.outputs import wording
from truckroll.outputs.channel import Page
from truckroll.outputs.http import HttpChannel

MAX_TEXT_LENGTH = 3900  # Slack advises staying under 4,000
AGENTS_GROWTH = 1.25  # a call for agents is repeated once it has grown by this factor


class SlackChannel(HttpChannel):
    pages_people = True
    pause_seconds = 1.0  # Slack's limit for one webhook

    def subject(self, decision: Decision) -> str:
        return wording.incident(decision)

    def render(self, page: Page, announced: Page) -> bytes | None:
        return message(page) if _is_news(page, announced) else None


def message(page: Page) -> bytes:
    text = html.escape(f"{wording.headline(page)}\n{wording.description(page)}", quote=False)
    if len(text) > MAX_TEXT_LENGTH:
        text = re.sub(r"&\w*$", "", text[: MAX_TEXT_LENGTH - 1]) + "…"  # never half an entity
    return msgspec.json.encode({"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False})


def _is_news(page: Page, announced: Page) -> bool:
    if not announced or not wording.is_open(page):
        return True
    match wording.foremost(page)[0], wording.foremost(announced)[0]:
        case Staffing(agents=agents), Staffing(agents=asked):
            return agents >= max(asked * AGENTS_GROWTH, asked + 2)
        case now, then:
            return isinstance(now, Dispatch) and not isinstance(then, Dispatch)
