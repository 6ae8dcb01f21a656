"""Keeps the engine on the present node table, policy and chosen model."""

import structlog

from truckroll.service.recording.recorder import Recorder
from truckroll.service.setup import Setup
from truckroll.store import DamagedState, Store
from truckroll.store.changes import Reconfigure
from truckroll.store.journal import Entry
from truckroll.store.models import ModelVersion
from truckroll_models.fleet import Model

log = structlog.get_logger()


class Configurer:
    def __init__(self, store: Store, recorder: Recorder) -> None:
        self._store, self._recorder = store, recorder
        self.version = 0  # of the model in use

    @property
    def model(self) -> ModelVersion:
        return next(each for each in self._store.models.versions() if each.version == self.version)

    def apply(self, setup: Setup, now: float) -> None:
        """A model file with new content becomes the chosen model. New defaults replace only the old defaults."""
        models = self._store.models
        with self._recorder.writing():
            chosen = models.chosen()
            for source, model in (("default", Model()), ("file", setup.model)):
                wanted = source == "file" or chosen is None or chosen.source == "default"
                if model is not None and wanted and model.to_json() != models.newest_from(source):
                    models.add(model.to_json(), now, source)
        self._reconfigure(setup)

    def follow_chosen_model(self, setup: Setup) -> None:
        """A training, or `truckroll models` in another process, may have chosen another."""
        if (chosen := self._store.models.chosen()) and chosen.version != self.version:
            self._reconfigure(setup)
            log.info("the model has changed", version=chosen.version, source=chosen.source)

    def _reconfigure(self, setup: Setup) -> None:
        chosen, engine = self._store.models.chosen(), self._recorder.engine
        assert chosen is not None
        topology, policy, body = setup.topology, setup.settings.policy, self._store.models.body(chosen.version)
        try:
            model = Model.from_json(body)
        except ValueError as error:
            raise DamagedState(self._store.db.place, f"model {chosen.version}: {error}") from None
        change = Reconfigure(
            None if topology.nodes == ([] if engine.is_learning else engine.topology.nodes) else topology,
            None if policy == engine.policy else policy,
            None if model == engine.model else body.decode(),
        )
        if change != Reconfigure():
            self._recorder.record(Entry([], change=change))
        self.version = chosen.version
