from datetime import UTC, datetime, timedelta

import pytest
from pydantic import ValidationError

from truckroll.settings.policy import ShardPolicy, StaffingPolicy
from truckroll_models.demand import erlang


@pytest.mark.parametrize("calls", [1, 7, 42, 140, 900])
@pytest.mark.parametrize(("handle", "answer", "level"), [(300, 20, 0.8), (170, 10, 0.95), (610, 60, 0.7)])
def test_erlang_c_agrees_with_pyworkforce(calls, handle, answer, level):
    peer = pytest.importorskip("pyworkforce.queuing").ErlangC(
        transactions=calls, aht=handle / 60, asa=answer / 60, interval=30, shrinkage=0
    )
    expected = peer.required_positions(service_level=level)
    policy = StaffingPolicy(handle_seconds=handle, answer_seconds=answer, service_level=level)
    agents = erlang.agents_needed(2 * calls, policy)
    assert agents == expected["raw_positions"]
    assert erlang.service_level(agents, 2 * calls, policy) == pytest.approx(expected["service_level"])
    assert erlang.capacity(agents - 1, 30, policy) < calls <= erlang.capacity(agents, 30, policy)


def test_no_calls_need_no_agents_and_no_agents_take_no_calls():
    assert erlang.agents_needed(0, StaffingPolicy()) == erlang.capacity(0, 30, StaffingPolicy()) == 0


def hours(roster, first="2026-03-16", count=168):
    """The default is a Monday."""
    policy, midnight = StaffingPolicy(agents=roster), datetime.fromisoformat(first).replace(tzinfo=UTC)
    assert StaffingPolicy.model_validate(policy.model_dump(mode="json")) == policy
    return [policy.agents.at(midnight + timedelta(hours=hour)) for hour in range(count)]


def test_a_roster_by_weekday_and_hour():
    week = hours({"Mon-Fri": {"08:00-18:00": 6, "18": 4}, "sat": list(range(24)), "Sunday": {"22-6": 2}})
    assert week[:20] == [2] * 6 + [None] * 2 + [6] * 10 + [4, None]
    assert week[5 * 24 + 13] == 13
    assert hours(week) == week  # as earlier releases stored it
    assert hours("6") == hours({"default": 6}) == [6] * 168
    assert hours(0) == [0] * 168


@pytest.mark.parametrize(
    ("dates", "closed"),
    [
        ("2026-12-25", ["2026-12-25"]),
        ("12-25", ["2026-12-25", "2027-12-25"]),
        ("2026-12-24, 2027-01-01", ["2026-12-24", "2027-01-01"]),
        ("2026-12-25..2027-01-01", ["2026-12-25", "2027-01-01"]),
        ("12-25..01-01", ["2026-12-25", "2027-01-01", "2027-12-25"]),
        ("02-29", []),
    ],
)
def test_a_date_takes_the_place_of_its_weekday(dates, closed):
    days = ["2026-12-24", "2026-12-25", "2027-01-01", "2027-01-02", "2027-12-25"]
    assert [day for day in days if hours({"mon-sun": 3, dates: 0}, day, 24) == [0] * 24] == closed


def test_a_night_shift_belongs_to_the_day_on_which_it_begins():
    roster = {"default": 0, "mon-sun": {"8-18": 5, "22-6": 2}, "12-25": 1, "2026-12-25": {"10-14": 3}}
    assert hours(roster, "2026-12-25", 33) == [2] * 6 + [0] * 4 + [3] * 4 + [0] * 18 + [5]


@pytest.mark.parametrize(
    ("roster", "cause"),
    [
        (-1, "not a number of agents"),
        (2.5, "not a number of agents"),
        ({"someday": 1}, "names no weekdays"),
        ({"mon": {"8-25": 1}}, "not a span of whole hours"),
        ({"mon": {"8:30-12": 1}}, "not a span of whole hours"),
        ({"mon": [1, 2]}, "each of the 24 hours"),
        ({"mon-fri": 3, "fri": 4}, "two figures for Friday 00:00"),
        ({"sun": {"22-2": 3}, "mon": 4}, "two figures for Monday 00:00"),
        ({"12-24..12-26": 1, "12-25": 0}, "two figures for 12-25 00:00"),
        ({"2026-02-30": 0}, "not a date"),
        ({"25-12": 0}, "not a date"),
        ({"2026-12-24..12-26": 0}, "not a date"),
        ({"2026-12-26..2026-12-24": 0}, "not a range of dates"),
    ],
)
def test_a_bad_roster_is_refused_with_its_cause(roster, cause):
    with pytest.raises(ValidationError, match=cause):
        StaffingPolicy(agents=roster)


@pytest.mark.parametrize(
    ("shards", "cause"),
    [
        ({"members": ["a"]}, "set name"),
        ({"name": "a"}, "not among them"),
        ({"name": "a", "members": ["a", "a"]}, "twice"),
    ],
)
def test_bad_shard_settings_are_refused(shards, cause):
    with pytest.raises(ValidationError, match=cause):
        ShardPolicy(**shards)
