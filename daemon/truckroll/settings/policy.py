"""The settings that decisions depend on. A snapshot carries them, so that a replay gives the same."""

from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from truckroll.settings.roster import MAX_HEADS, Roster, RosterSetting
from truckroll.topology import MAX_NODES

ShardName = Annotated[str, Field(pattern=r"^[\w.-]{1,100}$")]


class Section(BaseModel):
    """A table of the settings file. A misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def overridden(self, **given: Any) -> Self:
        """A copy with the values from a command line, less those that are empty. They are not validated."""
        return self.model_copy(update={key: value for key, value in given.items() if value})


class DispatchPolicy(Section):
    threshold: float | None = Field(None, gt=0, lt=1)
    truck_cost: float = Field(300, gt=0)
    subscriber_hour_cost: float = Field(2, gt=0)
    min_dark_minutes: float = Field(0, ge=0)
    hold_hours: float = Field(24, ge=0)
    notice_subscribers: int = Field(1000, ge=1)
    drive_minutes: float = Field(60, ge=0, le=1440)
    assume_reachable: bool = False
    max_wait_minutes: dict[Annotated[int, Field(ge=1)], Annotated[float, Field(ge=0)]] = {}  # by subscribers out


class StaffingPolicy(Section):
    threshold: float = Field(0.8, gt=0, lt=1)
    agents: RosterSetting | None = None
    least_shortfall: float = Field(1, ge=0, le=MAX_HEADS)  # in agents
    handle_seconds: float = Field(300, ge=1, le=86_400)
    service_level: float = Field(0.8, gt=0, lt=1)
    answer_seconds: float = Field(20, ge=0, le=86_400)
    shift_hours: int = Field(8, ge=1, le=24)
    surge_factor: float = Field(1.5, ge=1, le=1000)
    surge_calls: float = Field(10, ge=0, le=1e9)


class CrewPolicy(Section):
    on_duty: RosterSetting = Roster.parse(1)
    on_call: int = Field(0, ge=0, le=MAX_HEADS)
    call_out_cost: float = Field(400, ge=0)
    job_minutes: float = Field(120, ge=1, le=10_080)
    remind_minutes: float = Field(15, ge=0, le=10_080)  # 0: never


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
