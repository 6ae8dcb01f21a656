"""The model file: how one network differs from the default tables, and its calls.

Every figure of the faults' model is a factor on the defaults, so an empty model is the default one.
"""

from typing import Annotated, Self

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from truckroll_models.demand.parameters import HALF_HOURS_A_WEEK, Demand
from truckroll_models.fleet import older_models
from truckroll_models.fleet.factors import conditions_of
from truckroll_models.fleet.likelihoods import NUMBER, TABLES
from truckroll_models.fleet.states import DAMAGED, FALSE_SOURCE, NO_MAINS, PASSING, RAIN, Cause, among

FORMAT_VERSION = 3

Positive = Annotated[float, Meta(gt=0, le=1e9)]
Share = Annotated[float, Meta(gt=0, lt=1)]

Factors = dict[str, Positive]  # see `factors`; one condition of each key is a kind of trouble
KINDS = {
    "damage": DAMAGED,
    "passing": PASSING,
    "mains": NO_MAINS,
    "work": among(Cause.WORK),
    "busy": among(Cause.BUSY),
    "congestion": among(Cause.TRANSIT, Cause.CONGESTED),
    "rain": RAIN,
    "source": FALSE_SOURCE,
}

# A consumer support line: next to nothing at night, a late-morning peak and an evening one.
_HOURLY_CALLS = (5, 3, 2, 2, 2, 3, 6, 12, 22, 30, 34, 34, 32, 30, 29, 29, 30, 32, 34, 32, 26, 20, 14, 8)
_RHYTHM = tuple(calls * 24 / sum(_HOURLY_CALLS) for calls in _HOURLY_CALLS for _ in range(2)) * 7


class Model(Struct, frozen=True, forbid_unknown_fields=True):
    """All that training learns."""

    format: int = FORMAT_VERSION
    onsets: Factors = {}  # on how often trouble begins; also by `storm`, `trunk` and `plant=LABEL`
    endings: Factors = {}  # on how soon it ends; also by `late`, which is from ten minutes on
    storms: Positive = 1  # on how often one begins with no alert
    symbols: dict[str, list[list[Positive]]] = {}  # on a table's chances, by look and symbol
    # How ready people are to ring in each half hour from Monday 00:00, local time. The mean is 1.
    rhythm: Annotated[tuple[Positive, ...], Meta(min_length=HALF_HOURS_A_WEEK, max_length=HALF_HOURS_A_WEEK)] = _RHYTHM
    demand: Demand = Demand()
    usual_loss: dict[str, Share] = {}

    def __post_init__(self) -> None:
        for name, factors, others in (("onsets", self.onsets, {"storm", "trunk"}), ("endings", self.endings, {"late"})):
            for key in factors:
                named = {each for each in conditions_of(key) if name == "endings" or not each.startswith("plant=")}
                if unknown := sorted(named - others - KINDS.keys()):
                    raise ValueError(f"unknown condition `{unknown[0]}` - at `$.{name}`")
        for name, rows in self.symbols.items():
            if name not in NUMBER:
                raise ValueError(f"unknown table `{name}` - at `$.symbols`")
            if list(map(len, rows)) != [(table := TABLES[NUMBER[name]]).symbols] * table.rows:
                raise ValueError(f"expected {table.rows} rows of {table.symbols} factors - at `$.symbols.{name}`")

    def replace(self, **changes: object) -> Self:
        return replace(self, **changes)

    def to_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        """Raises ValueError, which names the field at fault."""
        version = msgspec.json.decode(text, type=_Header).format
        if not 1 <= version <= FORMAT_VERSION:
            raise ValueError(f"the model has format {version}, and this release reads up to format {FORMAT_VERSION}")
        if version < FORMAT_VERSION:
            return msgspec.convert(older_models.upgraded(text), cls)
        return msgspec.json.decode(text, type=cls)


class _Header(Struct):
    format: int
