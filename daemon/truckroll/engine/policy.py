"""The settings that decisions depend on. A snapshot carries them, so that a replay gives the same."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BaseModel, ConfigDict, Field, field_validator

from truckroll.topology import MAX_NODES


class Section(BaseModel):
    """A table of the settings file. A misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class DispatchPolicy(Section):
    threshold: float | None = Field(None, gt=0, lt=1)
    truck_cost: float = Field(300, gt=0)
    subscriber_hour_cost: float = Field(2, gt=0)
    min_dark_minutes: float = Field(0, ge=0)
    hold_hours: float = Field(24, ge=0)
    notice_subscribers: int = Field(1000, ge=1)
    assume_reachable: bool = False


class StaffingPolicy(Section):
    threshold: float = Field(0.8, gt=0, lt=1)
    agents: int | None = Field(None, ge=0)


class Policy(Section):
    timezone: str = "UTC"
    step_seconds: int = Field(60, ge=5, le=600)
    max_learned_nodes: int = Field(10_000, ge=1, le=MAX_NODES)
    dispatch: DispatchPolicy = DispatchPolicy()
    staffing: StaffingPolicy = StaffingPolicy()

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
