"""Starts the trainer when a training is due, and stores its result."""

import asyncio
import os
import sys
import time
from contextlib import suppress

import msgspec
import structlog

from truckroll.clock import Clock
from truckroll.service.recording.recorder import Recorder
from truckroll.service.training.trainer import Trained, encode_location
from truckroll.settings.daemon import TrainingSettings
from truckroll.store import Location, Store, Unavailable
from truckroll.store.models import TrainingResult, TrainingRun

log = structlog.get_logger()

_PROGRAM = "import truckroll.service.training.trainer as trainer; trainer.main()"
_BEGAN = "training began"
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}


class _TrainerFailed(Exception):
    pass


class Retraining:
    """It only stores a better model as the chosen one. The `Configurer` then applies that, as it does a rollback."""

    def __init__(self, store: Store, location: Location, recorder: Recorder, clock: Clock) -> None:
        self._store, self._location, self._recorder, self._clock = store, location, recorder, clock
        self.pid: int | None = None  # the trainer's, while one runs
        if began := store.notes.text(_BEGAN):
            # Kubernetes kills a whole container for the trainer's memory, so the next attempt waits until it is due.
            detail = "the daemon was killed while the trainer ran, perhaps for lack of memory"
            with recorder.writing():
                self._finish(TrainingRun(float(began), 0, "failed", detail))

    def due(self, settings: TrainingSettings) -> bool:
        if not settings.enabled or self._recorder.engine.now is None:
            return False
        last = self._store.models.last_training()
        since = last.finished if last else self._store.models.versions()[0].created
        return abs(self._clock.now() - since) >= settings.every_hours * 3600  # the clock may have been wrong then

    async def train(self, settings: TrainingSettings, version: int) -> None:
        """`version` is that of the engine's model."""
        began = time.monotonic()
        result: TrainingResult
        with suppress(Unavailable):  # the training then stays due
            self._recorder.snapshot()
            self._recorder.set_note(_BEGAN, str(self._clock.now()))
            log.info("training has begun")
            try:
                found: Trained | _TrainerFailed = await self._run_trainer(settings.timeout_minutes)
            except _TrainerFailed as failure:
                found = failure
            except asyncio.CancelledError:  # a clean stop is no fault of the trainer's
                with suppress(Unavailable):
                    self._recorder.set_note(_BEGAN, None)
                raise
            with self._recorder.writing():
                result, detail = self._store_model(found, version) if isinstance(found, Trained) else ("failed", found)
                self._finish(TrainingRun(self._clock.now(), time.monotonic() - began, result, str(detail)))

    def _store_model(self, found: Trained, version: int) -> tuple[TrainingResult, str]:
        models, left_out = self._store.models, ""
        models.rescore(version, found.current_score)
        if found.unreadable:
            log.warning("part of the history was left out of training", unreadable=found.unreadable[:10])
            left_out = f"; {len(found.unreadable):,} unreadable in the history and left out"
        if (chosen := models.chosen()) and chosen.version != version:
            return "kept", "another model was chosen meanwhile" + left_out
        if not found.better:
            return "kept", found.verdict + left_out
        models.add(found.model, self._clock.now(), "training", found.score, "\n".join(found.changes))
        return "replaced", "; ".join(found.changes) + left_out

    def _finish(self, run: TrainingRun) -> None:
        self._store.models.add_training(run)
        self._store.notes.put_text(_BEGAN, None)
        (log.error if run.result == "failed" else log.info)("training has ended", result=run.result, detail=run.detail)

    async def _run_trainer(self, minutes: float) -> Trained:
        pipe = asyncio.subprocess.PIPE
        try:
            trainer = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-c", _PROGRAM),
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=os.environ | _ONE_THREAD,
                process_group=0,  # Ctrl-C is for the daemon alone
            )
        except OSError as error:
            raise _TrainerFailed(f"the trainer could not start: {error}") from None
        assert trainer.stdin and trainer.stdout and trainer.stderr
        self.pid = trainer.pid
        trainer.stdin.write(encode_location(self._location))
        try:
            async with asyncio.timeout(60 * minutes):
                output, errors, status = await asyncio.gather(
                    trainer.stdout.read(), trainer.stderr.read(), trainer.wait()
                )
            if status == 0:
                return msgspec.json.decode(output, type=Trained)
        except TimeoutError:
            raise _TrainerFailed(f"the trainer was stopped after {minutes:g} min") from None
        except msgspec.DecodeError as error:
            raise _TrainerFailed(f"the trainer's result is unreadable: {error}") from None
        finally:
            self.pid = None
            trainer.stdin.close()
            if trainer.returncode is None:
                trainer.kill()
                await trainer.wait()
        last_line = "".join(errors.decode(errors="replace").splitlines()[-1:])
        raise _TrainerFailed(
            f"the trainer died of signal {-status}" if status < 0 else f"the trainer failed: {last_line}"
        )
