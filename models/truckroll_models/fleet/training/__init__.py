"""Learns how one network differs from the default tables, by EM for the filter that runs.

The E step filters a log of signs, and keeps each chain's episodes with what the rest of the tree said of them.
Baum-Welch smooths those, and sets how troubles end and what they look like. MaxEnt sets how they begin. What the tree
said is then stale, so all this is done twice.
"""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Literal, get_args

from truckroll_models.fleet.model import Model
from truckroll_models.fleet.parameters import Parameters
from truckroll_models.fleet.signs import MOST_PLANTS, PLANTS
from truckroll_models.fleet.training import baum_welch, onsets
from truckroll_models.fleet.training.e_step import expect, find_episodes
from truckroll_models.fleet.training.evidence_log import EvidenceLog

__all__ = ["LEARNERS", "ROUNDS", "EvidenceLog", "Learner", "learn"]

Learner = Literal["baum-welch", "maxent"]

LEARNERS: tuple[Learner, ...] = get_args(Learner)
ROUNDS = 2
_ITERATIONS = 12  # long outages move from one cause to another only slowly, and an iteration costs little


def learn(
    evidence: EvidenceLog,
    model: Model,
    until: float,
    learners: Collection[Learner] = LEARNERS,
    on_round: Callable[[], None] = lambda: None,
) -> Model:
    """Starts from `model`, and learns from the steps up to `until`. Priors are centred on the defaults."""
    plants = dict(Counter(filter(None, evidence.layout.plants)).most_common(MOST_PLANTS - len(PLANTS)))
    kept = {key: value for key, value in model.onsets.items() if key.partition("plant=")[2] in ("", *plants)}
    model = model.replace(onsets={f"damage & plant={plant}": 1.0 for plant in plants} | kept)
    for _ in range(ROUNDS):
        model = _round(evidence, model, until, learners)
        on_round()
    return model


def _round(evidence: EvidenceLog, model: Model, until: float, learners: Collection[Learner]) -> Model:
    episodes = find_episodes(evidence, parameters := Parameters(model, evidence.minutes), until)
    for _ in range(_ITERATIONS):
        expected = expect(episodes, Parameters(model, evidence.minutes))
        if "maxent" in learners:
            model = model.replace(onsets=onsets.fit(model.onsets, expected, parameters.plants))
        if "baum-welch" in learners:
            model = model.replace(endings=baum_welch.endings(model.endings, expected))
    if "baum-welch" in learners:
        symbols = baum_welch.symbols(episodes, expected, evidence.minutes)
        model = model.replace(symbols=symbols, storms=baum_welch.storms(episodes, parameters))
    return model
