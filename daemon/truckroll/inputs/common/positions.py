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
    """A source's `state`. It starts as it was last committed under `name`, or else as `empty`."""

    def __init__(self, positions: Positions, name: str, empty: T) -> None:
        self._name, self._lock = name, asyncio.Lock()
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

    async def commit(self, submit: Submit, parsed: Parsed | None = None) -> None:
        """Commits the events together with the present `state`. A lock keeps positions in the order of their events."""
        position, parsed = self.position(), parsed or Parsed()
        async with self._lock:
            if position != self._committed:
                await submit(replace(parsed, positions=position))
                self._committed = position
            elif parsed.events or parsed.problems:
                await submit(parsed)
