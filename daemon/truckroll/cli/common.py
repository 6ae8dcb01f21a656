"""The options, the readers of their values, and the output that several commands share."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from truckroll.errors import BadSetup

if TYPE_CHECKING:
    from truckroll.inputs.translator import Translator
    from truckroll.settings.daemon import Settings

Config = Annotated[Path | None, typer.Option("--config", "-c", metavar="FILE", help="The settings (TOML).")]

_UNIT_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "min": 60, "s": 1}
_DURATION_PART = re.compile(r"(\d{1,9}(?:\.\d+)?) *(w|d|h|min|m|s) *", re.IGNORECASE)


def say(line: str) -> None:
    """For the user, apart from the command's result."""
    print(line, file=sys.stderr)


def read_translator(settings: "Settings") -> "Translator":
    from truckroll.inputs.tables.nodes import read_nodes
    from truckroll.inputs.translator import Translator
    from truckroll.topology import Topology

    return Translator(read_nodes(settings.nodes, settings.columns) if settings.nodes else Topology(), settings)


def read_duration(option: str, text: str) -> float:
    """Seconds, from a duration as Prometheus writes it."""
    if not _is_duration(text):
        raise BadSetup(f"{option} {text}: write a duration with its unit, like 15m, 90s or 1h30m")
    return sum(float(number) * _UNIT_SECONDS[unit.lower()] for number, unit in _DURATION_PART.findall(text))


def read_moment(option: str, text: str, timezone: str, now: float) -> float:
    """Unix time, from a time, a date or an age."""
    from truckroll.inputs.common.times import read_time

    if _is_duration(age := (text := text.strip()).removeprefix("-")) and age.islower():  # 3M may mean months
        return max(now - read_duration(option, age), 0)
    try:
        return read_time(re.sub(r"^\d{4}-\d\d-\d\d$", r"\g<0>T00:00", text), ZoneInfo(timezone)).timestamp()
    except ValueError as error:
        raise BadSetup(f"{option}: {error}; a date like 2026-03-16 or an age like 30d will do too") from None


def _is_duration(text: str) -> bool:
    return bool(text) and not _DURATION_PART.sub("", text)
