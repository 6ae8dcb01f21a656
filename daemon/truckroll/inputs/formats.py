"""Tells the formats apart by how they begin."""

import re
from codecs import BOM_UTF8
from enum import Enum, auto

SNIFFED_BYTES = 16 << 10


class Format(Enum):
    EVENTS = auto()
    TELEGRAF_LINES = auto()
    TELEGRAF_JSON = auto()
    FPING = auto()
    CAP = auto()
    NWS = auto()
    CALENDAR = auto()
    QUEUE_LOG = auto()
    RADIUS = auto()
    ZABBIX = auto()
    UNKNOWN = auto()


_JSON_KEY = re.compile(
    rb"""(?P<NWS>"(?:@context|@graph|features|geometry|properties)"\s*:|"type"\s*:\s*"Feature)
    |(?P<TELEGRAF_JSON>"(?:metrics"\s*:\s*\[|fields"\s*:\s*\{))
    |(?P<FPING>\{\s*"(?:resp|timeout|summary|vSum|intSum)"\s*:\s*\{)
    |(?P<EVENTS>"(?i:type)"\s*:)""",
    re.VERBOSE,
)
# Zabbix's values have a `type` as truckroll's events do, but theirs is a number.
_ZABBIX = re.compile(rb"""[^{]{0,200}\{(?=.*"clock"\s*:)(?=.*"(?:itemid|eventid)"\s*:)(?!.*"(?i:type)"\s*:\s*"\D)""")
_FIRST_TELLING_LINE = re.compile(
    rb"""^(?: (?P<EVENTS>[ \t]*\[?\{\s*")
    |(?P<CALENDAR>From\ \S+\ +\w{3}\ \w{3}\ |(?i:BEGIN:VCALENDAR
        |(?:MIME-Version|Content-Type|Received|Return-Path|Delivered-To|From|To|Subject|Message-ID|DKIM-Signature):))
    |(?P<RADIUS>[ \t]+Acct-Status-Type\ =\ )
    |(?P<QUEUE_LOG>\d[^|\n]{8,30}\|[^|\n]*\|[^|\n]*\|[^|\n]*\|[A-Z_]+(?:\||\r?$))
    |(?P<FPING>(?:\[[^\]\n]{1,64}\]\ )?\S+(?:\ \(\S+\))?\ +:\ (?:xmt/|\[\d+\],|[-\d.\ ]+\r?$))
    |(?P<TELEGRAF_LINES>(?:>\ )?\w[\w.-]*(?:,[\w.-]+=(?:\\.|[^\s,\\])*+)*+\ \w+=) )""",
    re.VERBOSE | re.MULTILINE,
)


def trimmed(data: bytes) -> bytes:
    return data.removeprefix(BOM_UTF8).lstrip()


def sniff(data: bytes) -> Format:
    head = trimmed(data[:SNIFFED_BYTES])
    if head.startswith(b"<"):
        return Format.CAP
    if _ZABBIX.match(head):
        return Format.ZABBIX
    is_json = head.startswith(b"{") or (head.startswith(b"[") and not head[1:2].isalnum())
    found = (_JSON_KEY if is_json else _FIRST_TELLING_LINE).search(head)
    if found and found.lastgroup:
        return Format[found.lastgroup]
    return Format.EVENTS if is_json else Format.UNKNOWN
