"""The parameters of the call forecast. They count every call: repeats too, and those that name no node."""

from typing import Annotated

from msgspec import Meta, Struct

HALF_HOURS_A_WEEK = 336
# First-time callers per subscriber and hour, by line condition, until `Demand.rates` are learned.
FIRST_CALLS = (0.004 / 24, 0.002, 0.013, 0.008, 0.04)

Rate = Annotated[float, Meta(ge=0, le=1e9)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Spread = Annotated[float, Meta(ge=0, le=3)]


class Demand(Struct, frozen=True, forbid_unknown_fields=True):
    days: Rate = 0  # of calls that it was learned from
    # Calls per subscriber and hour, at an average hour, by line condition: the first is the usual, and a fresh fault
    # adds one of the others. Until they are learned they follow from the rates of first-time callers.
    rates: tuple[Annotated[float, Meta(gt=0, le=1e9)], Rate, Rate, Rate, Rate] | None = None
    fade_minutes: Annotated[float, Meta(ge=1, le=1e9)] = 480  # those who have reported a fault do not report it again
    repeats: Fraction = 0.2  # the share of a fault's calls that come from ringing again
    callbacks: Fraction = 0.25  # the share of the calls not made at night that are made in the morning
    # How far calls stray from what is expected, as relative standard deviations.
    usual_spread: tuple[Spread, Spread, Spread] = (0.15, 0.25, 0.15)  # for half an hour, for hours, for days
    fault_spread: tuple[Spread, Spread] = (0.35, 0.35)  # for one fault, for days
