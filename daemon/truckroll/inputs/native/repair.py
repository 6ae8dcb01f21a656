"""Makes an event of a JSON object that is not quite in the documented form, or names what is wrong with it."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import Any, get_args

import msgspec

from truckroll.events import Event
from truckroll.inputs.common.parsed import shown
from truckroll.inputs.common.times import read_time, unix_seconds

_TYPES: dict[str, type[Event]] = {kind.__struct_config__.tag: kind for kind in get_args(Event)}
_OTHER_SPELLINGS = {"canceled": "cancelled", "timestamp": "time"}
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_PATH = re.compile(r"(.*) - at `\$\.(.*)`")


@lru_cache(maxsize=1024)
def is_extra(key: str) -> bool:
    """Whether the key is a field of no event, however it is spelled."""
    name = key.strip().lower()
    return name not in ("type", *_OTHER_SPELLINGS) and all(
        name not in kind.__struct_fields__ for kind in _TYPES.values()
    )


def repair(value: object) -> Event:
    """Raises ValueError with the cause."""
    if not isinstance(value, dict):
        raise ValueError("an event is a JSON object with a `type`")
    type_key, kind = _type_of(value)
    fields: dict[str, Any] = {}
    for key, name, convert in _fields_in(kind, type_key, tuple(value)):
        given = value[key]
        if isinstance(given, str):
            given = given.strip()
            if not given.isascii() and re.search("[\ud800-\udfff]", given):
                raise ValueError(f"`{name}` is not UTF-8 text")
        if given is None or given == "":
            continue
        try:
            fields[name] = convert(given) if convert else given
        except ValueError as error:
            raise ValueError(f"`{name}`: {error}") from None
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        cause = _PATH.sub(r"`\2`: \1", str(error)[:300]).replace("Object missing required field", "it has no")
        raise ValueError(cause.replace("Invalid enum value", "unknown value").replace("Expected", "expected")) from None


def _type_of(value: dict[str, Any]) -> tuple[str, type[Event]]:
    key = "type" if "type" in value else next((key for key in value if key.strip().lower() == "type"), None)
    if key is None:
        raise ValueError("it has no `type`")
    if kind := _TYPES.get(str(value[key]).strip().lower()):
        return key, kind
    raise ValueError(f"`type`: {shown(value[key])} is none of {', '.join(_TYPES)}")


def _moment(given: object) -> datetime | float:
    if isinstance(given, int | float):
        return unix_seconds(given)
    return read_time(str(given))


def _word(given: object) -> str:
    return str(given).lower().replace(" ", "_").replace("-", "_")


def _name(given: object) -> object:
    return str(given) if type(given) is int else given


def _boolean(given: object) -> object:
    return _BOOLEANS.get(str(given).lower(), given)


_Converter = Callable[[Any], object]
_CONVERTERS: dict[str, _Converter] = {
    **dict.fromkeys(("time", "start", "end", "until"), _moment),
    **dict.fromkeys(("scope", "result", "cause", "action"), _word),
    **dict.fromkeys(("cancelled", "mains", "up"), _boolean),
    **dict.fromkeys(("node", "to", "target", "prober"), _name),
}


@lru_cache(maxsize=64)
def _fields_in(kind: type[Event], type_key: str, keys: tuple[str, ...]) -> list[tuple[str, str, _Converter | None]]:
    """The keys that are fields of this type. A sender spells them the same way each time, hence the cache."""
    key_of = {key.strip().lower(): key for key in keys if key != type_key}
    for spelling, name in _OTHER_SPELLINGS.items():
        if spelling in key_of:
            key_of.setdefault(name, key_of[spelling])
    return [(key_of[name], name, _CONVERTERS.get(name)) for name in kind.__struct_fields__ if name in key_of]
