"""How the console's routes page, and find the node that a request names."""

from collections.abc import Sequence
from typing import Annotated, Generic, TypeVar

from aiohttp import web
from msgspec import Meta, Struct

from truckroll.engine.view import View
from truckroll.inputs.common.parsed import shown
from truckroll.web.common import Asked, refusal
from truckroll.web.console.search import Index
from truckroll.web.sharing import Shared

Item = TypeVar("Item")


class Paging(Asked, kw_only=True):
    offset: Annotated[int, Meta(ge=0, le=1 << 31)] = 0
    limit: Annotated[int, Meta(ge=1, le=500)] = 50

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.limit)

    def of(self, items: Sequence[Item]) -> "Page[Item]":
        return Page(len(items), list(items[self.span]))


class Page(Struct, Generic[Item]):
    total: int
    items: list[Item]


def find_node(view: View, shared: Shared, name: str) -> int:
    """By its name, or by anything else that a search would match exactly and at no other node."""
    known = view.topology.index
    found = [known[name]] if name in known else shared.each_table(view, Index).exactly(name)
    if not found:
        raise refusal(web.HTTPNotFound, f"there is no node {shown(name)}")
    if len(found) > 1:
        some = ", ".join(view.topology.names[node] for node in found[:3])
        raise refusal(web.HTTPBadRequest, f"{shown(name)} fits {len(found):,} nodes, such as {some}; give one's name")
    return found[0]
