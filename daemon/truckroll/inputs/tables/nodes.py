"""Reads the node table."""

import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from sys import intern

from msgspec.structs import replace

from truckroll.errors import BadSetup
from truckroll.inputs.common.parsed import shown
from truckroll.inputs.tables.lookalikes import lookalikes
from truckroll.inputs.tables.sheet import Sheet, is_blank, is_total, plain
from truckroll.settings.sources import ColumnSettings, Role
from truckroll.topology import MAX_NODES, BadNode, Node, Topology

Warn = Callable[[str], None]

MAX_NAME_LENGTH = 256
MAX_SUBSCRIBERS = 100_000_000
MAX_HOURLY_COST = 1e9

_LINES_SHOWN = 10
_INVENTORY_NAMES = ("name", "device", "device name")
_TITLES = {
    "node": ("node", "node name", "node id", *_INVENTORY_NAMES),
    "parent": ("parent", "parent node", "parent name", "parent id"),
    "subscribers": ("subscribers", "subscriber count", "subs"),
    "plant": ("plant",),
    "role": ("role",),
    "hosts": ("hosts", "host"),
    "zones": ("zones", "zone"),
    "circuits": ("circuits", "circuit"),
    "backup": ("backup", "backup node", "backup parent"),
    "hourly_cost": ("hourly cost", "cost per hour"),
    "shares": ("shares",),
    "max_wait_minutes": ("max wait minutes",),
}
_SHARES = list(_TITLES).index("shares")
_WHOLE_NUMBER = re.compile(r"(\d+|[1-9]\d{0,2}(?:(?:,\d\d)*[,.\s'\u2019_]\d{3})+)(?:[.,]00?)?")
_SCIENTIFIC = re.compile(r"\d(\.\d+)?[Ee]\+?0?\d")
_AMOUNT = re.compile(r"(\d+|[1-9]\d{0,2}(?:,\d\d)*([,.\s'\u2019_])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d*))?")
_CURRENCY = re.compile(r"^(?:[A-Z]{3}|[A-Z]{0,2}[$\xa3\xa5\u20a0-\u20bf])\s*|\s*(?:[A-Z]{3}|[$\xa3\xa5\u20a0-\u20bf])$")
_MINUTES = re.compile(r"\s*min(ute)?s?\.?$", re.IGNORECASE)
_SPACED_NUMBER = re.compile(r"(?<![^\s,;|])[^\W\d_]+ \d+(?![^\s,;|])")
_POWER_BACKUP = re.compile(r"y(es)?|no?|true|false|battery|generator|ups|[\d.]+ ?(h|hours?|min)", re.IGNORECASE)
_LISTED = re.compile(r"geo:[^\s;|]+|[^\s,;|]+", re.IGNORECASE)


log_warning: Warn = logging.getLogger(__name__).warning  # the daemon's log, or else standard error


def read_nodes(path: Path | str, columns: ColumnSettings | None = None, warn: Warn = log_warning) -> Topology:
    """Raises BadSetup with the line and the cause. `warn` gets a message for each ignored row or suspect column."""
    columns = columns or ColumnSettings()
    sheet = _open(Path(path), columns)
    _warn_of_lookalikes(sheet, columns, warn)
    nodes, lines = _rows(sheet, columns, warn)
    if nodes and is_total(nodes[-1].name) and nodes[-1].parent is None:
        nodes.pop()
    if not nodes:
        raise BadSetup(f"{path}: there is no node below the header")
    if not columns.backup and _backup_is_about_power(nodes):
        warn(f'{path}: the column `backup` names no node, so it is not read; set backup = "" under [columns]')
        nodes = [replace(node, backup=None) for node in nodes]
    try:
        return Topology(_with_links_as_listed(nodes))
    except BadNode as error:
        *earlier, line = [line for line, node in zip(lines, nodes, strict=False) if node.name == error.node]
        raise sheet.error(line, f"{error}, first on line {earlier[0]}" if earlier else str(error)) from None


def _open(path: Path, columns: ColumnSettings) -> Sheet:
    mapped = {column: title for column in _TITLES if (title := getattr(columns, column)) is not None}
    mapped |= {f"details: {title}": title for title in columns.details}
    sheet = Sheet(path, _TITLES | {column: (title,) for column, title in mapped.items()})
    for column, title in mapped.items():
        if title and column not in sheet.position:
            raise BadSetup(f"{path}: there is no column {title!r}, which the settings name under [columns]")
    if "node" not in sheet.position:
        raise BadSetup(f'{path}: there is no column `node`; add a header, or set node = "its title" under [columns]')
    return sheet


def _warn_of_lookalikes(sheet: Sheet, columns: ColumnSettings, warn: Warn) -> None:
    """Only warns, and reads none of these columns, since "Uplink" can also be a port or a speed."""
    read = set(sheet.position.values())
    unread = [title for position, title in enumerate(sheet.titles) if position not in read]
    missing = [column for column in _TITLES if column not in sheet.position and getattr(columns, column) is None]
    for title, column in lookalikes(unread, missing):
        warn(
            f"{sheet.path}: the column {shown(title)} is not read, and looks like `{column}`;"
            f' under [columns], set {column} = {shown(title)} to read it, or {column} = "" to leave it'
        )


