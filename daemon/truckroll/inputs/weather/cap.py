"""CAP 1.1 and 1.2 in XML: one alert, alerts inside an envelope, or an Atom feed with CAP's fields in its entries."""

from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from truckroll.inputs.parsed import Problem, Unreadable, shown
from truckroll.inputs.weather.alerts import Info, Message, references_in


def read(data: bytes) -> list[Message | Problem]:
    """Raises Unreadable."""
    root = _root(data)
    if alerts := list(root.iter("alert")):
        return [_message(alert, alert.findall("info")) for alert in alerts]
    if root.tag not in ("feed", "rss", "alerts"):
        raise Unreadable(f"it is XML with <{root.tag[:40]}> at the top, and no CAP alert")
    if _links(root):
        raise Unreadable("it is an index that only links to its alerts; set its address as a feed's `url`")
    return [_message(entry, [entry]) for entry in root.iter("entry") if entry.find("event") is not None]


def linked_alerts(data: bytes) -> list[str]:
    """The addresses in an Atom or RSS index that does not hold the alerts itself. Raises Unreadable."""
    return _links(_root(data))


def _root(data: bytes) -> Element:
    try:
        root: Element = fromstring(data)
    except DefusedXmlException:
        raise Unreadable("it declares XML entities, which CAP has no use for") from None
    except (ParseError, ValueError, LookupError) as error:
        raise Unreadable(f"it is not well-formed XML: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def _links(root: Element) -> list[str]:
    if root.tag not in ("feed", "rss") or root.find(".//event") is not None:
        return []
    addresses = []
    for entry in (*root.iter("entry"), *root.iter("item")):
        links = sorted(entry.findall("link"), key=lambda link: "cap" not in link.get("type", ""))
        if links and "no active" not in _text(entry, "title").lower():
            addresses.append(links[0].get("href") or (links[0].text or "").strip())
    return list(dict.fromkeys(filter(None, addresses)))


def _text(parent: Element, *tags: str) -> str:
    return next((text for tag in tags if (text := parent.findtext(tag, "").strip())), "")


def _texts(parent: Element, tag: str) -> list[str]:
    return [text for element in parent.iter(tag) if (text := (element.text or "").strip())]


def _message(alert: Element, infos: list[Element]) -> Message | Problem:
    identifier = _text(alert, "identifier", "id")
    where = f"alert {shown(identifier, 120)}"
    status, kind = _text(alert, "status"), _text(alert, "msgType", "message_type")
    if not (status and kind):
        return Problem("invalid", where, "it has no `status`, or no `msgType`")
    return Message(
        identifier=identifier,
        sent=_text(alert, "sent", "updated", "published"),
        status=status,
        type=kind,
        references=references_in(_text(alert, "references")),
        infos=list(map(_info, infos)),
    )


def _info(info: Element) -> Info:
    codes: dict[str, list[str]] = {}
    for name, value in (*_pairs(info, "parameter"), *_pairs(info, "eventCode")):
        codes.setdefault(name, []).append(value)
    return Info(
        event=_text(info, "event", "headline"),
        language=_text(info, "language"),
        categories=_texts(info, "category"),
        is_over="AllClear" in _texts(info, "responseType") or _text(info, "urgency") == "Past",
        onset=_text(info, "onset"),
        effective=_text(info, "effective"),
        ends="",
        expires=_text(info, "expires"),
        codes=codes,
        zones=[code for _, value in _pairs(info, "geocode") for code in value.split()],
        polygons=[_figures(polygon.split(), 2) for polygon in _texts(info, "polygon")],
        circles=_figures([",".join(circle.split()) for circle in _texts(info, "circle")], 3),
    )


def _pairs(info: Element, tag: str) -> Iterator[tuple[str, str]]:
    for element in info.iter(tag):
        for name, value in zip(element.findall("valueName"), element.findall("value"), strict=False):
            if value.text and value.text.strip():
                yield (name.text or "").strip(), value.text.strip()


def _figures(groups: list[str], size: int) -> list[Any]:
    """A shape that cannot be read is left out, since the area codes beside it may still match."""
    try:
        figures = [tuple(map(float, group.split(","))) for group in groups]
    except ValueError:
        return []
    return [group for group in figures if len(group) == size and all(abs(figure) < 1e5 for figure in group)]
