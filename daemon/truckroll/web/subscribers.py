"""The call centre's question, and the accounts of an incident. Both go by the subscriber table as it is just now."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from aiohttp import web
from msgspec import Meta

from truckroll.decisions import Dispatch, Outage, names_in
from truckroll.errors import BadSetup
from truckroll.inputs.common.directory import Directory
from truckroll.inputs.common.parsed import shown
from truckroll.inputs.tables.sheet import Sheet
from truckroll.inputs.tables.subscribers import ACCOUNT_TITLES, NODE_TITLES, PHONE_TITLES, Subscribers, canonical
from truckroll.outputs.spreadsheet import as_csv
from truckroll.settings.sources import CallSettings
from truckroll.store.report import as_of
from truckroll.topology import Topology
from truckroll.web.common import BACKEND, Asked, download, read_query, refusal, reply
from truckroll.web.people import person_of
from truckroll.web.reach import Reaches
from truckroll.web.sharing import SHARED

routes = web.RouteTableDef()

_RECENT_SECONDS, _RECENT_SHOWN = 30 * 86_400, 10


class Table:
    """Each account as the table spells it, which is how the billing system knows it. Raises BadSetup."""

    def __init__(self, topology: Topology, settings: CallSettings) -> None:
        assert settings.subscribers is not None
        directory, columns = Directory(topology), settings.columns
        self._subscribers, self._country = Subscribers(directory, settings), settings.country
        titles = {
            "node": (columns.node or "", *NODE_TITLES),
            "account": (columns.account or "", *ACCOUNT_TITLES),
            "login": (columns.username or "", "username", "login"),
            "phone": (columns.phone or "", *PHONE_TITLES),
        }
        self.accounts: defaultdict[str, dict[str, None]] = defaultdict(dict)  # by node
        self._spellings: dict[str | None, str] = {}
        for _, (name, *spellings) in Sheet(settings.subscribers, titles).rows(*titles):
            if (node := directory.node(name)) and (account := next(filter(None, spellings), None)):
                self.accounts[node][account] = None
                self._spellings[canonical(account, self._country)] = account

    def find(self, typed: str) -> tuple[str, str | None] | None:
        found = self._subscribers.find(typed)
        return found and (self._spellings.get(found[0], found[0]), found[1])


class Tables:
    """Reads the file again once it, or the node table, has changed."""

    def __init__(self) -> None:
        self._reading = asyncio.Lock()
        self._kept: tuple[object, Table] | None = None

    async def current(self, topology: Topology, settings: CallSettings) -> Table:
        if settings.subscribers is None:
            raise refusal(web.HTTPNotFound, "there is no subscriber table; name one as calls.subscribers")
        async with self._reading:
            try:
                version = (status := settings.subscribers.stat()).st_mtime_ns, status.st_size, topology, settings
                if self._kept is None or self._kept[0] != version:
                    self._kept = version, await asyncio.to_thread(Table, topology, settings)
            except (OSError, BadSetup) as error:
                raise refusal(web.HTTPConflict, f"the subscriber table cannot be used: {error}") from None
            return self._kept[1]


TABLES = web.AppKey("subscriber tables", Tables)


class _Question(Asked, kw_only=True):
    q: Annotated[str, Meta(min_length=1, max_length=256)]


@routes.get("/api/subscriber")
async def look_up(request: web.Request) -> web.Response:
    typed, backend = read_query(request, _Question).q, request.app[BACKEND]
    if (found := (await _table(request)).find(typed)) is None:
        raise refusal(web.HTTPNotFound, "the subscriber table has no such account or phone number")
    (account, node), view = found, backend.view()
    if node is None:
        raise refusal(web.HTTPConflict, "that is listed at several nodes, so ask for the account of one site")
    reach, lately = request.app[SHARED].each_table(view, Reaches).of(node), backend.now() - _RECENT_SECONDS
    had = [as_of(it, backend.now()) for it in backend.store.outages.latest(node=reach.sites) if reach.was_out_in(it)]
    outage = min((it for it in had if it.end is None), key=lambda it: (it.partial, it.start), default=None)

    def is_for_it(job: Dispatch) -> bool:
        if outage is None:
            return job.to is None and not reach.above.isdisjoint(names_in(job))
        return job.id in outage.decisions and bool(outage.to or outage.node in names_in(job))  # or it was split off

    jobs = [each for each in view.open_decisions() if isinstance(each, Dispatch) and is_for_it(each)]
    job = max(jobs, key=lambda each: (each.acknowledged, each.urgency != "scheduled"), default=None)
    answer: dict[str, Any] = {"account": account, "node": node, "outage": outage, "dispatch": job}
    answer["crew_on_it"] = bool(job and job.acknowledged)
    answer["earlier"] = [it for it in had if it.end and it.end.timestamp() > lately][:_RECENT_SHOWN]
    return reply(answer)


@routes.get("/api/incidents/{incident}/accounts")
async def export_accounts(request: web.Request) -> web.Response:
    backend, incident = request.app[BACKEND], request.match_info["incident"]
    if (person := person_of(request)) and person.role == "viewer":
        raise refusal(web.HTTPForbidden, "a viewer may not export accounts")
    if not (outages := backend.store.outages.latest(incident=incident)):
        raise refusal(web.HTTPNotFound, f"no outage is on record for the incident {shown(incident)}")
    table, reaches = await _table(request), request.app[SHARED].each_table(backend.view(), Reaches)
    rows = _affected(table, reaches, outages)
    titles, zone = ("account", "node", "start", "end", "out"), ZoneInfo(backend.settings.timezone)
    return download("accounts.csv", await asyncio.to_thread(as_csv, titles, rows, zone))


def _affected(table: Table, reaches: Reaches, outages: list[Outage]) -> Iterator[tuple[object, ...]]:
    """Each account once, with the latest of the outages that reached it."""
    by_name = defaultdict[str, list[Outage]](list)
    for outage in outages:
        for name in (outage.node, *outage.cut_off):
            by_name[name].append(outage)
    for node, accounts in table.accounts.items():
        reach = reaches.of(node)
        had = (it for name in reach.above for it in by_name.get(name, ()) if reach.was_out_in(it))
        if last := max(had, key=lambda it: (it.end is None, it.start), default=None):
            yield from ((each, node, last.start, last.end, "some" if last.partial else "all") for each in accounts)


async def _table(request: web.Request) -> Table:
    backend = request.app[BACKEND]
    return await request.app[TABLES].current(backend.view().topology, backend.settings.calls)