def _rows(sheet: Sheet, columns: ColumnSettings, warn: Warn) -> tuple[list[Node], list[int]]:
    """The nodes, and the line of each."""
    roles: dict[str, Role] = {"": "", "region": "region", "cpe": "cpe"}
    roles |= {word.casefold(): role for word, role in columns.roles.items()}
    is_titled_as_inventory = plain(sheet.titles[sheet.position["node"]]) in map(plain, _INVENTORY_NAMES)
    has_own_roles = bool(columns.node or columns.role or columns.roles or is_titled_as_inventory)
    nodes: list[Node] = []
    lines, unnamed, spaced = [], [], None
    for line, cells in sheet.rows(*_TITLES, *(f"details: {title}" for title in columns.details)):
        if not cells[0]:  # an inventory lists patch panels and blanking plates too
            unnamed.append(line)
            continue
        if len(nodes) == MAX_NODES:
            raise sheet.error(line, f"there are more than {MAX_NODES:,} nodes, which is the limit")
        try:
            nodes.append(_node(cells, columns.details, roles, has_own_roles))
        except ValueError as error:
            raise sheet.error(line, str(error)) from None
        lines.append(line)
        # "Cable 1" and "Cable 2" would share the name "cable".
        if cells[_SHARES] and not spaced and (spaced := _SPACED_NUMBER.search(cells[_SHARES])):
            typed, joined = shown(spaced[0]), shown(spaced[0].replace(" ", "-"))
            warn(f"{sheet.path}, line {line}: in `shares`, {typed} is two names; if it is one, write {joined}")
    for line in unnamed[:_LINES_SHOWN]:
        warn(f"{sheet.path}, line {line}: the row has no node name, so it is left out")
    if len(unnamed) > _LINES_SHOWN:
        warn(f"{sheet.path}: {len(unnamed) - _LINES_SHOWN:,} more rows have no node name, and are left out")
    return nodes, lines


def _node(cells: list[str], detail_titles: Sequence[str], roles: dict[str, Role], has_own_roles: bool) -> Node:
    """The cells are in the order of _TITLES, and then the details. Raises ValueError."""
    name, parent, subscribers, plant, role, hosts, zones, circuits, backup, cost, shares, wait, *details = cells
    if len(name) > MAX_NAME_LENGTH or "\n" in name:
        raise ValueError(f"a node's name is one line of at most {MAX_NAME_LENGTH} characters")
    if (role := _filled(role).casefold()) not in roles and not has_own_roles:
        raise ValueError(f"the role {shown(role)} is neither `region` nor `cpe`; see `roles` under [columns]")
    return Node(
        name=name,
        parent=intern(parent) or None,
        subscribers=_count(subscribers),
        plant=intern(_filled(plant).casefold()),
        role=roles.get(role, ""),
        hosts=_names(hosts),
        zones=_names(zones),
        circuits=_names(circuits),
        details=tuple(pair for pair in zip(detail_titles, details, strict=True) if pair[1]) if details else (),
        backup=backup or None,
        hourly_cost=_amount(cost, "hourly_cost", _CURRENCY) if cost else None,
        shares=_names(shares.casefold()),
        max_wait_minutes=_amount(wait, "max_wait_minutes", _MINUTES, "a number of minutes") if wait else None,
    )


def _backup_is_about_power(nodes: list[Node]) -> bool:
    """Inventories also use that title for whether a site has batteries."""
    cells = {node.backup for node in nodes if node.backup and _filled(node.backup)}
    return bool(cells) and all(map(_POWER_BACKUP.fullmatch, cells)) and cells.isdisjoint(node.name for node in nodes)


def _filled(cell: str) -> str:
    return "" if not cell or is_blank(cell) else cell


def _names(cell: str) -> tuple[str, ...]:
    return tuple(_LISTED.findall(cell)) if _filled(cell) else ()


def _count(cell: str) -> int | None:
    """The count is a whole number, so a mark before three digits can only separate thousands."""
    if not cell.isdecimal():
        if not _filled(cell):
            return None
        if _SCIENTIFIC.fullmatch(cell):
            cell = f"{float(cell):.2f}"
        if not (match := _WHOLE_NUMBER.fullmatch(cell)):
            raise ValueError(f"`subscribers` is {shown(cell)}, which is not a whole number of 0 or more")
        cell = re.sub(r"\D", "", match[1])
    if len(cell) > 20 or (count := int(cell)) > MAX_SUBSCRIBERS:
        raise ValueError(f"`subscribers` is {shown(cell)}, and the limit is {MAX_SUBSCRIBERS:,}")
    return count


def _amount(cell: str, column: str, unit: re.Pattern[str], kind: str = "an amount of 0 or more") -> float | None:
    """Money and minutes have at most two decimals, so here too a mark before three digits separates thousands."""
    if not _filled(cell):
        return None
    text = unit.sub("", cell[:40])
    if _SCIENTIFIC.fullmatch(text):
        text = f"{float(text):.2f}"
    if _WHOLE_NUMBER.fullmatch(text) and not re.search(r"[.,]00?$", text):
        text = re.sub(r"\D", "", text)
    if not (match := _AMOUNT.fullmatch(text)):
        raise ValueError(f"`{column}` is {shown(cell)}, which is not {kind}")
    if (amount := float(re.sub(r"\D", "", match[1]) + f".{match[3] or 0}")) > MAX_HOURLY_COST:
        raise ValueError(f"`{column}` is {shown(cell)}, and the limit is {MAX_HOURLY_COST:,.0f}")
    return amount


def _with_links_as_listed(nodes: list[Node]) -> list[Node]:
    """Corrects parents and backups that are typed in another letter case, or as a dash for none."""
    names = {node.name for node in nodes}
    unknown = {link for node in nodes for link in (node.parent, node.backup) if link and link not in names}
    if not unknown:
        return nodes
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(name.casefold(), []).append(name)
    meant: dict[str | None, str | None] = {stray: None for stray in unknown if not _filled(stray)}
    meant |= {stray: found[0] for stray in unknown if len(found := spellings.get(stray.casefold(), [])) == 1}
    return [
        replace(node, parent=meant.get(node.parent, node.parent), backup=meant.get(node.backup, node.backup))
        for node in nodes
    ]
