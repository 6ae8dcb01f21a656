"""Finds nodes by anything that the table says of them, whatever the case or the accents."""

import re
import unicodedata
from collections.abc import Iterator

from truckroll.engine.view import View
from truckroll.inputs.common.parsed import shown
from truckroll.topology import Node
from truckroll.web.cache import Cache
from truckroll.web.common import Refusal

_ACCENTS = re.compile("[\u0300-\u036f]")
_PREFIX_LENGTH = re.compile(r"^(\d+(?:\.\d+){3}|[\da-f]*:[\da-f]*:[\da-f:.]*)/\d+$", re.IGNORECASE)
# Unicode does not decompose these letters, but people who lack their keys type the plain ones.
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})


def _fold(text: str) -> str:
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold())).translate(_PLAIN_LETTERS)
    return " ".join(text.lower().split())


def _cells(node: Node) -> Iterator[tuple[str, str]]:
    """Each column and its text. An inventory adds a prefix length to an address, and nobody types that."""
    yield "node", node.name
    yield from (("host", _PREFIX_LENGTH.sub(r"\1", host)) for host in node.hosts)
    yield from (("circuit", circuit) for circuit in node.circuits)
    yield from node.details


class Index:
    def __init__(self, view: View) -> None:
        self._nodes, self._numbers = view.topology.nodes, view.topology.index
        self._texts = ["".join(f"\n{_fold(text)}\n" for _, text in _cells(node)) for node in self._nodes]

    def containing(self, typed: str) -> list[int]:
        """The nodes that have every word somewhere."""
        found = list(range(len(self._texts)))
        for word in set(_fold(typed).split()):
            found = [node for node in found if word in self._texts[node]]
        return found

    def exactly(self, typed: str) -> list[int]:
        """The nodes of that name, or else those with a cell that says just that."""
        if typed.strip() in self._numbers:
            return [self._numbers[typed.strip()]]
        cell = f"\n{_fold(typed)}\n"
        found = [node for node, text in enumerate(self._texts) if cell in text] if cell.strip() else []
        return [node for node in found if self._texts[node].startswith(cell)] or found

    def matched(self, node: int, typed: str) -> list[str]:
        """The cells, other than its name, in which a word was found."""
        words, (_, *cells) = _fold(typed).split(), _cells(self._nodes[node])
        return [f"{column}: {text}" for column, text in cells if any(word in _fold(text) for word in words)]


def find_node(view: View, cache: Cache, name: str) -> int:
    """The node of this name, or else the only one that a search for it matches exactly."""
    known = view.topology.index
    found = [known[name]] if name in known else cache.per_table(view, Index).exactly(name)
    if not found:
        raise Refusal(404, f"there is no node {shown(name)}")
    if len(found) > 1:
        some = ", ".join(view.topology.names[node] for node in found[:3])
        raise Refusal(400, f"{shown(name)} fits {len(found):,} nodes, such as {some}; give one's name")
    return found[0]
