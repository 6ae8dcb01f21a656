"""What a Common Alerting Protocol message means for the nodes, whether it came as XML or as GeoJSON."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from truckroll.inputs.common.directory import Directory, zone
from truckroll.inputs.common.parsed import Problem, shown
from truckroll.inputs.common.times import read_time
from truckroll.inputs.windows.bulletins import Bulletin, Document, Interval, Statement, Version
from truckroll.inputs.windows.weather.hazards import harms_plant
from truckroll.settings.sources import WeatherSettings

_OPEN_ENDED = 6 * 3600  # how long an alert lasts that does not say
_KM_PER_DEGREE = 111.2
_VTEC = re.compile(r"/([OTEX])\.([A-Z]{3})\.([A-Z]{4}\.([A-Z]{2})\.[A-Z]\.\d{4})\.(\d{6}T\d{4})Z-(\d{6}T\d{4})Z/")
_DWD_LANGUAGE = re.compile(r"(?<=\.DWD\.)(.*)\.[A-Z]{3}$")


class Info(Struct, kw_only=True):
    """One hazard in one language. Times are as written, and empty if missing."""

    event: str
    language: str
    categories: list[str]
    is_over: bool
    onset: str
    effective: str
    ends: str
    expires: str
    codes: dict[str, list[str]]  # parameters and event codes
    geocodes: list[tuple[str, str]]  # each area's scheme and code
    polygons: list[list[tuple[float, float]]]  # latitude first
    circles: list[tuple[float, float, float]] = []  # the radius in km
    bad_shapes: list[str] = []  # those that cannot be read, as a message can name them

    @property
    def zones(self) -> list[str]:
        return [code for _, code in self.geocodes]


class Message(Struct):
    identifier: str
    sent: str
    status: str
    type: str
    references: list[tuple[str, str]]  # when each was sent, and its identifier
    infos: list[Info]

    @property
    def where(self) -> str:
        return f"alert {shown(self.identifier, 120)}"


def references_in(text: str) -> list[tuple[str, str]]:
    """Reads CAP's list of `sender,identifier,sent`."""
    return [(parts[-1], parts[-2]) for triple in text.split() if len(parts := triple.split(",")) >= 3]


def interpret(messages: Iterable[Message | Problem], directory: Directory, settings: WeatherSettings) -> Document:
    document = Document()
    for message in messages:
        if isinstance(message, Problem):
            document.problems.append(message)
        elif message.status.lower() != "actual" or message.type.lower() not in ("alert", "update", "cancel"):
            document.left_out.append(f"alert of the kind {shown(f'{message.status} {message.type}')}")
        else:
            try:
                document.bulletins.append(_bulletin(message, directory, settings, document))
            except ValueError as error:
                document.problems.append(Problem("invalid", message.where, str(error)))
    return document


def _bulletin(message: Message, directory: Directory, settings: WeatherSettings, document: Document) -> Bulletin:
    if not message.identifier or not message.sent:
        raise ValueError("it has no `identifier`, or no `sent`")
    sent = read_time(message.sent).timestamp()
    is_cancel = message.type.lower() == "cancel"
    statements = []
    for info in _without_translations(message.infos):
        codes = dict.fromkeys(code for geocode in dict.fromkeys(info.geocodes) for code in _overlapping(*geocode))
        places = [place for place in map(zone, codes) if place in directory.places]
        places += _points_within(info, directory)
        hazards = list(_hazards(info, sent, settings, is_over=is_cancel or info.is_over))
        has_area = info.zones or info.polygons or info.circles
        statements += [Statement(places if has_area else None, span, thread) for thread, span in hazards]
        if not hazards:
            document.left_out.append(f"{shown(info.event)}, which does no harm to plant")
        elif info.bad_shapes and (not places or directory.points[0]):
            cause = f"its {info.bad_shapes[0]} cannot be read as latitudes and longitudes"
            document.problems.append(Problem("invalid", message.where, cause))
        elif not places and any(span for _, span in hazards):
            document.problems.append(_unmatched(message.where, info))
    if is_cancel and not message.infos:
        statements.append(Statement(None, None))
    # The NWS splits one event over messages by zone. Each supersedes the last for its own zones only.
    by_zone = any("VTEC" in info.codes and info.zones for info in message.infos)
    references = [] if by_zone else sorted(message.references, key=_when_sent)
    replaces = [_in_any_language(identifier) for _, identifier in references]
    return Bulletin("alert", _in_any_language(message.identifier), Version(sent), replaces, statements)


