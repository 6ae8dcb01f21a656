"""The live beliefs about a whole network, one step at a time."""

import numpy as np

from truckroll_models.arrays import Floats, Indices, Records, Singles
from truckroll_models.compiling import kernel
from truckroll_models.fleet import tree
from truckroll_models.fleet.detectors.base import DARK as SEEN_DARK
from truckroll_models.fleet.detectors.base import Step
from truckroll_models.fleet.graph import Graph, Layout
from truckroll_models.fleet.likelihoods import LOOKS, NUMBER
from truckroll_models.fleet.parameters import Parameters
from truckroll_models.fleet.signs import as_bytes
from truckroll_models.fleet.states import (
    BLIND,
    CLEAR,
    CONDITIONS,
    DAMAGED,
    DARK,
    NO_MAINS,
    OWN_DARK,
    STATES,
    TROUBLED,
    Cause,
)
from truckroll_models.fleet.tree import Likelihoods, Posterior, Tree
from truckroll_models.fleet.watch import Watch

_UNWATCHED_MINUTES = 30  # before the first step, in which trouble may have begun
_LIKELY, _UNLIKELY = 0.5, 0.1  # trouble begins at one and ends at the other, so that its onset does not flicker

# The beliefs, summed up.
STATUS = np.dtype(
    [
        ("onset", "f8"),  # since when it has probably had trouble of its own, seen or not; 0 if it has none
        ("storm", "f8"),  # in its region
        ("damage", "f4"),
        ("trouble", "f4"),  # P(anything of its own is wrong)
        ("own_dark", "f4"),
        ("no_mains", "f4"),
        ("blame", "i4"),  # the vertex that best explains how it looks
        ("hidden", "?"),  # by a dark vertex above it
    ],
    align=True,
)


class Beliefs:
    """The filter. It knows the network only through each step's signs."""

    def __init__(self, graph: Graph, parameters: Parameters) -> None:
        self.graph, self.parameters = graph, parameters
        state, line, message = (np.zeros((graph.vertices, n), np.float32) for n in (STATES, CONDITIONS, STATES))
        state[:, Cause.NONE] = line[:, CLEAR] = 1
        self.posterior = Posterior(state, line, np.zeros(graph.vertices - graph.sites), message)

    def step(self, signs: Records, joined: Tree, steps: int = 1) -> float:
        """Returns the log-likelihood of the symbols. A step may be several long if nothing was heard in it."""
        parameters, columns, storm = self.parameters, as_bytes(signs), self.posterior.storm
        slots, said = parameters.moves.slots(columns, forget=True)[:, 0], parameters.symbols.slots(columns, forget=True)
        moves, weather = parameters.moves.chances, parameters.weather
        if steps > 1:
            (moves, slots), weather = over(moves, slots, steps), np.linalg.matrix_power(weather, steps)
        begins, stays = weather[signs["warned"][joined.sites :], :, 1].T
        storm[:] = begins + (stays - begins) * storm
        likelihoods = Likelihoods(parameters.symbols.chances, said, columns, LOOKS)
        return tree.step(joined, moves.reshape(-1, STATES, 2 * STATES), slots, likelihoods, self.posterior)


def over(moves: Singles, slots: Indices, steps: int) -> tuple[Singles, Indices]:
    """The moves of these slots over several steps, and their new slots."""
    used, picks = np.unique(slots, return_inverse=True)
    square = by_weather(moves[used])
    powers = np.linalg.matrix_power(square / square.sum(axis=3, keepdims=True), steps).transpose(0, 2, 1, 3)
    return np.ascontiguousarray(powers, np.float32).reshape(-1, 2 * STATES, STATES), picks.astype(np.int32)


def by_weather(moves: Singles) -> Floats:
    """[slot, weather, before, after]"""
    return moves.reshape(-1, STATES, 2, STATES).transpose(0, 2, 1, 3).astype(float)


