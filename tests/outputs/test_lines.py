"""The lines of `replay --text`."""

from datetime import UTC

from tests.engine.test_jobs import CREWS, ring
from tests.engine.timeline import Day
from truckroll.decisions import Dispatch
from truckroll.outputs.lines import line


def test_a_scheduled_job_whose_turn_has_come_is_an_order():
    day = Day(hour=2, crews=CREWS | {"on_call": 0}).cut("r0-h0-c1", 10).play(310)
    scheduled, *_, due = (each for each in day.decisions if isinstance(each, Dispatch))
    assert "Scheduled: dispatch to r0-h0-c1" in line(scheduled, UTC)
    assert "Send a truck to r0-h0-c1" in line(due, UTC, before=scheduled)


def test_the_outage_of_a_span_names_both_its_ends():
    day = ring().link("a", "b", 10).link("c", "d", 30).lose(["b", "c"], 30).play(50)
    lines = [line(each, UTC) for each in day.engine.take_outages(and_open=True) if not each.withdrawn]
    assert any("Outage at the span from c to d: 2,000 subscribers" in each for each in lines)
