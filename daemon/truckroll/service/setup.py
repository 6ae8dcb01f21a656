"""The settings, with the files that they name read and checked."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Self

from truckroll.engine import Engine
from truckroll.errors import BadSetup
from truckroll.inputs.tables.nodes import Warn, log_warning, read_nodes
from truckroll.inputs.translator import Translator
from truckroll.settings.daemon import Settings
from truckroll.topology import Topology
from truckroll_models.fleet import Model


class Setup(NamedTuple):
    settings: Settings
    topology: Topology
    translator: Translator
    model: Model | None

    @classmethod
    def read(
        cls,
        settings: Settings,
        now: Callable[[], float] = time.time,
        known: Topology | None = None,
        warn: Warn = log_warning,
    ) -> Self:
        """Raises BadSetup. Once it has returned, nothing in the settings can fail."""
        topology = read_nodes(settings.nodes, settings.columns, warn) if settings.nodes else Topology()
        if known is not None and known.nodes == topology.nodes:
            topology = known  # so that only one copy stays in memory
        if any(settings.named_receivers()):
            from truckroll.outputs.channels import open_channels  # it loads aiohttp, which `replay` has no use for

            open_channels(settings, topology)  # only to check the receivers
        model = _read_model(settings.model) if settings.model else None
        return cls(settings, topology, Translator(topology, settings, now), model)

    def new_engine(self, forecasts: bool = False) -> Engine:
        return Engine(self.topology, self.settings.policy, self.model or Model(), forecasts)

    def lacks_rows_of(self, before: Self) -> bool:
        fewer_subscribers = self.translator.subscribers.size < before.translator.subscribers.size
        return fewer_subscribers or not before.topology.index.keys() <= self.topology.index.keys()


def _read_model(path: Path) -> Model:
    try:
        return Model.from_json(path.read_bytes())
    except OSError as error:
        raise BadSetup(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise BadSetup(f"{path} is not a model file that this release can use: {error}") from None