class Fleet:
    """What is seen of a network, and what is believed of it."""

    def __init__(self, layout: Layout, parameters: Parameters) -> None:
        self.graph, self.parameters, self.model = Graph(layout), parameters, parameters.model
        self.watch, self._filter = Watch(self.graph, parameters.plants), Beliefs(self.graph, parameters)
        self.seen, self.signs, self.beliefs = self.watch.seen, self.watch.signs, self._filter.posterior
        self.status: Records = np.zeros(self.graph.vertices, STATUS)
        self.status["blame"], self.now = np.arange(self.graph.vertices), 0.0
        if usual_loss := self.model.usual_loss:
            usual = np.array([usual_loss.get(name, 0) for name in layout.names], float)
            self.watch.pings.trust(np.flatnonzero(usual), usual[usual > 0])

    def step(self, step: Step) -> float:
        self.watch.look(step)
        minutes = step.minutes if self.now else max(step.minutes, _UNWATCHED_MINUTES)
        self.now, steps = step.end, max(1, round(minutes / self.parameters.minutes))
        fit = self._filter.step(self.signs, self.graph.tree, steps)
        _sum_up(self.status, self.seen, self.graph.tree, self.beliefs, step.end - 60 * self.parameters.minutes)
        return fit

    def with_callers_so_far(self, site: int) -> Singles:
        """The site's belief, given also the callers of the step that is under way. It changes nothing."""
        belief, table, symbols = self.beliefs.state[site], NUMBER["callers"], self.parameters.symbols
        signs = self.watch.calls.signs_so_far(site, self.signs, self.seen["rang"][site])
        if not len(signs) or self.seen["owner"][site] != site:
            return np.asarray(belief)
        chances = symbols.chances[symbols.slots(as_bytes(signs))[:, table], :, signs["callers"] - 1]
        joint = belief * chances.prod(axis=0, dtype=float)[LOOKS[table, CLEAR]]
        return np.asarray(joint / joint.sum(), np.float32)

    def storm_at(self, vertices: int | slice | np.ndarray) -> Floats:
        return np.asarray(self.beliefs.storm[self.graph.region[vertices] - self.graph.sites])

    def arrays(self) -> dict[str, np.ndarray]:
        """All that it has to store by vertex."""
        arrays = {"belief": self.beliefs.state, "line": self.beliefs.line, "status": self.status}
        arrays |= {"seen": self.seen, "signs": self.signs, "company": self.watch.company}
        arrays["audience"] = self.watch.calls.audience  # calls in mid-step are weighed by the last step's
        return arrays | {f"{detector.NAME}.memory": detector.memory for detector in self.watch.awake}

    def totals(self) -> dict[str, np.ndarray]:
        """And all that it has to store of the network as a whole."""
        return {"habits": self.watch.habits, "call_feed": self.watch.calls.feed}

    def restored(self) -> None:
        """Its `arrays` have been filled from elsewhere."""
        self.beliefs.storm[:] = self.status["storm"][self.graph.sites :]
        self.watch.rewire()


@kernel
def _sum_up(status: Records, seen: Records, tree: Tree, beliefs: Posterior, step_start: float) -> None:
    state, line = beliefs.state, beliefs.line
    for v in tree.order:
        me, above = status[v], tree.parent[v]
        damage = trouble = dark = no_mains = 0.0
        for s in range(1, STATES):
            belief = state[v, s]
            damage, trouble = damage + belief * DAMAGED[s], trouble + belief * TROUBLED[s]
            dark, no_mains = dark + belief * OWN_DARK[s], no_mains + belief * NO_MAINS[s]
        me.damage, me.trouble, me.own_dark, me.no_mains = min(1.0, damage), trouble, dark, no_mains
        me.storm = beliefs.storm[v - tree.sites] if v >= tree.sites else status[above].storm
        me.hidden, me.blame = False, v
        if above >= 0:
            me.hidden = line[above, DARK] + line[above, BLIND] > _LIKELY
            owner = seen[seen[v].owner]
            is_covered = seen[v].owner != v and not seen[v].began
            # Below a blind prober it is to blame only if other evidence has shown damage.
            is_unseen = me.hidden and not seen[v].bypassed and (line[above, DARK] > _LIKELY or damage < _LIKELY)
            if is_unseen or (trouble < _LIKELY and line[above, CLEAR] < _LIKELY):
                me.blame = status[above].blame
            elif is_covered and (trouble < _LIKELY if owner.depth == SEEN_DARK else owner.children_alike > 0):
                me.blame = status[seen[v].owner].blame  # loss that most of its siblings have too hides its own
        if trouble < _UNLIKELY:
            me.onset = 0
        elif trouble > _LIKELY and not me.onset:
            me.onset = seen[v].began or step_start