def _overlapping(scheme: str, code: str) -> list[str]:
    """The code, and those of the areas that hold it or lie in it.

    A SAME code is a part, a state and a county. Part 0 is the whole county, and county 000 the whole state.
    """
    if scheme.upper() not in ("SAME", "FIPS6") or not re.fullmatch(r"\d{6}", code):
        return [code]
    part, state, county = code[0], code[1:3], code[3:]
    counties = [f"{number:03}" for number in range(1000)] if county == "000" else [county]
    return [f"{each}{state}{within}" for each in ("0123456789" if part == "0" else ("0", part)) for within in counties]


def _in_any_language(identifier: str) -> str:
    """The DWD sends each translation as a message of its own."""
    return _DWD_LANGUAGE.sub(r"\1", identifier[:1024])


def _when_sent(reference: tuple[str, str]) -> float:
    try:
        return read_time(reference[0]).timestamp()
    except ValueError:
        return float("inf")


def _without_translations(infos: list[Info]) -> list[Info]:
    """The English blocks, or those in the first language, and any block for an area that they leave out."""
    languages = [info.language[:2].lower() or "en" for info in infos]
    chosen = "en" if "en" in languages else next(iter(languages), "")
    main = [info for info, language in zip(infos, languages, strict=True) if language == chosen]
    covered = {code for info in main for code in info.zones}
    return main + [info for info in infos if not covered.issuperset(info.zones)]


def _hazards(
    info: Info, sent: float, settings: WeatherSettings, *, is_over: bool
) -> Iterator[tuple[str | None, Interval | None]]:
    """Each harmful event in the block: its VTEC name if it has one, and its span unless it is over."""
    vtecs = _VTEC.findall(" ".join(info.codes.get("VTEC", ()))) or [("O", "", None, None, "", "")]
    for product, action, thread, phenomenon, begins, ends in vtecs:
        if product == "T" or not harms_plant(info.event, info.categories, info.codes, phenomenon, settings):
            continue
        if is_over or action in ("CAN", "EXP", "UPG"):
            yield thread, None
            continue
        start = _time(info.onset) or _vtec_time(begins) or _time(info.effective) or sent
        # `expires` is when the message goes stale, which is often long before the hazard ends.
        ending_time = next(iter(info.codes.get("eventEndingTime", ())), "")
        end = _time(info.ends) or _time(ending_time) or _vtec_time(ends)
        if end is None:
            end = expires if (expires := _time(info.expires)) and expires >= start else start + _OPEN_ENDED
        yield thread, Interval(min(start, end), end, info.event)


def _time(text: str) -> float | None:
    return read_time(text).timestamp() if text else None


def _vtec_time(text: str) -> float | None:
    return datetime.strptime(text, "%y%m%dT%H%M").replace(tzinfo=UTC).timestamp() if text.strip("0T") else None


def _points_within(info: Info, directory: Directory) -> list[str]:
    places, points = directory.points
    if not places:
        return []
    inside = np.zeros(len(places), bool)
    for polygon in info.polygons:
        if len(polygon) >= 3:
            inside |= _in_polygon(points, np.array(polygon))
    for latitude, longitude, radius in info.circles:
        north, east = (points - (latitude, longitude)).T
        inside |= np.hypot(north, east * np.cos(np.radians(latitude))) * _KM_PER_DEGREE <= radius
    return [places[i] for i in np.flatnonzero(inside)]


def _in_polygon(points: NDArray[np.float64], ring: NDArray[np.float64]) -> NDArray[np.bool_]:
    """A point is inside if a line from it to the east crosses an odd number of edges."""
    inside = np.zeros(len(points), bool)
    near = np.flatnonzero(((points >= ring.min(0)) & (points <= ring.max(0))).all(1))
    y, x = points[near].T
    for (y0, x0), (y1, x1) in zip(ring, np.roll(ring, 1, 0), strict=True) if len(near) else ():
        if y0 != y1:
            inside[near] ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
    return inside


def _unmatched(where: str, info: Info) -> Problem:
    if not info.zones:
        cause = f"{shown(info.event)} has no area code, and no node has a point (geo:LAT,LON in `zones`) in its shape"
        return Problem("unmatched", where, cause, info.event[:256])
    codes = list(dict.fromkeys(info.zones))
    listed = " ".join(codes[:12])[:240] + (" ..." if len(codes) > 12 else "")
    return Problem("unmatched", where, f"no node has a zone of {shown(info.event)}: {shown(listed, 250)}", listed)
