"""Fetches the records of a NetBox."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

import aiohttp
import msgspec
from yarl import URL

from truckroll.inputs.common import http
from truckroll.inputs.common.parsed import Unreadable
from truckroll.inputs.netbox import records

T = TypeVar("T")
Record = TypeVar("Record", bound=records.Record)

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
        self._session, self._remarks = session, list[str]()
        self._headers = {"Accept": "application/json"}
        if token:
            scheme = "" if " " in token else "Bearer " if token.startswith("nbt_") else "Token "
            self._headers["Authorization"] = scheme + token

    async def inventory(self) -> records.Inventory:
        devices = _by_id(await self._list("dcim/devices/", records.Device, exclude="config_context"))
        interfaces = _by_id(await self._list("dcim/interfaces/", records.Interface, cabled="true"))
        interfaces |= _by_id(await self._list("dcim/interfaces/", records.Interface, kind="wireless"))
        circuits = _by_id(await self._if_allowed("circuits/circuits/", records.Circuit))
        ends, virtual, lans = [], {}, {}
        if any(each.provider_networks for each in interfaces.values()):
            guess = "all the devices on a provider's network are taken to reach each other"
            ends = await self._if_allowed("circuits/virtual-circuit-terminations/", records.VirtualEnd, guess)
        if ends:
            virtual = _by_id(await self._if_allowed("circuits/virtual-circuits/", records.VirtualCircuit))
        if any(each.wireless_lans for each in interfaces.values()):
            lans = _by_id(await self._if_allowed("wireless/wireless-lans/", records.WirelessLan))
        traces = await self._traces(interfaces.values()) if circuits else {}
        return records.Inventory(devices, interfaces, traces, circuits, virtual, ends, lans, self._remarks)

    async def _if_allowed(self, path: str, kind: type[T], otherwise: str = "each is taken to be active") -> list[T]:
        try:
            return await self._list(path, kind)
        except _Refused:
            self._remarks.append(f"The token may not view {path.split('/')[1].replace('-', ' ')}, so {otherwise}.")
        except _NotFound:  # an older release has no such list
            pass
        return []

    async def _traces(self, interfaces: Iterable[records.Interface]) -> dict[int, list[records.Hop]]:
        """An interface itself names only the nearest circuit, and none that is behind a patch panel."""
        traces = {}
        for each in interfaces:
            if each.is_usable and each.link_peers_type in _PASS_THROUGH_TYPES:
                with suppress(_NotFound):  # deleted since it was listed
                    trace = await self._get(self._api / f"dcim/interfaces/{each.id}/trace/")
                    traces[each.id] = _decode(trace, list[records.Hop])
        return traces

    async def _list(self, path: str, kind: type[T], /, **filters: str) -> list[T]:
        """Uses only the query of `next`. Behind a proxy that link names the wrong server, which would get the token."""
        url, seen, found = (self._api / path).with_query(limit="1000", **filters), set(), []
        while url not in seen:
            seen.add(url)
            page = _decode(await self._get(url), _Listing)
            found += [_decode(entry, kind) for entry in page.results]
            if not page.next:
                return found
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


def _by_id(found: list[Record]) -> dict[int, Record]:
    return {each.id: each for each in found}


def _decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"its answer is not that of a NetBox API: {str(error)[:200]}") from None
