"""The settings that decisions depend on. A snapshot carries them, so that a replay gives the same."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from truckroll.topology import MAX_NODES

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_HOURS_A_WEEK = 168
_MAX_AGENTS = 1_000_000

ShardName = Annotated[str, Field(pattern=r"^[\w.-]{1,100}$")]


class Section(BaseModel):
    """A table of the settings file. A misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _by_hour_of_week(roster: Any) -> Any:
    if roster is None or (isinstance(roster, list | tuple) and len(roster) == _HOURS_A_WEEK):
        return roster and [None if agents is None else _head_count(agents) for agents in roster]
    table = dict(roster) if isinstance(roster, dict) else {"mon-sun": roster}
    default = _head_count(table.pop("default")) if "default" in table else None
    week: dict[int, int] = {}
    for days, hours in table.items():
        for day in _days_in(days):
            for hour, agents in _hours_in(hours):
                if week.setdefault((24 * day + hour) % _HOURS_A_WEEK, agents) != agents:
                    when = f"{_DAYS[(day + hour // 24) % 7].title()} {hour % 24:02}:00"
                    raise ValueError(f"the roster has two figures for {when}")
    return [week.get(hour, default) for hour in range(_HOURS_A_WEEK)]


# A head count for each hour from Monday 00:00; None where the roster is silent.
Roster = Annotated[tuple[int | None, ...], BeforeValidator(_by_hour_of_week)]


class DispatchPolicy(Section):
    threshold: float | None = Field(None, gt=0, lt=1)
    truck_cost: float = Field(300, gt=0)
    subscriber_hour_cost: float = Field(2, gt=0)
    min_dark_minutes: float = Field(0, ge=0)
    hold_hours: float = Field(24, ge=0)
    notice_subscribers: int = Field(1000, ge=1)
    drive_minutes: float = Field(60, ge=0, le=1440)
    assume_reachable: bool = False
    max_wait_minutes: dict[Annotated[int, Field(ge=1)], Annotated[float, Field(ge=0)]] = {}  # from so many out


class StaffingPolicy(Section):
    threshold: float = Field(0.8, gt=0, lt=1)
    agents: Roster | None = None
    handle_seconds: float = Field(300, ge=1, le=86_400)
    service_level: float = Field(0.8, gt=0, lt=1)
    answer_seconds: float = Field(20, ge=0, le=86_400)
    shift_hours: int = Field(8, ge=1, le=24)
    surge_factor: float = Field(1.5, ge=1, le=1000)
    surge_calls: float = Field(10, ge=0, le=1e9)


class CrewPolicy(Section):
    on_duty: Roster = (1,) * _HOURS_A_WEEK
    on_call: int = Field(0, ge=0, le=_MAX_AGENTS)
    call_out_cost: float = Field(400, ge=0)
    job_minutes: float = Field(120, ge=1, le=10_080)


def _head_count(agents: object) -> int:
    if not str(agents).isdecimal() or int(str(agents)) > _MAX_AGENTS:
        raise ValueError(f"{agents!r} is not a number of agents; write a whole number from 0 to {_MAX_AGENTS:,}")
    return int(str(agents))


def _days_in(text: str) -> Iterator[int]:
    for part in text.lower().split(","):
        names = [name.strip() for name in part.split("-")]
        ends = [i for name in names for i, day in enumerate(_DAYS) if len(name) >= 2 and day.startswith(name)]
        if not len(ends) == len(names) <= 2:
            raise ValueError(f"{text!r} names no weekdays; write them like 'sat', 'mon-fri' or 'sat,sun', or 'default'")
        yield from ((ends[0] + i) % 7 for i in range((ends[-1] - ends[0]) % 7 + 1))


def _hours_in(day: object) -> Iterator[tuple[int, int]]:
    """Each hour and its agents. A night shift runs on past 24."""
    if isinstance(day, list | tuple):
        if len(day) != 24:
            raise ValueError(f"a list of agents needs one figure for each of the 24 hours, and this has {len(day)}")
        yield from enumerate(map(_head_count, day))
        return
    for text, agents in (day if isinstance(day, dict) else {"0-24": day}).items():
        match = re.fullmatch(r"\s*(\d\d?)(?::00)?\s*(?:-\s*(\d\d?)(?::00)?\s*)?", str(text))
        first, last = (int(match[1]), int(match[2] or int(match[1]) + 1)) if match else (0, 0)
        if first == last or first > 23 or last > 24:
            raise ValueError(f"{text!r} is not a span of whole hours; write one like '8-18' or '22-6'")
        yield from ((hour, _head_count(agents)) for hour in range(first, last if last > first else last + 24))


class ShardPolicy(Section):
    """Every shard has the same `members` and its own `name`. The first member decides on staffing for all."""

    name: ShardName | None = None
    members: tuple[ShardName, ...] = Field((), max_length=1000)
    topic: str = Field("truckroll/shards", pattern=r"^[^#+]*[^#+/]$")
    missing_minutes: float = Field(5, gt=0, le=1440)

    @model_validator(mode="after")
    def _one_of_the_members(self) -> Self:
        if len(set(self.members)) < len(self.members):
            raise ValueError("members lists a name twice")
        if self.members and self.name is None:
            raise ValueError(f"set name to say which of the members this is: {', '.join(self.members)}")
        if self.name is not None and self.name not in self.members:
            raise ValueError(f"members must list every shard, and {self.name!r} is not among them")
        return self

    @property
    def decides(self) -> bool:
        return not self.members or self.name == self.members[0]

    @property
    def others(self) -> tuple[str, ...]:
        """The shards whose forecasts this instance adds to its own."""
        return self.members[1:] if self.decides else ()


class Policy(Section):
    timezone: str = "UTC"
    step_seconds: int = Field(60, ge=1, le=600)
    max_learned_nodes: int = Field(10_000, ge=1, le=MAX_NODES)
    dispatch: DispatchPolicy = DispatchPolicy()
    staffing: StaffingPolicy = StaffingPolicy()
    crews: CrewPolicy | None = None
    shards: ShardPolicy = ShardPolicy()

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{name!r} is not a time zone; write one like 'Europe/Berlin'") from None
        return name

    @field_validator("step_seconds")
    @classmethod
    def _divides_half_an_hour(cls, step: int) -> int:
        if 1800 % step:
            raise ValueError(f"{step} does not divide half an hour; try 30, 60 or 300")
        return step
