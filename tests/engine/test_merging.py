"""An operator merges two jobs. A ceiling fixes when they open."""

import msgspec
import pytest

from tests.engine.test_crews import AT_ONCE
from tests.engine.test_jobs import acknowledge, ring
from tests.engine.timeline import Day, isp
from truckroll.decisions import Dispatch
from truckroll.events import Override

ELM, OAK, ASH = "r0-h0-c0", "r0-h1-c0", "r0-h2-c0"


def two_cuts(elm_until=999, oak_until=999, **options):
    return Day(dispatch=AT_ONCE, **options).cut(ELM, 10, elm_until).cut(OAK, 50, oak_until)


def merge(day, minute=80, node=OAK, into=ELM):
    return day.add(Override, minute, node=node, action="merge", into=into, by="dana")


def jobs(day, minute):
    return sorted(job.nodes or (job.node,) for job in day.open_at(minute, Dispatch))


def test_two_jobs_become_one_and_stay_one():
    day = merge(two_cuts()).play(300)
    assert (jobs(day, 79), jobs(day, 300), day.trucks) == ([(ELM,), (OAK,)], [(ELM, OAK)], [ELM, OAK])
    [job] = day.open_at(81, Dispatch)
    assert job.subscribers == 300
    assert job.cost_per_hour == pytest.approx(sum(each.cost_per_hour for each in day.open_at(79, Dispatch)))
    assert day.history(day.jobs()[1])[-1].reason == f"merged into the job at {ELM} by dana"
    assert [each.id for each in day.told(OAK, 300)] == [job.id]


def test_it_lasts_until_the_last_is_back():
    day = merge(two_cuts(elm_until=100, oak_until=150)).play(200)
    assert (jobs(day, 130), jobs(day, 200), len(day.jobs())) == ([(OAK,)], [], 2)
    assert day.open_at(130, Dispatch)[0].subscribers == 150


def test_a_node_that_is_still_out_after_the_outcome_gets_its_own_job():
    day = merge(two_cuts(elm_until=100)).outcome(ELM, 100, "repaired").play(160)
    assert (jobs(day, 101), jobs(day, 160)) == ([], [(OAK,)])


def test_a_merged_node_can_be_split_off_again():
    day = merge(two_cuts()).add(Override, 100, node=OAK, action="send").play(130)
    assert jobs(day, 130) == [(ELM,), (OAK,)]
    assert [job.subscribers for job in day.open_at(130, Dispatch)] == [150, 150]


def test_any_of_its_nodes_names_a_job():
    day = merge(merge(two_cuts().add(Override, 90, node=ASH, action="send")), 95, ASH, OAK).play(120)
    assert jobs(day, 120) == [(ELM, OAK, ASH)]


@pytest.mark.parametrize(("node", "into"), [(ASH, ELM), (ELM, ASH), (ELM, ELM), (ELM, "nowhere")])
def test_a_merge_that_does_not_name_two_jobs_is_rejected(node, into):
    day = merge(two_cuts(), node=node, into=into).play(90)
    assert (jobs(day, 90), day.engine.rejected) == ([(ELM,), (OAK,)], {"unknown_decision": 1})


def test_a_generator_job_is_not_merged():
    day = Day(nodes=isp(subscribers=550)).battery("r0-h1", 20, 70).add(Override, 10, node=ELM, action="send")
    assert len(merge(day, 50, "r0-h1").play(60).open_at(60, Dispatch)) == 2


@pytest.mark.parametrize("fields", ['"action": "merge"', '"action": "send", "into": "b"'])
def test_only_a_merge_has_into(fields):
    with pytest.raises(msgspec.ValidationError, match="needs `into`"):
        msgspec.json.decode(f'{{"type": "override", "node": "a", {fields}}}', type=Override)


def test_the_job_that_stays_takes_over_the_crew():
    day = acknowledge(ELM, 70, two_cuts(crews={"on_duty": 1, "job_minutes": 300}))
    [job] = merge(day, node=ELM, into=OAK).play(120).open_at(120, Dispatch)
    assert (job.node, job.urgency, job.start, job.acknowledged) == (OAK, "now", None, True)


def test_a_node_with_loss_stays_in_the_job_while_that_lasts():
    day = two_cuts(elm_until=100, oak_until=0).cut(OAK, 20, 200, share=0.5).add(Override, 60, node=OAK, action="send")
    merge(day).play(280)
    assert (jobs(day, 190), jobs(day, 280)) == ([(OAK,)], [])


def test_a_node_that_showed_nothing_is_never_said_to_be_back():
    day = merge(two_cuts(elm_until=100, oak_until=0).add(Override, 60, node=OAK, action="send")).play(760)
    assert (jobs(day, 600), jobs(day, 760)) == ([(OAK,)], [])
    assert "no sign of a fault" in day.history(day.jobs()[0])[-1].reason


def test_a_merged_span_is_reported_on_at_either_end():
    day = ring().link("a", "b", 10).add(Override, 20, node="d", action="send")
    merge(day, 400, "b", "d").link("a", "b", 419, up=True).outcome("a", 420, "repaired").play(430)
    assert [len(day.open_at(minute, Dispatch)) for minute in (399, 410, 421)] == [2, 1, 0]
