"""Finds the titles in a node table that look like a misspelling or a synonym of a column that is read."""

import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher

from truckroll.inputs.tables.sheet import plain

_MISSPELT = 0.8  # the share of letters in common
_SECOND = "backup|second|secondary|redundant|alternate|protect|protection"
_OTHER_WORDS = {
    "parent": rf"^(?!{_SECOND}).*(parent|uplink|upstream)|fed(by|from)|feeder|^(connected|attached|homed)to",
    "subscribers": r"subscriber(?!id|name)|customers|clients|homes|households|premises|^(users|onts|onus|accounts)$"
    r"|(customer|client|user|ont|onu|subs?)count",
    "plant": r"plant|^(medium|construction)$",
    "hosts": r"^(primary|management|mgmt|loopback|ping)?(ip(v?[46])?(addr|address|addresses)?s?|targets?|fqdn)$"
    r"|^hostnames?$",
    "zones": r"^(weather|nws)|^(ugc|fips|same|emma|warncell)(id|code)?s?$",
    "circuits": r"circuit|^cids?$",
    "backup": rf"^({_SECOND})(uplink|upstream|parent|link|path)",
    "hourly_cost": r"(hourly|outage|downtime)cost|cost.*hour",
    "shares": r"^(srlgs?|sharedrisk.*)$",
    "max_wait_minutes": r"^(max|maximum|longest)wait",
}


def lookalikes(titles: Iterable[str], missing: list[str]) -> Iterator[tuple[str, str]]:
    """Each of the titles that resembles one of the `missing` columns, with that column."""
    for title in titles:
        words = plain(title[:100])
        for column in missing:
            is_synonym = column in _OTHER_WORDS and re.search(_OTHER_WORDS[column], words)
            if is_synonym or SequenceMatcher(None, words, plain(column)).ratio() >= _MISSPELT:
                yield title, column
                break
