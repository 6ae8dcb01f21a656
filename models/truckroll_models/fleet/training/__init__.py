"""Learns a model from a tape of evidence.

A *survey* filters the tape, and keeps each chain's message from the rest of the tree. Baum-Welch smooths each chain on
those, and MaxEnt-EM turns its expected onsets into risks. The messages then are stale, so all this is done twice. It is
approximate, so the likelihood can fall, and `log_likelihood` on held-out days has the last word.
"""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Literal, get_args

from msgspec.structs import replace

from truckroll_models.fleet.dynamics import Dynamics
from truckroll_models.fleet.filtering import Fleet
from truckroll_models.fleet.model import Model
from truckroll_models.fleet.training import baum_welch, risks
from truckroll_models.fleet.training.survey import survey
from truckroll_models.fleet.training.tape import Tape

__all__ = ["LEARNERS", "ROUNDS", "Learner", "Tape", "learn", "log_likelihood"]

Learner = Literal["baum-welch", "maxent"]

LEARNERS: tuple[Learner, ...] = get_args(Learner)
ROUNDS = 2
MOST_PLANTS = 12
_ITERATIONS = 12
_WARM_UP_SECONDS = 86_400


def learn(
    tape: Tape,
    model: Model,
    rhythm: Callable[[Model, float], float],
    until: float,
    learners: Collection[Learner] = LEARNERS,
    on_round: Callable[[], None] = lambda: None,
) -> Model:
    """Starts from `model`, and learns from the steps up to `until`. Priors are centred on the defaults."""
    plants = [plant for plant, _ in Counter(filter(None, tape.layout.plants)).most_common(MOST_PLANTS)]
    model = risks.with_plants(model, plants)
    for _ in range(ROUNDS):
        found = survey(tape, Fleet(tape.layout, model, tape.minutes), rhythm, until)
        for _ in range(_ITERATIONS):
            dynamics = Dynamics(model, tape.minutes)
            counts, posteriors = baum_welch.expect(found, dynamics)
            if "maxent" in learners:
                model = risks.fit(model, counts, dynamics.plants, plants, tape.minutes)
            if "baum-welch" in learners:
                regions = baum_welch.regions(found, dynamics, tape.minutes)
                model = replace(model, durations=baum_welch.durations(counts, tape.minutes), regions=regions)
        if "baum-welch" in learners:
            loss, calls = baum_welch.loss(found), baum_welch.calls(found, posteriors)
            model = replace(model, loss=loss, calls=calls, usual_loss=found.usual_loss)
        on_round()
    return model


def log_likelihood(tape: Tape, model: Model, rhythm: Callable[[Model, float], float], since: float) -> float:
    """Of the pings and callers after `since`, each step predicted from those before it."""
    fleet = Fleet(tape.layout, model, tape.minutes)
    steps = tape.play(fleet, rhythm, since - _WARM_UP_SECONDS, float("inf"))
    return sum(after.log_likelihood for step, after in steps if step.end > since)
