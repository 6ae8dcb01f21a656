"""Fetches the records of a NetBox."""

import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TypeVar

import aiohttp
import msgspec
from yarl import URL

from truckroll.inputs.common import http
from truckroll.inputs.common.parsed import Unreadable
from truckroll.inputs.netbox.records import (
    Circuit,
    Device,
    Hop,
    Interface,
    Inventory,
    VirtualCircuit,
    VirtualEnd,
    WirelessLan,
)

T = TypeVar("T")

_TIMEOUT_SECONDS = 120
_UNAUTHORIZED = "it refuses the request; set NETBOX_TOKEN to a token that may view devices and interfaces"
_PASS_THROUGH_TYPES = ("dcim.frontport", "dcim.rearport", "circuits.circuittermination")


class _Listing(msgspec.Struct):
    results: list[msgspec.Raw]
    next: str | None = None


class _Refused(Unreadable):
    pass


class _NotFound(Unreadable):
    pass


class NetBox:
    """Its methods raise Unreadable."""

    def __init__(self, url: URL, token: str | None, session: aiohttp.ClientSession) -> None:
        self._api = url.with_path(re.sub(r"(/api)?/*$", "/api", url.path, count=1))
        self._session = session
        self._headers = {"Accept": "application/json"}
        if token:
            scheme = "" if " " in token else "Bearer " if token.startswith("nbt_") else "Token "
            self._headers["Authorization"] = scheme + token

    async def inventory(self) -> Inventory:
        devices = {each.id: each async for each in self._list("dcim/devices/", Device, exclude="config_context")}
        interfaces = {each.id: each async for each in self._list("dcim/interfaces/", Interface, cabled="true")}
        interfaces |= {each.id: each async for each in self._list("dcim/interfaces/", Interface, kind="wireless")}
        found = Inventory(devices, interfaces, {}, {}, {}, [], {}, [])

        async def if_allowed(path: str, kind: type[T], otherwise: str = "each is taken to be active") -> list[T]:
            try:
                return [each async for each in self._list(path, kind)]
            except _Refused:
                found.remarks.append(f"The token may not view {path.split('/')[1].replace('-', ' ')}, so {otherwise}.")
            except _NotFound:  # from an older release
                pass
            return []

        found.circuits.update((each.id, each) for each in await if_allowed("circuits/circuits/", Circuit))
        if any(each.provider_networks for each in interfaces.values()):
            guess = "all the devices on a provider's network are taken to reach each other"
            found.virtual_ends.extend(await if_allowed("circuits/virtual-circuit-terminations/", VirtualEnd, guess))
        if found.virtual_ends:
            virtual = await if_allowed("circuits/virtual-circuits/", VirtualCircuit)
            found.virtual_circuits.update((each.id, each) for each in virtual)
        if any(each.wireless_lans for each in interfaces.values()):
            lans = await if_allowed("wireless/wireless-lans/", WirelessLan)
            found.wireless_lans.update((each.id, each) for each in lans)
        # An interface names only the nearest circuit, and none that is behind a patch panel.
        for each in interfaces.values() if found.circuits else ():
            if each.is_usable and each.link_peers_type in _PASS_THROUGH_TYPES:
                with suppress(_NotFound):  # deleted since it was listed
                    trace = await self._get(self._api / f"dcim/interfaces/{each.id}/trace/")
                    found.traces[each.id] = _decode(trace, list[Hop])
        return found

    async def _list(self, path: str, kind: type[T], /, **filters: str) -> AsyncIterator[T]:
        """Of `next` only the query is used: behind a proxy it names the wrong server, and the token would go there."""
        url, seen = (self._api / path).with_query(limit="1000", **filters), set()
        while url not in seen:
            seen.add(url)
            page = _decode(await self._get(url), _Listing)
            for entry in page.results:
                yield _decode(entry, kind)
            if not page.next:
                return
            url = url.with_query(URL(page.next).query)
        raise Unreadable(f"its pages of {path} lead round in a circle")

    async def _get(self, url: URL) -> bytes:
        status, body = await http.get(self._session, url, self._headers, _TIMEOUT_SECONDS)
        if status in (401, 403):
            raise _Refused(f"{_UNAUTHORIZED} (status {status})")
        if status == 404:
            raise _NotFound("there is no NetBox API at this address (status 404)")
        if status != 200:
            raise Unreadable(f"it answered {url.path} with status {status}")
        return body


def _decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"its answer is not that of a NetBox API: {str(error)[:200]}") from None
