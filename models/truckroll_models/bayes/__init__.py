"""Exact inference in discrete Bayes nets."""

from truckroll_models.bayes.bif import isp_network, parse_bif, read_bif
from truckroll_models.bayes.case import Case
from truckroll_models.bayes.errors import BadNetwork, BayesError, ImpossibleEvidence, TooLarge, UnknownName
from truckroll_models.bayes.factor import Factor
from truckroll_models.bayes.network import Explanation, Network

__all__ = [
    "BadNetwork",
    "BayesError",
    "Case",
    "Explanation",
    "Factor",
    "ImpossibleEvidence",
    "Network",
    "TooLarge",
    "UnknownName",
    "isp_network",
    "parse_bif",
    "read_bif",
]
