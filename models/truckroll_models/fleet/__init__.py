"""The live model of an ISP's network, and its training, built on `hmm` and `maxent`."""

from truckroll_models.fleet.model import Model

__all__ = ["Model"]
