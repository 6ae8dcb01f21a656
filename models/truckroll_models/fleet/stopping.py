"""When to stop waiting and send the truck.

Waiting a minute more costs `p * c`, where `p` is P(Damage) and `c` what the damage costs subscribers a minute. If
there is no damage, that minute reveals it with some chance `k`, which saves the truck: `(1 - p) * k * truck`. So the
truck goes when the odds of damage reach `k * truck / c`. For a dark node `k` is the chance that it comes back by
itself. That only falls while the odds only rise, so looking one step ahead is the best rule there is.
"""

import numpy as np
from numpy.typing import NDArray

from truckroll_models.compiling import kernel
from truckroll_models.fleet.states import CONDITION_OF, CONGESTED, DARK, DEGRADED, SILENT, STATES, Damage, Outage

Floats = NDArray[np.float64]

# No NOC would trust a truck that is less likely to be needed than the first, and the second keeps tiny nodes served.
LOWEST, HIGHEST = 0.1, 0.995
# One step ahead is too short a view at night: the morning will bring the calls that settle it.
SLOWEST_RHYTHM = 0.7
# The share of subscribers who suffer, by kind of damage.
AFFECTED = np.array([0, 0.5, 0.5, 1])

_OUTAGES = len(Outage)
_SILENT, _DEGRADED, _CUT = int(Damage.SILENT), int(Damage.DEGRADED), int(Damage.CUT)


def lingering(transitions: Floats) -> Floats:
    """[context, outage]: the chances that an undamaged node is still lossy, and still dark, a step later."""
    undamaged = transitions[:, :_OUTAGES, :STATES]
    return np.stack([undamaged[..., c == CONDITION_OF].sum(axis=2) for c in (CONGESTED, DARK)], axis=2)


@kernel
def thresholds(
    belief: Floats,
    lingers: Floats,
    steps_between_pings: Floats,
    subscribers: Floats,
    calls_a_step: Floats,
    truck_in_subscriber_steps: float,
) -> Floats:
    """Each node's threshold on P(Damage). `calls_a_step` is per subscriber, by line condition."""
    out = np.empty(len(belief))
    for i in range(len(belief)):
        undamaged = lossy = dark = 1e-300
        for outage in range(_OUTAGES):
            undamaged += belief[i, outage]
            lossy += belief[i, outage] * lingers[i, outage, 0]
            dark += belief[i, outage] * lingers[i, outage, 1]
        gap = max(1.0, steps_between_pings[i])
        reveal = suffering = 1e-300
        for kind in (_SILENT, _DEGRADED, _CUT):
            if kind == _CUT:  # calls cannot tell a cut from an outage
                chance = (1 - (dark / undamaged) ** gap) / gap
            else:
                chance = 1 - np.exp(-subscribers[i] * calls_a_step[SILENT if kind == _SILENT else DEGRADED])
                if kind == _DEGRADED:
                    chance += (1 - chance) * (1 - ((lossy + dark) / undamaged) ** gap) / gap
            share = belief[i, kind * _OUTAGES : (kind + 1) * _OUTAGES].sum()
            reveal += share * chance
            suffering += share * AFFECTED[kind] * subscribers[i]
        saving = reveal * truck_in_subscriber_steps
        out[i] = min(HIGHEST, max(LOWEST, saving / (saving + suffering)))
    return out
