"""CAP 1.1 and 1.2 in XML: one alert, alerts inside an envelope, or an Atom feed with CAP's fields in its entries."""

import re
from collections.abc import Iterator
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from truckroll.inputs.common.parsed import Problem, Unreadable, shown
from truckroll.inputs.windows.weather.alerts import Info, Message, references_in

_CODE_IN_LINK = re.compile(r"[?&]geocode=(\w+):([\w.-]+)")  # where MeteoAlarm has the EMMA_ID of some countries
_GREEN = re.compile(
    r"^green\b(?! (bay|river|lake|mountain|valley|county))|\b(level|code|vigilance|nivel|aviso|allerta):? "
    r"(green|groen|verte?|verde)\b",
    re.IGNORECASE,
)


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


def linked_alerts(data: bytes) -> dict[str, str]:
    """The addresses in an index that does not hold its alerts, each with its entry's text. Raises Unreadable."""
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


def _links(root: Element) -> dict[str, str]:
    if root.tag not in ("feed", "rss") or root.find(".//event") is not None:
        return {}
    entries: dict[str, str] = {}
    for entry in (*root.iter("entry"), *root.iter("item")):
        links = sorted(entry.findall("link"), key=lambda link: "cap" not in link.get("type", ""))
        address = links and (links[0].get("href") or (links[0].text or "").strip())
        if address and "no active" not in _text(entry, "title").lower():
            entries[address] = entries.get(address, "") + "".join(entry.itertext())
    return entries


def _text(parent: Element, *tags: str) -> str:
    return next((text for tag in tags if (text := parent.findtext(tag, "").strip())), "")


def _texts(parent: Element, tag: str) -> list[str]:
    return [text for element in parent.iter(tag) if (text := (element.text or "").strip())]


def _message(alert: Element, infos: list[Element]) -> Message | Problem:
    identifier = _text(alert, "identifier", "id")
    status, kind = _text(alert, "status"), _text(alert, "msgType", "message_type")
    if not (status and kind):
        return Problem("invalid", f"alert {shown(identifier, 120)}", "it has no `status`, or no `msgType`")
    sent, references = _text(alert, "sent", "updated", "published"), references_in(_text(alert, "references"))
    return Message(identifier, sent, status, kind, references, list(map(_info, infos)))


def _info(info: Element) -> Info:
    codes: dict[str, list[str]] = {}
    for name, value in (*_pairs(info, "parameter"), *_pairs(info, "eventCode")):
        codes.setdefault(name, []).append(value)
    if any(_GREEN.search(_text(info, tag)) for tag in ("event", "title")):  # an Atom entry has its level in words only
        codes.setdefault("awareness_level", ["1; green"])
    linked = (found for link in info.iter("link") for found in _CODE_IN_LINK.findall(unquote(link.get("href", ""))))
    polygons = {text: _polygon(text) for text in _texts(info, "polygon")}
    circles = {text: _circle(text) for text in _texts(info, "circle")}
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
        geocodes=[(scheme, code) for scheme, value in (*_pairs(info, "geocode"), *linked) for code in value.split()],
        polygons=list(filter(None, polygons.values())),
        circles=list(filter(None, circles.values())),
        bad_shapes=[f"polygon {shown(text)}" for text, polygon in polygons.items() if not polygon]
        + [f"circle {shown(text)}" for text, circle in circles.items() if not circle],
    )


def _pairs(info: Element, tag: str) -> Iterator[tuple[str, str]]:
    for element in info.iter(tag):
        for name, value in zip(element.findall("valueName"), element.findall("value"), strict=False):
            if value.text and value.text.strip():
                yield (name.text or "").strip(), value.text.strip()


def _polygon(text: str) -> list[tuple[float, float]]:
    """Agencies put commas and spaces anywhere between the figures, and some add a height. Empty if it is no shape."""
    figures = _figures(text)
    step = 3 if all(point.strip(",").count(",") == 2 for point in text.split()) else 2
    points = list(zip(figures[::step], figures[1::step], strict=False))
    return points if len(points) >= 3 and not len(figures) % step and all(map(_is_on_earth, points)) else []


def _circle(text: str) -> tuple[float, float, float] | None:
    match _figures(text):
        case [latitude, longitude, radius] if _is_on_earth((latitude, longitude)) and radius >= 0:
            return latitude, longitude, radius
    return None


def _figures(text: str) -> list[float]:
    try:
        return list(map(float, text.replace(",", " ").replace(";", " ").split()))
    except ValueError:
        return []


def _is_on_earth(point: tuple[float, float]) -> bool:
    return abs(point[0]) <= 90 and abs(point[1]) <= 360
