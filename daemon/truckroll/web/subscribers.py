"""Looks up a subscriber for the call centre, and exports an incident's accounts. Both use the table's latest file."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated

from aiohttp import web
from msgspec import Meta

from truckroll.decisions import Dispatch, Outage, names_in
from truckroll.errors import BadSetup
from truckroll.inputs.common.directory import Directory
from truckroll.inputs.common.parsed import shown
from truckroll.inputs.tables.subscribers import Subscribers, canonical
from truckroll.outputs.spreadsheet import as_csv
from truckroll.settings.sources import CallSettings
from truckroll.store.report import as_of
from truckroll.topology import Topology
from truckroll.web.auth import person_of
from truckroll.web.cache import CACHE
from truckroll.web.common import BACKEND, Parameters, Refusal, download, read_query, reply, time_zone
from truckroll.web.upstream import UpstreamIndex

routes = web.RouteTableDef()

_RECENT_SECONDS, _RECENT_SHOWN = 30 * 86_400, 10


class Table(Subscribers):
    """Also keeps each account as the table spells it, which is how the billing system knows it. Raises BadSetup."""

    def __init__(self, topology: Topology, settings: CallSettings) -> None:
        self.accounts: defaultdict[str, dict[str, None]] = defaultdict(dict)  # by node
        self.spellings: dict[str | None, str] = {}  # by canonical name
        super().__init__(Directory(topology), settings)

    def _add(self, node: str, spellings: list[str]) -> None:
        super()._add(node, spellings)
        for account in spellings[:1]:
            self.accounts[node][account] = None
            self.spellings[canonical(account, self._country)] = account


class Tables:
    """Reads the file again once it, or the node table, has changed."""

    def __init__(self) -> None:
        self._reading = asyncio.Lock()
        self._kept: tuple[object, Table] | None = None

    async def current(self, topology: Topology, settings: CallSettings) -> Table:
        if settings.subscribers is None:
            raise Refusal(404, "there is no subscriber table; name one as calls.subscribers")
        async with self._reading:
            try:
                version = (status := settings.subscribers.stat()).st_mtime_ns, status.st_size, topology, settings
                if self._kept is None or self._kept[0] != version:
                    self._kept = version, await asyncio.to_thread(Table, topology, settings)
            except (OSError, BadSetup) as error:
                raise Refusal(409, f"the subscriber table cannot be used: {error}") from None
            return self._kept[1]


TABLES = web.AppKey("subscriber tables", Tables)


class _Question(Parameters, kw_only=True):
    q: Annotated[str, Meta(min_length=1, max_length=256)]


@routes.get("/api/subscriber")
async def look_up(request: web.Request) -> web.Response:
    typed, backend = read_query(request, _Question).q, request.app[BACKEND]
    table = await _table(request)
    if (found := table.find(typed)) is None:
        raise Refusal(404, "the subscriber table has no such account or phone number")
    account, node, view = table.spellings.get(found[0], found[0]), found[1], backend.view()
    if node is None:
        raise Refusal(409, "that is listed at several nodes, so ask for the account of one site")
    upstream, lately = request.app[CACHE].per_table(view, UpstreamIndex).of(node), backend.now() - _RECENT_SECONDS
    nearby = backend.store.outages.latest(node=upstream.sites)
    had = [as_of(it, backend.now()) for it in nearby if upstream.was_out_in(it)]
    outage = min((it for it in had if it.end is None), key=lambda it: (it.partial, it.start), default=None)

    def is_for_it(job: Dispatch) -> bool:
        if outage is None:
            return job.to is None and not upstream.above.isdisjoint(names_in(job))
        # After a node has been split off a job, its outage still lists that job.
        return job.id in outage.decisions and bool(outage.to or outage.node in names_in(job))

    jobs = [each for each in view.open_decisions() if isinstance(each, Dispatch) and is_for_it(each)]
    job = max(jobs, key=lambda each: (each.acknowledged, each.urgency != "scheduled"), default=None)
    earlier = [it for it in had if it.end and it.end.timestamp() > lately][:_RECENT_SHOWN]
    answer = {"account": account, "node": node, "outage": outage, "dispatch": job}
    return reply({**answer, "crew_on_it": bool(job and job.acknowledged), "earlier": earlier})


@routes.get("/api/incidents/{incident}/accounts")
async def export_accounts(request: web.Request) -> web.Response:
    backend, incident = request.app[BACKEND], request.match_info["incident"]
    if (person := person_of(request)) and person.role == "viewer":
        raise Refusal(403, "a viewer may not export accounts")
    if not (outages := backend.store.outages.latest(incident=incident)):
        raise Refusal(404, f"no outage is on record for the incident {shown(incident)}")
    table, index = await _table(request), request.app[CACHE].per_table(backend.view(), UpstreamIndex)
    titles, rows = ("account", "node", "start", "end", "out"), _affected(table, index, outages)
    return download("accounts.csv", await asyncio.to_thread(as_csv, titles, rows, time_zone(request)))


def _affected(table: Table, index: UpstreamIndex, outages: list[Outage]) -> Iterator[tuple[object, ...]]:
    """Each account once, with the latest of the outages that reached it."""
    by_name = defaultdict[str, list[Outage]](list)
    for outage in outages:
        for name in (outage.node, *outage.cut_off):
            by_name[name].append(outage)
    for node, accounts in table.accounts.items():
        upstream = index.of(node)
        had = (it for name in upstream.above for it in by_name.get(name, ()) if upstream.was_out_in(it))
        if last := max(had, key=lambda it: (it.end is None, it.start), default=None):
            yield from ((each, node, last.start, last.end, "some" if last.partial else "all") for each in accounts)


async def _table(request: web.Request) -> Table:
    backend = request.app[BACKEND]
    return await request.app[TABLES].current(backend.view().topology, backend.settings.calls)
