"""The subscriber table: finds the node of a phone number, account or user name, however it is spelled."""

import re
from collections.abc import Iterator
from functools import cache

from truckroll.errors import BadSetup
from truckroll.events import Call, Moment
from truckroll.inputs.common.directory import Directory
from truckroll.inputs.common.parsed import Parsed, Problem, shown
from truckroll.inputs.tables.sheet import Sheet, is_total
from truckroll.settings.sources import CallSettings

PHONE_TITLES = ("phone", "phone number", "phones", "telephone", "tel", "number", "caller", "caller id", "msisdn")
ACCOUNT_TITLES = ("account", "account number", "account id", "account no", "customer id", "subscriber id", "subscriber")
NODE_TITLES = ("node", "node name", "node id")
_USERNAME_TITLES = ("username", "user name", "login", "pppoe username", "pppoe user", "radius username")

_WITHHELD = {"", "anonymous", "unknown", "unavailable", "restricted", "private", "withheld", "none", "null", "n/a", "-"}
_ADDRESS = re.compile(r"(?:.*<)?(?:sips?:|tel:)([^@;>]*).*|.*<([^@;>]*).*>", re.IGNORECASE)
_NUMBER = re.compile(r"'?(\(?\+?[\d\s()./\-\u2010-\u2015]+?)(?:\.0)?(?:\s*(?:x|ext\.?)\s*\d+)?", re.IGNORECASE)
_NOT_DIGITS = re.compile(r"\D")


def canonical(caller: str, country: str | None = None) -> str | None:
    """One spelling for each phone number or account, and None for a withheld number.

    With a country that is the E.164 form. Without, it is the number as written at home, less any trunk prefix.
    """
    caller = caller.strip()[:256]
    if not caller.isdecimal():
        if address := _ADDRESS.fullmatch(caller):
            caller = address[1] or address[2] or ""
        if not (number := _NUMBER.fullmatch(caller)):
            return None if caller.casefold() in _WITHHELD else caller.casefold()
        caller = "+" * ("+" in caller) + _NOT_DIGITS.sub("", number[1])
    if country and len(caller) >= 7:
        code, usual_forms = _numbering_plan(country)
        if usual := usual_forms.fullmatch(caller):
            return f"+{code}{usual['national']}"
        if parsed := _parse(caller, country):
            return "+{}{}".format(*parsed)
    elif len(caller) > 10 and caller.startswith(("+", "00")) and (parsed := _parse("+" + caller.lstrip("+0"))):
        return str(parsed[1])
    if len(caller) == 11 and caller[0] == "1":  # North America's trunk prefix
        return caller[1:]
    return caller.lstrip("+0") or None


def _parse(number: str, country: str | None = None) -> tuple[int | None, int | None] | None:
    """The country's code and the national number."""
    import phonenumbers  # slow to import, and most commands see no phone number

    try:
        parsed = phonenumbers.parse(number, country)
    except phonenumbers.NumberParseException:
        return None
    return parsed.country_code, parsed.national_number


@cache
def _numbering_plan(country: str) -> tuple[int | None, re.Pattern[str]]:
    """The country's code, and a pattern for its numbers as usually written, which is far quicker than a parse."""
    from phonenumbers import PhoneMetadata

    plan = PhoneMetadata.metadata_for_region(country)
    assert plan is not None and plan.general_desc is not None  # the settings accept only known countries
    trunk = "1?" if plan.country_code == 1 else plan.national_prefix or "(?!)"
    national = "(?!)" if plan.national_prefix_transform_rule else plan.general_desc.national_number_pattern
    return plan.country_code, re.compile(rf"(?:\+{plan.country_code}|{trunk})(?!0)(?P<national>{national})")


class Subscribers:
    """The subscriber table, which is empty if the settings name none. Raises BadSetup."""

    def __init__(self, directory: Directory, settings: CallSettings) -> None:
        self._directory, self._country = directory, settings.country
        self._known: dict[str, tuple[str, str | None]] = {}  # by any name: the canonical name, and the node
        self._has_table = settings.subscribers is not None
        for node, spellings in self._rows(settings):
            self._add(node, spellings)
        self.size = len(self._known)

    def find(self, spelling: str) -> tuple[str, str | None] | None:
        """The subscriber's canonical name, and the node if there is just one. None if the table has no such row."""
        if not self._known or not (name := canonical(spelling, self._country)):
            return None
        if (found := self._known.get(name)) or self._country or not name.isdecimal():
            return found
        return self._known.get(canonical(f"+{name}") or "")  # trunks often send a country code with no plus

    def locate(self, *spellings: str) -> tuple[str | None, str | None]:
        """As `find`, for the first spelling that is known. An unknown caller gets a canonical name and no node."""
        given = [text for text in spellings if text]
        if found := next(filter(None, map(self.find, given)), None):
            return found
        return next(filter(None, (canonical(text, self._country) for text in given)), None), None

    def node_of(self, node: str, *spellings: str) -> str | None:
        """The node that a row names, or else that of its subscriber."""
        return (node and self._directory.node(node)) or self.locate(*spellings)[1]

    def add_call(self, parsed: Parsed, line: int, time: Moment, identity: str, *spellings: str, node: str = "") -> None:
        """A call whose node cannot be found still counts for staffing."""
        caller, found = self.locate(*spellings)
        placed = (node and self._directory.node(node)) or found
        parsed.events.append(Call(time=time, id=identity[:256] or None, node=placed, caller=caller))
        if placed is None and node:
            cause = f"there is no node {shown(node)}, so the call counts for staffing only"
            parsed.problems.append(Problem("unmatched", f"line {line}", cause, node[:256]))
        elif placed is None and caller and self._has_table:
            cause = "the subscriber table has no one node for the caller, so the call counts for staffing only"
            parsed.problems.append(Problem("unmatched", f"line {line}", cause, "(a caller)"))

    def _add(self, node: str, spellings: list[str]) -> None:
        names = [name for text in spellings if (name := canonical(text, self._country))]
        for name in names:
            first, elsewhere = self._known.get(name, (names[0], node))
            self._known[name] = first, node if elsewhere == node else None  # a name at two nodes has no node

    def _rows(self, settings: CallSettings) -> Iterator[tuple[str, list[str]]]:
        """Each row's node, and those of its account, user name and phone numbers that are given."""
        if (path := settings.subscribers) is None:
            return
        columns = settings.columns
        titles = {
            "node": (columns.node or "", *NODE_TITLES),
            "account": (columns.account or "", *ACCOUNT_TITLES),
            "login": (columns.username or "", *_USERNAME_TITLES),
            "phone": (columns.phone or "", *PHONE_TITLES),
            "mobile": ("mobile", "cell", "phone 2"),
        }
        sheet = Sheet(path, titles)
        if "node" not in sheet.position or len(sheet.position) < 2:
            needed = "the columns `node`, and `phone`, `account` or `username`"
            raise BadSetup(f"{path}: it needs {needed}; see [calls.columns]")
        for line, (name, account, login, *phones) in sheet.rows(*titles):
            if not name or (is_total(name) and name not in self._directory.topology.index):
                continue
            if (node := self._directory.node(name)) is None:
                raise sheet.error(line, f"the node {shown(name)} is not in the node table")
            sheet.refuse_rounded(line, account, *phones)
            yield node, [text for text in (account, login, *re.split("[;,|]", ";".join(phones))) if text]
