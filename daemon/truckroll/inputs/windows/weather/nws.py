"""The alerts of api.weather.gov, in GeoJSON or JSON-LD."""

from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from truckroll.inputs.common.parsed import BAD_JSON, MAX_RECORDS, Problem, Unreadable
from truckroll.inputs.windows.weather.alerts import Info, Message, references_in


class _Reference(Struct):
    identifier: str
    sent: str = ""


class _Properties(Struct, rename="camel"):
    id: str
    sent: str
    status: str
    message_type: str
    event: str | None = None
    category: str | None = None
    urgency: str | None = None
    response: str | None = None
    onset: str | None = None
    effective: str | None = None
    ends: str | None = None
    expires: str | None = None
    references: list[_Reference | str] | None = None
    geocode: dict[str, list[str]] | None = None
    parameters: dict[str, list[Any]] | None = None


class _Geometry(Struct):
    type: str = ""
    coordinates: Raw = Raw(b"[]")
    geometries: list["_Geometry"] = []


class _Feature(Struct):
    properties: _Properties
    geometry: _Geometry | None = None


class _Pagination(Struct):
    next: str | None = None


class _Collection(Struct):
    pagination: _Pagination | None = None
    features: list[Raw] | None = None
    graph: list[Raw] | None = field(default=None, name="@graph")
    properties: Raw = Raw()


def read(data: bytes) -> list[Message | Problem]:
    """Raises Unreadable."""
    collection = _collection(data)
    features: list[Any] | None = [data] if collection.properties else collection.features
    if collection.graph is not None:
        features = [b'{"properties":%b}' % bytes(properties) for properties in collection.graph]
    if features is None:
        raise Unreadable("it is not a GeoJSON feed of alerts: it has no `features`")
    if len(features) > MAX_RECORDS:
        raise Unreadable(f"it has more than {MAX_RECORDS:,} alerts, which is the limit")
    messages: list[Message | Problem] = []
    for number, feature in enumerate(features, 1):
        try:
            messages.append(_message(msgspec.json.decode(feature, type=_Feature)))
        except BAD_JSON as error:
            messages.append(Problem("invalid", f"feature {number}", f"it is not an alert: {error}"))
    return messages


def next_page(data: bytes) -> str | None:
    """The address of further alerts. The service also gives one on the empty page after the last. Raises Unreadable."""
    collection = _collection(data)
    return collection.pagination.next if collection.pagination and (collection.features or collection.graph) else None


def _collection(data: bytes) -> _Collection:
    try:
        return msgspec.json.decode(data, type=_Collection)
    except BAD_JSON as error:
        raise Unreadable(f"it is not a GeoJSON feed of alerts: {error}") from None


def _message(feature: _Feature) -> Message:
    alert = feature.properties
    codes = {name: list(map(str, values)) for name, values in (alert.parameters or {}).items()}
    references = references_in(" ".join(codes.get("expiredReferences", ())))
    for reference in alert.references or ():
        references.append(
            ("", reference.rpartition("/")[2]) if isinstance(reference, str) else (reference.sent, reference.identifier)
        )
    geocode = alert.geocode or {}
    info = Info(
        event=alert.event or "",
        language="en",
        categories=[alert.category] if alert.category else [],
        is_over=alert.response == "AllClear" or alert.urgency == "Past",
        onset=alert.onset or "",
        effective=alert.effective or "",
        ends=alert.ends or "",
        expires=alert.expires or "",
        codes=codes,
        geocodes=[(name, code) for name in sorted(geocode, reverse=True) for code in geocode[name]],
        polygons=_outlines(feature.geometry),
    )
    return Message(alert.id, alert.sent, alert.status, alert.message_type, references, [info])


def _outlines(geometry: _Geometry | None) -> list[list[tuple[float, float]]]:
    if geometry and geometry.geometries:
        return [outline for part in geometry.geometries for outline in _outlines(part)]
    if geometry is None or geometry.type not in ("Polygon", "MultiPolygon"):
        return []
    text = bytes(geometry.coordinates) if geometry.type == "MultiPolygon" else b"[%b]" % bytes(geometry.coordinates)
    polygons = msgspec.json.decode(text, type=list[list[list[list[float]]]])
    return [[(point[1], point[0]) for point in rings[0] if len(point) >= 2] for rings in polygons if rings]
