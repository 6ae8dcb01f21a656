"""The `offset` and `limit` of the console's lists."""

from collections.abc import Sequence
from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct

from truckroll.web.common import Parameters

Item = TypeVar("Item")


class Paging(Parameters, kw_only=True):
    offset: Annotated[int, Meta(ge=0, le=1 << 31)] = 0
    limit: Annotated[int, Meta(ge=1, le=500)] = 50

    @property
    def indices(self) -> slice:
        return slice(self.offset, self.offset + self.limit)

    def of(self, items: Sequence[Item]) -> "Page[Item]":
        return Page(len(items), list(items[self.indices]))


class Page(Struct, Generic[Item]):
    total: int
    items: list[Item]
