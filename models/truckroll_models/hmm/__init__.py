"""Hidden Markov models."""

from .inference import backward, expected_counts, forward, log_likelihood, smooth, viterbi
from .model import HMM, Sample, Training
from .online import Filter, Forecast
from .steps import Conditioned, condition, predict
from .trellis import Counts, Decoded, ImpossibleSequence

__all__ = [
    "HMM",
    "Conditioned",
    "Counts",
    "Decoded",
    "Filter",
    "Forecast",
    "ImpossibleSequence",
    "Sample",
    "Training",
    "backward",
    "condition",
    "expected_counts",
    "forward",
    "log_likelihood",
    "predict",
    "smooth",
    "viterbi",
]
