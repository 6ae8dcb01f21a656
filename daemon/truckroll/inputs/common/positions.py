"""A source's position: what it needs to carry on after a restart. It is committed with the events that led to it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Generic, TypeVar

import msgspec
from msgspec.structs import replace

from truckroll.errors import Failure
from truckroll.inputs.common.parsed import Parsed

T = TypeVar("T")
Positions = Mapping[str, bytes]  # by source, as they were last committed
Submit = Callable[[Parsed], Awaitable[object]]  # returns once it is committed


class Saved(Generic[T]):
    """`state` as it was last committed under `name`, or `empty`."""

    def __init__(self, positions: Positions, name: str, empty: T) -> None:
        self._name, self._turn = name, asyncio.Lock()
        try:
            self.state = msgspec.json.decode(positions[name], type=type(empty)) if name in positions else empty
        except ValueError as error:
            raise Failure(
                f"the stored position of the source {name} cannot be read ({error});"
                " delete its row of the table `positions` to start without it"
            ) from None
        self._committed = self.position()

    def position(self) -> dict[str, bytes]:
        return {self._name: msgspec.json.encode(self.state)}

    async def commit(self, submit: Submit, news: Parsed | None = None) -> None:
        """Call as soon as `state` has taken the news in. Calls take turns, so no position overtakes its events."""
        position, news = self.position(), news or Parsed()
        async with self._turn:
            if position != self._committed:
                await submit(replace(news, positions=position))
                self._committed = position
            elif news.events or news.problems:
                await submit(news)
