"""The tables that a filter runs with: the counted defaults, times a model's factors."""

from functools import cache
from importlib.resources import files

import numpy as np

from truckroll_models.arrays import Floats, Records, Singles
from truckroll_models.fleet.dynamics import AFTER, BEFORE, MOVES, STAYS, STORMY, WEATHER
from truckroll_models.fleet.factors import factor
from truckroll_models.fleet.likelihoods import TABLES
from truckroll_models.fleet.model import KINDS, Model
from truckroll_models.fleet.signs import MOST_PLANTS, PLANTS, SIZES, Tier
from truckroll_models.fleet.states import OF_REGIONS, OF_SITES, OWN_DARK, Cause
from truckroll_models.fleet.tables import Factor, Lookup, Weights

DEFAULTS = files(__package__) / "defaults.npz"
TRUNKS = (Tier.TRUNK, Tier.UNWATCHED, Tier.LONE)
LATE_FROM_AGE = 5  # the value of the sign `age` at ten minutes

# [row, state]: the moves with which each kind of trouble begins, and ends. A later cause hides an earlier one, so a
# move to an earlier cause is an ending. Were it an onset, a network with many busy links would have short cuts.
ONSETS = {kind: states[AFTER] & ~states[BEFORE] & (AFTER > BEFORE) for kind, states in KINDS.items()}
ENDINGS = {kind: states[BEFORE] & ~states[AFTER] & (AFTER < BEFORE) for kind, states in KINDS.items()}

_IMPOSSIBLE = -60
_OWN_MOVES = MOVES._replace(factors=(*MOVES.factors, Factor(("plant", "tier")), Factor(("age",))))


@cache
def default_weights() -> Weights:
    """As `python -m counting` wrote them."""
    with DEFAULTS.open("rb") as file, np.load(file) as stored:
        return {table.name: stored[table.name].astype(np.float32) for table in (*TABLES, MOVES, WEATHER)}


class Parameters:
    """`weather[warned]` is the step from calm or storm to calm or storm."""

    def __init__(self, model: Model, minutes: float) -> None:
        weights, self.model, self.minutes = dict(default_weights()), model, minutes
        labels = (key.partition("plant=")[2] for key in model.onsets)
        self.plants = tuple(dict.fromkeys((*PLANTS, *labels)))[:MOST_PLANTS]
        for name, factors in model.symbols.items():
            weights[name] = np.concatenate([weights[name][:1] + np.log([factors]), weights[name][1:]], dtype=np.float32)
        self._onset_logs, self._ending_logs = self._onsets(), self._endings()
        own = self._onset_logs.reshape(-1, *STAYS.shape), self._ending_logs
        weights[MOVES.name] = np.concatenate([weights[MOVES.name], *own])
        self.symbols, self.moves = Lookup(TABLES, weights), Lookup([_OWN_MOVES], weights, minutes)
        odds = np.exp(weights[WEATHER.name].astype(float))
        odds[0, 0, 1] *= model.storms
        self.weather: Floats = np.linalg.matrix_power(odds / odds.sum(axis=2, keepdims=True), round(minutes))

    def log_factors(self, signs: Records) -> Singles:
        """[record, row, state]: what the model adds to the default logs of the moves."""
        return np.asarray(self._onset_logs[signs["plant"], signs["tier"]] + self._ending_logs[signs["age"]])

    def _onsets(self) -> Singles:
        logs = np.zeros((MOST_PLANTS, len(Tier), *STAYS.shape), np.float32)
        logs[:, : Tier.REGION, ~OF_SITES[AFTER]] = logs[:, Tier.REGION :, ~OF_REGIONS[AFTER]] = _IMPOSSIBLE
        logs[:, np.arange(len(Tier)) != Tier.CPE, :, Cause.SWITCHED_OFF] = _IMPOSSIBLE
        logs[:, Tier.LONE, OWN_DARK[AFTER] & ~STAYS] = _IMPOSSIBLE  # its child is blamed, since that shows the same
        for kind in KINDS if self.model.onsets else ():
            for number, plant in enumerate(self.plants):
                for tier in Tier:
                    holds = {kind, f"plant={plant}", "trunk" * (tier in TRUNKS)}
                    by_weather = np.log([factor(self.model.onsets, holds | more) for more in (set(), {"storm"})])
                    logs[number, tier] += ONSETS[kind] * by_weather[STORMY]
        return logs

    def _endings(self) -> Singles:
        logs = np.zeros((SIZES["age"], *STAYS.shape), np.float32)
        for kind, moves in ENDINGS.items():
            logs[:LATE_FROM_AGE, moves] = np.log(factor(self.model.endings, {kind}))
            logs[LATE_FROM_AGE:, moves] = np.log(factor(self.model.endings, {kind, "late"}))
        return logs
