"""Reads a stretch of the past from all servers, as one stream in time order. Times are Unix milliseconds."""

import asyncio
from collections.abc import AsyncIterator, Callable

from truckroll.backoff import Backoff
from truckroll.errors import Failure
from truckroll.events import utc
from truckroll.inputs.common.http import session
from truckroll.inputs.prometheus.reader import Progress, no_results_message, open_readers, read_until, server_error
from truckroll.inputs.translator import Translator

_RETRIES, _BACKOFF = 2, Backoff(first=2, longest=4)


def stamp(moment: int) -> str:
    return f"{utc(moment // 1000):%Y-%m-%dT%H:%M:%SZ}"


async def read_history(
    translator: Translator, start: int, end: int, step: int, remark: Callable[[str], None]
) -> AsyncIterator[Progress]:
    """Raises Failure where it cannot go on, and at the end if an answer was partial or all were empty."""
    reached, failures, gaps = start, 0, dict[str, str]()
    async with session() as http:
        servers = {each.name: open_readers(each, translator, http) for each in translator.settings.prometheus}
        readers = [reader for each in servers.values() for reader in each]
        for reader in readers:
            reader.position = start
        while True:
            async for page in read_until(readers, end, step, together=True):
                for name in (reader.server for reader in readers if reader.warning):
                    gaps.setdefault(name, f"{name}: {server_error(servers[name])}; first after {stamp(reached)}")
                reached, failures = page.reached, 0
                yield page
            if reached == end:
                break
            if reached == start or failures == _RETRIES:
                name = next(reader.server for reader in readers if reader.error)
                rest = f"; go on with --since {stamp(reached)}" if reached > start else ""
                raise Failure(f"{name}: {server_error(servers[name])}{rest}")
            await asyncio.sleep(_BACKOFF.seconds(failures + 1))  # a long import should outlive a moment's failure
            failures += 1
    messages = [f"{name}: {message}" for name, each in servers.items() if (message := no_results_message(each))]
    if gaps or not any(reader.has_results for reader in readers):
        raise Failure("\n".join(gaps.values() or messages))
    for message in messages:
        remark(message)
